"""A workspace of plain processes under the guard, whose cards come and go as their nodes are renamed."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from labpod_spawner.guard.files import LIBRARY, GuardFiles, Promise, create_folder
from labpod_spawner.guard.gate import Gate

from ..stack.harness import wait_for

CARDS = ["first", "second"]
CARD_MB = [40960, 24576]
PROMISE = Promise(1, 4096)
# Runs each line of its input, as a kernel runs cells.
CELLS = """
import ctypes, os, signal, sys, threading, time
from gpu import *
from pynvml import *
for line in sys.stdin:
    try:
        exec(eval(line))
    except BaseException as error:
        print(type(error).__name__, error)
    print("done", flush=True)
"""


class Process:
    def __init__(self, popen):
        self.popen, self.pid = popen, popen.pid

    def start(self, code):
        print(repr(code), file=self.popen.stdin, flush=True)

    def line(self):
        line = self.popen.stdout.readline()
        assert line, "It has ended."
        return line.strip()

    def finish(self):
        return "\n".join(iter(self.line, "done"))

    def run(self, code):
        self.start(code)
        return self.finish()


class Workspace:
    def __init__(self, machine, promise):
        self.machine, self.folder, self.cards_dir = (
            machine,
            machine.folder / "guard",
            machine.folder / "cards",
        )
        create_folder(self.folder, self.cards_dir, CARDS, promise)
        self.gate, self.files = Gate(self.folder), GuardFiles(self.folder)
        self.environment = {"LD_PRELOAD": str(self.folder / LIBRARY), "PYTHONUNBUFFERED": "1"}
        self._hide()

    def _node(self, card):
        return self.machine.folder / f"dev/nvidia{card}"

    def _hide(self):
        for card in range(len(CARDS)):
            with suppress(FileNotFoundError):
                self._node(card).rename(self._node(f"{card}.away"))

    def give(self, card=0, cap_mb=None):
        self.gate.set_share(cap_mb, CARDS[card], None) if cap_mb else self.gate.set_whole()
        self._node(f"{card}.away").rename(self._node(card))
        self.gate.open()

    def take_away(self):
        self.gate.close()
        self._hide()
        assert self.gate.let_go(most_s=60)

    def release(self):
        self.take_away()
        self.gate.clear()

    def process(self, name=None, **environment):
        """`name` is that of its script."""
        script = self.machine.folder / (name or "cells.py")
        script.write_text(CELLS)
        return Process(self.machine.popen(script, **self.environment, **environment))

    def waiting(self, code="use()", process=None):
        process = process or self.process()
        process.start(code)
        wait_for(self.gate.is_waited_for, every_s=0.005)
        return process

    def nodes_of(self, pid):
        paths = (Path(os.path.realpath(each)) for each in Path(f"/proc/{pid}/fd").iterdir())
        return sorted(path.name for path in paths if self.machine.folder / "dev" in path.parents)


@pytest.fixture
def machine(simulate, tmp_path):
    cards = [{"name": f"Model {index}", "memory_mb": size} for index, size in enumerate(CARD_MB)]
    (tmp_path / "host.json").write_text(json.dumps({"gpus": cards}))
    return simulate(tmp_path / "host.json")


@pytest.fixture
def on_demand(machine):
    return Workspace(machine, PROMISE)


@pytest.fixture
def cpu_only(machine):
    return Workspace(machine, None)
