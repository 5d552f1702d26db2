"""Writes the script that begins each ssh session: a shell, a command or a copy."""

from __future__ import annotations

import os
import re
import shlex
import shutil

# A session changes the time of this file as it begins.
BEGAN = "began"
# These describe the new shell, and not the workspace.
_OWN_TO_A_SHELL = ("TERM", "PWD", "OLDPWD", "SHLVL", "_")
# `conda activate` needs a function that .bashrc defines only for a terminal. This gets it at its first use.
_CONDA = 'conda() { unset -f conda; eval "$(conda shell.posix hook)"; conda "$@"; }; '
# The shells that speak POSIX: the file that each reads before a command, and the flag that skips it.
_START_FILES = {"bash": ("~/.bashrc", "--norc"), "zsh": ("~/.zshenv", "-f")}
_READ_NO_FILE = ("sh", "dash")
# The shell reads its file with no input, and prints to stderr. Only then does it get the client's two streams.
# It opens them again by name, since a daemon that the file starts would inherit a spare copy and hold ssh open.
# A signal says that the command was reached, because a full disk could lose a file and so run it twice.
_AFTER_START_FILE = """\
streams="</proc/$$/fd/0 >/proc/$$/fd/1"
[ -t 0 ] && streams="<&2 >&2"
reached=
trap reached=1 USR1
trap : INT QUIT
(exec "$SHELL" -c "exec $streams && builtin kill -USR1 $$ || exit; "{run} </dev/null >&2)
status=$?
[ -n "$reached" ] || [ $status -gt 128 ] && exit $status
echo {notice} >&2
unset BASH_ENV
exec "$SHELL" {skip} -c {run}"""


def script(folder: str, sftp_server: str) -> str:
    """Returns the script that gives a session what a JupyterLab terminal has. sshd would drop all that."""
    environment = {"SHELL": shutil.which("bash") or "/bin/sh", "HOME": os.path.expanduser("~"), **os.environ}
    exports = [
        f"export {name}={shlex.quote(value)}"
        for name, value in environment.items()
        if name.isascii() and name.isidentifier() and name not in _OWN_TO_A_SHELL
    ]
    sftp = shlex.quote(sftp_server)
    steps = [
        f"true > {shlex.quote(folder)}/{BEGAN}",
        f"umask {_umask()}",
        "unset SHLVL",
        "cd",
        '[ -n "$SSH_ORIGINAL_COMMAND" ] || exec "$SHELL" -l',
        # With no shell in its way, sftp works whatever the home's files do, and so can mend them.
        f'[ "${{SSH_ORIGINAL_COMMAND% }}" = {sftp} ] && exec {sftp}',
        _command(os.path.basename(environment["SHELL"])),
    ]
    return "\n".join([*exports, *steps, ""])


def _command(shell: str) -> str:
    """Returns the steps that run the client's command, whose streams may carry rsync's or git's protocol."""
    is_posix = shell in (*_START_FILES, *_READ_NO_FILE)
    before = _CONDA if is_posix and shutil.which("conda") else ""
    if shell not in _START_FILES:
        return f'exec "$SHELL" -c {shlex.quote(before)}"$SSH_ORIGINAL_COMMAND"'
    file, skip = _START_FILES[shell]
    notice = f"labpod: {file} ended the shell, as exit or exec does, so this command runs without that file."
    run = shlex.quote(f'{before}eval "$SSH_ORIGINAL_COMMAND"')
    return _AFTER_START_FILE.format(run=run, notice=shlex.quote(notice), skip=skip)


def _umask() -> str:
    """Returns the server's own. os.umask could read it only by changing it under the other threads."""
    with open("/proc/self/status") as status:
        return str(re.findall(r"^Umask:\s*(\d+)", status.read(), re.M)[0])
