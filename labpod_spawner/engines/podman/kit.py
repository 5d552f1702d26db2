"""The folder that every workspace mounts read-only: the launcher, our Jupyter extensions, and a socket to the Hub.

A container cannot reach a Hub that listens on loopback, and a socket needs no network setup at all.
"""

import asyncio
import compileall
import os
import py_compile
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ... import workspace
from ...store.files import opened, write_durably
from ...workspace.jupyter_files import jupyter_files
from ...workspace.program_files import COMMAND, FOLDER, program_files, script


def write_kit(folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    source = Path(workspace.__file__).parent
    files = program_files()
    files |= {f"workspace/server/{each.name}": each.read_text("utf-8") for each in source.glob("server/*.py")}
    files |= {f"jupyter/{name}": text for name, text in jupyter_files().items()}
    files["release.py"] = script("release", "sys.argv[1:]")
    # Last, since it is the sign of a whole kit.
    files["launch.py"] = script("launch", "sys.argv[1:]")
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (path.exists() and path.read_bytes() == text.encode()):
            write_durably(path, text.encode(), 0o755 if name == COMMAND else 0o644)
    # No container can write here. With the Hub's version of Python, it is spared compiling these at each start.
    by_content = py_compile.PycInvalidationMode.CHECKED_HASH
    compileall.compile_dir(
        folder / "workspace", 0, f"{FOLDER}/workspace", quiet=2, invalidation_mode=by_content
    )
    for inner in folder.glob("**"):
        inner.chmod(0o755)
    for compiled in folder.glob("**/*.pyc"):
        compiled.chmod(0o644)


def is_whole(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("launch.py", "hub.sock", COMMAND))


@contextmanager
def _socket_path(folder: Path) -> Iterator[str]:
    """A socket's address holds only 107 bytes, and the folder's own path may be longer."""
    with opened(folder, os.O_PATH) as directory:
        yield f"/proc/self/fd/{directory}/hub.sock"


def listen(folder: Path) -> socket.socket:
    """Running workspaces mount the folder, so they find the new socket after a Hub restart."""
    listener = socket.socket(socket.AF_UNIX)
    with _socket_path(folder) as path:
        Path(path).unlink(missing_ok=True)
        listener.bind(path)
        os.chmod(path, 0o666)
    return listener


def hub_listens(folder: Path) -> bool:
    with suppress(OSError), _socket_path(folder) as path, socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(path) == 0
    return False


async def relay_to(listener: socket.socket, bind_url: str) -> asyncio.AbstractServer:
    url = urlsplit(bind_url)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            if url.scheme == "http+unix":
                hub_reader, hub_writer = await asyncio.open_unix_connection(unquote(url.netloc))
            else:
                everywhere = {None: "127.0.0.1", "*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
                host = everywhere.get(url.hostname, url.hostname)
                hub_reader, hub_writer = await asyncio.open_connection(host, url.port or 80)
            with closing(hub_writer):
                await asyncio.gather(_copy(reader, hub_writer), _copy(hub_reader, writer))

    return await asyncio.start_server(relay, sock=listener, backlog=1024)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    with suppress(OSError, RuntimeError):
        writer.write_eof()
