"""Drives a real hub from outside, as its users and its admin do. The benchmarks use it too."""

import glob
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import uuid
from contextlib import closing, nullcontext, suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import quote

import psutil
import requests
import websocket

from labpod_spawner.cli.demo.podman import PrivatePodman
from labpod_spawner.cli.demo.ports import free_port
from labpod_spawner.cli.demo.supervised import Supervised
from labpod_spawner.cli.errors import CommandError
from labpod_spawner.cli.selftest.priority import run_ahead_of_other_work
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.engines.podman.memory_groups import remove_groups
from labpod_spawner.gpu.processes import read_proc
from labpod_spawner.scheduling.labels import hub_id
from labpod_spawner.simulator.machine import SimulatedMachine
from labpod_spawner.store.database import TableError
from labpod_spawner.store.table import AllocationTable

BIN = Path(sys.executable).parent
# None means Playwright's own.
CHROMIUM = shutil.which("chromium-headless-shell")
PROGRAMS = Path(__file__).parents[1] / "programs"

# The image has no PyTorch and no cuda-bindings, so workspaces borrow the tests' own.
PACKAGES = sysconfig.get_path("purelib")
BORROWED = "/opt/borrowed:/opt/programs:/opt/source"
QUICK = "quick_imports"
# For our programs outside the workspaces.
QUICK_PATH = f"{PROGRAMS / QUICK}:{PROGRAMS / 'quick_starts'}"
QUICKER = {"PYTHONPATH": QUICK_PATH}
# How long a test waits for what should happen. Speed is for the benchmarks to judge.
PATIENCE_S = 90
MOVING = ("idle_s", "memory_used_mb", "cpus_used", "home_used_mb", "home_limit_mb")
TINY = ["python3", "-S", "/opt/programs/tiny_server.py"]
TINY_SERVER = f"c.Spawner.cmd = {TINY}\n"
# JupyterLab takes seconds to boot, so a user or server that does not need it says so in its name.
CHOOSE_SERVER = f"""
def choose_server(spawner):
    if "tiny" in spawner.user.name + spawner.name:
        spawner.cmd = {TINY}
c.Spawner.pre_spawn_hook = choose_server
"""
BASE_CONFIG = f"""{CHOOSE_SERVER}
c.Spawner.environment = {{"PYTHONPATH": "/opt/programs/{QUICK}"}}
c.LabPod.images = ["localhost/changed"]
c.LabPodSpawner.data_mounts = {{
    {PACKAGES!r}: "/opt/borrowed",
    {str(PROGRAMS)!r}: "/opt/programs",
    {str(PROGRAMS.parents[1] / "labpod_spawner")!r}: "/opt/source/labpod_spawner",
}}
"""


def wait_for(condition, timeout_s=PATIENCE_S, every_s=None):
    """The condition's first true value. Asking costs CPU, so by default it asks less often as it goes on."""
    began = time.monotonic()
    while not (value := condition()):
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, f"Still {value!r} after {timeout_s} s"
        time.sleep(every_s or min(0.05 + waited_s / 4, 1))
    return value


def doctor(config, environment):
    """Its checks. The exit code must agree with them."""
    command = [BIN / "labpod-spawner", "doctor", "--json", "--config", config]
    environment = {**os.environ, **QUICKER, **environment}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    assert "Traceback" not in done.stderr, done.stderr
    report = json.loads(done.stdout)
    assert bool(done.returncode) == (not report["ok"]) == bool(statuses(report["checks"], "failed"))
    assert all(each["fix"] for each in report["checks"] if each["status"] in ("failed", "warning"))
    return report["checks"]


def statuses(checks, status):
    return {each["name"] for each in checks if each["status"] == status}


def path_of(user, server=""):
    return "/".join(quote(part, safe="") for part in (user, server) if part)


