"""Points a `pip install` at the home, unless it names a destination. It runs as the image's Python starts.

A pip.conf cannot do this: pip refuses `--target` and `--prefix` together with the file's `user`.
"""

import os
import re
import site
import sys

_IS_PIP = re.compile(r"(^|/|^-m)pip[\d.]*$")
_DESTINATION = re.compile(r"--(target|prefix|root|user|no-user|python)(=|$)|-[qvUI]*t")
_VARIABLES = {"PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER"}


def main() -> None:
    """Adds the home as the destination, if this process is a `pip install` that names none."""
    with open("/proc/self/cmdline", "rb") as file:
        words = os.fsdecode(file.read()).split("\0")[:-1]
    # Under `python -m`, sys.argv does not have the module's name yet.
    is_pip = _IS_PIP.search(words[-len(sys.argv)])
    if is_pip and not any(map(_DESTINATION.match, sys.argv[1:])) and _VARIABLES.isdisjoint(os.environ):
        # A venv refuses --user.
        home = "--user" if sys.prefix == sys.base_prefix else f"--prefix={site.getuserbase()}"
        sys.argv.insert(sys.argv.index("install") + 1, home)


if __name__ == "__main__":
    main()
