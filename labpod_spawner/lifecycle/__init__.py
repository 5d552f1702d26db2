"""Start, stop and sweep: the only code that changes both the table and Podman."""
