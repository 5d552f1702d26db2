"""The service's JSON routes, and who may read what."""

import pytest

KEYS = {
    *("user", "server", "state", "gpu_mode", "devices", "mig_profile", "vram_limit_mb", "vram_used_mb"),
    *("compute_percent", "shm_mb", "queue_position", "message"),
}
API = "/services/labpod/api"


def test_gpus_lists_cards_and_slices(hub):
    token = hub.token_of(hub.add_user())
    *cards, split = hub.service("gpus", token=token)["gpus"]
    assert [{**card, "uuid": card["uuid"][:4]} for card in cards] == [
        {
            **{"uuid": "GPU-", "index": index, "name": "NVIDIA A100-SXM4-80GB", "state": "free"},
            **{"memory_mb": 81920, "granted_mb": 0, "used_mb": 0, "slices": []},
        }
        for index in range(3)
    ]
    assert split["state"] == "mig"
    assert [(piece["profile"], piece["memory_mb"], piece["free"]) for piece in split["slices"]] == [
        ("3g.40gb", 40192, True),
        ("2g.20gb", 19968, True),
        ("1g.10gb", 9728, True),
        ("1g.10gb", 9728, True),
    ]


def test_a_user_reads_only_their_own_workspaces(hub):
    owner = hub.add_user("ann")
    other = hub.add_user("ann2")
    mine = [hub.start(owner, {"size": "light"}, server) for server in ("", "second")]
    assert set(mine[0]) >= KEYS
    assert hub.service("workspaces", token=hub.token_of(owner))["workspaces"] == mine

    token = hub.token_of(other)
    assert hub.service("workspaces", token=token)["workspaces"] == []
    assert owner not in hub.request("GET", f"{API}/gpus", token).text
    missing = hub.request("GET", f"{API}/workspaces/nobody", token)
    assert (missing.status_code, list(missing.json())) == (404, ["status", "message"])
    for path in (
        "ann",
        "ann/",
        "ann/second",
        "%61nn",
        "ann2%2F..%2Fann",
        "ann2/..%2F..%2Fann",
        "ann%2Fsecond",
    ):
        answer = hub.request("GET", f"{API}/workspaces/{path}", token)
        assert (answer.status_code, answer.text) == (404, missing.text), path
    assert all(each in hub.service("workspaces")["workspaces"] for each in mine)


def test_a_workspace_that_never_started_has_no_figures(hub):
    user = hub.add_user()
    hub.api("PUT", f"users/{user}/servers/later", json={"user_options": {"gpu_mode": "whole"}})
    found = hub.service(f"workspaces/{user}/later", token=hub.token_of(user))
    assert (found["state"], found["gpu_mode"], found["devices"]) == ("stopped", "whole", [])
    assert {found[key] for key in ("vram_limit_mb", "vram_used_mb", "shm_mb")} == {None}


@pytest.mark.parametrize("path", ["gpus", "workspaces", "workspaces/admin"])
def test_routes_need_a_login_with_access_to_the_service(hub, path):
    user = hub.add_user()
    for token in ("not-a-token", hub.token_of(user, scopes=[f"read:users!user={user}"])):
        answer = hub.request("GET", f"{API}/{path}", token, allow_redirects=False)
        assert answer.status_code == 403
        assert answer.json()["message"]
