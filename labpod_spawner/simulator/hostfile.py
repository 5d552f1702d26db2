"""Reads a simulated machine's description. `docs/simulator.md` gives the format."""

import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..core import typed
from ..core.wording.figures import listed, quoted, suggestion

T = TypeVar("T")

HOSTS = Path(__file__).with_name("hosts")
MAX_FILE_BYTES = 64 * 1024
MAX_CARDS = 16
MAX_SLICES_ON_CARD = 7
MAX_MEMORY_MB = 2**24
MAX_WAKE_S = 120
CONTEXT_MB = 200
COMPUTE_CAPABILITY = (8, 0)
# With NVML's numbers.
COMPUTE_MODES = {"default": 0, "prohibited": 2, "exclusive": 3}

_CARD_KEYS = (
    "name",
    "memory_mb",
    "count",
    "reserved_mb",
    "nvlink_group",
    "mig",
    "context_mb",
    "compute_mode",
    "wake_s",
    "compute_capability",
)
_SLICE_KEYS = ("profile", "memory_mb", "count", "one_instance")


class HostFileError(Exception):
    """Raised when a host file cannot be used. Its text says where the mistake is."""


@dataclass(frozen=True)
class Device:
    """A card, or a slice on `card`. `nodes` are the paths that a container needs in order to use it."""

    uuid: str
    name: str
    nodes: tuple[str, ...]
    position: int
    memory_mb: int | None
    reserved_mb: int = 0
    nvlink_group: int | None = None
    mig: bool = False
    card: str | None = None
    memory_of: str | None = None
    context_mb: int = CONTEXT_MB
    compute_mode: str = "default"
    wake_s: int = 0
    compute_capability: tuple[int, int] = COMPUTE_CAPABILITY


def read_host(path: Path) -> list[Device]:
    """Returns the devices that a host file describes.

    `path` may also name one of the hosts that come with the package, such as `lab`.
    """
    bundled = HOSTS / f"{path.name.removesuffix('.json')}.json"
    if not path.is_file() and len(path.parts) == 1 and bundled.exists():
        path = bundled
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise HostFileError(f"it is over {MAX_FILE_BYTES // 1024} KB.")
        return devices_of(json.loads(content, object_pairs_hook=_without_repeats))
    except OSError as error:
        names = listed(sorted(each.stem for each in HOSTS.glob("*.json")))
        raise HostFileError(f"{path}: {error.strerror}. Give a file, or one of {names}.") from None
    except (ValueError, RecursionError) as error:
        raise HostFileError(f"{path} is not valid JSON: {error}") from None
    except HostFileError as error:
        raise HostFileError(f"{path}: {error}") from None


def devices_of(host: object) -> list[Device]:
    """Checks a host file's parsed JSON, and returns each card followed by its slices."""
    devices: list[Device] = []
    entries = _Entry(host, "the file", ("gpus",)).entries("gpus", _CARD_KEYS)
    cards = [entry for entry in entries for _ in range(entry.count())]
    if len(cards) > MAX_CARDS:
        raise HostFileError(f"it has {len(cards)} cards, and the most is {MAX_CARDS}.")
    for index, entry in enumerate(cards):
        name = entry.required("name", _name)
        card = Device(
            uuid=_uuid("GPU", index, name),
            name=name,
            nodes=(f"/dev/nvidia{index}",),
            position=index,
            memory_mb=entry.required("memory_mb", lambda value: None if value is None else _memory(value)),
            reserved_mb=entry.optional("reserved_mb", lambda value: typed.megabytes(value, 0)) or 0,
            nvlink_group=entry.optional("nvlink_group", lambda value: _up_to(MAX_CARDS, value)),
            mig=entry.fields.get("mig") is not None,
            context_mb=entry.optional("context_mb", _memory) or CONTEXT_MB,
            compute_mode=entry.optional("compute_mode", _compute_mode) or "default",
            wake_s=entry.optional("wake_s", lambda value: _up_to(MAX_WAKE_S, value)) or 0,
            compute_capability=entry.optional("compute_capability", _capability) or COMPUTE_CAPABILITY,
        )
        slices = list(_slices(card, entry)) if card.mig else []
        sliced_mb = sum(piece.memory_mb or 0 for piece in slices if piece.memory_of == piece.uuid)
        needed_mb = card.reserved_mb + sliced_mb
        if needed_mb > (card.memory_mb or 0):
            raise HostFileError(f"{entry.where}'s reserved_mb and slices come to more than its memory_mb.")
        devices += [card, *slices]
    return devices


