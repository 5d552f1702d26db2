"""After each fault, the table, Podman and the Hub agree again with no admin. benchmarks/chaos.py times that."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import psutil
import pytest
import requests
from sqlalchemy import insert, select

from labpod_spawner.cli.demo.podman import PrivatePodman
from labpod_spawner.simulator.hostfile import read_host
from labpod_spawner.store.schema import owners
from labpod_spawner.store.sqlite_file import SqliteFile

from ..store.files import copy_of
from .gate import Gate
from .harness import PATIENCE_S, PROGRAMS, TINY_SERVER, Demo, wait_for
from .home_folders import home_folder
from .registry import Registry

WHOLE, SHARE, CPU = {"gpu_mode": "whole"}, {"gpu_mode": "shared"}, {"gpu_mode": "none"}
LAB = read_host(Path("lab"))
START_STEPS = {
    "network made": ("after", r"POST \S+/networks/create"),
    "before create": ("before", r"POST \S+/containers/create"),
    "created": ("after", r"POST \S+/containers/create"),
    "started": ("after", r"POST \S+/start"),
}
STOP_STEPS = {
    "before stop": ("before", r"POST \S+/stop"),
    "stopped": ("after", r"POST \S+/stop"),
    "removed": ("after", r"DELETE \S+/containers/"),
}
CONFIG = """
c.LabPodSpawner.podman_url = "{gate.url}"
c.LabPod.max_memory_gb = 8
c.LabPod.images = ["{registry.address}/" + name for name in ("large", "missing", "private")]
def set_timeouts(spawner):
    spawner.start_timeout = 4 if "impatient" in spawner.user.name else 3600
    spawner.http_timeout = 2 if "mute" in spawner.user.name else 120
c.Spawner.pre_spawn_hook = set_timeouts
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, registry = tmp_path_factory.mktemp("faults"), Registry()
    gate = Gate(folder / "gate", PrivatePodman(folder / "podman").url)
    (folder / "registries.conf").write_text(
        f'[[registry]]\nlocation = "{registry.address}"\ninsecure = true\n'
    )
    # The table has a small disk of its own, which a test can fill. The spare room and two full logs take 14 MB.
    (folder / "labpod-state").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "state", folder / "labpod-state"], check=True)
    config = TINY_SERVER + CONFIG.format(gate=gate, registry=registry)
    with Demo(
        folder, config=config, environment={"CONTAINERS_REGISTRIES_CONF": f"{folder}/registries.conf"}
    ) as demo:
        demo.gate, demo.registry = gate, registry
        yield demo
    subprocess.run(["umount", "--lazy", folder / "labpod-state"], check=True)


@pytest.fixture
def hub(stack):
    """Each test ends with a check that all three agree, and that nothing is left after a stop."""
    log_length = len(stack.log)
    stack.new_log = lambda: stack.log[log_length:]
    yield stack
    stack.wait_to_agree()
    stack.stop_everything()
    stack.wait_to_agree()
    assert stack.holds_nothing()


@contextmanager
def meanwhile(call, *arguments):
    """The request may be cut off by the fault."""
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(call, *arguments)
        yield future
    with suppress(requests.RequestException):
        future.result()


def files_of(hub, user, action="list"):
    return hub.request("GET", f"{hub.server(user)['url']}{action}").text.split()


def started(hub, options, name=None):
    user = hub.add_user(name)
    hub.start(user, options)
    return user


# The service takes no part in a start or a stop, so one step of each is enough for it.
@pytest.mark.parametrize(
    ("victim", "step"),
    [
        *product(["hub", "podman"], [*START_STEPS, *STOP_STEPS]),
        ("service", "created"),
        ("service", "stopped"),
    ],
)
def test_a_kill_at_each_step_leaks_nothing_and_spares_the_neighbour(hub, victim, step):
    neighbour, user = started(hub, SHARE), hub.add_user()
    before = hub.inspect(neighbour)["State"]["Pid"]
    if step in STOP_STEPS:
        hub.start(user, SHARE)
    action = (hub.ask_to_stop, user) if step in STOP_STEPS else (hub.ask_to_start, user, SHARE)
    with ThreadPoolExecutor(1) as thread, hub.gate.holding(*{**START_STEPS, **STOP_STEPS}[step]) as reached:
        thread.submit(*action)
        assert reached.wait(PATIENCE_S)
        hub.restart(victim)
    hub.wait_to_agree()

    assert hub.inspect(neighbour)["State"]["Pid"] == before
    if (victim, step) == ("hub", "started"):
        assert hub.server(user)["ready"], "A healthy server that the Hub knows is adopted."
    if step in STOP_STEPS:
        assert hub.is_stopped(user)
    if hub.is_stopped(user):
        hub.start(user)


