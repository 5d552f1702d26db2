"""The engine's rig on a demo's Podman and simulated cards, with a state folder of its own."""

import json
from contextlib import contextmanager

from labpod_spawner.engines.podman import kit
from labpod_spawner.engines.podman.engine import PodmanEngine
from labpod_spawner.engines.podman.spec import LaunchSettings
from labpod_spawner.hub.service_settings import ServiceSettings

from ..engines.contract import Rig
from .gate import Gate
from .harness import PACKAGES, PROGRAMS, TINY


@contextmanager
def podman_rig(hub, folder):
    gate = Gate(folder / "gate", hub.podman.url)
    demos = json.loads((hub.folder / "labpod-state/settings.json").read_text())
    ours, theirs = (
        PodmanEngine(ServiceSettings(**{**demos, "state_dir": folder / name, "podman_url": gate.url}))
        for name in ("ours", "theirs")
    )
    kit.write_kit(ours.host.kit_dir)

    def spec_for(behaviour):
        environment = {"JUPYTERHUB_USER": behaviour, "JUPYTERHUB_API_TOKEN": "0123456789"}
        mounts = {str(PROGRAMS): "/opt/programs", PACKAGES: "/opt/borrowed"}
        return LaunchSettings(
            TINY, environment, cdi_kind=demos["cdi_kind"], data_mounts=mounts, relay_hub=False
        )

    @contextmanager
    def outage():
        gate.is_open = False
        yield
        gate.is_open = True

    cards = [each["uuid"] for each in hub.gpus()]
    rig = Rig(ours, theirs, demos["defaults"]["image"], spec_for, outage, cards=cards)
    try:
        yield rig
    finally:
        rig.tidy()
