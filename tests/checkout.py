"""Copies of this repository."""

import shutil
import subprocess
from pathlib import Path

REPO = Path(__file__).parents[1]
LAST_RELEASE = "712f74e"
GIT = ("git", "-c", f"safe.directory={REPO}", "-C", REPO)


def copy_to(folder):
    """What a commit of the checkout would hold, and no file that was built in it."""
    listing = subprocess.check_output([*GIT, "ls-files", "-zco", "--exclude-standard"], text=True)
    for name in filter(lambda name: (REPO / name).is_file(), listing.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, folder / name)


def unpack_last_release(folder):
    archive = subprocess.check_output([*GIT, "archive", LAST_RELEASE, "labpod_spawner", "share"])
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive, check=True)