class Hub:
    """A running hub, given its address and an admin's token."""

    certificate = True
    patience_s = 120

    def __init__(self, url, token, podman):
        self.url, self.token, self.podman = url, token, podman

    def wait_for(self, condition):
        """Waits as long as this kind of hub may need."""
        return wait_for(condition, self.patience_s)

    def request(self, method, path, token=None, headers=(), patience_s=None, **kwargs):
        with requests.Session() as session:
            session.trust_env, session.verify = False, self.certificate
            headers = {"Authorization": f"token {token or self.token}", **dict(headers)}
            return session.request(
                method, self.url + path, headers=headers, timeout=patience_s or self.patience_s, **kwargs
            )

    def api(self, method, path, **kwargs):
        response = self.request(method, f"/hub/api/{path}", **kwargs)
        assert response.ok, response.text
        return response.json() if response.content else None

    def service(self, path, **kwargs):
        """Without the figures that move by themselves, so that two answers can be compared."""
        response = self.request("GET", f"/services/labpod/api/{path}", **kwargs)
        assert response.ok, response.text
        return response.json(
            object_hook=lambda found: {key: found[key] for key in found if key not in MOVING}
        )

    def password_of(self, user):
        return "any"

    def log_in(self, page, user):
        page.goto(f"{self.url}/hub/home")
        page.fill("[name=username]", user)
        page.fill("[name=password]", self.password_of(user))
        page.click("[type=submit]")
        page.wait_for_url("**/hub/home")
        return page

    def add_user(self, name=None):
        name = name or f"user-{uuid.uuid4().hex[:6]}"
        return self.api("POST", f"users/{path_of(name)}")["name"]

    def add_tiny_user(self):
        return self.add_user(f"tiny-{uuid.uuid4().hex[:6]}")

    def token_of(self, user, **body):
        return self.api("POST", f"users/{path_of(user)}/tokens", json=body)["token"]

    def server_path(self, user, server=""):
        return f"users/{path_of(user)}/" + (f"servers/{path_of(server)}" if server else "server")

    def server(self, user, server=""):
        model = self.api("GET", f"users/{path_of(user)}", params={"include_stopped_servers": 1})
        return model["servers"].get(server)

    def ask_to_start(self, user, options=None, server=""):
        return self.request("POST", f"/hub/api/{self.server_path(user, server)}", json=options)

    def progress(self, user, server=""):
        """Every event of the start, once it has ended. The Hub has none while it cleans up after a failure."""
        path = f"/hub/api/{self.server_path(user, server)}/progress"
        response = self.wait_for(lambda: self.request("GET", path))
        return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]

    def start(self, user, options=None, server=""):
        response = self.ask_to_start(user, options, server)
        assert response.ok, response.text
        last = self.progress(user, server)[-1]
        assert last.get("ready"), last
        return self.workspace(user, server)

    def start_fails(self, user, options=None, server=""):
        """What the user is told, whether the start failed at once or later."""
        response = self.ask_to_start(user, options, server)
        if not response.ok:
            return response.json()["message"]
        last = self.progress(user, server)[-1]
        assert last.get("failed"), last
        return last["message"]

    def ask_to_stop(self, user, server=""):
        return self.request("DELETE", f"/hub/api/{self.server_path(user, server)}")

    def stop(self, user, server=""):
        self.api("DELETE", self.server_path(user, server))
        self.wait_for(lambda: self.is_stopped(user, server))

    def is_stopped(self, user, server=""):
        model = self.server(user, server)
        return model is None or (model["stopped"] and not model["pending"])

    def stop_everything(self):
        active = [
            (user["name"], server)
            for user in self.api("GET", "users", params={"state": "active"})
            for server in user["servers"]
        ]
        for user, server in active:
            self.wait_for(lambda: self.ask_to_stop(user, server).ok)  # noqa: B023
        self.wait_for(lambda: all(self.is_stopped(*each) for each in active))

    def workspace(self, user, server=""):
        return self.service(f"workspaces/{path_of(user, server)}")

    def figures(self, user, server=""):
        """The workspace, with the figures that move."""
        return self.request("GET", f"/services/labpod/api/workspaces/{path_of(user, server)}").json()

    def notice(self, user, kind):
        """Waits for it, and returns its text."""

        def found():
            return next(
                (each["text"] for each in self.figures(user)["notices"] if each["kind"] == kind), None
            )

        return self.wait_for(found)

    def join_queue(self, user, options, server=""):
        response = self.request("POST", f"/services/labpod/api/queue/{path_of(user, server)}", json=options)
        assert response.ok, response.text
        return response.json()

    def submit(self, user, *command, token=None, **body):
        """Returns the job's id."""
        path = f"/services/labpod/api/jobs/{path_of(user)}"
        response = self.request("POST", path, token, json={"command": command, **body})
        assert response.ok, response.text
        return response.json()["id"]

    def job(self, user, job_id):
        return self.service(f"jobs/{path_of(user)}/{job_id}")

    def job_log(self, user, job_id):
        return self.request("GET", f"/services/labpod/api/jobs/{path_of(user)}/{job_id}/log").text

    def ended_job(self, user, job_id):
        return self.wait_for(lambda: (job := self.job(user, job_id))["ended_at"] and job)

    def resize(self, user, token=None, **change):
        return self.request("PATCH", f"/services/labpod/api/workspaces/{path_of(user)}", token, json=change)

    def gpus(self):
        return self.service("gpus")["gpus"]

    def listed(self, path, *command):
        """From Podman's socket, which costs a tenth of the command. That is for when the socket is down."""
        with suppress(OSError, HTTPException), socket.socket(socket.AF_UNIX) as line:
            line.connect(self.podman.url.removeprefix("unix://"))
            connection = HTTPConnection("podman")
            connection.sock = line
            connection.request("GET", f"/v4.0.0/libpod/{path}")
            with connection.getresponse() as answer:
                if answer.status == 200:
                    return json.load(answer)
        return json.loads(self.podman.run(*command, "--format=json"))

    def containers(self):
        return self.listed("containers/json?all=true", "ps", "--all")

    def container(self, user, server=""):
        (found,) = (
            each["Id"]
            for each in self.containers()
            if (each["Labels"].get("labpod.user"), each["Labels"].get("labpod.server")) == (user, server)
        )
        return found

    def derive_image(self, name, base, python):
        """An image like `base`, after this code has run in it as root."""
        container = self.podman.run("create", "--user=0", base, "python3", "-c", python)
        self.podman.run("start", "--attach", container)
        self.podman.run("commit", "--change=USER 1000:100", container, name)
        self.podman.run("rm", container)

    def inspect(self, user, server=""):
        return json.loads(self.podman.run("inspect", self.container(user, server)))[0]

    def popen(self, user, *command, server=""):
        """A command in the workspace, with pipes to it."""
        container = self.container(user, server)
        return subprocess.Popen(
            [self.podman.program, "exec", "-i", f"--env=PYTHONPATH={BORROWED}", container, *command],
            env=self.podman.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def hurry(self, user, argument):
        """Keeps other tests from taking the CPU from the workspace's processes that have this argument."""
        container = self.container(user)
        for process in psutil.process_iter(["cmdline"]):
            with suppress(OSError):
                if argument in (process.info["cmdline"] or ()) and container in read_proc(
                    process.pid, "cgroup"
                ):
                    # Under cgroup v1, only the root group has any real-time budget.
                    with suppress(FileNotFoundError):
                        Path("/sys/fs/cgroup/cpu/cgroup.procs").write_text(str(process.pid))
                    run_ahead_of_other_work(process.pid)

    def run(self, user, *command, server=""):
        process = self.popen(user, *command, server=server)
        output, _ = process.communicate(timeout=180)
        assert process.returncode == 0, output
        return output.strip()

    def own_token(self, user):
        return self.run(user, "sh", "-c", "echo $JUPYTERHUB_API_TOKEN")

    def python(self, user, code, server=""):
        return self.run(user, "python3", "-c", code, server=server)

    def kernel(self, user, server=""):
        return Kernel(self, self.server(user, server)["url"])


class PlainHub(Hub):
    """`jupyterhub` in a folder, with these settings and a token for the tests. PORT in them is its port."""

    def __init__(self, folder, config, podman, environment=None, path="", scheme="http", host="127.0.0.1"):
        self.folder, port, token = Path(folder), free_port(), uuid.uuid4().hex
        self.folder.mkdir(exist_ok=True)
        (self.folder / "jupyterhub_config.py").write_text(f"""
c.JupyterHub.hub_port = {free_port()}
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allow_all = True
{config.replace(":PORT", f":{port}")}
c.JupyterHub.bind_url = "{scheme}://127.0.0.1:{port}{path}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{free_port()}"
c.JupyterHub.services.append({{"name": "tester", "api_token": "{token}"}})
c.JupyterHub.load_roles.append({{"name": "admin", "services": ["tester"]}})
""")
        super().__init__(f"{scheme}://{host}:{port}{path}", token, podman)
        self.environment = {
            **os.environ,
            **QUICKER,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            **(environment or {}),
        }
        self.command = [sys.executable, "-m", "jupyterhub"]

    def __enter__(self):
        self._process = Supervised("hub", self.command, self.environment, self.folder)

        def answers():
            assert self._process.running, self._process.last_output(30)
            with suppress(requests.ConnectionError):
                return self.request("GET", "/hub/api/info").ok and "now running" in self._process.last_output(
                    999
                )

        wait_for(answers)
        return self

    def __exit__(self, *error):
        self._process.stop()
        remove_groups(hub_id(self.folder / "labpod-state"))


class Kernel:
    """A notebook kernel, reached through the proxy."""

    def __init__(self, hub, server_url):
        self._hub = hub
        self._path = "/user/" + server_url.partition("/user/")[2] + "api/kernels"
        response = hub.request("POST", self._path)
        assert response.ok, response.text
        self.id = response.json()["id"]

    def run_on_gpu(self, code):
        return self.run(f"import sys; sys.path += {BORROWED.split(':')}; import gpu; gpu.use()\n{code}")

    def start(self, code):
        self.run(code, until="busy")

    def connect(self):
        url = f"{self._hub.url.replace('http', 'ws', 1)}{self._path}/{self.id}/channels"
        options = {"header": {"Authorization": f"token {self._hub.token}"}, "http_no_proxy": ["127.0.0.1"]}
        if url.startswith("wss"):
            options["sslopt"] = {"ca_certs": self._hub.certificate}
        return closing(websocket.create_connection(url, timeout=self._hub.patience_s, **options))

    def run(self, code, until="idle", over=None):
        """What the code printed. `over` is a connection that is open already."""
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "", "version": "5.3"}
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        printed = ""
        with nullcontext(over) if over else self.connect() as channels:
            channels.send(json.dumps({**message, "content": {"code": code, "silent": False}}))
            while True:
                reply = json.loads(channels.recv())
                if reply["parent_header"].get("msg_id") != header["msg_id"]:
                    continue
                assert reply["msg_type"] != "error", "\n".join(reply["content"]["traceback"])
                printed += reply["content"].get("text", "")
                if reply["content"].get("execution_state") == until:
                    return printed.strip()


