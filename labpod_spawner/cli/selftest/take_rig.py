"""Plain processes whose GPU comes and goes, by the steps that a workspace's does, but with no Podman and no Hub."""

import os
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import pynvml

from ...guard.files import LIBRARY, Promise, create_folder
from ...guard.gate import Gate
from .own_dev import OwnDev
from .probe import Probe
from .rig import Rig, Shares

SETTLES_IN_S = 10


class Workspace(Shares):
    """Stands for a workspace that starts with no GPU.

    Where the machine allows it no `dev` of its own, the card's node is always there, and `why_no_dev` says why.
    """

    def __init__(self, rig: Rig, *, on_demand: bool = False) -> None:
        super().__init__(rig.card, [100], rig.cap_mb, guarded=False)
        rig.latest, self._rig = self, rig
        root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        create_folder(
            root / "guard", root / "cards", [rig.card], Promise(1, rig.cap_mb) if on_demand else None
        )
        self.gate = Gate(root / "guard")
        self.environments[0]["LD_PRELOAD"] = str(root / "guard" / LIBRARY)
        self.dev, self.why_no_dev = None, ""
        try:
            self.dev = OwnDev(rig.card, self)
            del self.environments[0]["CUDA_VISIBLE_DEVICES"]
        except (OSError, pynvml.NVMLError) as error:
            self.why_no_dev = f"hiding a card needs root, a mount namespace and the card's nodes ({error})"

    def run(self, *arguments: object, **environment: str) -> Probe:
        """Starts a probe in it."""
        start = partial(self.start, 0, *arguments, **environment)
        return self.dev.inside(start) if self.dev else start()

    def take(self, cap_mb: int | None) -> None:
        """Gives it a share with this cap, or else the whole card."""
        if cap_mb:
            self.gate.set_share(cap_mb, self._rig.card, None)
        else:
            self.gate.set_whole()
        if self.dev:
            self.dev.add_card()
        self.gate.open()

    def remove(self) -> None:
        """Lets nothing open the card any more, and has monitors let go of it."""
        self.gate.close()
        if self.dev:
            self.dev.remove_all()
        self.gate.let_go()

    def forget(self) -> None:
        """Leaves it ready for another take."""
        if self.dev:
            self.dev.restore_control_nodes()
        self.gate.clear()


def nodes_held_by(pid: int) -> list[str]:
    """Returns the names of NVIDIA's nodes that the process has open or mapped."""
    paths = []
    with suppress(OSError):
        paths += Path(f"/proc/{pid}/maps").read_text().splitlines()
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                paths.append(os.readlink(link))
    return sorted(set(re.findall(r"/dev/(nvidia\S*)", "\n".join(paths))))


def soon(condition: Callable[[], object], most_s: float = SETTLES_IN_S) -> bool:
    """Waits until the condition holds, and returns whether it does."""
    until_s = time.monotonic() + most_s
    while not (holds := condition()) and time.monotonic() < until_s:
        time.sleep(0.005)
    return bool(holds)
