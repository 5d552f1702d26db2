"""The `labpod-spawner demo` command: a whole hub on loopback, with a Podman of its own."""