class Demo(Hub):
    """`labpod-spawner demo` in a folder."""

    def __init__(
        self,
        folder,
        host="lab",
        config="",
        command=(BIN / "labpod-spawner",),
        flags=(),
        environment=None,
        client=None,
    ):
        self._client = client or (lambda url: PrivatePodman(self.folder / "podman"))
        self._environment = {**os.environ, **QUICKER, **(environment or {})}
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.configure(config)
        self._command = [*command, "demo", "--dir", folder, "--port=0", "--simulate", host, *flags]
        self._command += ["--config", self.folder / "extra.py"]
        self.launch()

    def configure(self, config):
        """It applies from the Hub's next start."""
        (self.folder / "extra.py").write_text(BASE_CONFIG + config)

    def launch(self):
        output, ready = self.folder / "output.txt", self.folder / "demo.json"
        ready.unlink(missing_ok=True)
        with output.open("w") as file:
            self.process = subprocess.Popen(
                self._command, stdout=file, stderr=file, cwd=self.folder, env=self._environment
            )
        try:
            wait_for(lambda: ready.exists() or self.process.poll() is not None, 450)
        except BaseException:
            self.process.terminate()
            raise
        assert ready.exists(), output.read_text()
        self.details = json.loads(ready.read_text())
        super().__init__(
            self.details["url"], self.details["admin_token"], self._client(self.details["podman_url"])
        )
        self.table = AllocationTable(self.folder / "labpod-state/allocations.sqlite")

    @cached_property
    def simulator(self):
        """Joins its simulated machine. That replaces a driver of another version, such as the last release's."""
        return SimulatedMachine(self.folder / "simulator")

    def close(self):
        self.table.database.close()
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(120) == 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def password_of(self, user):
        return self.details["admin_password" if user == "admin" else "password"]

    def log_in(self, page, user):
        """Posts the Hub's own form without drawing it, which takes as long as most tests' other pages."""
        if ".localhost" in self.url:  # Only the browser knows such a name.
            return super().log_in(page, user)
        login = f"{self.url}/hub/login"
        xsrf = re.search(r'name="_xsrf" value="(.*?)"', page.request.get(login).text())[1]
        form = {"username": user, "password": self.password_of(user), "_xsrf": xsrf}
        assert page.request.post(login, form=form, max_redirects=0).status == 302
        page.goto(f"{self.url}/hub/home")
        return page

    @property
    def log(self):
        return (self.folder / "hub.log").read_text()

    def pid(self, name):
        """Of the hub, podman or the service."""
        if name != "service":
            return int((self.folder / f"{name}.pid").read_text())
        for child in psutil.Process(self.pid("hub")).children():
            with suppress(psutil.Error):
                if any(argument.startswith("labpod_spawner.") for argument in child.cmdline()):
                    return child.pid
        return None

    def answers(self):
        with suppress(requests.RequestException):
            paths = ("/hub/api/info", "/services/labpod/api/workspaces")
            return all(self.request("GET", path).status_code == 200 for path in paths)
        return False

    def kill(self, name, how=signal.SIGKILL):
        """Returns once a new process has taken its place."""
        old = self.pid(name)
        os.kill(old, how)
        self.wait_for(lambda: self.pid(name) not in (old, None))

    def restart(self, name, how=signal.SIGKILL):
        self.kill(name, how)
        self.wait_for(self.answers)

    def lose_table_and_journal(self):
        """Returns once the Hub or the service has made both again. This process does not know the containers."""
        database = self.table.database
        database.close()
        with database._lock():
            database.path.unlink()
            database.journal.file.path.unlink()
        self.wait_for(database.journal.file.path.exists)

    def stop_everything(self):
        if booked := self.table.reservations.all():
            self.table.reservations.change(removed=[each.id for each in booked])
        for job in self.table.jobs.listed(None):
            if not job.ended_at:
                self.table.runs.order_stop(
                    job.workload, because("cancelled", by="the test", by_owner=True, note="")
                )
        self.empty_the_queue()
        super().stop_everything()

    def empty_the_queue(self):
        for ticket in self.table.tickets.all():
            self.table.tickets.leave(ticket.workload)

    def networks(self):
        found = self.listed("networks/json", "network", "ls")
        return [each["name"] for each in found if each["name"] != "podman"]

    def holds_nothing(self):
        return self.table.live() == [] and self.containers() == [] and self.networks() == []

    def disagreement(self):
        """How the table, Podman and the Hub differ, or None if they agree and nothing is left over."""
        try:
            live = self.table.live()
            servers = [
                (user["name"], name, server["ready"])
                for user in self.api("GET", "users", params={"state": "active"})
                for name, server in user["servers"].items()
            ]
            # With --external, Podman also lists the files of containers that it has half made or half removed.
            # It fails if one of those goes while it lists them.
            containers = self.listed("containers/json?all=true&external=true", "ps", "--all", "--external")
        except (AssertionError, requests.RequestException, TableError, CommandError) as error:
            return repr(error)
        rows = sorted(
            (each.workload.account.name, each.workload.server, each.state == "running")
            for each in live
            if not each.workload.job_id
        )
        guarded = {path.name for path in self.folder.glob("labpod-state/guard/*")}
        found = {
            "rows": [row for row in rows if not row[2]],
            "hub": sorted(servers) != rows and (sorted(servers), rows),
            "containers": {((each["Labels"] or {}).get("labpod.grant"), each["State"]) for each in containers}
            ^ {(each.id, "running") for each in live},
            "networks": set(self.networks()) - {f"labpod-{each.id}" for each in live},
            "guard files": guarded - {each.id for each in live}
            | {each.id for each in live if each.grant.mode == "shared"} - guarded,
            "nodes": [
                (each.id, nodes)
                for each in live
                if each.takes_gpus
                if len(nodes := glob.glob(f"/proc/{each.location.pid}/root/dev/nvidia[0-9]*"))
                != len(each.grant.cards)
            ],
        }
        return {what: difference for what, difference in found.items() if difference} or None

    def wait_to_agree(self, timeout_s=PATIENCE_S):
        """Returns how long that took."""
        began = time.monotonic()
        while difference := self.disagreement():
            assert time.monotonic() - began < timeout_s, difference
            time.sleep(0.2)
        return time.monotonic() - began