@pytest.mark.parametrize("how", ["cancel", "timeout"])
@pytest.mark.parametrize("step", START_STEPS)
def test_a_start_that_is_given_up_at_each_step_leaks_nothing(hub, how, step):
    user = hub.add_user(f"{'impatient' if how == 'timeout' else 'user'}-{step.replace(' ', '-')}")
    with ThreadPoolExecutor(2) as threads, hub.gate.holding(*START_STEPS[step]) as reached:
        threads.submit(hub.ask_to_start, user, WHOLE)
        assert reached.wait(PATIENCE_S)
        if how == "cancel":
            threads.submit(hub.ask_to_stop, user)
        wait_for(lambda: hub.server(user)["pending"] != "spawn")
    wait_for(lambda: hub.is_stopped(user) and hub.holds_nothing())


def test_a_server_that_never_answers_can_be_cancelled_and_otherwise_times_out(hub):
    user = hub.add_user("mute")
    with meanwhile(hub.ask_to_start, user, WHOLE):
        wait_for(lambda: any(record.location for record in hub.table.live()))
        assert hub.ask_to_stop(user).ok
    wait_for(lambda: hub.is_stopped(user) and hub.holds_nothing())
    assert "Your server did not answer within 2 s" in hub.start_fails(user)


def test_a_container_whose_port_leads_nowhere_is_replaced(hub):
    user = hub.add_user()
    with ThreadPoolExecutor(1) as thread, hub.gate.holding(*START_STEPS["started"]) as reached:
        thread.submit(hub.ask_to_start, user, WHOLE)
        assert reached.wait(PATIENCE_S)
        first = hub.inspect(user)
        # In the container's own network, as if a stale rule on the host had sent the packets elsewhere.
        inside = ["nsenter", f"--net=/proc/{first['State']['Pid']}/ns/net"]
        subprocess.run([*inside, "iptables", "--append", "INPUT", "--jump", "DROP"], check=True)
    assert hub.progress(user)[-1].get("ready")
    assert hub.container(user) != first["Id"]


def test_a_container_whose_port_is_taken_before_it_starts_is_replaced(hub):
    user = hub.add_user()
    with ThreadPoolExecutor(1) as thread, socket.socket() as other:
        with hub.gate.holding(*START_STEPS["created"]) as reached:
            thread.submit(hub.ask_to_start, user, WHOLE)
            assert reached.wait(PATIENCE_S)
            (first,) = hub.containers()
            other.bind(("127.0.0.1", first["Ports"][0]["host_port"]))
            other.listen()
        assert hub.progress(user)[-1].get("ready")
    assert hub.container(user) != first["Id"]


def test_a_failed_overlay_mount_is_tried_once_more(hub):
    said = "mounting storage for container 0a1b: creating overlay mount to /s/overlay/0a1b/merged: invalid argument"
    hub.gate.refusals += [(r"POST \S+/start", said)]
    started(hub, WHOLE)
    hub.gate.refusals += [(r"POST \S+/start", said)] * 2
    assert "Podman could not run your workspace" in hub.start_fails(hub.add_user(), WHOLE)
    assert (hub.gate.refusals, hub.new_log().count("Trying once more")) == ([], 2)


def test_a_connection_that_podman_closes_as_it_is_used_fails_no_start(hub):
    hub.gate.refusals += [(r"GET \S+/exists", None)]
    started(hub, WHOLE)
    assert hub.gate.refusals == []


def test_a_double_click_starts_one_container(hub):
    user = hub.add_user("slow-double")
    with ThreadPoolExecutor(2) as threads:
        assert any([answer.ok for answer in threads.map(hub.ask_to_start, [user] * 2, [WHOLE] * 2)])  # noqa: C419
    hub.wait_to_agree()
    assert len(hub.containers()) == 1


def test_a_server_that_dies_after_its_first_answer_fails_its_start(hub):
    user = hub.add_user("brief")
    hub.ask_to_start(user, WHOLE)  # The Hub gives the reason for its own timeouts only in the progress.
    assert "didn't respond in 3 seconds" in hub.progress(user)[-1]["message"]
    hub.wait_to_agree()


