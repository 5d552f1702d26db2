"""Sets OpenSSH's sshd up for one connection, as the workspace's own user. `doctor` runs `lacks` alone."""

from __future__ import annotations

import os
import pwd
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.util import find_spec

_SSHD_FOLDERS = f"/usr/sbin:/usr/local/sbin:{sys.prefix}/sbin:{sys.prefix}/bin"
_SFTP_FOLDERS = f"/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec:{sys.prefix}/libexec"
# These describe the new shell, and not the workspace.
_OWN_TO_A_SHELL = ("TERM", "PWD", "OLDPWD", "SHLVL", "_")
# `conda activate` needs a function that .bashrc defines only for a terminal. This gets it at its first use.
_CONDA = 'conda() { unset -f conda; eval "$(conda shell.posix hook)"; conda "$@"; }; '
_POSIX_SHELLS = ("/sh", "/bash", "/dash", "/zsh")
# A session changes the time of this file as it begins.
BEGAN = "began"


def user_name() -> str:
    """Returns the only name under which an sshd that is not root lets anyone in, or "" if the uid has none."""
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return ""


def lacks() -> list[str]:
    """Names what the image needs for ssh and does not have."""
    proxy = find_spec("jupyter_server_proxy")
    has_sockets = proxy and os.path.exists(os.path.join(os.path.dirname(proxy.origin or ""), "rawsocket.py"))
    needs = {
        "the package openssh-server": _sshd() and _sftp_server(),
        "jupyter-server-proxy 4.3 or newer": has_sockets,
        # As root, sshd changes its root folder and its user, and a workspace has no capabilities.
        "a user other than root, with an entry in /etc/passwd": os.getuid() and user_name(),
    }
    return [name for name, is_there in needs.items() if not is_there]


def prepare(folder: str, host_key: str, public_key: str) -> list[str]:
    """Writes sshd's files into a private folder, and returns the command that serves one connection on stdin."""
    settings = {
        "HostKey": f'"{folder}/host_key"',
        "AuthorizedKeysFile": f'"{folder}/public_key"',
        "AuthenticationMethods": "publickey",
        "UsePAM": "no",
        "StrictModes": "no",
        "PrintMotd": "no",
        "LogLevel": "ERROR",
        "Subsystem": f"sftp {_sftp_server()}",
        # The account's own shell runs this. At such a level, bash does not read .bashrc before it has its PATH.
        "SetEnv": "SHLVL=9",
        "ForceCommand": f"exec /bin/sh {shlex.quote(folder)}/session",
    }
    files = {
        "host_key": host_key,
        "public_key": public_key,
        "session": _session(folder),
        "config": "".join(f"{name} {value}\n" for name, value in settings.items()),
    }
    for name, content in files.items():
        with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(os.fsencode(content))
    return [_sshd() or "", "-i", "-e", "-f", f"{folder}/config"]


def _session(folder: str) -> str:
    """Returns the script that gives a shell or a command what a JupyterLab terminal has. sshd would drop all that."""
    environment = {"SHELL": shutil.which("bash") or "/bin/sh", **os.environ}
    exports = [
        f"export {name}={shlex.quote(value)}"
        for name, value in environment.items()
        if name.isascii() and name.isidentifier() and name not in _OWN_TO_A_SHELL
    ]
    before = _CONDA if shutil.which("conda") and environment["SHELL"].endswith(_POSIX_SHELLS) else ""
    steps = [
        f"true > {shlex.quote(folder)}/{BEGAN}",
        "unset SHLVL",
        "cd",
        f'[ -z "$SSH_ORIGINAL_COMMAND" ] || exec "$SHELL" -c {shlex.quote(before)}"$SSH_ORIGINAL_COMMAND"',
        'exec "$SHELL" -l',
    ]
    return "\n".join([*exports, *steps, ""])


def _sshd() -> str | None:
    return shutil.which("sshd", path=_SSHD_FOLDERS)


def _sftp_server() -> str | None:
    return shutil.which("sftp-server", path=_SFTP_FOLDERS)
