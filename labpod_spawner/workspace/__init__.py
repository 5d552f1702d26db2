"""The programs that run inside every workspace.

They run on the image's own Python, 3.8 or newer, so they use only the standard library and each other.
"""

# Where `labpod` is mounted. Unlike /usr/local/bin, this folder is on the PATH of the barest image too.
COMMAND_PATH = "/usr/bin/labpod"
