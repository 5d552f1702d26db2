"""A Debian guest, driven as its admin would: by ssh, and through the Hub's HTTPS port. It reaches nothing outside."""

import os
import re
import shlex
import socket
import subprocess
from contextlib import suppress

import requests
from jupyterhub.utils import random_port

from labpod_spawner.cli.demo.qemu import qemu_command
from labpod_spawner.cli.demo.supervised import Supervised

from ..stack.harness import Hub, wait_for
from .disks import ADMIN, KEY, PASSWORD

PATIENCE_S = 900
SLOW_BOOT = f"systemd.default_timeout_start_sec={PATIENCE_S} systemd.default_device_timeout_sec={PATIENCE_S}"


def eventually(condition):
    return wait_for(condition, PATIENCE_S, 3)


class Guest(Hub):
    """Its disks start afresh each time, and last through its reboots."""

    patience_s = PATIENCE_S

    def __init__(self, system, folder, kernel_flags=""):
        self.folder, self._ssh_port, https_port = folder, random_port(), random_port()
        super().__init__(f"https://127.0.0.1:{https_port}", None, None)
        self.passwords = {}
        ports = f"hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22,hostfwd=tcp:127.0.0.1:{https_port}-:8000"
        command = [
            *qemu_command("8G", f"root=/dev/vda rw {SLOW_BOOT} {kernel_flags}"),
            *("-nic", f"user,restrict=on,model=virtio-net-pci,{ports}"),
            *("-monitor", "unix:monitor,server,nowait", "-device", "virtio-rng-pci"),
        ]
        for name in ("root", "storage", "srv"):
            command += ["-drive", f"file={system.disk(name)},format=raw,if=virtio,snapshot=on"]
        self._qemu = Supervised("guest", command, os.environ, folder, gently=False)

    def __enter__(self):
        self._boot_id = None
        self._wait_for_boot()
        return self

    def __exit__(self, *error):
        self.shut_down()

    def shut_down(self):
        """Its journal is kept beside its console's output."""
        if self._qemu.running:
            with suppress(subprocess.TimeoutExpired):
                (self.folder / "journal.log").write_text(
                    self.attempt("sudo journalctl --no-pager", 120).stdout
                )
            self._qemu.stop()

    def attempt(self, script, timeout_s=2 * PATIENCE_S, text=True, input=None):
        options = {
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": os.devnull,
            "LogLevel": "error",
            "BatchMode": "yes",
            "ConnectTimeout": 60,
        }
        command = ["ssh", "-F", os.devnull, "-i", KEY, "-p", str(self._ssh_port), f"{ADMIN}@127.0.0.1"]
        command += [f"-o{name}={value}" for name, value in options.items()]
        command.append(f"bash -e -o pipefail -c {shlex.quote(script)}")
        return subprocess.run(
            command, capture_output=True, text=text, input=input or ("" if text else b""), timeout=timeout_s
        )

    def shell(self, script, **options):
        done = self.attempt(script, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout[-6000:]}{done.stderr}"
        return done.stdout.strip() if isinstance(done.stdout, str) else done.stdout

    def _wait_for_boot(self):
        def booted():
            self._qemu.check()
            with suppress(subprocess.TimeoutExpired):
                boot_id = self.attempt("cat /proc/sys/kernel/random/boot_id", 90).stdout
                return boot_id not in ("", self._boot_id) and boot_id

        self._boot_id = eventually(booted)
        self.attempt("systemctl is-system-running --wait")

    def reboot(self):
        self.attempt("sudo systemctl reboot", 120)
        self._wait_for_boot()

    def cut_power(self):
        """All that was only in the guest's memory is lost."""
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self.folder / "monitor"))
            monitor.sendall(b"system_reset\n")
            self._wait_for_boot()

    def password_of(self, user):
        return self.passwords.get(user == ADMIN, PASSWORD)

    def add_user(self, name=None):
        """A hub that uses the machine's accounts takes no other name."""
        if not self.passwords:
            self.shell(f"sudo useradd {name}")
        return super().add_user(name)

    def meet_hub(self, folder, init_said=""):
        """Trusts the certificate that `init` made, and logs in as the admin."""
        self.passwords = dict(zip((True, False), re.findall(r"the password (\w+)", init_said), strict=False))
        self.certificate = str(self.folder / "hub.crt")
        (self.folder / "hub.crt").write_text(self.shell(f"cat {folder}/hub.crt"))
        eventually(lambda: self._answers("/hub/api"))
        login = {"auth": {"username": ADMIN, "password": self.password_of(ADMIN)}}
        self.token = self.api("POST", f"users/{ADMIN}/tokens", json=login)["token"]
        self.wait_for_hub()

    def wait_for_hub(self):
        eventually(lambda: self._answers("/services/labpod/api/workspaces"))

    def _answers(self, path):
        with suppress(requests.RequestException):
            return self.request("GET", path).status_code == 200
