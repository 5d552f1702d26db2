"""Writes an image of one layer, as the archive that `ctr images import` reads."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write_image(path: Path, name: str, config: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """Writes an image archive to `path`. Its one layer has these files, all of them executable."""
    layer = _tar(files)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    about = json.dumps({"os": "linux", "architecture": "amd64", "config": config, "rootfs": rootfs})
    manifest = json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}])
    members = {"layer.tar": layer, "config.json": about.encode(), "manifest.json": manifest.encode()}
    path.write_bytes(_tar(members))


def _tar(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()
