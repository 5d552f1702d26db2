"""Says why a start failed or a server ended: to the user in plain words, and to the admin with the fix."""

import re
from collections.abc import Iterable, Mapping

from ..core.errors import StartFailed
from ..core.wording import gb
from ..host.container import Launch
from ..host.launch import NO_COMMAND, NO_DEVICE, NO_GUARD
from ..host.podman import PodmanRefused
from ..store.records import Holding

MAX_OUTPUT_CHARS = 2000
SIGKILL_EXIT = 137


class BadPort(StartFailed):
    """A new container has a new port, so another try may well work."""


def unreachable(port: int) -> BadPort:
    """A Podman that was killed can leave firewall rules behind."""
    return BadPort(
        "Your server started, but the Hub cannot reach it. Please tell your admin.",
        f"Connections to 127.0.0.1:{port} do not arrive in the container. Check the firewall, run "
        "`podman network reload --all`, and check that the server listens on every address.",
    )


def pull_failed(image: str, error: PodmanRefused) -> StartFailed:
    return StartFailed(
        f"The image {image} is not on this machine and could not be downloaded. Please tell your admin.",
        f"Pulling {image} failed: {error.detail}. Check the image's name, or run `podman pull {image}`.",
    )


def container_failed(holding: Holding, error: PodmanRefused) -> StartFailed:
    # Podman picks a free port at the create and binds it only at the start, so two starts can pick the same.
    if "address already in use" in error.detail.lower():
        return BadPort(str(error), error.detail)
    # A file that a stale spec names is missed by the runtime, which knows nothing of CDI.
    if holding.grant.devices and re.search(r"CDI|(?i:nvidia|libcuda)", error.detail):
        return _gpu_not_attached(error.detail)
    if "cgroups in hybrid mode" in error.detail:
        return StartFailed(
            str(error),
            f"{error.detail}. Boot with cgroup v2 alone. Or install runc, put "
            '`runtime = "runc"` under `[engine]` in /etc/containers/containers.conf, and restart Podman.',
        )
    return error


def _gpu_not_attached(said: str) -> StartFailed:
    return StartFailed(
        "The GPU could not be attached to your workspace. Please tell your admin. CPU only still works.",
        f"{said}. The CDI spec is missing, out of date, or too new for this Podman. Run "
        "`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, and check its cdiVersion: "
        "Podman 4.3 reads up to 0.5.0, and 4.8 up to 0.6.0.",
    )


def stopped_while_starting(exit_code: int | None) -> str:
    return "stopped while starting" + (f", with exit code {exit_code}" if exit_code else "")


def ended_with(holding: Holding, exit_code: int) -> str:
    if exit_code == SIGKILL_EXIT:
        return (
            f"It was killed, most likely for passing its {gb(holding.limits.memory_mb)} memory limit. "
            "Files in /dev/shm count towards that limit."
        )
    if exit_code == 0:
        return "Its server shut down."
    return f"Its server ended with exit code {exit_code}."


def server_failed(
    holding: Holding, launch: Launch, what: str, exit_code: int | None, output: str
) -> StartFailed:
    image = holding.limits.image
    if NO_DEVICE in output:
        return _gpu_not_attached("Podman started the container without the granted device's node")
    # Without a library that the guard needs, the loader stops every program before the launcher can say so.
    loader_failed = re.search(r"libguard\.so|while loading shared libraries: lib(dl|pthread)\.", output)
    if holding.grant.mode == "shared" and (NO_GUARD in output or loader_failed):
        return StartFailed(
            f"The image {image} cannot load the guard that holds a shared GPU to its limits. "
            "Choose a whole GPU or a MIG slice, and please tell your admin.",
            f"{image} did not load /etc/ld.so.preload. A shared GPU needs an image with glibc 2.17 or newer, "
            f"including libdl.so.2 and libpthread.so.0. It said: {output[:MAX_OUTPUT_CHARS]}",
        )
    if f"labpod: {launch.command[0]} is not" in output or (
        exit_code in (1, NO_COMMAND) and re.search(r"(python3|exec pid1)\W.*(No such file|not found)", output)
    ):
        return StartFailed(
            f"The image {image} has no {launch.command[0]}, so it cannot be a workspace. "
            "Please tell your admin.",
            f"{image} needs python3 and {launch.command[0]} on its PATH. "
            "Add `RUN pip install jupyterhub jupyterlab` to its Containerfile.",
        )
    return with_last_output(what, output, launch.environment)


def with_last_output(what: str, output: str, environment: Mapping[str, str]) -> StartFailed:
    secrets = [value for name, value in environment.items() if re.search("TOKEN|SECRET|PASSWORD", name)]
    output = _without(secrets, output)[-MAX_OUTPUT_CHARS:]
    return StartFailed(
        f"Your server {what}. " + (f"Its last output:\n{output}" if output else "It printed nothing.")
    )


def _without(secrets: Iterable[str], output: str) -> str:
    for secret in filter(None, secrets):
        output = output.replace(secret, "[hidden]")
    return re.sub(r"\x1b\[[0-9;]*m", "", output)
