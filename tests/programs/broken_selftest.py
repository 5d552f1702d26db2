"""Runs a short selftest with one part of the product broken: broken_selftest.py WHAT FLAG...

WHAT is a function's name here, or the path of a library that takes the guard's place.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from labpod_spawner.cli.main import main
from labpod_spawner.cli.selftest import card_memory, share_checks, take_rig
from labpod_spawner.core.sharing.shares import Order, Shares
from labpod_spawner.core.sharing.watchdog import Watchdog
from labpod_spawner.gpu.nodes import DevFolder
from labpod_spawner.guard import files, pacer
from labpod_spawner.guard.gate import Gate


def everything_is_capped():
    folder = Path(SCRATCH.name, "share")
    files.create_files(folder, 2048, folder.with_name("card"))
    os.environ["LD_PRELOAD"] = str(folder / files.LIBRARY)


def the_cap_is_never_written():
    files.GuardFiles.write_cap = lambda *_: None


def nothing_is_measured():
    card_memory.record_overheads = lambda *_: None


def the_watchdog_sleeps():
    Watchdog.offenders = lambda *_: []


def nobody_gives_way():
    Shares.step = lambda self, demands, length_s: dict.fromkeys(demands, Order())


def shares_are_held_on_a_quiet_card():
    def tell(self, now_ns):
        self._write(now_ns + 10**9, now_ns + 10**9 if time.monotonic() % 1 < 0.7 else 0)

    def tick(self):
        for share in every:
            tell(share, time.monotonic_ns())
        return 0.02

    every = []
    pacer.Pacer.set_shares = lambda self, shares: every.__setitem__(slice(None), shares)
    pacer.Pacer.tick = tick


def no_node_is_removed():
    DevFolder.remove = lambda *_: None


def every_node_seems_gone():
    DevFolder.free_files = lambda _: 0


def a_take_sets_no_cap():
    Gate.set_share = lambda *_: None


def the_gate_is_always_open():
    create = take_rig.create_folder
    take_rig.create_folder = lambda folder, *more: (create(folder, *more), Gate(folder).open())


def no_monitor_lets_go():
    Gate.let_go, take_rig.soon.__defaults__ = lambda _: True, (0,)


SCRATCH = tempfile.TemporaryDirectory()
share_checks.SHARE_RUN_S, share_checks.TRIES = 2, 1
if "/" in sys.argv[1]:
    files.built_library = lambda **_: Path(sys.argv[1]).read_bytes()
else:
    globals()[sys.argv[1]]()
sys.exit(main(["selftest", "--json", *sys.argv[2:]]))
