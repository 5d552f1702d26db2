"""The `labpod` command as a wheel for laptops, and the page that says how to install it.

The hub makes the wheel from its own files, so the command always fits it, and needs no other package.
https://packaging.python.org/en/latest/specifications/binary-distribution-format/
"""

import asyncio
import base64
import hashlib
import io
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from jupyterhub.utils import get_browser_protocol
from tornado.web import RequestHandler

from .. import workspace
from .pages import Page

VERSION = version("labpod-spawner")
WHEEL = f"labpod-{VERSION}-py3-none-any.whl"
_ABOUT = {
    "METADATA": f"Metadata-Version: 2.1\nName: labpod\nVersion: {VERSION}\nRequires-Python: >=3.8\n"
    "Summary: Send jobs to a hub that runs labpod-spawner\n",
    "WHEEL": "Wheel-Version: 1.0\nGenerator: labpod-spawner\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "entry_points.txt": "[console_scripts]\nlabpod = labpod.laptop.main:main\n",
}


@cache
def wheel() -> bytes:
    """Returns the wheel, in which `workspace` is the package `labpod`."""
    source, about = Path(workspace.__file__).parent, f"labpod-{VERSION}.dist-info"
    modules = sorted([*source.glob("*.py"), *source.glob("laptop/*.py")])
    files = {f"labpod/{each.relative_to(source)}": each.read_bytes() for each in modules}
    files |= {f"{about}/{name}": text.encode() for name, text in _ABOUT.items()}
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    made = io.BytesIO()
    with ZipFile(made, "w") as archive:
        for name, content in files.items():
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)
    return made.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


class Wheel(RequestHandler):
    """The route laptop/WHEEL. It takes no login, since pip has none, and it has nothing of this hub's."""

    async def get(self) -> None:
        """Answers with the wheel."""
        self.set_header("Content-Type", "application/zip")
        self.set_header("Cache-Control", "no-store")
        self.finish(await asyncio.to_thread(wheel))

    head = get


class LaptopPage(Page):
    """The page with the steps."""

    part = "labpod/laptop_part.html"
    is_live = False

    async def content(self) -> dict[str, Any]:
        """Returns the addresses in the steps."""
        origin = f"{get_browser_protocol(self.request)}://{self.request.host}"
        return {
            "page_title": "From a laptop",
            "hub_url": f"{origin}{self.links.base_url}".rstrip("/"),
            "wheel_url": f"{origin}{self.links.overview}laptop/{WHEEL}",
        }
