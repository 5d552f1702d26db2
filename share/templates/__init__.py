"""Page templates, installed as `labpod_spawner.templates`. Those in `labpod/` are parts of pages."""
