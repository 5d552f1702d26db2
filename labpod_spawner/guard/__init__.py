"""The guard: the C library inside shared workspaces, and the host's side of its files."""
