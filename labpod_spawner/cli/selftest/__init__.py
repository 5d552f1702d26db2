"""The `labpod-spawner selftest` command.

It may import only the standard library, nvidia-ml-py and our own code. The probes are programs of their own, which run
under the guard.
"""
