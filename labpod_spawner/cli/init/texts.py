"""The text of the files that `init` writes. No I/O."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...gpu import cdi
from ..doctor.fit import setting_line
from .proposal import Proposed

CONFIG = "jupyterhub_config.py"
HUB_UNIT = "labpod-hub.service"
PROXY_UNIT = "labpod-proxy.service"
CDI_UNIT = "labpod-cdi.service"
PROXY_SECRET = "proxy.env"
CERTIFICATE, KEY = "hub.crt", "hub.key"
PODMAN_STORAGE = "/var/lib/containers/storage"


@dataclass(frozen=True)
class Choices:
    """The values that go into the files.

    `passwords` are the users' and the admin's, where `login` is one password for all.
    """

    folder: Path
    admin: str
    port: int
    image: str
    cpus: int
    login: str
    passwords: tuple[str, str] | None
    proposed: Sequence[Proposed]
    home_root: Path | None = None


def _text(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def labpod_settings(proposed: Sequence[Proposed], image: str, cpus: int) -> str:
    """Returns the lines of Python that set the proposed settings, the CPU limit and the image."""
    lines = [f"# {each.why}\n{setting_line(each.name, each.value)}" for each in proposed]
    lines += [
        "# The CPUs of one workspace or job, and so the size of its thread pools.",
        f"c.Spawner.cpu_limit = {cpus}",
    ]
    return "\n".join(
        [*lines, "# Any image with jupyterhub-singleuser.", f"c.LabPodSpawner.image = {_text(image)}"]
    )


def hub_config(choices: Choices) -> str:
    """Returns the text of jupyterhub_config.py."""
    login = "# Everyone with an account on this machine logs in with it."
    if choices.login == "personal":
        login = """\
# Each person has a password of their own. To let someone in: labpod-spawner password NAME
c.JupyterHub.authenticator_class = "labpod-passwords\""""
    elif choices.passwords:
        login = f"""\
# One password for the class, under any name: anyone who knows it can open anyone's workspace.
c.JupyterHub.authenticator_class = "shared-password"
c.SharedPasswordAuthenticator.user_password = {_text(choices.passwords[0])}
c.SharedPasswordAuthenticator.admin_password = {_text(choices.passwords[1])}"""
    homes = f"c.LabPodSpawner.home_root = {_text(choices.home_root)}\n" if choices.home_root else ""
    return f"""\
# After a change, run `labpod-spawner doctor` and restart labpod-hub. Open notebooks carry on.
from labpod_spawner import use_labpod

c = get_config()
use_labpod(c)

{login}
c.Authenticator.allow_all = True
c.Authenticator.admin_users = {{{_text(choices.admin)}}}

# The certificate is self-signed, so browsers warn. Put your own in its place.
# After a change of the address or the certificate, restart labpod-proxy.
c.JupyterHub.bind_url = "https://:{choices.port}"
c.JupyterHub.ssl_cert = {_text(choices.folder / CERTIFICATE)}
c.JupyterHub.ssl_key = {_text(choices.folder / KEY)}
c.JupyterHub.allow_named_servers = True

{labpod_settings(choices.proposed, choices.image, choices.cpus)}
{homes}"""


def _word(text: object) -> str:
    """Quotes text so that systemd reads it as one argument."""
    return _text(text).replace("%", "%%")


def _service(folder: Path, search_path: str, command: str) -> str:
    """Returns the part that the Hub's unit and the proxy's have in common."""
    return f"""\
# It keeps trying, since a disk or the network may come late.
StartLimitIntervalSec=0

[Service]
WorkingDirectory={str(folder).replace("%", "%%")}
Environment={_word(f"PATH={search_path}")}
EnvironmentFile={str(folder / PROXY_SECRET).replace("%", "%%")}
ExecStart={command}
Restart=always
RestartSec=2"""


def hub_unit(choices: Choices, python: str, search_path: str, *, as_root: bool, with_cdi: bool) -> str:
    """Returns the systemd unit that runs the Hub."""
    systems = ["network-online.target", "remote-fs.target"] * as_root
    wanted = " ".join(["podman.socket", PROXY_UNIT, *systems, *[CDI_UNIT] * with_cdi])
    folders = [choices.folder, Path(python).parent, choices.home_root, as_root and PODMAN_STORAGE]
    command = f"{_word(python)} -m jupyterhub --ConfigurableHTTPProxy.should_start=False"
    return f"""\
[Unit]
Description=JupyterHub with labpod-spawner
Wants={wanted}
After={wanted}
# A new proxy has no routes until a Hub starts.
PartOf={PROXY_UNIT}
RequiresMountsFor={" ".join(map(_word, filter(None, folders)))}
{_service(choices.folder, search_path, command)}
# The Hub stops its service. Workspaces belong to Podman, and keep running.
KillMode=mixed

[Install]
WantedBy={"multi-user.target" if as_root else "default.target"}
"""


def proxy_unit(folder: Path, python: str, search_path: str) -> str:
    """Returns the systemd unit that runs the proxy."""
    programs = Path(python).parent
    return f"""\
# In a unit of its own, the proxy keeps open notebooks connected through a restart of the Hub.
[Unit]
Description=JupyterHub's proxy
RequiresMountsFor={_word(folder)} {_word(programs)}
{_service(folder, search_path, f"{_word(programs / 'labpod-spawner')} proxy")}
"""


def cdi_unit() -> str:
    """Returns the systemd unit that writes the CDI spec at each boot."""
    return f"""\
# The spec goes stale when the driver, the cards or the MIG layout change, so it is written at each boot.
# After a change with no reboot: systemctl restart {CDI_UNIT}
[Unit]
Description=Describe the NVIDIA cards and slices to Podman
After=nvidia-persistenced.service nvidia-mig-manager.service nvidia-cdi-refresh.service

[Service]
Type=oneshot
RemainAfterExit=yes
# These make the device nodes, which a machine with no display lacks after a boot.
ExecStartPre=/usr/bin/env nvidia-smi -L
ExecStartPre=-/usr/bin/env nvidia-modprobe --unified-memory --create-nvidia-device-file=0
# Ubuntu's nvidia-persistenced leaves this off, and then the first use of a card after a rest can take 30 s.
ExecStartPre=-/usr/bin/env nvidia-smi --persistence-mode=1
ExecStart=/usr/bin/{cdi.write_command(cdi.USUAL_SPEC)}
# The toolkit's own spec outranks ours, and is not written again after a change of the MIG layout.
ExecStart=/usr/bin/env {cdi.REMOVE_TOOLKITS_SPEC}
"""
