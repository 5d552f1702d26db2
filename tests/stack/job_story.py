"""A job with variables, input and a secret, as it must go on any engine."""

import json

SECRETS = ("secret-variable", "secret-flag", "secret-input")
SCRIPT = r"""
export SEED=7 RAW=$'\xff\xe9' NOTE=secret-variable LONG=$(printf %99000s)
unset SHELL
greet() { echo hello; }
export -f greet
umask 027
cat >work.sh <<'END'
printf '%q ' "$SEED" "$RAW" "${#LONG}" "$(greet)" "$(umask)" "$(grep -zc ^SHELL= /proc/$$/environ)"
echo "${NOTE#*-} ${HF_TOKEN#*-} $(wc -c <&0) $JUPYTERHUB_API_TOKEN."
until [ -e go ]; do sleep 0.1; done
END
printf 'secret-input%500000s' | labpod run --stdin --json -- env HF_TOKEN=secret-flag bash work.sh
"""
PRINTED = "7 $'\\377\\351' 99000 hello 0027 0 variable flag 500012 .\n"


def send(hub, user):
    """Returns the id of a job that has printed all that it got. It runs until there is a file "go" in the home."""
    job = json.loads(hub.run(user, "bash", "-c", SCRIPT))
    assert (job["name"], job["command"][1]) == ("env HF_TOKEN=*** bash work.sh", "HF_TOKEN=***")
    hub.wait_for(lambda: hub.job_log(user, job["id"]).endswith("\n") or hub.job(user, job["id"])["ended_at"])
    assert hub.job_log(user, job["id"]) == PRINTED, hub.job(user, job["id"])
    return job["id"]


def leaks(hub, user, job_id, *more):
    """Where a secret shows: in an answer, a log, what a backup has of the state, or one of `more`."""
    paths = (
        "api/jobs",
        f"api/jobs/{user}/{job_id}",
        "api/workspaces",
        "jobs",
        f"jobs/{user}/{job_id}",
        "",
        "metrics",
    )
    answers = {path: hub.request("GET", f"/services/labpod/{path}") for path in paths}
    assert all(answers.values()), answers
    shown = {path: answer.text for path, answer in answers.items()}
    shown.update(enumerate(more), log=hub.log, listed=hub.run(user, "labpod", "jobs"))
    state = hub.folder / "labpod-state"
    for path in state.rglob("*"):
        if path.is_file() and path.parent != state / "jobs" and not path.name.endswith(("-shm", ".sqlite")):
            shown[path] = path.read_bytes().decode(errors="replace")
    # Closing a file of SQLite's would drop this process's locks on it.
    with hub.table.database.reading() as connection:
        shown["table"] = "".join(connection.connection.iterdump())
    return [where for where, text in shown.items() if any(each in text for each in SECRETS)]
