"""The service's JSON routes, and who may read what."""

import json

import pytest
import requests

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


def test_a_workspaces_own_token_reads_only_that_workspace(hub):
    user, other = hub.add_tiny_user(), hub.add_tiny_user()
    for owner, server in ((user, ""), (user, "second"), (other, "")):
        hub.start(owner, {"size": "light"}, server)
    for server, sibling in (("", "second"), ("second", "")):
        token = hub.python(user, "import os; print(os.environ['JUPYTERHUB_API_TOKEN'])", server)
        assert hub.service("workspaces", token=token)["workspaces"] == [hub.workspace(user, server)]
        assert hub.service(f"workspaces/{user}/{server}", token=token)["vram_limit_mb"]
        refused = (
            f"{API}/workspaces/{user}/{sibling}",
            f"{API}/workspaces/{other}",
            f"{API}/gpus",
            "/services/labpod/",
        )
        assert [hub.request("GET", path, token).status_code for path in refused] == [404, 404, 403, 403]
        assert hub.request("GET", "/services/labpod/parts/home", token).text.count("list-group-item") == 1


def test_a_login_cookie_alone_opens_no_route_to_another_site_and_large_bodies_are_refused(hub, log_in):
    page = log_in(hub, hub.add_user())
    page.goto("services/labpod/")
    from_elsewhere = {"Sec-Fetch-Mode": "cors", "Sec-Fetch-Site": "cross-site"}
    assert page.request.get(f"{hub.url}{API}/workspaces", headers={"Sec-Fetch-Mode": "navigate"}).ok
    assert page.request.get(f"{hub.url}{API}/workspaces", headers=from_elsewhere).status == 403
    assert hub.request("GET", f"{API}/workspaces", data=b"x" * 20000).status_code == 400


def test_a_login_that_lost_a_race_with_another_starts_again(hub, log_in):
    page = log_in(hub, hub.add_user())
    assert page.goto("services/labpod/oauth_callback?code=old&state=overwritten").status == 200


def test_two_logins_in_step_do_not_undo_each_other(hub, log_in):
    with requests.Session() as browser:
        browser.headers["Sec-Fetch-Mode"] = "navigate"
        for cookie in log_in(hub, hub.add_user()).context.cookies(f"{hub.url}/hub/"):
            browser.cookies.set(cookie["name"], cookie["value"], path=cookie["path"])

        def step(url):
            answer = browser.get(url, allow_redirects=False)
            answer.raise_for_status()
            return answer.next and answer.next.url

        # Both begin before either has its state cookie.
        page = f"{hub.url}/services/labpod/"
        begun = [requests.get(page, headers=browser.headers, allow_redirects=False) for _ in range(2)]
        for answer in begun:
            browser.cookies.update(answer.cookies)
        loser, winner = (step(answer.next.url) for answer in begun)
        assert step(loser) == page
        assert (step(winner), step(page)) == (page, None)


def test_a_stream_sends_each_change_and_nothing_of_anyone_elses(hub):
    user, other = hub.add_tiny_user(), hub.add_tiny_user()
    wish = {"Accept": "text/event-stream"}
    assert (
        hub.request("GET", f"{API}/workspaces/{user}", hub.token_of(other), headers=wish).status_code == 404
    )
    with hub.request(
        "GET", f"{API}/workspaces/{user}", hub.token_of(user), headers=wish, stream=True
    ) as answer:
        events = (json.loads(line[6:]) for line in answer.iter_lines(chunk_size=None) if line)
        assert next(events)["state"] == "stopped"
        hub.start(user, {"size": "light"})
        assert "running" in (event["state"] for event in events)
