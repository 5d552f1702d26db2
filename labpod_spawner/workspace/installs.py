"""Sends pip's installs to the home, which outlasts the container, and notices those that went elsewhere."""

from __future__ import annotations

import glob
import os
import site
import sys
from contextlib import suppress


def keep_installs_in_home(home: str, *, safe_mode: bool) -> None:
    """Makes pip and new conda environments install into the home, and makes Python look there."""
    if not safe_mode:
        os.environ["PATH"] = f"{home}/.local/bin:{os.environ.get('PATH', os.defpath)}"
    os.environ.setdefault("CONDA_ENVS_DIRS", f"{home}/.conda/envs")
    user_packages = site.getusersitepackages()
    # Python leaves a missing folder off its path, so a first install would need a kernel restart.
    with suppress(OSError):
        os.makedirs(user_packages, exist_ok=True)
    hook = os.path.join(os.path.dirname(os.path.abspath(__file__)), "pip_hook.py")
    run_hook = f"__import__('runpy').run_path({hook!r}, run_name='__main__')"
    lines = [
        f"import sys; sys.prefix == {sys.prefix!r} and 'install' in getattr(sys, 'argv', ()) and {run_hook}"
    ]
    if sys.prefix != sys.base_prefix:
        # A venv does not look in the home.
        lines.append(f"import site, sys; sys.flags.no_user_site or site.addsitedir({user_packages!r})")
    # This file binds only the image's own Python. PIP_USER would also break every venv in the home.
    # Where it cannot be written, neither can the packages be, and pip turns to the home by itself.
    with suppress(OSError), open(os.path.join(site.getsitepackages()[0], "labpod-home.pth"), "w") as file:
        file.write("\n".join(lines) + "\n")


def installed_outside_home() -> set[str]:
    """Returns the packages in the image's own environment, where `conda install` puts them by default."""
    patterns = [f"{glob.escape(folder)}/*.dist-info" for folder in site.getsitepackages()]
    patterns.append(f"{glob.escape(sys.prefix)}/conda-meta/*.json")
    return {path for pattern in patterns for path in glob.glob(pattern)}
