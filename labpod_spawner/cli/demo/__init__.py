"""A whole hub on loopback, with a Podman of its own."""
