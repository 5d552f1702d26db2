"""A user's own computer: stock OpenSSH, websocat, and nothing but what the workspace's page gave them."""

import os
import pty
import re
import subprocess
import threading
from contextlib import contextmanager, suppress

from .harness import BIN, PATIENCE_S, wait_for


class Laptop:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.key, self.config = folder / "id_ed25519", folder / "config"
        subprocess.run(
            ["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "me@laptop", "-f", self.key], check=True
        )
        self.public_key = self.key.with_suffix(".pub").read_text()
        self.environment = {"PATH": f"{BIN}:{os.environ['PATH']}", "TERM": "xterm"}
        self.flags = ["-F", self.config]

    def add_key(self, page, path):
        """Follows the page of the workspace at USER or USER/SERVER, and returns the block that it gave."""
        page.goto(f"services/labpod/workspaces/{path}")
        page.fill("#labpod-public-key", self.public_key)
        page.get_by_text("Add the key").click()
        self.paste(block := page.inner_text("#labpod-ssh-block"))
        return block

    def paste(self, block):
        self.host = block.split()[1]
        own = f"IdentityFile {self.key}\nUserKnownHostsFile {self.folder}/known\nStrictHostKeyChecking accept-new"
        self.config.write_text(f"{block}\nHost *\n{own}\nBatchMode yes\nLogLevel ERROR\n")

    def attempt(self, *command, **options):
        options = {"text": True, "stdin": None if "input" in options else subprocess.DEVNULL, **options}
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            timeout=4 * PATIENCE_S,
            **options,
        )

    def run(self, *command, **options):
        done = self.attempt(*command, **options)
        assert (done.returncode, bool(done.stderr)) == (0, False), (done.stdout, done.stderr)
        return done.stdout.strip()

    def ssh(self, command, **options):
        return self.run("ssh", *self.flags, self.host, command, **options)

    def rsync(self, *arguments):
        return self.run("rsync", "-a", "-e", f"ssh -F {self.config}", *arguments)

    def refusal(self):
        done = self.attempt("ssh", *self.flags, self.host, "echo in")
        assert (done.returncode, done.stdout) == (255, ""), done
        return done.stderr

    @contextmanager
    def connected(self, *flags, command=(), **options):
        """An ssh that stays open."""
        line = ["ssh", *self.flags, *flags, self.host, *command]
        with subprocess.Popen(
            line, env=self.environment, **{"stdin": subprocess.DEVNULL, **options}
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def terminal(self, *flags, command=()):
        """An ssh in a terminal."""
        ours, its = pty.openpty()
        with self.connected(*flags, command=command, stdin=its, stdout=its, stderr=its) as process:
            os.close(its)
            yield Terminal(ours, process)

    @contextmanager
    def shell(self, *flags):
        """A login shell, in a terminal."""
        with self.terminal(*flags) as terminal:
            terminal.type("echo ready $((1 + 1))")
            terminal.shows("ready 2")
            yield terminal


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process, self.screen = descriptor, process, ""
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError), open(self._descriptor, "rb", 0) as file:
            while chunk := file.read(4096):
                self.screen += chunk.decode(errors="replace")

    def type(self, line):
        os.write(self._descriptor, f"{line}\r".encode())

    def shows(self, pattern):
        try:
            return wait_for(lambda: re.search(pattern, self.screen))
        except AssertionError:
            raise AssertionError(f"No {pattern!r} in {self.screen!r}") from None
