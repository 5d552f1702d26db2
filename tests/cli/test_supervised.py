"""The demo's child processes."""

import itertools
import os
import sys
import threading

from labpod_spawner.cli.demo.supervised import Supervised


def is_interrupted(child, at_line):
    """Looks at the child, with a Ctrl-C at that line of Python. Returns whether the look got so far."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == at_line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        child.check()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_ctrl_c_at_any_moment_of_a_look_lets_the_demo_stop(tmp_path):
    for line in itertools.count():
        child = Supervised("child", ["sleep", "60"], os.environ, tmp_path)
        interrupted = is_interrupted(child, line)

        stopping = threading.Thread(target=child.stop, daemon=True)
        stopping.start()
        stopping.join(30)

        assert not stopping.is_alive(), line
        assert not child.running
        if not interrupted:
            break
    assert line > 1
