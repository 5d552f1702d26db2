"""A JupyterLab image's files, made from this machine's Python and tools and from packages.

It has the shape of the Jupyter docker-stacks images: the user jovyan, who owns the Python installation.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import CommandError

PYTHON_DIR = "opt/python"
HOME_DIR = "home/jovyan"
UID, GID = 1000, 100
NOTEBOOK = Path(__file__).with_name("watch-the-vram-bar.ipynb")

# What people's scripts and environments' own scripts count on. One that this machine lacks is left out.
_TOOLS = """
    awk base64 basename bash cat chgrp chmod chown clear cmp comm cp cut date dd df diff dirname du echo env expr
    false find flock free getent git git-receive-pack git-upload-pack grep groups gzip head hostname id kill less
    ln locale ls make md5sum mkdir mkfifo mktemp mv nice nohup nproc od paste pgrep pkill printenv printf ps pwd
    readlink realpath rm rmdir rsync scp sed seq setsid sh sha256sum shuf sleep sort split stat stty sync tail tar tee
    test timeout touch tr true truncate tty uname uniq wc which whoami xargs yes
"""
# scripts/install.sh unpacks OpenSSH's server here. To install it would open port 22 on this machine.
OPENSSH = Path(sys.prefix, "openssh")
_HELPERS = ("usr/sbin/sshd", "usr/lib/openssh/sshd-*", "usr/lib/openssh/sftp-server")
_GIT_HELPERS = ("usr/lib/git-core/git-remote-http*", "usr/share/git-core/templates/description")
# A locale, and what pip needs in a new venv: Debian keeps its wheel apart from Python, and takes its certificates.
_DATA = ("usr/lib/locale/C.[uU]*/**/*", "usr/share/python-wheels/*", "etc/ssl/certs/ca-certificates.crt")
# A binary wheel may count on these without shipping them.
_LIBRARIES = ("dl", "gcc_s", "gomp", "m", "pthread", "resolv", "rt", "stdc++", "util", "z")


def fill(root: Path, packages: Sequence[str]) -> None:
    for name in ("bin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    for name in ("etc", "tmp", HOME_DIR):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text(
        f"root:x:0:0::/root:/bin/sh\njovyan:x:{UID}:{GID}::/{HOME_DIR}:/bin/bash\n"
    )
    (root / "etc/group").write_text(f"root:x:0:\ntty:x:5:\nusers:x:{GID}:\n")
    shutil.copy(NOTEBOOK, root / HOME_DIR)

    tools = [Path(found) for name in _TOOLS.split() if (found := shutil.which(name, path=os.defpath))]
    for tool in tools:
        shutil.copy(tool, root / "usr/bin")
    tools += _copy_in_place(OPENSSH, _HELPERS, root) + _copy_in_place(Path("/"), _GIT_HELPERS, root)
    _copy_in_place(Path("/"), _DATA, root)
    python = _copy_python(root / PYTHON_DIR)
    modules = Path(sysconfig.get_config_var("DESTSHARED")).glob("*.so")
    _copy_libraries(root, [*tools, _base_python(), *modules])
    _install(python, root, packages)


def _copy_in_place(source: Path, patterns: Iterable[str], root: Path) -> list[Path]:
    """Copies files to the same paths below `root`, and returns them."""
    found = [file for pattern in patterns for file in source.glob(pattern) if file.is_file()]
    for file in found:
        target = root / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    return found


def _base_python() -> Path:
    return Path(sys.executable).resolve()


def _copy_python(prefix: Path) -> Path:
    stdlib = Path(os.__file__).parent
    left_out = shutil.ignore_patterns(
        "__pycache__", "*-packages", "test", "idlelib", "config-3*", "EXTERNALLY-MANAGED", "sitecustomize.py"
    )
    shutil.copytree(stdlib, prefix / stdlib.parent.name / stdlib.name, ignore=left_out)
    (prefix / "bin").mkdir()
    python = Path(shutil.copy(_base_python(), prefix / "bin/python3"))
    (prefix / "bin/python").symlink_to("python3")
    # Debian's Python installs packages below local/, where Jupyter would not look for their data.
    (prefix / "local").symlink_to(".")
    return python


def _copy_libraries(root: Path, programs: Iterable[Path]) -> None:
    known = _run(shutil.which("ldconfig") or "/sbin/ldconfig", "-p")
    extra = re.findall(rf"lib(?:{'|'.join(map(re.escape, _LIBRARIES))})\.so\.\d+ .*64.* => (\S+)", known)
    needed = subprocess.run(["ldd", *map(str, programs), *extra], capture_output=True, text=True).stdout
    for library in {*extra, *re.findall(r"(/\S+) \(0x", needed)}:
        usual = re.match(r"(/usr)?/lib(64)?/", library)
        target = root / (library.lstrip("/") if usual else f"usr/lib/{os.path.basename(library)}")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)


def _install(python: Path, root: Path, packages: Sequence[str]) -> None:
    pip = (sys.executable, "-m", "pip", "--python", python, "install", "--quiet")
    _run(*pip, "--no-user", "--ignore-installed", "--no-compile", "pip", *packages)
    for script in python.parent.iterdir():
        content = b"" if script.is_symlink() else script.read_bytes()
        if content.startswith(b"#!"):
            script.write_bytes(content.replace(bytes(root), b""))
    # An image's files lose their times, which would make every ordinary .pyc stale.
    compile_all = ("-m", "compileall", "-qq", "-j0", "--invalidation-mode=unchecked-hash", "-f")
    libraries = list(python.parent.parent.glob("lib*"))
    # It reports failure for the few files that packages keep as examples of bad syntax.
    subprocess.run([python, *compile_all, "-s", root, "-p", "/", *libraries], capture_output=True)


def _run(*command: str | Path) -> str:
    library_path = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH")]
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, library_path))}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise CommandError(f"The image could not be built:\n{done.stderr.strip()[-2000:]}")
    return done.stdout
