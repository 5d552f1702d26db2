"""Where a demo keeps the homes that have no `home_root`."""


def home_folder(hub, home):
    return hub.folder / "podman/labpod-storage/_homes" / home / "_data"
