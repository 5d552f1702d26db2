"""Joins a websocket to an sshd of its own, through jupyter-server-proxy. No port listens for ssh."""

from __future__ import annotations

import asyncio
import os
import socket
import tempfile
from contextlib import suppress
from typing import Any

from jupyter_server_proxy.rawsocket import RawSocketHandler

from . import session, sshd
from .signs import Signs
from .ssh_refusal import ask_service, refuse
from .this_workspace import service_url

LOOK_EVERY_S = 2
# An open connection ends this long after its token was revoked or has expired.
ASK_AGAIN_S = 20
_serving: set[asyncio.Task[None]] = set()


class SshSocket(RawSocketHandler):  # type: ignore[misc]
    """One ssh connection. The service says whether its token is good, and which public key goes with it."""

    SUPPORTED_METHODS = ("GET",)

    def initialize(self, signs: Signs) -> None:
        """Takes the server's signs of use."""
        self._signs = signs
        self.name = "ssh"
        # Or the Hub's idle culler would take each keep-alive for use.
        self.update_last_activity = False
        self.current_user = None

    async def prepare(self) -> None:
        """Asks for no Hub login, since the token is none of the Hub's. `open` checks it."""

    async def http_get(self) -> None:
        """Refuses anything but a websocket."""
        self.set_status(400)
        self.finish("This address is for ssh. The workspace's page says how to connect.")

    async def _ask(self) -> tuple[int, dict[str, Any]]:
        token = self.request.headers.get("Authorization", "")
        return await ask_service(service_url("ssh-login"), token, os.environ["JUPYTERHUB_API_TOKEN"])

    async def open(self) -> None:
        """Starts an sshd for the client, or tells it why not. Its first message waits until this returns."""
        status, answer = await self._ask()
        if status != 200:
            refuse(self, answer["message"])
            return
        folder = tempfile.TemporaryDirectory(prefix="labpod-ssh-")
        script = session.script(folder.name, sshd.sftp_server())
        command = sshd.prepare(folder.name, answer["host_key"], answer["public_key"], script)
        with socket.socket(socket.AF_UNIX) as listener:
            self.unix_socket = f"\0{os.path.basename(folder.name)}"
            listener.bind(self.unix_socket)
            listener.listen()
            await super().open("")
            with listener.accept()[0] as line:
                process = await asyncio.create_subprocess_exec(
                    *command, stdin=line.fileno(), stdout=line.fileno(), start_new_session=True
                )
        _serving.add(task := asyncio.create_task(self._watch(process, folder)))
        task.add_done_callback(_serving.discard)

    async def _watch(self, process: asyncio.subprocess.Process, folder: Any) -> None:
        """Until sshd ends, notes each new session as use, and closes the line once the token is no longer good."""
        loop = asyncio.get_running_loop()
        asked_at = loop.time()
        with folder:
            while process.returncode is None:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(process.wait(), LOOK_EVERY_S)
                with suppress(OSError):
                    self._signs.note_use(os.stat(f"{folder.name}/{session.BEGAN}").st_mtime)
                if loop.time() - asked_at > ASK_AGAIN_S:
                    asked_at = loop.time()
                    if (await self._ask())[1].get("is_refused"):
                        self.ws_transp.close()

    def on_message(self, message: bytes) -> None:
        """Passes the client's bytes on, unless it was refused."""
        if self.unix_socket:
            self._signs.note_carried(len(message))
            super().on_message(message)

    def write_message(self, message: bytes, binary: bool = False) -> Any:
        """Passes sshd's bytes on."""
        self._signs.note_carried(len(message))
        return super().write_message(message, binary)
