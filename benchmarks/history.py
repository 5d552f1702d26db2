"""The form and the usage routes on a hub with a long past, beside a new one: scripts/bench history"""

import re
import sys
import tempfile
import time
import uuid
from pathlib import Path

import requests
from sqlalchemy import insert, select

from labpod_spawner.core.limits.gpu_time import PastUse
from labpod_spawner.core.placement.grant import Limits
from labpod_spawner.core.status.usage import day_of
from labpod_spawner.store.records import Account
from labpod_spawner.store.schema import owners, past_use, runs, usage
from tests.stack.harness import TINY_SERVER, Demo

from .figures import report_growth

SHARE = {"gpu_mode": "shared", "gpu_memory_mb": 8192, "compute_percent": 14}
ROUNDS = 200
# Who asks, and for what.
PAGES = {
    "The form": ("user-0", "/hub/spawn/user-0/next"),
    "A workspace's usage, `api/workspaces/USER`": ("user-0", "/services/labpod/api/workspaces/user-0"),
    "A user's `usage` page": ("user-0", "/services/labpod/usage"),
    "An admin's `usage` page": ("admin", "/services/labpod/usage"),
    "A standing, `api/standing/USER`": ("user-0", "/services/labpod/api/standing/user-0"),
    "A user's `fair-share` page": ("user-0", "/services/labpod/fair-share"),
    "An admin's `fair-share` page": ("admin", "/services/labpod/fair-share"),
}


def fill(hub, workspaces, running, days):
    names = [f"user-{number}" for number in range(workspaces)]
    hub.api("POST", "users", json={"usernames": names})
    for name in names[:running]:
        hub.start(name, SHARE)
    for name in names[running:]:
        hub.table.save_request(Account(name, name), "", SHARE)
    past = {
        "state": "ended",
        "from_queue": False,
        "limits": Limits(8192, None, "image"),
    }
    hours = {"groups": [], "granted_s": 7200, "used_s": 3600, "unmeasured_s": 0}
    times = [time.time() - back * 86400 for back in range(1, days + 1)]
    ids = [workspace.id for workspace, _ in hub.table.overview()]
    use = PastUse()
    for end in (at - back * 3600 for at in reversed(times) for back in range(22, -1, -2)):
        use = use.plus(end - 600, end, 1, borrowed=False)
    with hub.table.database.writing() as connection:
        people = connection.scalars(select(owners.c.id)).all()
        connection.execute(insert(past_use), [{"owner_id": i, "use": use} for i in people])
        for at in times:
            ended = {**past, "created_at": at, "ended_at": at}
            connection.execute(
                insert(runs), [{**ended, "id": uuid.uuid4().hex, "workload_id": i} for i in ids]
            )
            connection.execute(insert(usage), [{**hours, "day": day_of(at), "owner_id": i} for i in people])


def logged_in(hub, user):
    session = requests.Session()
    session.trust_env, session.headers["Sec-Fetch-Mode"] = False, "navigate"
    token = re.search(r'name="_xsrf" value="([^"]+)"', session.get(f"{hub.url}/hub/login").text)[1]
    login = {"username": user, "password": hub.password_of(user), "_xsrf": token}
    session.post(f"{hub.url}/hub/login?next=/services/labpod/", login).raise_for_status()
    return session


def timed_ms(session, url):
    began = time.perf_counter()
    answer = session.get(url, allow_redirects=False)
    assert answer.status_code == 200, answer.text
    return 1000 * (time.perf_counter() - began)


def compare(small, large):
    sessions = {(hub, user): logged_in(hub, user) for hub in (small, large) for user in ("user-0", "admin")}
    for what, (user, path) in PAGES.items():
        rounds = [
            [timed_ms(sessions[hub, user], hub.url + path) for hub in (small, large)] for _ in range(ROUNDS)
        ]
        yield report_growth(what, rounds[5:])


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Demo(Path(folder, "small"), "eight-h100", TINY_SERVER) as small,
        Demo(Path(folder, "large"), "eight-h100", TINY_SERVER) as large,
    ):
        fill(small, workspaces=5, running=5, days=1)
        fill(large, workspaces=500, running=50, days=365)
        met = list(compare(small, large))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
