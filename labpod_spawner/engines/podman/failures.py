"""Says why a start failed or a server ended: to the user in plain words, and to the admin with the fix."""

import re
from dataclasses import dataclass
from shlex import join

from ...core.errors import BrokenHome, Outage, StartFailed, TryAgain
from ...core.wording.endings import MAX_OUTPUT_CHARS, SIGKILL_EXIT, safe_to_show
from ...core.wording.figures import listed
from ...core.wording.reasons import because
from ...gpu import cdi
from ...store.records import Run
from ...workspace.launch import NO_DEVICE, NO_GUARD, NO_HOME
from ...workspace.report import Report
from .client import PodmanRefused
from .spec import LaunchSettings, needs_guard

NOT_ON_DEMAND = (
    "The image {} cannot load the guard, through which a program asks for its GPU. Choose a whole GPU or a MIG "
    "slice for all the time, or start on CPU and take one later."
)
_DISK_FULL = "no space left on device"
_REGISTRY_DOWN = (
    r"dial tcp|i/o timeout|handshake timeout|connection reset|toomanyrequests|status(?: code)?:? 5\d\d"
)


class GuardFailed(StartFailed):
    """A share's guard could not be set up or loaded. The other modes may still work."""


@dataclass(frozen=True)
class Ending:
    """How a server failed to come up. With no `what` it stopped, and with no `report` the launcher never ran."""

    what: str
    exit_code: int | None
    output: str
    report: Report | None = None
    ownership_fix: str | None = None


def unreachable(port: int) -> TryAgain:
    """Explains a server that listens and gets no connection. A killed Podman can leave firewall rules behind."""
    return TryAgain(
        because("unreachable"),
        f"Connections to 127.0.0.1:{port} do not arrive in the container. Check the firewall, run "
        "`podman network reload --all`, and check that the server listens on every address.",
    )


def pull_failed(image: str, error: PodmanRefused) -> StartFailed:
    """Explains a download that failed."""
    fix = f"Check the image's name, or run `podman pull {image}`."
    if re.search(
        r"(?i)unauthorized|authentication required|denied:|invalid username|forbidden", error.detail
    ):
        first, slash, _ = image.partition("/")
        registry = first if slash and re.search(r"[.:]|^localhost$", first) else "REGISTRY"
        # Podman's usual file for logins is under /run, and is gone after a reboot.
        login = f"podman login --authfile ~/.config/containers/auth.json {registry}"
        fix = f"The registry wants a login: as Podman's user, run `{login}`. If the image is public, check its name."
    # No registry has an image named localhost/, so there the name is at fault.
    is_down = re.search(_REGISTRY_DOWN, error.detail) and not image.startswith("localhost/")
    text = f"The image {image} is not on this machine and could not be downloaded."
    return (Outage if is_down or _DISK_FULL in error.detail else StartFailed)(
        because("registry_down", text=text) if is_down else because("fault", text=text),
        f"Pulling {image} failed: {error.detail}. {fix}",
    )


def container_failed(run: Run, error: PodmanRefused) -> StartFailed:
    """Explains why Podman would not create or start a container."""
    # Podman picks a free port at the create and binds it only at the start, so two starts can pick the same.
    # And mounting an overlay fails now and then while other containers come and go.
    if re.search(
        r"(?i:address already in use)|overlay mount|mounting storage|mount.*/overlay/", error.detail
    ):
        return TryAgain(error.reason, error.detail)
    # A file that a stale spec names is missed by the runtime, which knows nothing of CDI.
    if re.search(r"CDI|(?i:nvidia|libcuda)", error.detail) and (run.grant.devices or run.is_on_demand):
        return gpu_not_attached(error.detail)
    if "cgroups in hybrid mode" in error.detail:
        return Outage(
            error.reason,
            f"{error.detail}. Boot with cgroup v2 alone. Or install runc, put "
            '`runtime = "runc"` under `[engine]` in /etc/containers/containers.conf, and restart Podman.',
        )
    return (Outage if _DISK_FULL in error.detail else StartFailed)(error.reason, error.detail)


