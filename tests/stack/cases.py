"""Option and policy cases that hold on either engine. A subclass supplies `hub`, with `POLICY` on `HOST`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from .harness import wait_for

A100 = {"name": "NVIDIA A100-SXM4-80GB", "memory_mb": 81920, "reserved_mb": 0}
HOST = {
    "gpus": [
        {**A100, "count": 4},
        {**A100, "count": 1, "mig": [{"profile": "1g.10gb", "memory_mb": 9728, "count": 2}]},
    ]
}
POLICY = """
c.LabPod.max_gpu_count = 2
c.LabPod.max_gpu_memory_mb = "40 GB"
c.LabPod.max_memory_gb = 64
c.LabPod.group_policies = {"students": {"gpu_modes": ["none", "mig"], "max_mig_slices": 1}}
c.JupyterHub.load_groups = {"students": {"users": []}}
c.LabPod.images = ["localhost/never-built"]
c.Spawner.mem_limit = "3G"
async def linger(spawner):
    import asyncio
    await asyncio.sleep(12 * spawner.user.name.startswith("lingering"))
c.Spawner.post_stop_hook = linger
"""


def host_file(folder):
    (folder / "host.json").write_text(json.dumps(HOST))
    return folder / "host.json"


def whole(count=1):
    return {"gpu_mode": "whole", "gpu_count": count}


def assert_refused(hub, options, told):
    user = hub.add_user()
    answer = hub.ask_to_start(user, options)
    assert (answer.status_code, told in answer.json()["message"]) == (400, True), answer.text
    assert hub.holds_nothing()
    assert hub.table.overview(user) == []
    assert not (hub.server(user) or {}).get("user_options")


class WrongRequests:
    @pytest.mark.parametrize(
        ("options", "told"),
        [
            (whole(3), "You asked for 3 whole GPUs, and your limit is 2."),
            (whole(-1), "gpu_count cannot be -1. It must be a whole number, 1 or more."),
            (whole(True), "gpu_count cannot be True."),
            (whole(1.5), "gpu_count cannot be 1.5."),
            ({"gpu_mode": "shared", "gpu_memory_mb": 100000}, "the largest allowed is 40,960 MB"),
            ({"gpu_mode": "mig", "mig_profile": "7g.80gb"}, "It must be one of 1g.10gb."),
            ({"size": "light", "gpu_mode": "whole"}, "Give size or gpu_mode, not both"),
            ({"size": "heavy", "gpu_model": "h100"}, "gpu_model 'h100' is not on this machine"),
            ({"gpu_mode": "%s %d"}, "gpu_mode cannot be '%s %d'."),
            ({"gpus": 1}, "Unknown option 'gpus'."),
            ({"memory_gb": 65}, "The most allowed is 64."),
            ({"cpus": 1}, "This hub offers no choice of cpus."),
            ({"image": "localhost/other"}, "image cannot be 'localhost/other'."),
        ],
    )
    def test_a_wrong_request_is_refused_by_name_and_leaves_nothing(self, hub, options, told):
        assert_refused(hub, options, told)

    def test_the_reason_is_told_even_if_the_clean_up_outlasts_the_hubs_10_s(self, hub):
        answer = hub.ask_to_start(hub.add_user("lingering"), whole(3))
        assert (answer.status_code, "your limit is 2" in answer.text) == (400, True), answer.text


class OptionsAndPolicy:
    def test_sizes_and_typed_options_resolve_alike(self, hub):
        cases = [
            ({"size": " Light "}, ("mig", 9728, None, 1536)),
            ({"size": "medium", "memory_gb": "2 GB"}, ("shared", 40960, 50, 1024)),
            ({"size": "heavy", "gpu_model": "a100"}, ("whole", 81920, None, 1536)),
            (
                {"gpu_mode": "Shared", "gpu_memory_mb": "8 GB", "compute_percent": "30%"},
                ("shared", 8192, 30, 1536),
            ),
            ({}, ("none", None, None, 1536)),
        ]
        with ThreadPoolExecutor(5) as threads:
            started = threads.map(lambda case: hub.start(hub.add_user(), case[0], "tiny"), cases)
        keys = ("gpu_mode", "vram_limit_mb", "compute_percent", "shm_mb")
        assert [tuple(each[key] for key in keys) for each in started] == [expected for _, expected in cases]

    def test_a_cap_holds_over_simultaneous_starts(self, hub):
        user, names = hub.add_tiny_user(), ["a", "b", "c", "d"]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda name: hub.ask_to_start(user, whole(), name), names))
        wait_for(lambda: not any(hub.server(user, name)["pending"] for name in names), hub.patience_s)
        found = [hub.workspace(user, name) for name in names]
        assert sorted(each["state"] for each in found) == ["running", "running", "stopped", "stopped"]
        assert sum("already hold 2 of your limit of 2" in (each["message"] or "") for each in found) == 2

    def test_a_group_has_its_own_policy(self, hub):
        user = hub.add_tiny_user()
        hub.api("POST", "groups/students/users", json={"users": [user]})
        assert "gpu_mode whole is not enabled here" in hub.start_fails(user, whole())
        assert hub.start(user, {"size": "heavy"}, "first")["mig_profile"] == "1g.10gb"
        assert "already hold 1 of your limit of 1" in hub.start_fails(user, {"size": "light"}, "second")

    def test_a_third_request_for_two_cards_waits_and_starts_when_one_is_freed(self, hub):
        first, second, third, latecomer = (hub.add_user() for _ in range(4))
        for user in (first, second):
            hub.start(user, whole(2), "tiny")
        answer = hub.ask_to_start(third, whole(2), "tiny")
        assert (answer.status_code, "and none is free. Your workspace is saved" in answer.text) == (409, True)
        assert hub.join_queue(third, {}, "tiny")["queue_position"] == 1
        hub.stop(first, "tiny")
        assert hub.ask_to_start(latecomer, whole(), "tiny").status_code == 409
        wait_for(lambda: hub.server(third, "tiny")["ready"], hub.patience_s)
        devices = [uuid for user in (second, third) for uuid in hub.workspace(user, "tiny")["devices"]]
        assert len(set(devices)) == 4


class Queue:
    def test_people_take_turns_and_an_admin_may_move_or_remove_a_ticket(self, hub):
        holders, (eager, other, urgent) = ([hub.add_tiny_user() for _ in range(count)] for count in (2, 3))
        for user in holders:
            hub.start(user, whole(2))
        places = [hub.join_queue(eager, whole(2), server)["queue_position"] for server in "abc"]
        places += [hub.join_queue(user, whole(2))["queue_position"] for user in (other, urgent)]
        assert places == [1, 2, 3, 2, 3]

        front = f"/services/labpod/api/front/{urgent}"
        assert hub.request("POST", front, hub.token_of(urgent)).status_code == 403
        assert hub.request("POST", front).json()["queue_position"] == 1
        remove = f"/services/labpod/api/queue/{other}"
        assert hub.request("DELETE", remove, params={"reason": "x" * 501}).status_code == 400
        removed = hub.request("DELETE", remove, params={"reason": "Not today"}).json()
        assert (removed["state"], removed["message"].endswith("The reason: Not today")) == ("stopped", True)
        hub.stop(holders[0])
        hub.wait_for(lambda: (hub.server(urgent) or {}).get("ready"))
        assert hub.workspace(eager, "a")["queue_position"] == 1

    def test_a_preemptible_job_borrows_beyond_the_cap_gives_way_to_a_start_and_waits_again(self, hub):
        owner, colleague = hub.add_tiny_user(), hub.add_tiny_user()
        hub.start(owner, whole(2))
        job_id = hub.submit(
            owner,
            "sh",
            "-c",
            "trap 'sleep 3; exit' TERM; sleep 999 & wait",
            options=whole(2),
            preemptible=True,
        )
        job = hub.wait_for(lambda: (job := hub.job(owner, job_id))["state"] == "running" and job)
        assert job["borrowed"]
        with ThreadPoolExecutor() as threads:
            threads.submit(hub.ask_to_start, colleague, whole())
            told = [each["message"] for each in hub.progress(colleague)]
        assert any("yours in about a minute" in each for each in told), told
        assert hub.workspace(colleague)["devices"][0] in job["devices"]
        job = hub.job(owner, job_id)
        assert (job["state"], job["attempts"][0]["end_reason"]) == ("queued", "gave_way")
        assert hub.request("DELETE", f"/services/labpod/api/jobs/{owner}/{job_id}").ok

    def test_a_broken_image_ends_its_ticket_after_three_starts(self, hub):
        user = hub.add_tiny_user()
        hub.join_queue(user, {**whole(2), "image": "localhost/never-built"})
        hub.wait_for(lambda: hub.workspace(user)["state"] == "stopped")
        told = hub.workspace(user)["message"]
        assert told.startswith("It left the queue, because its start failed 3 times. "), told
        assert "never-built" in told
