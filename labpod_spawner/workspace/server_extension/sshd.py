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
# Each key that a client's agent offers before ours is one try. sshd's own limit is 6, and it takes no more than this.
MOST_KEYS_OFFERED = 1024
# An editor, or ssh's ControlMaster, opens many on one connection. sshd's own limit is 10.
MOST_SESSIONS = 100


def user_name() -> str:
    """Returns the only name under which an sshd that is not root lets anyone in, or "" if the uid has none."""
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return ""


def has_recent_proxy() -> bool:
    """Returns whether the image has jupyter-server-proxy 4.3 or newer."""
    proxy = find_spec("jupyter_server_proxy")
    return bool(proxy and os.path.exists(os.path.join(os.path.dirname(proxy.origin or ""), "rawsocket.py")))


def lacks() -> list[str]:
    """Names what the image needs for ssh and does not have."""
    needs = {
        "the package openssh-server": _sshd() and sftp_server(),
        "jupyter-server-proxy 4.3 or newer": has_recent_proxy(),
        # As root, sshd changes its root folder and its user, and a workspace has no capabilities.
        "a user other than root, with an entry in /etc/passwd": os.getuid() and user_name(),
    }
    return [name for name, is_there in needs.items() if not is_there]


def prepare(folder: str, host_key: str, public_key: str, session: str) -> list[str]:
    """Writes sshd's files into a private folder, and returns the command that serves one connection on stdin."""
    settings = {
        "HostKey": f'"{folder}/host_key"',
        "AuthorizedKeysFile": f'"{folder}/public_key"',
        "AuthenticationMethods": "publickey",
        "MaxAuthTries": MOST_KEYS_OFFERED,
        "MaxSessions": MOST_SESSIONS,
        "UsePAM": "no",
        "StrictModes": "no",
        "PrintMotd": "no",
        "LogLevel": "ERROR",
        "Subsystem": f"sftp {sftp_server()}",
        # The account's own shell runs this. With another home, and at such a level, it reads no start file.
        "SetEnv": f'SHLVL=9 "HOME={folder}"',
        "ForceCommand": f"exec /bin/sh {shlex.quote(folder)}/session",
    }
    files = {
        "host_key": host_key,
        "public_key": public_key,
        "session": session,
        "config": "".join(f"{name} {value}\n" for name, value in settings.items()),
    }
    for name, content in files.items():
        with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(os.fsencode(content))
    return [_sshd() or "", "-i", "-e", "-f", f"{folder}/config"]


def _sshd() -> str | None:
    return shutil.which("sshd", path=_SSHD_FOLDERS)


def sftp_server() -> str:
    """Returns the path of OpenSSH's sftp-server, or "" if the image has none."""
    return shutil.which("sftp-server", path=_SFTP_FOLDERS) or ""
