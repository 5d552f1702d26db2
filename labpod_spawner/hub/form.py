"""Turns the form's fields into user options, and back. The rules for their values are in `core/requests/request.py`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode

from ..core import typed
from ..core.errors import Refused, WrongValue
from ..core.planning.estimates import Estimate
from ..core.requests.offers import Offers
from ..core.requests.request import (
    GPU_KEYS,
    MODE_OF_KEY,
    MODES,
    OPTION_NAMES,
    Request,
    option_name,
    parse_request,
)
from ..core.reservations.reservation import Reservation
from ..core.status.workload import QueuePlace
from ..core.wording.reasons import Figure, Reason, voice
from .templates import environment

# The mode that was ticked when the form was drawn.
DRAWN_MODE = "_drawn_mode"
# A seat is ticked as a size. Its value is this, and then its options as a query.
SEAT = "seat:"

# What the form calls each option.
LABELS = {
    "size": "Size",
    "gpu_mode": "GPU mode",
    "gpu_count": "Cards",
    "gpu_memory_mb": "VRAM cap in MB",
    "compute_percent": "Compute share in %",
    "mig_profile": "Slice size",
    "gpu_model": "GPU model",
    "memory_gb": "RAM in GB",
    "cpus": "CPUs",
    "image": "Image",
    "on_demand": "Only while my code uses it",
    "time_limit": "For how long",
}

_TEMPLATES = environment()


@dataclass(frozen=True)
class FormFacts:
    """What one drawing of the form shows of the machine.

    `offers` decide which choices there are, and `figures` are for the chosen model. `last_message` is why the
    workspace last stopped, unless its owner stopped it.
    """

    offers: Offers
    figures: Offers
    last_message: Figure = None
    place: QueuePlace | None = None
    # A reservation in which the user can take a seat now.
    seat: Reservation | None = None
    notices: Sequence[Reason] = ()
    # When each choice is expected to start, for someone who joins the queue.
    expected: Mapping[Request, Estimate] = field(default_factory=dict)
    # Whether a running workspace can take a GPU and give it back.
    gpus_move: bool = False
    budget: Reason | None = None
    exceptions: Sequence[Reason] = ()


@dataclass
class Submitted:
    """The fields that one request posted or had in its link, and the one that its start found wrong."""

    fields: dict[str, Any]
    wrong: WrongValue | None = None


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
    size = options.get("size")
    if (
        isinstance(size, str)
        and size.startswith(SEAT)
        and fields.get("gpu_mode", "") in ("", fields.get(DRAWN_MODE))
    ):
        seat = dict(parse_qsl(size.removeprefix(SEAT)))
        return {**seat, **{name: value for name, value in options.items() if name not in GPU_KEYS}}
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


def in_form_words(refusal: Refused) -> str:
    """Returns a refusal as someone who has only seen the form can follow it."""
    return f"{LABELS[refusal.key]}: {refusal.problem}" if isinstance(refusal, WrongValue) else str(refusal)


def draw_notice(text: str, url: str = "") -> str:
    """Returns the HTML that puts a notice above an open form, with a link to the workspace's page if there is one."""
    return _TEMPLATES.get_template("labpod/form_notice.html").render(text=text, url=url)


def draw_form(
    facts: FormFacts,
    saved: Mapping[str, Any],
    submitted: Submitted | None,
    *,
    fresh_url: str = "",
    has_safe_mode: bool = False,
    owner: str | None = None,
) -> str:
    """Returns the form's HTML, which keeps itself current from `fresh_url`.

    It is filled in with what was just `submitted`, as it was typed, or else with the `saved` request. For a reader
    who fills it in for someone else, pass that `owner`.
    """
    if submitted is None:
        request = _request_in(saved)
        chosen = values = request.to_options() if request else {}
    else:
        chosen = chosen_options(submitted.fields)
        request = _request_in(chosen)
        values = {name: str(value)[: typed.MAX_LENGTH] for name, value in submitted.fields.items()}
    # With no cards to draw choices from, the user's own is the one GPU choice that there is.
    blind = request if facts.offers.driver_down and request and request.gpu_mode != "none" else None
    size, mode = (blind.size, blind.gpu_mode or "") if blind else _ticked(facts.offers, chosen)
    seat_value = facts.seat and SEAT + urlencode(facts.seat.options)
    if seat_value and (submitted is None or submitted.fields.get("size") == seat_value):
        size, mode = seat_value, ""
    return _TEMPLATES.get_template("labpod/form.html").render(
        seat=facts.seat,
        seat_value=seat_value,
        notices=facts.notices,
        budget=facts.budget,
        exceptions=facts.exceptions,
        expected=facts.expected,
        gpus_move=facts.gpus_move,
        on_demand=facts.gpus_move and _is_on_demand(chosen),
        offers=facts.offers,
        figures=facts.figures,
        place=facts.place,
        # After a refusal, the Hub shows its own message above the form.
        last_message=None if submitted else facts.last_message,
        wrong=submitted and submitted.wrong,
        values=values,
        size=size,
        mode=mode,
        blind=blind,
        labels=LABELS,
        drawn_mode=DRAWN_MODE,
        has_safe_mode=has_safe_mode,
        fresh_url=fresh_url,
        owner=owner,
        **voice(owner),
    )


def _request_in(options: Mapping[str, Any]) -> Request | None:
    ours = {name: value for name, value in options.items() if option_name(name) in OPTION_NAMES}
    with suppress(Refused):
        return parse_request(ours) if ours else None
    return None


def _is_on_demand(chosen: Mapping[str, Any]) -> bool:
    """It is read alone, so that the box stays ticked beside a field that was refused."""
    with suppress(ValueError):
        return typed.flag(chosen.get("on_demand"))
    return False


def _ticked(offers: Offers, chosen: Mapping[str, Any]) -> tuple[str | None, str]:
    """Returns the size and the mode to tick. A size of "" is CPU only, and a mode of "" leaves it to the size."""
    size, mode = chosen.get("size"), chosen.get("gpu_mode")
    if mode == "none" and offers.cpu:
        return "", ""
    if mode in offers.modes:
        return None, mode
    return (size if size in list(offers.sizes) else next(iter(offers.sizes), "")), ""
