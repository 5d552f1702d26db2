"""The checks that start a container: each image, the way to the Hub, each enabled mode, and the guard."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...core.errors import Busy, Refused, StartFailed, Unavailable
from ...core.limits.policy import Policy
from ...core.requests.request import MODES, Mode, Request
from ...core.typed import version_numbers
from ...core.wording.figures import counted, mb
from ...engines.podman import kit
from ...engines.podman.client import Podman
from ...engines.podman.device_control import recorded_grant
from ...engines.podman.engine import PodmanEngine
from ...engines.podman.failures import GuardFailed
from ...engines.podman.host import PodmanHost
from ...engines.podman.memory_groups import remove_groups
from ...gpu import cdi
from ...gpu.nvml import compute_capabilities, driver_version
from ...scheduling import labels
from ...scheduling.allocator import Allocator
from ..errors import CommandError
from .config import Settings
from .finding import Finding, remark
from .pytorch import check_pytorch
from .trial_start import Trial, try_out

OLDEST_HUB = 5


@contextmanager
def opened(settings: Settings) -> Iterator[tuple[Allocator, PodmanHost]]:
    """Opens the Hub's own table if it has one. Otherwise nothing is left behind, least of all a folder of root's."""
    state_dir, spawner = Path(settings.labpod.state_dir), settings.spawner
    if state_dir.exists() and state_dir.stat().st_uid != os.geteuid():
        raise CommandError(
            f"{state_dir} belongs to {state_dir.owner()}. Run this as that user, as the Hub is."
        )
    policy = settings.labpod.policy()
    everyones = policy.for_groups(policy.group_policies)
    others = Podman(spawner.podman_url).containers(labels.RUN, None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = state_dir if (state_dir / "allocations.sqlite").exists() else Path(scratch)
        # Our table does not know what another hub on this Podman holds.
        own = labels.hub_id(folder)
        theirs = [labels.run_in(each) for each in others if each.labels[labels.HUB] != own]
        held = [uuid for run in filter(None, theirs) for uuid in (recorded_grant(run) or run.grant).devices]
        uncapped = Policy(
            # The image is tried on CPU even where users may not start that way.
            gpu_modes=("none", *policy.gpu_modes, *everyones.gpu_modes),
            shared_fractions=policy.shared_fractions,
            compute_overcommit=policy.compute_overcommit,
            exclude_gpus=(*policy.exclude_gpus, *held),
            images=(*policy.images, *everyones.images),
        )
        shared = spawner._service_settings().model_copy(update={"state_dir": folder, "policy": uncapped})
        engine = PodmanEngine(shared)
        if not kit.hub_listens(engine.host.kit_dir):
            engine.host.kit_dir = Path(scratch, "kit")
            kit.write_kit(engine.host.kit_dir)
        try:
            yield shared.allocator(engine), engine.host
        finally:
            if folder != state_dir:  # No service will tidy after this one.
                remove_groups(engine.host.hub)


class Trials:
    """Tries each image and each mode in a container of its own."""

    def __init__(self, settings: Settings, allocator: Allocator, host: PodmanHost) -> None:
        self._own_url = settings.spawner.hub_connect_url
        self._allocator = allocator
        self._podman = host.podman
        self._hub_runs = kit.hub_listens(host.kit_dir)
        given = settings.spawner.environment
        environment = {name: value for name, value in given.items() if isinstance(value, str)}
        if self._hub_runs:
            origin = "/".join((self._own_url or "http://hub").removesuffix("/").split("/")[:3])
            environment["JUPYTERHUB_API_URL"] = f"{origin}{settings.hub.hub_prefix}api"
        self._launch = replace(settings.spawner._plain_launch(), environment=environment)
        self.container_label: str | None = None

    def run(self, *, with_gpus: bool) -> Iterator[Finding]:
        """Yields what each trial showed."""
        default = self._allocator.defaults.image
        launch = self._launch
        usable = False
        for image in dict.fromkeys([default, *self._allocator.policy.images]):
            try:
                trial = try_out(
                    self._allocator, Request(gpu_mode="none", image=image), launch, with_server=True
                )
            except (StartFailed, Unavailable) as error:
                yield Finding("image", "failed", f"{image} did not start.", error.detail)
                continue
            yield _judge_image(image, launch.command[0], trial)
            if self._allocator.policy.ssh and "ssh_lacks" in trial.found["server"]:
                yield _judge_ssh(image, trial.found["server"]["ssh_lacks"])
            if with_gpus and trial.found["pytorch"] and (cards := self._allocator.current().as_it_is().cards):
                models = compute_capabilities(cards)
                yield from check_pytorch(image, trial.found["pytorch"], models, driver_version())
            if found := self._podman.image(image):
                unused = found.unused_parts(launch.command, launch.capabilities)
                yield from (remark("image", text) for text in unused)
            if image == default:
                usable, self.container_label = True, trial.found.get("label")
                yield self._judge_hub(trial)
                yield _judge_mode(trial)
        for mode in MODES[1:]:
            if mode in self._allocator.policy.gpu_modes:
                if usable and with_gpus:
                    yield from self._check_mode(mode)
                else:
                    yield Finding(f"mode {mode}", "skipped", "It needs the failures above to be fixed.")

    def _judge_hub(self, trial: Trial) -> Finding:
        own_url = self._own_url
        if not self._hub_runs:
            return Finding("hub", "skipped", "The Hub is not running. Start it, and run doctor again.")
        if (problem := trial.found["hub_problem"]) is None:
            how = f"at {own_url}" if own_url else "by its socket"
            return Finding("hub", "passed", f"A container reaches it {how}.")
        if own_url:
            fix = (
                "Remove c.Spawner.hub_connect_url. Workspaces then use a unix socket, which needs no network."
            )
            return Finding("hub", "failed", f"A container cannot reach {own_url}: {problem}.", fix)
        fix = "Restart the Hub, in case its settings have changed. If that does not help, see its log."
        return Finding(
            "hub", "failed", f"A container gets no answer through the Hub's socket: {problem}.", fix
        )

    def _check_mode(self, mode: Mode) -> Iterator[Finding]:
        name, profile = f"mode {mode}", None
        if mode == "mig":
            pool = self._allocator.current().as_it_is()
            by_freedom = sorted(pool.slices(), key=lambda pair: not pool.slice_is_free(*pair))
            profile = next((piece.profile for _, piece in by_freedom), None)
        try:
            trial = try_out(self._allocator, Request(gpu_mode=mode, mig_profile=profile), self._launch)
        except Busy:
            yield Finding(name, "skipped", "No device is free for it now.")
        except (StartFailed, Unavailable) as error:
            part = "guard" if isinstance(error, GuardFailed) else name
            yield Finding(part, "failed", f"A {mode} workspace did not start.", error.detail)
        except Refused:
            yield Finding(name, "skipped", "This machine has no device for it.")
        else:
            yield (finding := _judge_mode(trial))
            if mode == "shared" and finding.status == "passed":
                yield _judge_guard(trial)
            if trial.takes and finding.status == "passed":
                yield trial.takes


def _judge_image(image: str, command: str, trial: Trial) -> Finding:
    server = trial.found["server"]
    install = "Add `RUN pip install --upgrade jupyterhub jupyterlab` to its Containerfile."
    if server.get("missing"):
        return Finding("image", "failed", f"{image} has no {command} on its PATH.", install)
    if "error" in server:
        return Finding("image", "failed", f"{command} does not run in {image}: {server['error']}", install)
    if "version" not in server:
        return Finding("image", "passed", f"{image} has {command}.")
    has = f"{image} has JupyterHub {server['version']}"
    if version_numbers(server["version"]) < (OLDEST_HUB,):
        return Finding("image", "failed", f"{has}, and needs {OLDEST_HUB} or newer.", install)
    if not server["has_lab"]:
        return Finding("image", "warning", f"{has}, but no JupyterLab.", install)
    return Finding("image", "passed", f"{has}.")


def _judge_ssh(image: str, lacks: list[str]) -> Finding:
    if not lacks:
        return Finding("ssh", "passed", f"{image} has what ssh and web apps need.")
    fix = "Add that as examples/Containerfile does, or set c.LabPod.ssh = False."
    return Finding("ssh", "warning", f"For ssh, {image} needs {' and '.join(lacks)}.", fix)


def _judge_mode(trial: Trial) -> Finding:
    grant, shm_mb, gpus = trial.run.grant, trial.run.limits.shm_mb, trial.found["gpus"]
    name, seen = f"mode {grant.mode}", len(gpus["memory_mb"])
    if seen < len(grant.devices):
        detail = f"CUDA finds no GPU in the container: {gpus.get('error', 'it counts 0 devices')}."
        fix = f"Run `{cdi.generate_command()}`. Check that the image sets no CUDA_VISIBLE_DEVICES."
        return Finding(name, "failed", detail, fix)
    if seen > len(grant.devices):
        detail = f"The container sees {counted(seen, 'GPU')}, and was granted {len(grant.devices)}."
        fix = "Remove the NVIDIA devices that containers.conf or an OCI hook adds."
        return Finding(name, "failed", detail, fix)
    if trial.found["shm_mb"] != shm_mb:
        detail = f"/dev/shm has {mb(trial.found['shm_mb'])} instead of {mb(shm_mb)}."
        fix = "Remove any mount on /dev/shm, and any ipcns in containers.conf."
        return Finding(name, "failed", detail, fix)
    return Finding(name, "passed", f"{grant.describe()}, with {mb(shm_mb)} of /dev/shm")


def _judge_guard(trial: Trial) -> Finding:
    cap_mb, (seen_mb,) = trial.run.grant.vram_limit_mb or 0, trial.found["gpus"]["memory_mb"]
    if seen_mb == cap_mb:
        return Finding("guard", "passed", f"It loads, and CUDA reports the cap of {mb(cap_mb)}.")
    detail = f"It loads, but CUDA reports {mb(seen_mb)} with a cap of {mb(cap_mb)}."
    fix = 'Take "shared" out of gpu_modes, and run `labpod-spawner selftest`.'
    return Finding("guard", "failed", detail, fix)
