"""What an image says about how it runs, and which of that a workspace cannot follow. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from shlex import join

# The docker-stacks images' own commands all come to jupyterhub-singleuser. A shell is a base image's leftover.
_USUAL_COMMANDS = ("jupyterhub-singleuser", "start-notebook", "start-singleuser", "bash", "sh", "python3")

_NEED_ROOT = "their start script would have to run as root"
_OWN_ACCOUNT = f"{_NEED_ROOT}. Set c.LabPodSpawner.host_users = True to run as each user's own account"
_OWNERSHIP = f"{_NEED_ROOT}. If a home belongs to someone else, the Hub's log gives the chown command"
_INTERFACE = "set c.Spawner.default_url, such as '/tree'"
# https://jupyter-docker-stacks.readthedocs.io/en/latest/using/common.html
_WITHOUT_ROOT = {
    **dict.fromkeys(("NB_USER", "NB_UID", "NB_GID", "NB_GROUP"), _OWN_ACCOUNT),
    **dict.fromkeys(("CHOWN_HOME", "CHOWN_HOME_OPTS"), _OWNERSHIP),
    **dict.fromkeys(("CHOWN_EXTRA", "CHOWN_EXTRA_OPTS"), f"{_NEED_ROOT}. Use c.LabPodSpawner.team_mounts"),
}
_NEVER = {
    "GRANT_SUDO": "no process in a workspace can gain privileges, so sudo cannot work. Put system packages in "
    "the image. Users can install with pip, and into conda environments of their own",
    "GEN_CERT": "the Hub reaches a workspace by plain HTTP on loopback. Set c.JupyterHub.ssl_cert and ssl_key",
    "RESTARTABLE": "a server that ends gives its GPU back. Its owner starts it again",
    "JUPYTER_PORT": "set c.Spawner.port",
    **dict.fromkeys(("DOCKER_STACKS_JUPYTER_CMD", "JUPYTER_ENABLE_LAB"), _INTERFACE),
}
# Every docker-stacks image sets these to what it was built with.
_BUILT_IN = ("NB_USER", "NB_UID", "NB_GID", "JUPYTER_PORT")


@dataclass(frozen=True)
class Image:
    """An image's name, and the user, commands and environment that it was built with."""

    name: str
    user: str = ""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def runs_as_root(self) -> bool:
        """Whether the image names root as its user, or names no user."""
        return self.user.partition(":")[0] in ("", "0", "root")

    @property
    def notebook_user(self) -> str | None:
        """The user that a docker-stacks image was built for, as UID:GID."""
        ids = [self.environment.get(name, "") for name in ("NB_UID", "NB_GID")]
        return ":".join(ids) if all(map(str.isdecimal, ids)) else None

    def unused_parts(self, command: Sequence[str], capabilities: Sequence[str]) -> Iterator[str]:
        """Says what the image asks for and does not get, each with what to do instead."""
        own = {name: value for name, value in self.environment.items() if name not in _BUILT_IN}
        yield from (f"In {self.name}, {remark}" for remark in unused_variables(own, capabilities))
        is_default = list(command[:1]) == ["jupyterhub-singleuser"]
        programs = [PurePosixPath(each).stem for each in self.command]
        is_usual = len(programs) <= 1 and set(programs) <= set(_USUAL_COMMANDS)
        if is_default and not is_usual:
            yield (
                f"The command of {self.name}, {join(self.command)}, is not run. "
                f"If it starts a server for JupyterHub, set c.Spawner.cmd = {list(self.command)}."
            )


def unused_variables(environment: Mapping[str, object], capabilities: Sequence[str]) -> Iterator[str]:
    """Says which of the docker-stacks images' start-up variables are set and can have no effect."""
    for name, why in {**({} if capabilities else _WITHOUT_ROOT), **_NEVER}.items():
        if str(environment.get(name) or "").lower() not in ("", "0", "no"):
            yield f"{name} does nothing here. {why[0].upper()}{why[1:]}."