def test_a_crash_at_boot_shows_its_output_and_no_token_reaches_anything(hub):
    healthy, user = started(hub, WHOLE), hub.add_user("crash")
    told = hub.start_fails(user, WHOLE)
    assert "exit code 1. Its last output:\nNo module named 'broken'. The token was [hidden]" in told

    inspected = hub.inspect(healthy)["Config"]
    token = dict(each.split("=", 1) for each in inspected["Env"])["JUPYTERHUB_API_TOKEN"]
    page = hub.request("GET", f"/services/labpod/workspaces/{healthy}").text
    stored = b"".join(
        path.read_bytes() for path in hub.folder.glob("labpod-state/*") if path.suffix == ".json"
    )
    assert token not in hub.log + json.dumps(inspected["Labels"]) + page + stored.decode()
    assert "The token was [hidden]" in hub.new_log()


def test_a_stop_sends_sigterm_first(hub):
    user = started(hub, CPU)
    assert "got-sigterm" not in files_of(hub, user)
    hub.stop(user)
    hub.start(user)
    assert "got-sigterm" in files_of(hub, user)


def test_an_owners_stop_gives_ten_seconds_and_anyone_elses_sixty(hub):
    owner, other = started(hub, CPU), started(hub, CPU)
    hub.gate.requests.clear()
    hub.api("DELETE", f"users/{owner}/server", token=hub.token_of(owner))
    wait_for(lambda: hub.is_stopped(owner))
    hub.stop(other)
    assert [each.partition("/stop?")[2] for each in hub.gate.requests if "/stop?" in each] == [
        "timeout=10",
        "timeout=60",
    ]


def test_a_container_that_dies_frees_its_card_and_says_why(hub):
    killed, removed = started(hub, WHOLE), started(hub, WHOLE)
    greedy = started(hub, {**WHOLE, "memory_gb": 0.5})
    hub.podman.run("kill", "--signal=HUP", hub.container(killed))
    hub.podman.run("rm", "--force", "--time=0", hub.container(removed))
    files_of(hub, greedy, "eat")
    wait_for(hub.holds_nothing)
    assert hub.workspace(killed)["message"] == "Its server ended with exit code 129."
    assert "outside the Hub" in hub.workspace(removed)["message"]
    assert "for lack of RAM: its limit is 512 MB" in hub.workspace(greedy)["message"]


def test_a_container_that_dies_while_the_hub_is_down_is_freed_once_it_is_back(hub):
    user = started(hub, WHOLE)
    container, old = hub.container(user), hub.pid("hub")
    for pid in (hub.pid("service"), old):
        os.kill(pid, signal.SIGKILL)
    hub.podman.run("kill", "--signal=HUP", container)
    wait_for(lambda: hub.pid("hub") != old and hub.answers())
    assert hub.holds_nothing()
    assert hub.workspace(user)["message"] == "Its server ended with exit code 129."


def test_a_hub_that_restarts_while_the_socket_is_down_forgets_no_server(hub):
    users = [started(hub, WHOLE) for _ in range(3)]
    hub.gate.is_open = False
    try:
        hub.restart("hub")
        assert [hub.server(user)["ready"] for user in users] == [True] * 3
        assert "Podman, which runs the workspaces, is not answering" in hub.start_fails(hub.add_user(), CPU)
        assert "systemctl enable --now podman.socket" in hub.new_log()
    finally:
        hub.gate.is_open = True
    hub.wait_to_agree()
    assert len(hub.containers()) == 3


def test_after_a_power_cut_nothing_is_held_and_every_file_is_there(hub):
    users = [started(hub, options) for options in (WHOLE, SHARE)]
    files_of(hub, users[0], "write=thesis")
    sender = hub.add_user()
    ran = hub.submit(sender, "sleep", "999", options=SHARE)
    waits = hub.submit(sender, "true", options={**WHOLE, "gpu_count": 3})
    wait_for(lambda: hub.job(sender, ran)["state"] == "running")
    states = [json.loads(hub.podman.run("inspect", each["Id"]))[0]["State"] for each in hub.containers()]
    demo = psutil.Process(hub.process.pid)
    pids = [each.pid for each in (demo, *demo.children(recursive=True))]
    for pid in pids + [state[key] for state in states for key in ("ConmonPid", "Pid")]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    hub.process.wait()
    shutil.rmtree(hub.podman.run_dir)  # A reboot empties /run.

    hub.launch()
    job = hub.ended_job(sender, ran)
    assert (job["state"], "the machine restarted" in job["message"]) == ("failed", True), job
    assert hub.ended_job(sender, waits)["state"] == "succeeded"
    wait_for(hub.holds_nothing)
    hub.wait_to_agree()
    assert "the machine restarted" in hub.workspace(users[0])["message"]
    hub.start(users[0])
    assert "thesis" in files_of(hub, users[0])


