"""Turns the form's fields into user options, and back. The rules for their values are in `core/request.py`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..core import typed
from ..core.errors import Refused
from ..core.offers import Offers
from ..core.request import MIN_SHARE_MB, MODE_OF_KEY, MODES, OPTION_NAMES, option_name, parse_request
from .templates import environment

# The mode that was ticked when the form was drawn.
DRAWN_MODE = "_drawn_mode"

_TEMPLATES = environment()


def options_from_fields(fields: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Returns one value for each submitted field.

    A field that is repeated stays a list, which `start()` refuses by name.
    """
    return {
        name: values[0] if len(values) == 1 else list(map(str, values))
        for name, values in fields.items()
        if name != "_xsrf"
    }


def chosen_options(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns only the options of the size or mode that was chosen. A browser sends every input, chosen or not."""
    options = {name: value for name, value in fields.items() if name != DRAWN_MODE and value != ""}
    # Without JavaScript, ticking a size leaves the last mode ticked too. The one that changed is meant.
    if "size" in fields and fields.get("gpu_mode", "") in ("", fields.get(DRAWN_MODE)):
        options.pop("gpu_mode", None)
        if "size" not in options:
            options["gpu_mode"] = "none"
    elif "gpu_mode" in options:
        options.pop("size", None)
    else:
        return options
    mode = None
    with suppress(ValueError):
        mode = typed.one_of(options.get("gpu_mode"), MODES)
    if mode == "none":
        options.pop("gpu_model", None)
    return {name: value for name, value in options.items() if MODE_OF_KEY.get(name, mode) == mode}


def draw_form(
    offers: Offers,
    saved: Mapping[str, Any],
    submitted: Mapping[str, Any] | None,
    *,
    has_safe_mode: bool = False,
    last_message: str | None = None,
) -> str:
    """Returns the form's HTML.

    It is filled in with what was just `submitted`, as it was typed, or else with the `saved` request.
    """
    if submitted is None:
        chosen: dict[str, Any] = {}
        saved = {name: value for name, value in saved.items() if option_name(name) in OPTION_NAMES}
        with suppress(Refused):
            chosen = parse_request(saved).to_options() if saved else {}
        values = chosen
    else:
        chosen = chosen_options(submitted)
        values = {name: str(value)[: typed.MAX_LENGTH] for name, value in submitted.items()}
    size, mode = _ticked(offers, chosen)
    return _TEMPLATES.get_template("labpod/form.html").render(
        offers=offers,
        values=values,
        size=size,
        mode=mode,
        drawn_mode=DRAWN_MODE,
        min_share_mb=MIN_SHARE_MB,
        has_safe_mode=has_safe_mode,
        last_message=last_message,
    )


def _ticked(offers: Offers, chosen: Mapping[str, Any]) -> tuple[str | None, str]:
    """Returns the size and the mode to tick. A size of "" is CPU only, and a mode of "" leaves it to the size."""
    size, mode = chosen.get("size"), chosen.get("gpu_mode")
    if mode == "none" and offers.cpu:
        return "", ""
    if mode in offers.modes:
        return None, mode
    return (size if size in list(offers.sizes) else next(iter(offers.sizes), "")), ""
