"""Everything we ask of Podman. "It did not answer" and "it is not there" are never confused."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any

from podman import PodmanClient
from podman.errors import APIError, ImageNotFound, NotFound
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from ...core.errors import Unavailable
from ...core.typed import version_numbers
from ...core.wording.figures import MB
from ...core.wording.reasons import because
from ...gpu.processes import uptime_s
from ...scheduling.engine import Container
from ...scheduling.labels import job_id_in
from ...store.records import ContainerLocation
from .images import Image
from .quotas import enforcing_file_system

CALL_TIMEOUT_S = 120
LOG_LINES = 20
# The label of a container that was made so that GPUs can enter and leave it.
TAKES_GPUS = "labpod.takes-gpus"
_DROPPED = ("storage_opts", "device_cgroup_rule")
_JSON = {"content-type": "application/json"}


class PodmanDown(Unavailable):
    """Podman did not answer."""

    def __init__(self, url: str) -> None:
        super().__init__(
            because("fault", text="Podman, which runs the workspaces, is not answering."),
            f"Podman does not answer at {url}. Run `systemctl enable --now podman.socket` "
            "(with --user if it is rootless), or correct c.LabPodSpawner.podman_url.",
        )


class PodmanRefused(Unavailable):
    """Podman answered with an error. `detail` holds its words."""

    def __init__(self, said: str) -> None:
        super().__init__(because("engine_refused", engine="Podman"), said)


@dataclass(frozen=True)
class PodmanInfo:
    """What Podman says of itself. `rootless_network` is what connects each container, or None if it is rootful."""

    cgroup_controllers: tuple[str, ...]
    rootless_network: str | None
    storage_dir: str
    version: tuple[int, ...]
    volume_dir: str = ""
    cgroup_manager: str = ""

    @property
    def can_limit_layers(self) -> bool:
        """Whether a container's writable layer can have a size.

        https://github.com/containers/storage/blob/main/docs/containers-storage.conf.5.md#quotas
        """
        return not self.rootless_network and enforcing_file_system(Path(self.storage_dir)) == "xfs"


def default_url() -> str:
    """Returns the socket that Podman usually has for this user."""
    own_dir = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.geteuid()}")
    runtime_dir = "/run" if os.geteuid() == 0 else own_dir
    return os.environ.get("CONTAINER_HOST") or f"unix://{runtime_dir}/podman/podman.sock"


class Podman:
    """Calls Podman's API. Methods block, and any thread may use them."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._client = PodmanClient(base_url=url, timeout=CALL_TIMEOUT_S, max_pool_size=64)
        # Under systemd, Podman closes a connection that has been idle for 10 s, perhaps just as we use it again.
        # Every start and stop begins with a GET, and goes on over the connection that this has proved.
        adapter: Any = self._client.api.get_adapter("http://")
        adapter.max_retries = Retry(total=1, allowed_methods=["GET"])

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            if error.status_code is None:
                raise PodmanDown(self.url) from error
            raise PodmanRefused(error.explanation or str(error)) from error
        except (OSError, HTTPException, HTTPError) as error:  # The last two, if it dies in mid-answer.
            raise PodmanDown(self.url) from error

    def info(self) -> PodmanInfo:
        """Asks Podman about itself."""
        with self._asking():
            info = self._client.info()
        host = info["host"]
        rootless_network = host.get("rootlessNetworkCmd") or "slirp4netns"
        return PodmanInfo(
            tuple(host.get("cgroupControllers") or ()),
            rootless_network if host["security"]["rootless"] else None,
            info["store"]["graphRoot"],
            version_numbers(info["version"]["Version"]),
            info["store"]["volumePath"],
            host["cgroupManager"],
        )

    def create_network(self, name: str, labels: Mapping[str, str]) -> None:
        """Makes a network whose containers reach the outside, and no container on another network like it."""
        with self._asking():
            self._client.networks.create(
                name, dns_enabled=False, labels=dict(labels), options={"isolate": "true"}
            )

    def networks(self, label: str, value: str) -> list[Mapping[str, str]]:
        """Returns the labels of each network that has this one."""
        with self._asking():
            listed = self._client.networks.list(filters={"label": f"{label}={value}"})
        return [each.attrs["labels"] for each in listed]

    def remove_network(self, name: str) -> None:
        """Removes a network, if it exists."""
        with self._asking(), suppress(NotFound):
            self._client.networks.remove(name, force=True)

    def image(self, name: str) -> Image | None:
        """Returns an image, or None if it is not on this machine."""
        with self._asking():
            # Asked about a missing image, Podman 4.3 answers 500.
            if not self._client.images.exists(name):
                return None
            config = self._client.images.get(name).attrs.get("Config") or {}
        entrypoint, command = (tuple(config.get(key) or ()) for key in ("Entrypoint", "Cmd"))
        return Image(name, config.get("User") or "", entrypoint, command, _variables(config.get("Env")))

    def image_id(self, name: str) -> str:
        """Returns the id of the image that has this name now."""
        with self._asking():
            return str(self._client.images.get(name).attrs["Id"])

    def has_plain_volume(self, name: str) -> bool:
        """Returns whether the volume exists and is only a folder, with no plugin or disk behind it."""
        with self._asking(), suppress(NotFound):
            found = self._client.volumes.get(name).attrs
            return found["Driver"] == "local" and "device" not in found["Options"]
        return False

    def volumes(self, prefix: str) -> list[str]:
        """Returns the names of the volumes that begin with this."""
        with self._asking():
            names = [each.attrs["Name"] for each in self._client.volumes.list()]
        return [name for name in names if name.startswith(prefix)]

    def volume_is_in_use(self, name: str) -> bool:
        """Returns whether a container that runs, or is about to, has the volume."""
        with self._asking():
            listed = self._client.containers.list(all=True, filters=[f"volume={name}"])
        return any(each.attrs["State"] not in ("exited", "stopped") for each in listed)

    def remove_volume(self, name: str) -> None:
        """Removes a volume with its files, if it exists. Podman refuses while any container has it."""
        with self._asking(), suppress(NotFound):
            self._client.volumes.remove(name)

    def make_roots_volume(self, name: str) -> bool:
        """Returns False if it exists already. Left to itself, Podman gives a volume the owner of the image's folder."""
        with self._asking():
            if self._client.volumes.exists(name):
                return False
            self._client.volumes.create(name, driver_opts={"o": "uid=0,gid=0"})
            return True

    def pull(self, image: str) -> Iterator[int]:
        """Yields the bytes fetched so far. It gives up only when nothing arrives for CALL_TIMEOUT_S."""
        layers: dict[str, int] = {}
        with self._asking():
            # Podman's own route counts no bytes in 4.3, and says nothing at all while a layer arrives.
            tagged = image if ":" in image.rpartition("/")[2] else f"{image}:latest"
            query = {"fromImage": tagged}
            response = self._client.api.post("/images/create", params=query, compatible=True, stream=True)
            response.raise_for_status()
            for event in map(json.loads, filter(None, response.iter_lines(chunk_size=None))):
                if said := event.get("error") or event.get("errorDetail", {}).get("message"):
                    raise PodmanRefused(said)
                if current := (event.get("progressDetail") or {}).get("current"):
                    layers[event.get("id", "")] = current
                yield sum(layers.values())

    def containers(self, label: str, value: str | None) -> list[Container]:
        """Lists the containers with this label. A value of None is any."""
        wanted = label if value is None else f"{label}={value}"
        with self._asking():
            listed = self._client.containers.list(all=True, filters=[f"label={wanted}"])
        return [_from_list(each.attrs) for each in listed]

    def inspect(self, container_id: str) -> Container | None:
        """Returns a container, or None if there is none."""
        with self._asking(), suppress(NotFound):
            return _from_inspect(self._client.containers.get(container_id).attrs)
        return None

    def environment(self, container_id: str) -> dict[str, str]:
        """Returns a container's variables, or none if it is gone."""
        with self._asking(), suppress(NotFound):
            return _variables(self._client.containers.get(container_id).attrs["Config"]["Env"])
        return {}

    def create(self, spec: Mapping[str, Any]) -> str:
        """Returns a new container's id. `spec` has podman-py's keyword arguments, and perhaps some of `_DROPPED`."""
        arguments = dict(spec)
        # podman-py drops those, so its `create` is done here in two steps:
        # https://github.com/containers/podman-py/blob/main/podman/domain/containers_create.py
        dropped = {name: arguments.pop(name, None) for name in _DROPPED}
        body = json.dumps({**self._client.containers._render_payload(arguments), **dropped})
        with self._asking():
            response = self._client.api.post("/containers/create", data=body, headers=_JSON)
            try:
                response.raise_for_status(not_found=ImageNotFound)
            except ImageNotFound as error:
                raise PodmanRefused(f"The image {spec['image']} is missing.") from error
            return str(response.json()["Id"])

    def initialize(self, container_id: str) -> int:
        """Has the runtime set a container up, and run nothing in it. Returns its process's id."""
        with self._asking():
            self._client.api.post(f"/containers/{container_id}/init").raise_for_status()
            return int(self._client.containers.get(container_id).attrs["State"]["Pid"])

    def start(self, container_id: str) -> None:
        """Starts a container that was created."""
        with self._asking():
            self._handle(container_id).start()

    def set_memory(self, container_id: str, memory_mb: int, info: PodmanInfo) -> None:
        """Changes a running container's RAM limit.

        https://docs.podman.io/en/v4.3/markdown/podman-update.1.html
        """
        memory = {"limit": memory_mb * MB, "swap": memory_mb * MB}
        devices = self._device_rules_for_update(container_id, info)
        # From 5.4, an update checks the stored health check too, and refuses ours, which is off and has no timeout.
        body = json.dumps({"memory": memory, "devices": devices, "no_healthcheck": True})
        with self._asking():
            self._client.api.post(
                f"/containers/{container_id}/update", data=body, headers=_JSON
            ).raise_for_status()

    def _device_rules_for_update(self, container_id: str, info: PodmanInfo) -> list[Any]:
        """Returns the device rules that an update must repeat, so that the container keeps its cards.

        From 5.4, an update also sends the runtime the stored rules, which lack what CDI added at the start. crun
        applies them, or refuses the update. Rootless Podman stores none. See `update` in
        https://github.com/containers/podman/blob/v5.4.0/libpod/container_internal.go
        """
        if info.rootless_network or info.version < (5, 4):
            return []
        with self._asking():
            path = Path(self._client.containers.get(container_id).attrs["OCIConfigPath"])
        try:
            return list(json.loads(path.read_bytes())["linux"]["resources"].get("devices", ()))
        except (OSError, ValueError) as error:
            raise PodmanRefused(
                f"Podman would cut it off from its GPU unless the Hub, as root, can read its rules: {error}"
            ) from error

    def copy_out(self, container_id: str, folder: str, file: IO[bytes]) -> None:
        """Writes a tar archive of what a container's folder holds, or nothing if it has no such folder."""
        with self._asking(), suppress(NotFound):
            path, query = f"/containers/{container_id}/archive", {"path": f"{folder}/."}
            response = self._client.api.get(path, params=query, stream=True)
            response.raise_for_status()
            file.writelines(response.iter_content(MB))

    def kill_inside(self, container_id: str, inner_pid: int) -> None:
        """Kills one of a container's processes, by the pid that it has in there."""
        command = ["python3", "-I", "-S", "-c", f"import os; os.kill({inner_pid}, 9)"]
        with self._asking():
            exit_code, output = self._handle(container_id).exec_run(command)
        if exit_code:
            raise PodmanRefused(f"Ending process {inner_pid} failed: {output!r}")

    def create_exec(self, container_id: str, command: Sequence[str], *, piped: bool = True) -> str:
        """Returns the id of a program that is ready to start in a container. If `piped`, each stream has a pipe."""
        body = json.dumps(
            {"Cmd": command, "AttachStdin": piped, "AttachStdout": piped, "AttachStderr": piped}
        )
        with self._asking():
            response = self._client.api.post(f"/containers/{container_id}/exec", data=body, headers=_JSON)
            response.raise_for_status()
            return str(response.json()["Id"])

    def run_detached(self, container_id: str, command: Sequence[str]) -> None:
        """Starts a program in a container, and does not wait for it."""
        path, body = f"/exec/{self.create_exec(container_id, command, piped=False)}/start", '{"Detach": true}'
        with self._asking():
            self._client.api.post(path, data=body, headers=_JSON).raise_for_status()

    def last_output(self, container_id: str) -> str:
        """Returns the end of a container's log."""
        with self._asking(), suppress(NotFound):
            # With `tail`, Podman 4.3 loses a first line that was written in pieces. See `getTailLog` in
            # https://github.com/containers/podman/blob/v4.3.1/libpod/logs/log.go
            frames: Any = self._handle(container_id).logs()
            lines = b"".join(frames).strip().split(b"\n")[-LOG_LINES:]
            return b"\n".join(lines).decode(errors="replace")
        return ""

    def stop(self, container_id: str, grace_s: int | None) -> None:
        """Sends SIGTERM, then SIGKILL after `grace_s`, or else after the container's own time."""
        # A container that is paused, or whose last stop was cut short, refuses.
        with suppress(PodmanRefused), self._asking():
            if grace_s is None:
                grace_s = self._client.containers.get(container_id).attrs["Config"]["StopTimeout"]
            # podman-py's `stop` gives up at 1.5 times the grace, which a busy Podman can pass.
            path = f"/containers/{container_id}/stop"
            wait_s = grace_s + CALL_TIMEOUT_S
            self._client.api.post(path, params={"timeout": grace_s}, timeout=wait_s).raise_for_status()

    def discard(self, name_or_id: str) -> None:
        """Removes a container, and keeps its named volumes.

        By name, this also finds the files of a container whose create was cut short, which no list shows.
        """
        with self._asking(), suppress(NotFound):
            self._client.containers.remove(name_or_id, force=True, v=True)

    def _handle(self, container_id: str) -> Any:
        return self._client.containers.prepare_model(attrs={"Id": container_id})


def _variables(pairs: list[str] | None) -> dict[str, str]:
    return {name: value for name, _, value in (each.partition("=") for each in pairs or ())}


def _container(attrs: Any, labels: Any, status: str, state: Any, port: Any) -> Container:
    is_alive = status in ("running", "paused", "stopping")
    exit_code = state["ExitCode"] if status in ("exited", "stopped") else None
    location = None
    if is_alive and (port or job_id_in(labels or {})):
        location = ContainerLocation(
            attrs["Id"], state["Pid"], int(port or 0), (), uptime_s(), TAKES_GPUS in (labels or {})
        )
    return Container(attrs["Id"], labels or {}, is_alive, exit_code, location)


def _from_list(attrs: Any) -> Container:
    port = next((each["host_port"] for each in attrs.get("Ports") or []), None)
    return _container(attrs, attrs["Labels"], attrs["State"], attrs, port)


def _from_inspect(attrs: Any) -> Container:
    bindings = (attrs["NetworkSettings"].get("Ports") or {}).values()
    port = next((each[0]["HostPort"] for each in bindings if each), None)
    return _container(attrs, attrs["Config"]["Labels"], attrs["State"]["Status"], attrs["State"], port)