def _slices(card: Device, card_entry: "_Entry") -> Iterator[Device]:
    position = 0
    for entry in card_entry.entries("mig", _SLICE_KEYS):
        profile = entry.required("profile", _profile)
        first, first_position = _uuid("MIG", card.uuid, position, profile), position
        for _ in range(entry.count()):
            if position == MAX_SLICES_ON_CARD:
                raise HostFileError(f"{card_entry.where} has more than {MAX_SLICES_ON_CARD} slices.")
            own = _uuid("MIG", card.uuid, position, profile)
            shared = entry.optional("one_instance", _flag)
            instance = first_position if shared else position
            yield Device(
                uuid=own,
                name=f"{card.name} MIG {profile}",
                nodes=(*card.nodes, *_capabilities(card.position, instance, position - instance)),
                position=position,
                memory_mb=entry.required("memory_mb", _memory),
                card=card.uuid,
                memory_of=first if shared else own,
                context_mb=card.context_mb,
                compute_capability=card.compute_capability,
            )
            position += 1


def _capabilities(card: int, gpu_instance: int, compute_instance: int) -> tuple[str, ...]:
    """Returns the nodes of a slice's two instances, numbered as in /proc/driver/nvidia-caps/mig-minors."""
    minor = 3 + 135 * card + 9 * gpu_instance
    return tuple(f"/dev/nvidia-caps/nvidia-cap{each}" for each in (minor, minor + 1 + compute_instance))


class _Entry:
    """One JSON object, which knows where in the file it is."""

    def __init__(self, fields: object, where: str, keys: tuple[str, ...]) -> None:
        if not isinstance(fields, Mapping):
            raise HostFileError(f"{where} must be an object with the keys {listed(keys)}.")
        for key in fields:
            if key not in keys:
                raise HostFileError(
                    f"{where} has the unknown key {quoted(key)}.{suggestion(key, keys)} "
                    f"The keys are {listed(keys)}."
                )
        self.fields, self.where = fields, where

    def required(self, key: str, read: Callable[[Any], T]) -> T:
        """Returns the value of a key as `read` cleans it. Raises HostFileError if it is missing or wrong."""
        if key not in self.fields:
            raise HostFileError(f"{self.where} needs the key {key}.")
        try:
            return read(self.fields[key])
        except ValueError as allowed:
            value = quoted(self.fields[key])
            raise HostFileError(f"{key} in {self.where} cannot be {value}. It must be {allowed}.") from None

    def optional(self, key: str, read: Callable[[Any], T]) -> T | None:
        """Returns the value of a key as `read` cleans it, or None if it is missing or null."""
        return None if self.fields.get(key) is None else self.required(key, read)

    def count(self) -> int:
        """Returns how many devices this entry stands for."""
        count = self.optional("count", lambda value: _up_to(MAX_CARDS, value))
        return 1 if count is None else count

    def entries(self, key: str, keys: tuple[str, ...]) -> list["_Entry"]:
        """Returns the objects in the list under `key`. Each may have only these `keys`."""
        within = "" if key == "gpus" else f"{self.where}."
        found = self.required(key, _list)
        return [_Entry(fields, f"{within}{key}[{index}]", keys) for index, fields in enumerate(found)]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise HostFileError(f"the key {quoted(key)} is given twice in one object.")
    return fields


def _uuid(prefix: str, *identity: object) -> str:
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, repr(identity))}"


def _list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("a list")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _up_to(most: int, value: object) -> int:
    if (number := typed.whole_number(value, 0)) > most:
        raise ValueError(f"at most {most}")
    return number


def _memory(value: object) -> int:
    return _up_to(MAX_MEMORY_MB, typed.megabytes(value, 1))


def _compute_mode(value: object) -> str:
    return typed.one_of(value, tuple(COMPUTE_MODES))


def _capability(value: object) -> tuple[int, int]:
    if not (found := re.fullmatch(r"\s*(\d{1,2})(?:\.(\d))?\s*", str(value), re.ASCII)):
        raise ValueError("a version, such as 7.0")
    return int(found[1]), int(found[2] or 0)


def _name(value: object) -> str:
    if not 0 < len((name := typed.text(value)).encode()) <= 64:
        raise ValueError("a name of 1 to 64 bytes")
    return name


def _profile(value: object) -> str:
    if not re.fullmatch(r"[\w.+-]{1,24}", profile := typed.text(value).lower(), re.ASCII):
        raise ValueError("a MIG profile, such as 1g.10gb")
    return profile
