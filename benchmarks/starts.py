"""Starts beside DockerSpawner and a bare container, on one Podman and one image: scripts/bench starts"""

import argparse
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from jupyterhub.utils import random_port
from podman import PodmanClient

from labpod_spawner.engines.podman.spec import bind
from labpod_spawner.scheduling.server import JupyterServer
from tests.stack.gate import Gate
from tests.stack.harness import PROGRAMS, TINY_SERVER, Demo, PlainHub

from .figures import ratio, report, spread

MODES = {
    "none": {"gpu_mode": "none"},
    "whole": {"gpu_mode": "whole"},
    "shared": {"gpu_mode": "shared"},
    "mig": {"gpu_mode": "mig", "mig_profile": "1g.10gb"},
}
# The image as it comes, without the tests' shortcut.
OURS = """
c.Spawner.environment = {}
c.LabPodSpawner.data_mounts = {}
c.LabPod.shared_fractions = [0.1, 0.5]
"""
TINY = ["python3", "-S", "/opt/programs/tiny_server.py"]
CROWD = 20
POLL_S = 2


def docker_hub(folder, ours, podman_url, extra=""):
    port = random_port()
    config = f"""
c.JupyterHub.spawner_class = "docker"
c.JupyterHub.hub_ip, c.JupyterHub.hub_port = "0.0.0.0", {port}
c.DockerSpawner.hub_connect_url = "http://host.containers.internal:{port}"
c.DockerSpawner.image = {ours.details["image"]!r}
c.DockerSpawner.cmd = ["jupyterhub-singleuser"]
c.DockerSpawner.remove = True
c.DockerSpawner.mem_limit = "8G"
c.DockerSpawner.volumes = {{"home-{{username}}": "/home/jovyan"}}
c.DockerSpawner.http_timeout = c.DockerSpawner.start_timeout = 300
{extra}"""
    hub = PlainHub(folder, config, ours.podman, {"DOCKER_HOST": podman_url})
    hub.inner_url = f"http://host.containers.internal:{port}/hub/api"
    return hub


def timed_start(hub, user, options=None):
    began = time.monotonic()
    assert hub.ask_to_start(user, options).ok
    assert hub.progress(user)[-1].get("ready")
    return time.monotonic() - began


def one_start(hub, user, options=None):
    took_s = timed_start(hub, user, options)
    hub.stop(user)
    return took_s


def bare_start(ours, hub_api_url, command=("jupyterhub-singleuser",)):
    """From the create call to the first HTTP answer."""
    environment = {
        "JUPYTERHUB_API_URL": hub_api_url,
        "JUPYTERHUB_SERVICE_URL": "http://0.0.0.0:8888/user/bare/",
        "JUPYTERHUB_SERVICE_PREFIX": "/user/bare/",
        "JUPYTERHUB_USER": "bare",
        "JUPYTERHUB_API_TOKEN": "none",
        "JUPYTERHUB_CLIENT_ID": "none",
    }
    port = random_port()
    with PodmanClient(base_url=ours.details["podman_url"]) as client:
        began = time.monotonic()
        container = client.containers.create(
            ours.details["image"],
            list(command),
            mounts=[bind(PROGRAMS, "/opt/programs")],
            environment=environment,
            network_mode="bridge",
            ports={"8888/tcp": ("127.0.0.1", port)},
        )
        container.start()
        while not JupyterServer(port, "/user/bare/").answers():
            assert time.monotonic() - began < 60, b"".join(container.logs())
            time.sleep(0.005)
        took_s = time.monotonic() - began
        container.kill()
        container.remove(force=True)
    return took_s


def interleaved(ours, rounds, others):
    user = ours.add_user()
    ways = others | {name: partial(one_start, ours, user, options) for name, options in MODES.items()}
    times, order = {name: [] for name in ways}, random.Random(1)
    for _ in range(rounds + 1):
        for name in order.sample(list(ways), len(ways)):
            times[name].append(ways[name]())
    return {name: each[1:] for name, each in times.items()}  # The first round makes homes and fills caches.


def single(ours, theirs, rounds):
    others = {
        "bare": partial(bare_start, ours, theirs.inner_url),
        "DockerSpawner": partial(one_start, theirs, theirs.add_user()),
    }
    times = interleaved(ours, rounds, others)
    for name, each in times.items():
        over = ratio(each, times["bare"])
        yield report(name, spread(each, " s"), f"{over:.2f}", met=over <= 0.8 if name in MODES else None)


