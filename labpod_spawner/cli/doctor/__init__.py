"""`labpod-spawner doctor`."""
