"""What an admin does at /hub/admin costs nobody their files, and `labpod-spawner homes` undoes a deletion."""

import json
import subprocess

from playwright.sync_api import expect

from .harness import BIN, wait_for


def user_with_file(hub, name=None):
    user = hub.add_user(name) if name else hub.add_tiny_user()
    hub.start(user)
    hub.request("GET", f"/user/{user}/write=by-{user}")
    hub.stop(user)
    return user


def files_after_start(hub, user):
    hub.start(user)
    files = [name for name in hub.request("GET", f"/user/{user}/list").text.split() if name.startswith("by-")]
    hub.stop(user)
    return files


def edit(hub, log_in, user):
    page = log_in(hub, "admin")
    page.goto(f"hub/admin#/?name_filter={user}")
    page.locator("tr", has_text=user).get_by_text("Edit User").first.click()
    return page


def homes(hub, *flags):
    command = [BIN / "labpod-spawner", "homes", *flags]
    done = subprocess.run(command, cwd=hub.folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_ticking_admin_works_and_the_home_stays(hub, log_in):
    user = user_with_file(hub)
    page = edit(hub, log_in, user)
    page.check("#admin-check")
    with page.expect_response(lambda answer: answer.request.method == "PATCH") as edited:
        page.click("#submit")
    assert (edited.value.request.post_data_json["name"], edited.value.status) == (user, 200)
    assert hub.api("GET", f"users/{user}")["admin"]
    assert files_after_start(hub, user) == [f"by-{user}"]


def test_a_renamed_user_opens_jupyterlab_with_their_files(hub, log_in):
    user = user_with_file(hub)
    hub.start(user, server="other")
    refused = hub.request("PATCH", f"/hub/api/users/{user}", json={"name": "married"})
    assert refused.json()["message"] == f"Stop {user}'s servers before the rename: other."
    hub.stop(user, "other")
    # The Hub keeps a spawner for a form that it has drawn.
    log_in(hub, user).goto("hub/spawn")
    page = edit(hub, log_in, user)
    page.fill("#new-username-input, textarea", "married")
    page.click("#submit")
    wait_for(lambda: hub.request("GET", "/hub/api/users/married").ok)

    page = log_in(hub, "married")
    page.click("#start")
    page.click("#spawn_form [type=submit]")
    expect(page.locator(".jp-DirListing-content")).to_contain_text(f"by-{user}")
    assert "/user/married/" in page.url


def test_deleting_a_user_stops_their_named_server_and_the_home_can_be_given_back(hub, log_in):
    user = user_with_file(hub)
    hub.start(user, {"size": "heavy"}, "training")
    edit(hub, log_in, user).click("#delete-user")
    wait_for(lambda: hub.request("GET", f"/hub/api/users/{user}").status_code == 404)
    assert hub.holds_nothing()

    hub.add_user(user)
    hub.start(user, {"size": "light"})
    listed = {each["home"]: each for each in json.loads(homes(hub, "--json"))["homes"]}
    assert (listed[user]["user"], listed[user]["used_mb"], listed[f"{user}--2"]["user"]) == (None, 1, user)
    assert f"nobody (was {user})" in homes(hub)
    assert "has a workspace that runs or waits" in homes(hub, "--give", user, user)
    hub.stop(user)
    assert f"Did you mean {user}?" in homes(hub, "--give", user[1:], user)
    assert f"belongs to {user}. Only a deleted" in homes(hub, "--give", f"{user}--2", "anyone")
    assert f"Their home until now, {user}--2, is kept" in homes(hub, "--give", user, f" {user.upper()}")
    assert hub.workspace(user)["request"] == {"size": "light"}
    assert files_after_start(hub, user) == [f"by-{user}"]


def test_whoever_comes_back_is_told_of_their_files_and_gets_them_beside_their_new_ones(hub, log_in):
    user = user_with_file(hub)
    assert "No earlier home" in homes(hub, "--give-back", user)
    hub.api("DELETE", f"users/{user}")
    hub.start(hub.add_user(user))
    hub.run(user, "touch", "since")
    command = hub.notice(user, "earlier_home").partition("run: labpod-spawner homes ")[2]
    page = log_in(hub, user)
    expect(page.locator("#labpod-workspaces")).to_contain_text(f"Its files are kept, as the home {user}.")

    assert "once that has stopped" in homes(hub, *command.split())
    expect(page.locator("#labpod-workspaces")).to_contain_text("Your admin has given your earlier home back")
    hub.run(user, "touch", "until-the-end")
    hub.stop(user)
    hub.start(user)
    hub.run(user, "rm", f"by-{user}", "made-meanwhile/since", "made-meanwhile/until-the-end")
    assert hub.figures(user)["notices"] == []
    assert "No earlier home" in homes(hub, "--give-back", user)


def test_a_home_that_was_given_to_a_misspelt_name_can_be_given_again(hub):
    user = user_with_file(hub)
    hub.api("DELETE", f"users/{user}")
    wait_for(lambda: f"nobody (was {user})" in homes(hub))
    assert "check the spelling" in homes(hub, "--give", user, "tiny-hier")
    homes(hub, "--give", user, "tiny-heir")
    assert files_after_start(hub, hub.add_user("tiny-heir")) == [f"by-{user}"]
    assert files_after_start(hub, hub.add_user("tiny-hier")) == []


def test_deleting_a_user_cancels_their_start(hub):
    user = hub.add_user("mute-tiny")
    assert hub.ask_to_start(user, {"size": "heavy"}, "slow").status_code == 202
    hub.api("DELETE", f"users/{user}")
    wait_for(hub.holds_nothing)