def fixed(ours, rounds):
    """What a start adds, with a server that boots at once. JupyterLab's own boot varies by more than that."""
    ours.configure(TINY_SERVER)
    ours.restart("hub", signal.SIGTERM)
    times = interleaved(ours, rounds, {"bare": partial(bare_start, ours, "", TINY)})
    for name, each in times.items():
        added_s = statistics.median(each) - statistics.median(times["bare"])
        yield report(f"{name}, with a tiny server", spread(each, " s"), f"{added_s:+.2f} s")


def crowd_start(hub, users, options):
    """The seconds until all are ready, and the Hub API's 95th percentile meanwhile, in ms."""
    waits_ms, done = [], threading.Event()

    def ask():
        while not done.wait(0.1):
            began = time.monotonic()
            hub.api("GET", f"users/{users[0]}")
            waits_ms.append(1000 * (time.monotonic() - began))

    with ThreadPoolExecutor(CROWD + 1) as threads:
        asking, began = threads.submit(ask), time.monotonic()
        try:
            list(threads.map(lambda user: timed_start(hub, user, options), users))
            took_s = time.monotonic() - began
        finally:
            done.set()
        asking.result()
    hub.stop_everything()
    return took_s, statistics.quantiles(waits_ms, n=20)[-1]


def crowd(ours, theirs, rounds):
    hubs = {ours: {"size": "light"}, theirs: None}
    users, runs = {hub: [hub.add_user() for _ in range(CROWD)] for hub in hubs}, {hub: [] for hub in hubs}
    for number in range(rounds):
        for hub in list(hubs)[:: -1 if number % 2 else 1]:
            runs[hub].append(crowd_start(hub, users[hub], hubs[hub]))
    for index, (what, unit, target) in enumerate(
        ((f"{CROWD} starts at once", " s", 0.75), ("Hub API p95 meanwhile", " ms", 1))
    ):
        mine, other = ([run[index] for run in runs[hub]] for hub in hubs)
        over = ratio(mine, other)
        yield report(what, spread(mine, unit, 1), spread(other, unit, 1), f"{over:.2f}", met=over <= target)


def polls(folder, ours):
    """The service is paused meanwhile, so that only the Hubs' polls are counted."""
    gates = [Gate(folder / f"{name}.sock", ours.details["podman_url"]) for name in ("ours", "theirs")]
    common = f"""
c.Spawner.poll_interval = {POLL_S}
c.Spawner.cmd = c.DockerSpawner.cmd = {TINY!r}
c.DockerSpawner.read_only_volumes = {{{str(PROGRAMS)!r}: "/opt/programs"}}
"""
    ours.configure(f"{common}c.LabPodSpawner.podman_url = {gates[0].url!r}")
    ours.restart("hub", signal.SIGTERM)
    with docker_hub(folder / "polled", ours, gates[1].url, common) as theirs:
        for hub in (ours, theirs):
            for _ in range(CROWD):
                timed_start(hub, hub.add_user())
        os.kill(ours.pid("service"), signal.SIGSTOP)
        time.sleep(POLL_S)
        before = [len(gate.requests) for gate in gates]
        time.sleep(10 * POLL_S)
        calls = [(len(gate.requests) - count) / 10 for gate, count in zip(gates, before, strict=True)]
        os.kill(ours.pid("service"), signal.SIGCONT)
    yield report(f"Podman calls for one poll of {CROWD}", *calls, met=0 < calls[0] <= 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["single", "crowd", "fixed", "polls"], help="in this order"
    )
    parser.add_argument("--rounds", type=int, default=21, help="the crowd gets a seventh as many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        ours = stack.enter_context(Demo(folder / "ours", config=OURS))
        theirs = stack.enter_context(docker_hub(folder / "theirs", ours, ours.details["podman_url"]))
        parts = {
            "single": single(ours, theirs, options.rounds),
            "crowd": crowd(ours, theirs, max(1, options.rounds // 7)),
            "fixed": fixed(ours, options.rounds),
            "polls": polls(folder, ours),
        }
        met = [each for name in options.parts for each in parts[name]]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
