"""The checks of a GPU that comes to running programs, and leaves them."""

import os
import re
import signal
import time

from ...core.wording.figures import listed, mb
from ...gpu.nodes import open_nodes
from .probe import PROBE_TIMEOUT_S, TAKE_PROBE, Probe
from .results import Check, Result, Skipped, judge, verdict
from .rig import Rig
from .take_rig import Workspace, nodes_held_by, soon

# For a program that only has to show that it can allocate.
LITTLE_MB = 64
UNGUARDED = {"LD_PRELOAD": ""}


class TakeChecks:
    """Checks take, compute, release and take again."""

    def __init__(self, rig: Rig, past_cap_mb: int) -> None:
        self._rig = rig
        self._past_cap_mb = past_cap_mb

    def all(self) -> dict[str, Check]:
        """Returns the checks by name, in the order in which they run."""
        return {
            "take: a card is in reach only while its node is there": self._by_its_node,
            "take: a running program computes under a cap that came later": self._later_cap,
            "take: on demand, a program waits in cuInit": lambda: self.waits(TAKE_PROBE),
            "release: a monitor lets go and lives": self._monitor,
            "release: nothing is left, and a second take works": self._again,
            "driver: a card that comes late": self._late_card,
            "driver: the nodes that a program keeps": self._kept_nodes,
        }

    def _by_its_node(self) -> Result:
        """With no guard, since the nodes alone must keep a card from a workspace."""
        with Workspace(self._rig) as workspace:
            _need_own_dev(workspace)
            early, running = (_started(workspace, **UNGUARDED) for _ in range(2))
            before = early.ask("init")["count"], early.ask("watch")["readable"]
            workspace.take(None)
            seen = running.ask(LITTLE_MB)
            workspace.remove()
            workspace.forget()
            late = _started(workspace, **UNGUARDED)
            after = late.ask("init")["count"], late.ask("watch")["readable"]
        faults = {
            "CUDA or NVML had a card before its node came": any(before),
            f"a running program then found {seen['count']} cards, not 1": seen["count"] != 1,
            "CUDA or NVML still found a card after its node had gone": any(after),
        }
        return judge(
            faults, "a running program computed once the node was there, and none could before or after"
        )

    def _later_cap(self) -> Result:
        cap_mb = self._rig.cap_mb
        with Workspace(self._rig) as workspace:
            program = _started(workspace)
            program.ask("watch")
            workspace.take(cap_mb)
            seen = program.ask(self._past_cap_mb)
        holds = seen["right"] and cap_mb // 4 <= seen["held_mb"] <= cap_mb == seen["total_mb"]
        detail = f"it got {mb(seen['held_mb'])} of {mb(cap_mb)}, and was told of {mb(seen['total_mb'])}"
        return verdict(holds, detail + _caveat(workspace), cap_mb=cap_mb, held_mb=seen["held_mb"])

    def waits(self, *arguments: str, **environment: str) -> Result:
        """Checks that a probe, which may count the cards first, waits for its GPU and then computes on it."""
        with Workspace(self._rig, on_demand=True) as workspace:
            program = workspace.run(*arguments, **environment)
            program.hear()
            program.say(LITTLE_MB)
            gate = workspace.gate
            soon(lambda: gate.is_waited_for() or gate.computing_pids() or program.has_ended, PROBE_TIMEOUT_S)
            waited, began = gate.is_waited_for(), time.monotonic()
            workspace.take(self._rig.cap_mb)
            seen, seconds = program.hear(), time.monotonic() - began
        faults = {
            "it did not wait": not waited,
            f"it counted {seen['count']} cards, not 1": seen["count"] != 1,
            "it did not get the right result on the GPU": not seen["right"],
        }
        detail = f"it waited, and had computed {seconds:.2f} s after the take{_caveat(workspace)}"
        return judge(faults, detail, seconds=seconds)

    def _monitor(self) -> Result:
        with Workspace(self._rig) as workspace:
            workspace.take(None)
            monitor = _started(workspace)
            before, held = monitor.ask("watch"), nodes_held_by(monitor.process.pid)
            workspace.remove()
            kept, is_clear = nodes_held_by(monitor.process.pid), _is_clear(workspace)
            workspace.forget()
            monitor.ask("watch")
            workspace.take(None)
            after = monitor.ask("watch")
        if not (before["readable"] and held):
            raise Skipped("no card's node shows in /proc for a monitor, so there is nothing to let go of")
        faults = {
            f"it kept {listed(kept or ['a node'])}": kept or not is_clear,
            "it did not see the card after the next take": not after["readable"],
        }
        return judge(faults, f"it let go of {listed(held)}, and saw the card again{_caveat(workspace)}")

    def _again(self) -> Result:
        """The first take is of a share, whose program leaves a child behind. The second is of the whole card."""
        with Workspace(self._rig) as workspace:
            first, bystander = _started(workspace), _started(workspace)
            workspace.take(self._rig.cap_mb)
            first.ask(LITTLE_MB)
            child = first.ask("fork")
            first.process.kill()
            first.process.wait()
            is_named = soon(lambda: child in workspace.gate.computing_pids())
            workspace.remove()
            if dev := workspace.dev:
                is_named = is_named and bool(open_nodes(child, dev.folder.device)) and not dev.is_clear()
            os.kill(child, signal.SIGKILL)
            is_clear = soon(lambda: not workspace.gate.computing_pids()) and _is_clear(workspace)
            kept = nodes_held_by(bystander.process.pid)
            workspace.forget()
            workspace.take(None)
            seen = bystander.ask(self._past_cap_mb)
        faults = {
            "a forked child that kept the card was not seen to": not is_named,
            f"{listed(kept or ['a node'])} was still open after its programs had ended": kept or not is_clear,
            f"the whole card then gave only {mb(seen['held_mb'])}": seen["held_mb"] <= self._rig.cap_mb,
        }
        detail = "a forked child was seen to keep a share. After its end, another program got the whole card"
        return judge(faults, detail + _caveat(workspace))

    def _late_card(self) -> Result:
        with Workspace(self._rig) as workspace:
            _need_own_dev(workspace)
            cuda, nvml = (_started(workspace, **UNGUARDED) for _ in range(2))
            failed, empty = cuda.ask("init")["result"], nvml.ask("watch")
            kept = nodes_held_by(cuda.process.pid)
            workspace.take(None)
            retried, at_once = cuda.ask("init")["result"], nvml.ask("watch")["readable"]
            nvml.ask("unwatch")
            restarted = nvml.ask("watch")["readable"]
        return Result(
            "reported",
            f"with no card, cuInit gives {failed} and keeps {listed(kept or ['no node'])}, and NVML gives "
            f"{empty['result']} and counts {empty['count']}. With one, a second cuInit gives {retried}, and NVML reads "
            f"{at_once} at once and {restarted} after a restart",
            {
                "cuda_with_no_card": failed,
                "cuda_keeps_nodes": bool(kept),
                "cuda_retried": retried,
                "nvml_with_no_card": empty["result"],
                "nvml_counts": empty["count"],
                "nvml_reads_at_once": at_once,
                "nvml_reads_after_restart": restarted,
            },
        )

    def _kept_nodes(self) -> Result:
        """A release tells a monitor from a program with work to lose by these."""
        with self._rig.shares(100, guarded=False) as shares:
            program, held = shares.start(0, TAKE_PROBE), []
            program.hear()
            for step in ("watch", "unwatch", "init"):
                program.ask(step)
                held.append(sorted({re.sub(r"\d+$", "N", it) for it in nodes_held_by(program.process.pid)}))
        watching, after, computing = (listed(each or ["none"]) for each in held)
        return Result(
            "reported",
            f"with NVML, {watching}. After its shutdown, {after}. After cuInit, {computing}",
            {"nvml_opens_uvm": "nvidia-uvm" in held[0], "nvml_closes_all": not held[1]},
        )


def _started(workspace: Workspace, **environment: str) -> Probe:
    program = workspace.run(TAKE_PROBE, **environment)
    program.hear()
    return program


def _need_own_dev(workspace: Workspace) -> None:
    if not workspace.dev:
        raise Skipped(workspace.why_no_dev)


def _is_clear(workspace: Workspace) -> bool:
    return not workspace.dev or soon(workspace.dev.is_clear)


def _caveat(workspace: Workspace) -> str:
    return (
        "" if workspace.dev else ". That shows only the guard's part, as the card's node could not be hidden"
    )
