"""This machine: NVML, Podman, the container spec and homes."""
