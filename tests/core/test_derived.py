"""Answers that are kept on values."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from labpod_spawner.core.derived import derived_once


def test_threads_that_ask_together_share_one_piece_of_work():
    value, calls = SimpleNamespace(answers={}), []

    @derived_once
    def slowly(value):
        calls.append(value)
        time.sleep(0.1)
        return len(calls)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slowly, [value] * 4)) == [1] * 4
    assert slowly(SimpleNamespace(answers={})) == 2
