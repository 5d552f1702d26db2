"""`labpod exec` and `labpod gpus` from a workspace, and their routes."""

import json
from contextlib import ExitStack, closing

import pytest
import websocket

from labpod_spawner.hub.links import ACCESS_SCOPE
from labpod_spawner.service.exec_route import BAD_START, MOST_FOR_A_USER

from . import exec_story
from .harness import BORROWED, PATIENCE_S, wait_for

ALLOCATES = "import gpu; gpu.use(); print([int(gpu.driver.cuMemAlloc(mb << 20)[0]) for mb in (100, 2048)])"


def connect(hub, path, token):
    url, header = hub.url.replace("http", "ws", 1) + path, {"Authorization": f"token {token}"}
    return closing(websocket.create_connection(url, PATIENCE_S, header=header, http_no_proxy=["127.0.0.1"]))


def test_only_its_owner_looks_inside_a_job_under_its_cap_and_without_changing_its_end(hub):
    user, other = hub.add_tiny_user(), hub.add_user()
    hub.start(user)
    job_id = exec_story.send(hub, user, "--memory", "1GB")
    command = ("labpod", "exec", job_id, "--", "env", f"PYTHONPATH={BORROWED}", "python3", "-c", ALLOCATES)
    assert hub.run(user, *command) == "[0, 2]"

    path, own = f"/services/labpod/api/jobs/{user}/{job_id}/exec", hub.token_of(user)
    reader = hub.token_of(user, scopes=[ACCESS_SCOPE, f"read:servers!user={user}"])
    admin = hub.token_of("admin")
    for token, status, said in (
        (admin, 403, "Only a job's owner"),
        (reader, 403, "access:servers"),
        (hub.token_of(other), 404, "not yours"),
    ):
        refusal = hub.request("GET", path, token)
        assert (refusal.status_code, said in refusal.json()["message"]) == (status, True)
        for way in (path, path.replace("services/labpod/api", "hub/api/labpod")):
            with pytest.raises(websocket.WebSocketBadStatusException, match=str(status)):
                connect(hub, way, token)
    with connect(hub, path, own) as line:
        line.send_binary(b's{"command": []}')
        assert json.loads(line.recv()[1:]) == {"exit_code": None, "message": BAD_START}
    wait_for(lambda: hub.request("GET", path, own).status_code == 204)
    with ExitStack() as opened:
        for _ in range(MOST_FOR_A_USER):
            opened.enter_context(connect(hub, path, own))
        assert "which is the most" in hub.request("GET", path, own).json()["message"]
    wait_for(lambda: hub.request("GET", path, own).status_code == 204)

    everything = {"gpu_mode": "whole", "gpu_count": 3}
    waiting, _ = (hub.submit(each, "true", options=everything) for each in (user, other))
    refusal = hub.run(user, "sh", "-c", f"! labpod exec {waiting} -- true")
    assert refusal == f"labpod: Job {waiting} is not running yet. For why: labpod show {waiting}"
    table = hub.run(user, "labpod", "gpus")
    assert all(each in table for each in (f"{user} (job {job_id})", f"{user} (job {waiting})", "someone"))
    assert other not in table + hub.run(user, "labpod", "gpus", "--json")
    assert {each["user"] for each in hub.service("board")["queue"]} == {user, other}
    hub.empty_the_queue()

    exec_story.look_inside(hub, user, job_id)


def test_a_sweep_is_entered_by_one_of_its_tasks(hub):
    hub.start(user := hub.add_tiny_user())
    sweep = hub.submit(user, "sleep", "9999", array="3-4%1")
    wait_for(lambda: hub.job(user, f"{sweep}_3")["state"] == "running")
    refusal = hub.run(user, "sh", "-c", f"! labpod exec {sweep} -- true")
    assert refusal.endswith(f"is a sweep. Name one of its running tasks, such as {sweep}_3.")
    assert "not running yet" in hub.run(user, "sh", "-c", f"! labpod exec {sweep}_4 -- true")
    assert hub.run(user, "labpod", "exec", f"{sweep}_3", "--", "sh", "-c", "echo $LABPOD_TASK_ID") == "3"
