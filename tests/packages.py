"""Installs researchers' real packages for the tests. Each list in `requirements/` gets a folder of its own.

To install some: python -m tests.packages NAME...
"""

import shutil
import subprocess
import sys
from pathlib import Path

LISTS = Path(__file__).with_name("requirements")
FOLDER = Path(sys.prefix, "packages")
# The others are for `scripts/test --slow`.
IN_EVERY_RUN = ("tensorflow",)


def is_installed(name):
    stamp = FOLDER / name / "requirements.txt"
    return stamp.exists() and stamp.read_text() == (LISTS / f"{name}.txt").read_text()


def install(name):
    if is_installed(name):
        return
    folder, listed = FOLDER / name, LISTS / f"{name}.txt"
    print(f"Installing into {folder} with pip: {' '.join(listed.read_text().split())}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    subprocess.run([*pip, "--target", folder, "--requirement", listed], check=True)
    shutil.copy(listed, folder / "requirements.txt")


if __name__ == "__main__":
    for each in sys.argv[1:] or sorted(path.stem for path in LISTS.glob("*.txt")):
        install(each)
