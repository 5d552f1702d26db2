"""The text of the files that `init` writes. No I/O."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...host import cdi
from ..doctor.fit import setting_line
from .proposal import Proposed

CONFIG = "jupyterhub_config.py"
HUB_UNIT, CDI_UNIT = "labpod-hub.service", "labpod-cdi.service"
CERTIFICATE, KEY = "hub.crt", "hub.key"


@dataclass(frozen=True)
class Choices:
    """`passwords` are the users' and the admin's, or None for the machine's own accounts."""

    folder: Path
    admin: str
    port: int
    image: str
    passwords: tuple[str, str] | None
    proposed: Sequence[Proposed]


def _text(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def labpod_settings(proposed: Sequence[Proposed], image: str) -> str:
    lines = [f"# {each.why}\n{setting_line(each.name, each.value)}" for each in proposed]
    return "\n".join(
        [*lines, "# Any image with jupyterhub-singleuser.", f"c.LabPodSpawner.image = {_text(image)}"]
    )


def hub_config(choices: Choices) -> str:
    login = "# Everyone with an account on this machine logs in with it."
    if choices.passwords:
        login = f"""\
# One password for the class, under any name: anyone who knows it can open anyone's workspace.
c.JupyterHub.authenticator_class = "shared-password"
c.SharedPasswordAuthenticator.user_password = {_text(choices.passwords[0])}
c.SharedPasswordAuthenticator.admin_password = {_text(choices.passwords[1])}"""
    return f"""\
# After a change, run `labpod-spawner doctor` and restart the Hub. Running workspaces carry on.
from labpod_spawner import use_labpod

c = get_config()
use_labpod(c)

{login}
c.Authenticator.allow_all = True
c.Authenticator.admin_users = {{{_text(choices.admin)}}}

# The certificate is self-signed, so browsers warn. Put your own in its place.
c.JupyterHub.bind_url = "https://:{choices.port}"
c.JupyterHub.ssl_cert = {_text(choices.folder / CERTIFICATE)}
c.JupyterHub.ssl_key = {_text(choices.folder / KEY)}
c.JupyterHub.allow_named_servers = True

{labpod_settings(choices.proposed, choices.image)}
"""


def _word(text: object) -> str:
    """One argument, as systemd reads it."""
    return _text(text).replace("%", "%%")


def hub_unit(folder: Path, python: str, search_path: str, *, as_root: bool, with_cdi: bool) -> str:
    wanted = " ".join(["podman.socket", *["network-online.target"] * as_root, *[CDI_UNIT] * with_cdi])
    return f"""\
[Unit]
Description=JupyterHub with labpod-spawner
Wants={wanted}
After={wanted}

[Service]
WorkingDirectory={str(folder).replace("%", "%%")}
Environment={_word(f"PATH={search_path}")}
ExecStart={_word(python)} -m jupyterhub
Restart=always
RestartSec=2
# The Hub stops its proxy and its service. Workspaces belong to Podman, and keep running.
KillMode=mixed

[Install]
WantedBy={"multi-user.target" if as_root else "default.target"}
"""


def cdi_unit() -> str:
    return f"""\
# The spec goes stale when the driver, the cards or the MIG layout change, so it is written at each boot.
# After a change with no reboot: systemctl restart {CDI_UNIT}
[Unit]
Description=Describe the NVIDIA cards and slices to Podman
After=nvidia-persistenced.service nvidia-mig-manager.service

[Service]
Type=oneshot
RemainAfterExit=yes
Environment={cdi.OLDER_FORMAT}
# These make the device nodes, which a machine with no display lacks after a boot.
ExecStartPre=/usr/bin/env nvidia-smi -L
ExecStartPre=-/usr/bin/env nvidia-modprobe --unified-memory --create-nvidia-device-file=0
ExecStart=/usr/bin/env {cdi.generate_command()}
"""
