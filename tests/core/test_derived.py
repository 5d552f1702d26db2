"""Answers that are kept on values."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from labpod_spawner.core.derived import LastAnswer, derived


def test_threads_that_ask_together_share_one_piece_of_work():
    value, calls = SimpleNamespace(answers={}), []

    @derived
    def kept(value):
        return LastAnswer()

    def work():
        calls.append(None)
        time.sleep(0.1)
        return len(calls)

    def slowly(value):
        return kept(value).of((), work)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slowly, [value] * 4)) == [1] * 4
    assert slowly(SimpleNamespace(answers={})) == 2
