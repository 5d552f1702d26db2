"""What a workspace's owner asked for. The form, the REST API and saved options are all parsed here."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, get_args

from .. import typed
from ..errors import Refused, WrongValue
from ..wording.figures import counted, listed, mb, quoted, suggestion

Mode = Literal["none", "whole", "shared", "mig"]
Size = Literal["light", "medium", "heavy"]
MODES: tuple[Mode, ...] = get_args(Mode)
SIZES: tuple[Size, ...] = get_args(Size)

# A CUDA context alone needs about this much. The floor also catches "8" typed for 8 GB.
MIN_SHARE_MB = 256
MIN_MEMORY_GB = 0.5
MIN_CPUS = 0.1
MAX_OPTIONS = 32

_READERS: dict[str, Callable[[object], object]] = {
    "size": lambda value: typed.one_of(value, SIZES),
    "gpu_mode": lambda value: typed.one_of(value, MODES),
    "gpu_count": typed.whole_number,
    "gpu_memory_mb": lambda value: typed.megabytes(value, MIN_SHARE_MB),
    "compute_percent": typed.percent,
    "mig_profile": lambda value: typed.text(value).lower().removeprefix("mig ").replace(" ", ""),
    "gpu_model": typed.text,
    "memory_gb": lambda value: typed.gigabytes(value, MIN_MEMORY_GB),
    "cpus": lambda value: typed.number(value, MIN_CPUS),
    "image": typed.text,
    "on_demand": lambda value: typed.flag(value) or None,
}
MODE_OF_KEY: dict[str, Mode] = {
    "gpu_count": "whole",
    "gpu_memory_mb": "shared",
    "compute_percent": "shared",
    "mig_profile": "mig",
}
GPU_KEYS = ("size", "gpu_mode", "gpu_model", *MODE_OF_KEY)
# It is for one start, so it is no part of a request.
SAFE_MODE = "safe_mode"
OPTION_NAMES = (*_READERS, SAFE_MODE)


@dataclass(frozen=True)
class Request:
    """What a workspace's owner asked for, after parsing.

    Exactly one of `size` and `gpu_mode` is set. None elsewhere means the default. A workspace that is `on_demand`
    starts with no device, and has the GPU only while a program needs it.
    """

    size: Size | None = None
    gpu_mode: Mode | None = None
    gpu_count: int | None = None
    gpu_memory_mb: int | None = None
    compute_percent: int | None = None
    mig_profile: str | None = None
    gpu_model: str | None = None
    memory_gb: float | None = None
    cpus: float | None = None
    image: str | None = None
    on_demand: Literal[True] | None = None

    @property
    def wants_gpu(self) -> bool:
        """Whether it needs a GPU of any kind to start."""
        return self.gpu_mode != "none" and not self.on_demand

    @property
    def at_once(self) -> "Request":
        """The same request, with its GPU from the start."""
        return replace(self, on_demand=None)

    def gpu_options(self) -> dict[str, Any]:
        """Returns the options that say which GPU it wants. Two requests for the same GPU have the same."""
        options = {key: value for key, value in self.to_options().items() if key in GPU_KEYS}
        return {"gpu_count": 1, **options} if self.gpu_mode == "whole" else options

    def gpu_part(self) -> "Request":
        """Returns the request for its GPU alone."""
        return Request(**self.gpu_options())

    def to_options(self) -> dict[str, Any]:
        """Returns the user options that `parse_request` reads as this request."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    def describe(self) -> str:
        """Returns a short name for pages and messages, such as "Light" or "2 whole GPUs"."""
        if self.on_demand:
            return f"{self.at_once.describe()} on demand"
        if self.size:
            return self.size.capitalize()
        if self.gpu_mode == "whole":
            return counted(self.gpu_count or 1, "whole GPU")
        if self.gpu_mode == "shared":
            return f"{mb(self.gpu_memory_mb)} share" if self.gpu_memory_mb else "Shared GPU"
        if self.gpu_mode == "mig":
            return f"{self.mig_profile or 'MIG'} slice"
        return "CPU only"


def option_name(typed_key: str) -> str:
    """Returns an option's name in its usual spelling, so that "GPU-Count" becomes "gpu_count"."""
    return typed.text(typed_key[: typed.MAX_LENGTH]).lower().replace("-", "_").replace(" ", "_")


def split_safe_mode(options: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """Returns the other options, and whether safe mode is asked for."""
    given = [
        value for key, value in options.items() if option_name(key) == SAFE_MODE and value not in (None, "")
    ]
    try:
        is_asked = any(list(map(typed.flag, given)))
    except ValueError as allowed:
        raise Refused(f"{SAFE_MODE} cannot be {quoted(given[0])}. It must be {allowed}.") from None
    return {key: value for key, value in options.items() if option_name(key) != SAFE_MODE}, is_asked


def parse_request(options: Mapping[str, object], also_known: Collection[str] = ()) -> Request:
    """Returns the request in these user options, or raises Refused naming the wrong one and what is allowed.

    `also_known` are the names that the caller reads by itself, for the hint after a misspelt one.
    """
    values = _read_values(options, [*_READERS, *also_known])
    size, mode = values.get("size"), values.get("gpu_mode")
    if size and mode:
        raise Refused(
            f"Give size or gpu_mode, not both: size is one of {listed(SIZES)}, "
            f"and gpu_mode one of {listed(MODES)}."
        )
    for key, its_mode in MODE_OF_KEY.items():
        if key in values and mode != its_mode:
            given = f"size {size}" if size else f"gpu_mode {mode}" if mode else "no gpu_mode"
            raise Refused(f"{key} goes only with gpu_mode {its_mode}, and you gave {given}.")
    if not size and mode in (None, "none"):
        if "gpu_model" in values:
            raise Refused("gpu_model goes only with a size, or with gpu_mode whole, shared or mig.")
        values |= {"gpu_mode": "none", "on_demand": None}
    return Request(**values)


def _read_values(options: Mapping[str, object], known: list[str]) -> dict[str, Any]:
    if len(options) > MAX_OPTIONS:
        raise Refused(f"Too many options: {len(options):,}. The options are {listed(_READERS)}.")
    values: dict[str, Any] = {}
    for typed_key, value in options.items():
        key = option_name(typed_key)
        if key == SAFE_MODE:
            raise Refused(f"{SAFE_MODE} is for one start, and cannot wait in the queue. Leave it out.")
        if key not in _READERS:
            raise Refused(
                f"Unknown option {quoted(typed_key)}.{suggestion(key, known)} The options are {listed(known)}."
            )
        if value is None or (isinstance(value, str) and not value.strip()):
            continue
        try:
            clean = _READERS[key](value)
        except ValueError as allowed:
            problem = f"It must be {allowed}."
            raise WrongValue(f"{key} cannot be {quoted(value)}. {problem}", key, problem) from None
        if values.setdefault(key, clean) != clean:
            raise Refused(f"{key} is given twice, as {quoted(values[key])} and {quoted(clean)}. Give one.")
    return values
