"""`labpod-spawner demo`: a whole hub on loopback, in one folder."""

import argparse
import fcntl
import json
import os
import secrets
import signal
import socket
import sys
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from ...engines.podman.driver import own_spec_path
from ...engines.podman.memory_groups import remove_groups
from ...gpu.reader import GpuReader
from ...scheduling.labels import hub_id
from ...simulator.hostfile import Device, read_host
from ...simulator.machine import SimulatedMachine
from ...store.files import write_durably
from .. import flags
from ..errors import CommandError
from ..programs import PROXY, find_program, search_path
from . import hub_config, rootfs
from .cluster.control_plane import ControlPlane
from .cluster.guest import prepare_guest
from .cluster.network import enter_own_network
from .cluster.node import start_node
from .cluster.requirements import check_requirements
from .hub_config import ADMIN, Logins, Plan
from .image import built_image, fetch_image
from .podman import PrivatePodman, shared_store
from .ports import free_port
from .supervised import Supervised

SUMMARY = "Run a whole hub on loopback, with real GPUs if there are any and simulated ones if not."
READY_TIMEOUT_S = 120
LAB = Path("lab")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `demo`."""
    parser.add_argument(
        "--dir", type=Path, default=Path("labpod-demo"), help="its state; a second run resumes (%(default)s)"
    )
    parser.add_argument("--port", type=flags.port, default=8000, help="0 takes any free one (%(default)s)")
    parser.add_argument("--simulate", type=Path, metavar="HOST.json", help="simulate this machine's GPUs")
    parser.add_argument("--config", type=Path, metavar="EXTRA.py", help="Hub settings, applied last")
    parser.add_argument(
        "--image", type=flags.image, metavar="NAME", help="use this image instead of building one"
    )
    parser.add_argument("--kubernetes", action="store_true", help="run it on a private cluster of one node")


def run(options: argparse.Namespace) -> int:
    """Starts the engine and the Hub, and keeps them running until Ctrl-C."""
    folder: Path = options.dir.expanduser().resolve()
    if options.config and not options.config.is_file():
        raise CommandError(f"--config {options.config} is not a file.")
    if options.kubernetes:
        check_requirements()
        prepare_guest()
    devices = _devices_to_simulate(options.simulate or (LAB if options.kubernetes else None))
    _check_port(options.port)
    if not find_program(PROXY):
        raise CommandError(f"The proxy is missing. Run scripts/demo, or: npm install -g {PROXY}")

    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        _claim_folder(folder, cleanup)
        podman, image = _podman_with_image(folder, options.image)
        cleanup.callback(remove_groups, hub_id(folder / "labpod-state"))
        cleanup.callback(podman.shut_down)
        environment = {**os.environ, "PATH": search_path()}
        plan = Plan(
            port=options.port or free_port(),
            hub_port=free_port(),
            podman_url=None if options.kubernetes else podman.url,
            image=image,
            simulated_kind=None,
            extra_config=options.config and str(options.config.resolve()),
            logins=_logins(folder),
        )
        try:
            if options.kubernetes:
                api_port = free_port()
                enter_own_network([plan.port, api_port])
                cluster = ControlPlane(folder / "kubernetes", api_port, cleanup)
                start_node(cluster, podman, image)
                cluster.prepare_for_hub(devices or [])
                engine, environment["KUBECONFIG"] = cluster.processes, str(cluster.hub_kubeconfig)
                plan = replace(plan, kubeconfig=str(cluster.admin_kubeconfig))
            else:
                if devices is not None:
                    simulated = _simulate(devices, folder, podman, cleanup)
                    environment.update(simulated.environment)
                    plan = replace(plan, simulated_kind=simulated.cdi_kind)
                engine = [Supervised("podman", podman.service_command, podman.environment, folder)]
                cleanup.callback(engine[0].stop)
            _serve(folder, plan, engine, environment, cleanup)
        finally:
            # A second Ctrl-C would leave containers running.
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
    return 0


def _devices_to_simulate(host: Path | None) -> list[Device] | None:
    """Returns the devices to simulate, or None to use the machine's real GPUs."""
    if host is None and GpuReader().inventory(0).cards:
        return None
    return read_host(host or LAB)


def _check_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise CommandError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None


