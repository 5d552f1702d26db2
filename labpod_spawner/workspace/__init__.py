"""The programs that run inside every workspace.

They run on the image's own Python, 3.8 or newer, so they use only the standard library and each other.
"""

# Where `labpod` is mounted. Nearly every image has this folder on its PATH, also in a login shell.
COMMAND_PATH = "/usr/local/bin/labpod"
