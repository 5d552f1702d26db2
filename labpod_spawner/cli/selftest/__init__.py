"""`labpod-spawner selftest`. The probes are programs of their own, which run under the guard."""
