"""The labpod-spawner command."""