def gpu_not_attached(said: str) -> Outage:
    """Explains a CDI spec that does not fit the machine."""
    return Outage(
        because("not_attached"),
        f"{said}. The CDI spec is missing, out of date, or too new for this Podman. Run "
        f"`{cdi.generate_command()}`, and check its cdiVersion: "
        "Podman 4.3 reads up to 0.5.0, and 4.8 up to 0.6.0.",
    )


def guard_stopped_it(output: str) -> bool:
    """Tells whether the loader lacks what the guard needs. It then stops every program, the launcher too."""
    return bool(
        re.search(r"while loading shared libraries: lib(dl|pthread)\.|required by \S*libguard\.so", output)
    )


def server_failed(run: Run, launch: LaunchSettings, ending: Ending) -> StartFailed:
    """Explains why a container's server did not come up: the GPU, the guard, the image or the home."""
    output, image = ending.output, launch.image
    if NO_DEVICE in output:
        return gpu_not_attached("Podman started the container without the granted device's node")
    if needs_guard(run) and (NO_GUARD in output or guard_stopped_it(output) or "libguard.so" in output):
        return GuardFailed(
            because("no_guard", image=image.name) if run.grant.devices else NOT_ON_DEMAND.format(image.name),
            f"{image.name} did not load /etc/ld.so.preload. The guard needs an image with glibc 2.17 or newer, "
            f"including libdl.so.2 and libpthread.so.0. It said: {output[:MAX_OUTPUT_CHARS]}",
        )
    if launch.job and _DISK_FULL in output:
        return Outage(because("cannot_write"), output)
    if NO_HOME in output:
        return StartFailed(
            because("home_unusable"),
            ending.ownership_fix or "",
        )
    if failure := _image_failed(launch, ending):
        return failure
    suspects = ending.report.from_home if ending.report else ()
    message = because(
        "server_failed",
        what=ending.what,
        exit_code=ending.exit_code,
        output=safe_to_show(output, launch.environment),
    )
    if suspects:
        message = message.adding(suspects=listed(suspects), offers_safe_mode=True)
    detail = f"{message}\n{ending.ownership_fix}" if ending.ownership_fix else ""
    return (BrokenHome if suspects else StartFailed)(message, detail)


def _image_failed(launch: LaunchSettings, ending: Ending) -> StartFailed | None:
    image = launch.image

    def lacking(what: str, fix: str) -> StartFailed:
        return StartFailed(
            because("fault", text=f"The image {image.name} {what}, so it cannot be a workspace."), fix
        )

    server = launch.command[0]
    install = (
        f"{image.name} needs python3 and {server} on its PATH. "
        "Add `RUN pip install jupyterhub jupyterlab` to its Containerfile."
    )
    if ending.report:
        return lacking(f"has no {server}", install) if f"labpod: {server} is not" in ending.output else None
    not_run = re.search(r"exec pid1\W+(.*)", ending.output)
    # With no entrypoint, python3 is the first program. Its init's one line of complaint can get lost.
    first_failed = not_run or (ending.exit_code == 1 and not ending.output)
    has_no_python = re.search(r"python3\W.*(No such file|not found)", ending.output)
    if has_no_python or (first_failed and not image.entrypoint):
        return lacking("has no " + " and no ".join(dict.fromkeys([server, "python3"])), install)
    if not image.entrypoint or ending.exit_code == SIGKILL_EXIT:
        return None
    said = safe_to_show(ending.output, launch.environment)
    return lacking(
        f"has an entrypoint, {join(image.entrypoint)}, that "
        + (f"cannot be run ({not_run[1].strip()})" if not_run else "did not start the server"),
        f"{image.name}'s entrypoint, {join(image.entrypoint)}, must exist, be executable, have Unix line ends, need no "
        f'root, and end in `exec "$@"`. Mend it, or add `ENTRYPOINT []` to the Containerfile. It said: {said}',
    )
