"""`labpod exec` from a workspace, as it must go on any engine."""

import json

SEND = """
mkdir -p project/env/bin && cd project && printf '#!/bin/sh\\necho own tool' >env/bin/tool && chmod +x env/bin/tool
export PATH=$PWD/env/bin:$PATH SEED=7
umask 027
labpod run --json "$@" -- sh -c 'until [ -e go ]; do sleep 0.1; done' </dev/null
"""
LOOK = r"""
labpod exec $1 -- sh -c 'echo $SEED $LABPOD_JOB_ID ${PWD##*/} $(umask) $(id -u) $(tool); echo no >&2; exit 3' 2>errors
echo "$? $(cat errors)"
head -c 3000000 /dev/urandom >data
labpod exec $1 -- cat <data | cmp - data && echo same
labpod exec $1 -- yes | head -1
labpod exec $1 -- nothing-such 2>&1; echo $?
labpod exec $1 -- sh -c 'trap "exit 5" INT; touch trapping; while :; do sleep 0.1; done' &
until [ -e project/trapping ]; do sleep 0.1; done
kill -INT $!; wait $!; echo $?
"""
# Its caller is killed while nobody reads its output or its input. It leaves a child that ignores the hangup.
ABANDON = r"""
mkfifo unread && exec 3<>unread
labpod exec $1 -- sh -c 'setsid nohup sleep 98765 >/dev/null 2>&1 & touch began; exec yes' </dev/zero >unread &
until [ -e project/began ]; do sleep 0.1; done
kill -9 $!
while labpod exec $1 -- sh -c 'cat /proc/[0-9]*/cmdline; true' 2>/dev/null | grep -qa '9876[5]'; do sleep 0.3; done
"""
# The job ends while nobody reads.
OUTLIVE = r"""
labpod exec $1 -- sh -c 'trap "" TERM HUP; (sleep 1; touch go) & exec yes' 2>errors | {
    until labpod jobs | grep -q "^$1  *succeeded"; do sleep 0.3; done; cat >/dev/null; }
echo ${PIPESTATUS[0]} $(cat errors)
labpod exec $1 -- true 2>&1; echo $?
"""


def _bash(hub, user, script, *arguments):
    return hub.run(user, "bash", "-c", script, "bash", *arguments)


def send(hub, user, *flags):
    """Returns the id of a job that runs, with a folder, variables and a umask of its own."""
    job_id = json.loads(_bash(hub, user, SEND, *flags))["id"]
    hub.wait_for(lambda: hub.job(user, job_id)["state"] == "running")
    return job_id


def look_inside(hub, user, job_id):
    """It ends the job."""
    seen = _bash(hub, user, LOOK, job_id)
    assert seen.splitlines() == [
        f"7 {job_id} project 0027 {hub.run(user, 'id', '-u')} own tool",
        "3 no",
        "same",
        "y",
        "labpod: nothing-such cannot be run: No such file or directory.",
        "127",
        "5",
    ], seen
    _bash(hub, user, ABANDON, job_id)
    cut_off, refusal, exit_code = _bash(hub, user, OUTLIVE, job_id).splitlines()
    assert cut_off.startswith(f"1 labpod: Job {job_id} has ended"), cut_off
    assert (refusal, exit_code) == (
        f"labpod: Job {job_id} has ended. For its output: labpod logs {job_id}",
        "1",
    )
    job = hub.job(user, job_id)
    assert (job["state"], job["end_reason"], hub.job_log(user, job_id)) == ("succeeded", None, "")
