"""The `labpod-spawner init` command, which writes the files of a new hub."""