def overwrite(path):
    for file in path.parent.glob(f"{path.name}*"):
        if not file.name.endswith("shm"):
            subprocess.run(
                ["dd", "if=/dev/urandom", f"of={file}", "bs=4k", "count=4", "conv=notrunc"], check=True
            )


@pytest.mark.parametrize("lost", ["folder", "owner"])
def test_a_new_home_that_a_power_cut_kept_from_the_disk_is_made_again(hub, lost):
    user = hub.add_user()
    hub.start(user, CPU)
    hub.stop(user)
    folder = home_folder(hub, user)
    shutil.rmtree(folder.parent)
    if lost == "owner":
        folder.mkdir(parents=True)
    hub.start(user)
    hub.request("GET", f"/user/{user}/write=thesis")
    assert (folder / "thesis").stat().st_uid == folder.stat().st_uid == 1000


def test_a_lost_table_comes_back_from_the_journal_or_the_containers_before_any_card_is_granted(hub):
    backup = copy_of(hub.table.database.path, hub.folder / "backup")
    users = [started(hub, options) for options in ({**WHOLE, "gpu_count": 2}, SHARE)]
    before, pids = (
        [hub.workspace(user) for user in users],
        [hub.inspect(user)["State"]["Pid"] for user in users],
    )
    leases, path = {run.id: run.leased_at for run in hub.table.live()}, hub.table.database.path
    restore = partial(subprocess.run, ["cp", backup, path], check=True)
    for damage in (path.unlink, partial(overwrite, path), restore, hub.lose_table_and_journal):
        assert {run.id: run.leased_at for run in hub.table.live()} == leases
        hub.table.database.close()
        damage()
        assert "none is free" in hub.start_fails(hub.add_user(), WHOLE)
        hub.wait_to_agree()
        assert [hub.workspace(user) for user in users] == before
    assert [hub.inspect(user)["State"]["Pid"] for user in users] == pids


def test_a_table_that_is_lost_during_a_start_lets_no_card_be_booked_twice(hub):
    first, everything = hub.add_user(), {**WHOLE, "gpu_count": 3}
    with ThreadPoolExecutor(1) as thread, hub.gate.holding(*START_STEPS["before create"]) as reached:
        thread.submit(hub.ask_to_start, first, everything)
        assert reached.wait(PATIENCE_S)
        hub.lose_table_and_journal()
        second = started(hub, everything)
        starts = sum("/start" in request for request in hub.gate.requests)
    hub.wait_to_agree()
    assert (hub.is_stopped(first), hub.is_stopped(second)) == (True, False)
    assert sum("/start" in request for request in hub.gate.requests) == starts


