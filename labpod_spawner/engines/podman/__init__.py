"""The Podman engine, for one machine."""