def _claim_folder(folder: Path, cleanup: ExitStack) -> None:
    """Locks the folder, so that only one demo runs in it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = cleanup.enter_context((folder / "demo.lock").open("w"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise CommandError(
            f"A demo is already running in {folder}. Stop it, or choose another --dir."
        ) from None
    (folder / "demo.json").unlink(missing_ok=True)
    cleanup.callback((folder / "demo.json").unlink, missing_ok=True)


def _podman_with_image(folder: Path, image: str | None) -> tuple[PrivatePodman, str]:
    if image is None:
        image = built_image()
    else:
        shared_store().run("images")  # This makes the store, which the folder's Podman then reads.
    podman = PrivatePodman(folder / "podman")
    if not podman.has_image(image):
        fetch_image(image)
    return podman, image


def _simulate(
    devices: list[Device], folder: Path, podman: PrivatePodman, cleanup: ExitStack
) -> SimulatedMachine:
    machine = SimulatedMachine(folder / "simulator")
    machine.set_fault("none")
    machine.set_devices(devices)
    try:
        cleanup.callback(machine.write_cdi_spec(devices, podman.cdi_dir).unlink, missing_ok=True)
    except PermissionError:
        raise CommandError(
            f"Before version 5.8, Podman finds simulated GPUs only in {podman.cdi_dir}. Run this with sudo."
        ) from None
    cleanup.callback(own_spec_path(machine.cdi_kind).unlink, missing_ok=True)
    return machine


def _logins(folder: Path) -> Logins:
    """Returns the folder's passwords and token, which the first run makes.

    Other people on this machine can reach loopback too, so they are random.
    """
    path = folder / "logins.json"
    if not path.exists():
        _write_private(path, asdict(Logins(*map(secrets.token_hex, (5, 16, 16)))))
    return TypeAdapter(Logins).validate_json(path.read_text())


def _write_private(path: Path, content: dict[str, Any]) -> None:
    write_durably(path, f"{json.dumps(content, indent=2)}\n".encode(), 0o600)


def _serve(
    folder: Path, plan: Plan, engine: list[Supervised], environment: dict[str, str], cleanup: ExitStack
) -> None:
    """Starts the Hub, prints how to log in, and then restarts any process that ends. It does not return."""
    _write_private(folder / hub_config.PLAN_FILE, asdict(plan))
    (folder / hub_config.URL_FILE).unlink(missing_ok=True)
    config = folder / "demo_hub_config.py"
    config.write_text(f"from {hub_config.__name__} import configure\n\nconfigure(get_config())\n")
    cleanup.callback(_stop_orphaned_proxy, folder)
    hub = Supervised("hub", [sys.executable, "-m", "jupyterhub", "-f", str(config)], environment, folder)
    cleanup.callback(hub.stop)

    url = _wait_until_ready(folder, plan, [*engine, hub])
    ready = {"url": url, "podman_url": plan.podman_url, "kubeconfig": plan.kubeconfig, "image": plan.image}
    _write_private(folder / "demo.json", ready | asdict(plan.logins))
    then = f"run {rootfs.NOTEBOOK.name}, and watch {url}/hub/home"
    if plan.kubeconfig:
        then = f"and see its pod with: kubectl --kubeconfig {plan.kubeconfig} describe pods"
    print(
        f"\nThe hub is ready at {url} with {'simulated' if plan.is_simulated else 'real'} GPUs.\n"
        f"  Log in with any name and the password {plan.logins.password}\n"
        f"  or as {ADMIN} with the password {plan.logins.admin_password}\n"
        f"Pick a size, {then}\n"
        f"Ctrl-C stops everything. Homes and logs stay in {folder}",
        flush=True,
    )
    while True:
        time.sleep(0.1)
        for process in (*engine, hub):
            process.keep_running()


def _wait_until_ready(folder: Path, plan: Plan, processes: list[Supervised]) -> str:
    """Waits until our service answers through the proxy, and returns the hub's URL."""
    headers = {"Authorization": f"token {plan.logins.admin_token}"}
    deadline = time.monotonic() + READY_TIMEOUT_S
    while time.monotonic() < deadline:
        for process in processes:
            process.check()
        with suppress(OSError, ValueError, HTTPException):
            url = urlsplit((folder / hub_config.URL_FILE).read_text())
            with closing(HTTPConnection(url.netloc, timeout=5)) as connection:
                connection.request("GET", f"{url.path}/services/labpod/api/workspaces", headers=headers)
                if connection.getresponse().status == 200:
                    return url.geturl()
        time.sleep(0.3)  # Each try has the Hub render an error page, which slows its start.
    raise CommandError(f"The hub did not answer within {READY_TIMEOUT_S} s. See {folder / 'hub.log'}")


def _stop_orphaned_proxy(folder: Path) -> None:
    """Stops the proxy that a killed Hub has left running."""
    with suppress(OSError, ValueError):
        pid = int((folder / "jupyterhub-proxy.pid").read_text())
        if Path(f"/proc/{pid}/cwd").resolve() == folder:
            os.kill(pid, signal.SIGTERM)
