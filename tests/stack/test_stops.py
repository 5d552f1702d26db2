"""A real PyTorch trainer with workers saves when its job or its workspace is stopped."""

from .harness import BORROWED

TRAIN = f"PYTHONPATH={BORROWED} python3 /opt/programs/trainer.py"


def test_a_trainer_saves_at_its_jobs_stop_and_at_its_workspaces_and_no_shell_goes_on(hub):
    hub.start(user := hub.add_tiny_user())
    job_id = hub.submit(user, "bash", "-c", f"{TRAIN} --wait-at 3; rm checkpoint.pt")
    hub.wait_for(lambda: "waiting at step 3" in hub.job_log(user, job_id))
    assert hub.request("DELETE", f"/services/labpod/api/jobs/{user}/{job_id}").ok
    assert hub.ended_job(user, job_id)["exit_code"] == 143
    assert hub.job_log(user, job_id).endswith("saved after step 3\n")

    hub.run(user, "bash", "-c", f"({TRAIN} --wait-at 6 | tee log; rm log) >/dev/null 2>&1 & touch log")
    hub.wait_for(lambda: "waiting at step 6" in hub.run(user, "cat", "log"))
    hub.stop(user)
    hub.start(user)
    said = ["resumed after step 3", "waiting at step 6", "saved after step 6"]
    assert hub.run(user, "cat", "log").splitlines() == said
    assert hub.python(user, "import zipfile; print(zipfile.ZipFile('checkpoint.pt').testzip())") == "None"


def test_a_sigkill_is_not_blamed_on_ram_unless_the_kernel_says_so(hub):
    hub.start(user := hub.add_tiny_user())
    job_id = hub.submit(user, "sh", "-c", "kill -9 $$")
    kill_the_server = (
        "for it in /proc/[0-9]*; do [ $(cat $it/comm) != python3 ] || kill -9 ${it#/proc/}; done"
    )
    hub.popen(user, "sh", "-c", kill_the_server).communicate()
    hub.wait_for(lambda: hub.is_stopped(user))
    told = "It was killed with SIGKILL, and no lack of RAM was reported."
    assert (hub.ended_job(user, job_id)["message"], hub.workspace(user)["message"]) == (told, told)