def test_a_locked_table_fails_a_start_and_keeps_what_runs(hub):
    running = started(hub, WHOLE)
    with closing(sqlite3.connect(hub.table.database.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "The GPU allocation table cannot be used" in hub.start_fails(hub.add_user(), WHOLE)
        assert hub.workspace(running)["state"] == "running"
    assert "Another program is writing to it" in hub.new_log()
    started(hub, WHOLE)


def test_a_full_disk_is_warned_of_and_loses_nothing(hub):
    kept, leaving = started(hub, WHOLE), started(hub, SHARE)
    filler = hub.folder / "labpod-state/filler"
    filler.write_bytes(bytes(shutil.disk_usage(filler.parent).free - 2**20))
    try:
        wait_for(lambda: "The disk with the allocation table" in hub.request("GET", "/services/labpod/").text)
        assert "The disk with" not in hub.request("GET", "/services/labpod/", hub.token_of(kept)).text
        for file in (SqliteFile(hub.table.database.path), hub.table.database.journal.file):
            file.empty_log()  # Or the room that it frees later would be enough for a start.
        subprocess.run(f"cat /dev/zero >>{filler}", shell=True, capture_output=True)
        assert "Please tell your admin" in hub.start_fails(hub.add_user(), WHOLE)
        hub.stop(leaving)
    finally:
        filler.unlink()
    hub.wait_to_agree()
    assert "Free some space" in hub.new_log()
    assert [each["Labels"]["labpod.user"] for each in hub.containers()] == [kept]


def test_a_wiped_hub_database_frees_every_card_and_keeps_every_home(hub):
    user = started(hub, WHOLE)
    files_of(hub, user, "write=thesis")
    (hub.folder / "jupyterhub.sqlite").unlink()
    hub.restart("hub")
    wait_for(hub.holds_nothing)
    started(hub, CPU, user)
    assert "thesis" in files_of(hub, user)


def test_a_home_follows_a_rename_and_is_never_handed_on_even_if_the_table_is_lost(hub):
    for name in ("renamed", "deleted"):
        files_of(hub, started(hub, CPU, name), f"write=by-{name}")
        hub.stop(name)
    hub.api("PATCH", "users/renamed", json={"name": "new-name"})
    hub.api("DELETE", "users/deleted")
    for name in ("renamed", "deleted"):
        assert not any(file.startswith("by-") for file in files_of(hub, started(hub, CPU, name)))
    hub.stop_everything()

    hub.table.database.path.unlink()
    for name, files in {"new-name": ["by-renamed"], "renamed": [], "deleted": []}.items():
        hub.start(name)
        assert [file for file in files_of(hub, name) if file.startswith("by-")] == files
    assert (home_folder(hub, "deleted") / "by-deleted").exists()

    # The Hub tells of a deletion before its own commit. So the next Hub finishes one that was not recorded.
    with hub.table.database.writing() as connection:
        assert connection.scalar(select(owners.c.is_leaving).filter_by(home="deleted"))
        connection.execute(
            insert(owners).values(account="0:", name="cut", home="cut", deleted=False, is_leaving=True)
        )
    wait_for(lambda: hub.table.owner_named("cut") is None)


def test_awkward_names_get_distinct_containers_and_homes(hub):
    names = ["Zoë.O'Neil@uni.edu", "x" * 200, "x" * 199 + "y", "a.b", "a-b", "a_b", "a..b", "a b", "..a"]
    users = [started(hub, CPU, name) for name in names]
    for number, user in enumerate(users):
        files_of(hub, user, f"write=by-{number}")
    found = [[file for file in files_of(hub, user) if file.startswith("by-")] for user in users]
    assert found == [[f"by-{number}"] for number in range(len(names))]


@pytest.fixture
def cards(hub):
    """Changes the machine's cards, and puts them back afterwards."""

    def change(devices, *, cdi=True):
        hub.simulator.set_devices(devices)
        hub.simulator.set_fault("none")
        return cdi and hub.simulator.write_cdi_spec(devices, hub.podman.cdi_dir)

    yield change
    change(LAB)
    shutil.rmtree(hub.folder / "labpod-state/faults", ignore_errors=True)
    wait_for(lambda: "unavailable" not in [gpu["state"] for gpu in hub.gpus()])


def test_a_card_that_changes_index_is_still_its_holders(hub, cards):
    holder = started(hub, WHOLE)
    cards([replace(each, position=3 - each.position) if each.card is None else each for each in LAB])
    other = hub.start(hub.add_user(), {**WHOLE, "gpu_count": 2})
    assert hub.workspace(holder)["devices"] == [LAB[0].uuid]
    assert sorted(other["devices"]) == sorted(each.uuid for each in LAB[1:3])


@pytest.mark.parametrize("fault", ["falls off the bus", "is removed", "reports Xid 79"])
def test_a_bad_card_is_granted_to_nobody_and_its_holder_is_told(hub, cards, fault):
    holder = started(hub, WHOLE)
    if fault == "falls off the bus":
        hub.simulator.lose(LAB[0].uuid)
    elif fault == "is removed":
        cards(LAB[1:], cdi=False)
    else:
        hub.simulator.raise_xid(LAB[0].uuid, 79)
    told = wait_for(lambda: hub.workspace(holder)["message"])
    assert ("the card itself may be failing" if "Xid" in fault else "your GPU went missing") in told
    assert LAB[0].uuid in hub.new_log()
    hub.stop(holder)
    assert LAB[0].uuid not in hub.start(holder, {**WHOLE, "gpu_count": 2})["devices"]
    assert "none is free" in hub.start_fails(hub.add_user(), WHOLE)


def test_a_new_mig_layout_is_offered_and_the_old_slices_holder_is_told(hub, cards):
    holder = started(hub, {"gpu_mode": "mig", "mig_profile": "3g.40gb"})
    new = replace(LAB[4], uuid="MIG-" + LAB[0].uuid[4:], name="A100 MIG 7g.80gb", memory_mb=80000)
    cards([*LAB[:4], new])
    assert "your GPU went missing" in wait_for(lambda: hub.workspace(holder)["message"])
    hub.stop(holder)
    assert "It must be one of 7g.80gb" in hub.start_fails(holder)
    assert hub.start(holder, {"size": "light"})["devices"] == [new.uuid]


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_with_a_broken_driver_cpu_workspaces_start_and_holders_keep_running(hub, cards, fault):
    holder = started(hub, WHOLE)
    hub.simulator.set_fault(fault)
    started(hub, CPU)
    assert "The GPU driver is not answering" in hub.start_fails(hub.add_user(), WHOLE)
    assert wait_for(lambda: hub.workspace(holder)["vram_used_mb"] is None)
    hub.simulator.set_fault("none")
    started(hub, WHOLE)
    assert hub.workspace(holder)["state"] == "running"


def test_a_process_outside_the_hub_keeps_its_card_from_a_whole_grant(hub):
    user, command = hub.add_user(), [sys.executable, PROGRAMS / "gpu.py", "1000"]
    with subprocess.Popen(command, env=hub.simulator.environment, stdin=-1, stdout=-1) as outsider:
        assert outsider.stdout.readline() == b"holding\n"
        assert "3 whole GPUs and 2 are free" in hub.start_fails(user, {**WHOLE, "gpu_count": 3})
        wait_for(lambda: (hub.gpus()[0]["state"], hub.gpus()[0]["used_mb"]) == ("unavailable", 1200))
    hub.start(user)


def spec_names_a_file_that_is_gone(spec):
    spec["containerEdits"]["mounts"][0]["hostPath"] = "/usr/lib/libnvidia-ml.so.535.54.03"


def spec_is_too_new(spec):
    spec["cdiVersion"] = "9.0.0"


def device_is_dropped(spec):
    for device in spec["devices"]:
        device["containerEdits"] = {"env": ["NOTHING=attached"]}


@pytest.mark.parametrize("spoil", [spec_names_a_file_that_is_gone, spec_is_too_new, device_is_dropped])
def test_a_bad_cdi_spec_fails_the_start_with_the_fix_and_cpu_still_works(hub, cards, spoil):
    path, user = cards(LAB), hub.add_user()
    spoil(spec := json.loads(path.read_text()))
    path.write_text(json.dumps(spec))
    assert "The GPU could not be attached to your workspace. Please tell your admin." in hub.start_fails(
        user, WHOLE
    )
    assert "nvidia-ctk cdi generate" in hub.new_log()
    assert hub.holds_nothing()
    hub.start(user, CPU)


def test_a_missing_image_is_explained(hub):
    image = f"{hub.registry.address}/missing"
    told = hub.start_fails(hub.add_user(), {**WHOLE, "image": image})
    assert (
        told
        == f"The image {image} is not on this machine and could not be downloaded. Please tell your admin."
    )
    assert f"podman pull {image}" in hub.new_log()


def test_an_image_that_needs_a_login_gets_that_hint(hub):
    address = hub.registry.address
    assert "could not be downloaded" in hub.start_fails(hub.add_user(), {"image": f"{address}/private"})
    assert f"`podman login --authfile ~/.config/containers/auth.json {address}`" in hub.new_log()


def test_a_slow_pull_shows_progress_and_holds_no_card(hub):
    user, image = hub.add_user(), f"{hub.registry.address}/large"
    with meanwhile(hub.ask_to_start, user, {**WHOLE, "image": image}):
        wait_for(lambda: (hub.server(user) or {}).get("pending"))
        events = hub.request("GET", f"/hub/api/users/{user}/server/progress", stream=True).iter_lines(1)
        reports = (line for line in events if b"so far" in line)
        assert next(reports) != next(reports)
        assert hub.holds_nothing()
        hub.registry.hurry.set()
        # The download ends, and this image turns out to hold only data.
        assert f"The image {image} has no python3" in hub.progress(user)[-1]["message"]
