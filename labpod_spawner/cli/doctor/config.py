"""Reads `jupyterhub_config.py` as the Hub would, and checks it."""

import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jupyterhub.app import JupyterHub
from traitlets import TraitError
from traitlets.config import Config, Configurable
from traitlets.config.loader import PyFileConfigLoader

from ...core.wording.figures import suggestion
from ...engines.podman.docker_settings import INSTEAD
from ...engines.podman.spawner import LabPodSpawner
from ...hub.base import BaseSpawner
from ...hub.defaults import UNHEARD
from ...hub.mail_settings import MailSettings, mail_settings
from ...hub.own_fields import replaces_the_picker
from ...hub.settings import LabPod
from ...hub.setup import as_subclass, checked, has_our_service
from ..errors import CommandError
from ..programs import find_program
from .finding import Finding, remark

NAME = "settings"


class Unusable(CommandError):
    """Raised when the settings cannot be loaded. `finding` says the same for doctor's report."""

    def __init__(self, detail: str, fix: str) -> None:
        super().__init__(f"{detail} {fix}")
        self.finding = Finding(NAME, "failed", detail, fix)


@dataclass(frozen=True)
class Settings:
    """The Hub's settings file, and the objects that it configures."""

    path: Path
    hub: JupyterHub
    labpod: LabPod
    spawner: LabPodSpawner
    mail: MailSettings | None = None


def load(path: Path) -> Settings:
    """Reads the file. It moves to the file's folder, as the Hub does, since `state_dir` may be relative."""
    path = path.expanduser().absolute()
    if not path.is_file():
        raise Unusable(
            f"There is no {path}.",
            "Run this in the Hub's folder, give the file with --config, or write one with `labpod-spawner init`.",
        )
    os.chdir(path.parent)
    try:
        config = PyFileConfigLoader(path.name, path=str(path.parent)).load_config()
        given = config.JupyterHub.get("spawner_class")
        spawner_class = as_subclass(given, LabPodSpawner)
        if spawner_class is None and as_subclass(given, BaseSpawner):
            fix = (
                "On Kubernetes, the Hub's log and `labpod-spawner status` say what is wrong. A pod's devices are "
                "fixed when it is made, so there a running workspace cannot take or give back a GPU."
            )
            raise Unusable("doctor checks only the Podman engine.", fix)
        if spawner_class is None or (isinstance(given, str) and not has_our_service(config)):
            raise Unusable(
                f"{path} does not use labpod-spawner: its spawner is {given or 'the default one'}.",
                "Add `from labpod_spawner import use_labpod` and `use_labpod(c)`, and remove any "
                "c.JupyterHub.spawner_class of your own.",
            )
        labpod, spawner = checked(config, spawner_class)
        return Settings(path, JupyterHub(config=config, log=UNHEARD), labpod, spawner, mail_settings(labpod))
    except Unusable:
        raise
    except TraitError as error:
        raise Unusable(str(error), f"Correct it in {path}.") from None
    except Exception as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(path)]
        line = error.lineno if isinstance(error, SyntaxError) else next(reversed(lines), None)
        said = traceback.format_exception_only(error)[-1].strip()
        raise Unusable(said, f"Correct {f'line {line} of ' if line else ''}{path}.") from None


def check_settings(settings: Settings) -> Iterator[Finding]:
    """Checks for settings that are misspelt, have no effect, or let nobody log in."""
    problems = [*_misspelt(settings), *_ignored(settings), *_login(settings)]
    yield from problems or [Finding(NAME, "passed", str(settings.path))]


def _misspelt(settings: Settings) -> Iterator[Finding]:
    """The Hub only logs these, and goes on without them."""
    config, authenticator = settings.hub.config, settings.hub.authenticator_class
    owners: dict[str, type[Configurable]] = {"JupyterHub": JupyterHub, "Spawner": type(settings.spawner)}
    owners |= dict.fromkeys(("Authenticator", authenticator.__name__), authenticator)
    for section, owner in owners.items():
        names = owner.class_trait_names(config=True)
        for name, value in config.get(section, {}).items():
            is_dockers = section == "Spawner" and name in INSTEAD
            if not (name in names or is_dockers or isinstance(value, Config)):
                fix = suggestion(name, names).strip() or f"Remove it from {settings.path}."
                yield Finding(NAME, "failed", f"c.{section} has no setting {name}.", fix)


def _ignored(settings: Settings) -> Iterator[Finding]:
    yield from (remark(NAME, text) for text in settings.spawner._settings_without_effect())
    form = settings.spawner.options_form
    if isinstance(form, str) and replaces_the_picker(form):
        yield Finding(
            NAME,
            "warning",
            "Your own options_form takes the place of the GPU picker.",
            "Give it no field named size or gpu_mode. It is then shown below the picker.",
        )


def _login(settings: Settings) -> Iterator[Finding]:
    try:
        authenticator = settings.hub.authenticator_class(parent=settings.hub, log=UNHEARD)
    except (TraitError, ValueError) as error:
        yield Finding(NAME, "failed", str(error), f"Correct it in {settings.path}.")
        return
    if not authenticator.any_allow_config:
        yield Finding(
            NAME,
            "warning",
            "No setting lets anyone but an admin log in.",
            "Set c.Authenticator.allowed_users, or c.Authenticator.allow_all = True.",
        )
    for name in ("ssl_cert", "ssl_key"):
        if (file := getattr(settings.hub, name)) and not os.access(file, os.R_OK):
            yield Finding(NAME, "failed", f"{file} cannot be read.", f"Correct c.JupyterHub.{name}.")


def check_proxy(settings: Settings) -> Iterator[Finding]:
    """Checks that the proxy's program is installed, if the Hub starts it."""
    proxy = settings.hub.proxy_class
    if proxy.__name__ != "ConfigurableHTTPProxy" or not (ours := proxy(parent=settings.hub)).should_start:
        yield Finding("proxy", "skipped", "The Hub does not start configurable-http-proxy.")
    elif found := find_program(ours.command[0]):
        yield Finding("proxy", "passed", found)
    else:
        fix = "Run `npm install -g configurable-http-proxy`."
        yield Finding("proxy", "failed", f"{ours.command[0]} is not on the PATH.", fix)
