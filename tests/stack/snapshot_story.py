"""A job on a snapshot and one on changed code, as they must go on any engine."""

# The job's first step waits for a file in the home, so it runs on while its owner edits.
SEND = r"""
set -e
mkdir -p 'my project'/{src/net,data} && cd 'my project'
(cd data && touch $(seq 400))
touch pyproject.toml
echo 'VERSION = "sent"' >src/net/__init__.py
echo 'echo sent' >step.sh
cat >train.py <<'END'
import os, subprocess, sys, time
print("begun")
with open("progress.txt", "w") as file:
    file.write("begun")
while not os.path.exists(os.path.expanduser("~/go")):
    time.sleep(0.1)
import net
print(net.VERSION, net.__file__, subprocess.getoutput("sh step.sh"), len(os.listdir("data")))
os.makedirs("out", exist_ok=True)
with open("out/tmp", "w") as file:
    file.write(net.VERSION)
os.replace("out/tmp", "out/last.pt")
END
export PYTHONPATH=$PWD/src
labpod run --snapshot --parsable -- python3 train.py >~/first
labpod run --parsable --after "$(cat ~/first)" -- cat out/last.pt >~/second
"""
EDIT = """
cd 'my project' && until [ -s progress.txt ]; do sleep 0.1; done
echo 'VERSION = "edited"' >src/net/__init__.py && rm step.sh && touch train.py data/401 ~/go
"""
CHANGED = "Its code changed after it was sent: "


def run(hub, user):
    """Returns the job on the snapshot, which has ended."""
    hub.run(user, "bash", "-c", SEND)
    first, second = hub.run(user, "cat", "first", "second").split()
    hub.wait_for(lambda: "begun" in hub.job_log(user, first) or hub.job(user, first)["ended_at"])
    assert hub.job_log(user, first) == "begun\n", hub.job(user, first)
    hub.run(user, "bash", "-c", EDIT)
    on_snapshot, on_changed = (hub.ended_job(user, each) for each in (first, second))
    assert hub.job_log(user, first) == "begun\nsent /home/jovyan/my project/src/net/__init__.py sent 401\n"
    assert (on_snapshot["state"], on_changed["state"]) == ("succeeded", "succeeded")
    note, result = hub.run(user, "cat", on_changed["log"]).splitlines()
    assert result == "sent"
    for text in (note, on_changed["message"]):
        assert sorted(text.partition(CHANGED)[2].partition(". ")[0].split(", ")) == [
            "src/net/__init__.py",
            "step.sh",
        ]
    listed = hub.run(user, "bash", "-c", "cd my*; echo * out/*; cat src/net/*.py")
    assert listed == 'data out progress.txt pyproject.toml src train.py out/last.pt\nVERSION = "edited"'
    return on_snapshot
