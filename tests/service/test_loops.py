import itertools
import threading

from labpod_spawner.core.errors import Unavailable
from labpod_spawner.service import loops
from labpod_spawner.service.loops import Loop, start_loops


def test_a_loop_that_dies_is_logged_once_by_name_and_started_again(caplog, monkeypatch):
    monkeypatch.setattr(loops, "PAUSE_AFTER_FAILURE_S", 0)
    outage = Unavailable("It is down.", "The socket is closed.")
    failures, names, done = iter([outage, outage, SystemExit(1), KeyError("bug")]), set(), threading.Event()

    def step():
        names.add(threading.current_thread().name)
        for failure in itertools.islice(failures, 1):
            raise failure
        done.set()
        threading.Event().wait()

    start_loops([Loop("trial", step, 0)])
    assert done.wait(60)
    assert names == {"labpod-trial"}
    assert [(each.message.partition("again. ")[2], bool(each.exc_info)) for each in caplog.records] == [
        ("The socket is closed.", False),
        ("SystemExit(1)", True),
        ("KeyError('bug')", True),
    ]
    assert all(each.message.startswith("The trial loop failed") for each in caplog.records)
