"""`labpod-spawner init`."""
