"""What the form shows. Every figure comes from the same rules that a start runs."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ..errors import Busy, Refused
from ..limits.admission import Admission, admit
from ..limits.caps import left_of
from ..limits.policy import Policy
from ..placement import devices as placement
from ..placement.grant import Defaults, Grant, Limits, offered_images
from ..placement.inventory import Card
from ..placement.pool import Pool
from ..planning.borrowing import Borrowed
from ..reservations.calendar import Departure
from ..wording.reasons import Reason
from .request import MODES, SIZES, Mode, Request, Size


@dataclass(frozen=True)
class Outcome:
    """What a request would get. While it is busy, this is what it would get on an idle machine, and `free` is 0.

    With `leaves`, a reservation would end it. One that is busy and `opens_on_demand` could start now with no device.
    One that is `borrowed` starts once a preemptible job has given way.
    """

    request: Request
    grant: Grant
    limits: Limits
    nearest: bool
    free: int
    own_limit: bool = False
    held_back: Reason | None = None
    leaves: Departure | None = None
    opens_on_demand: bool = False
    borrowed: bool = False


@dataclass(frozen=True)
class WholeCards:
    """The cards of one model that can be had whole."""

    model: str
    memory_mb: int | None
    free: int
    total: int


@dataclass(frozen=True)
class WholeOffer:
    """What the form says of whole cards. `most` is the largest count that the user may ask for."""

    one: Outcome
    kinds: list[WholeCards]
    most: int
    left_to_user: int | None


@dataclass(frozen=True)
class ShareOffer:
    """What the form says of shares: the largest that is allowed (`most_`), and that could start now (`room_`)."""

    default: Outcome
    least_mb: int
    most_mb: int
    most_percent: int
    room_mb: int
    room_percent: int


@dataclass(frozen=True)
class SliceOffer:
    """What the form says of one MIG profile. `total` counts its slices, free or not."""

    one: Outcome
    total: int


@dataclass(frozen=True)
class Offers:
    """Everything that the form offers one user. A size or mode that can never be granted is left out."""

    policy: Policy
    sizes: dict[Size, Outcome]
    cpu: Outcome | None
    whole: WholeOffer | None
    shared: ShareOffer | None
    slices: list[SliceOffer]
    models: list[str]
    images: list[str]
    driver_down: bool

    @property
    def modes(self) -> list[Mode]:
        """The modes that have something to offer."""
        offered = {"none": self.cpu, "whole": self.whole, "shared": self.shared, "mig": self.slices}
        return [mode for mode in MODES if offered[mode]]


def make_offers(
    pool: Pool,
    defaults: Defaults,
    model: str | None = None,
    start: Callable[[Request], Admission] | None = None,
) -> Offers:
    """Returns what the form can offer, of one `model` or of any. `start` judges each request in the pool's place."""

    def outcome(request: Request) -> Outcome | None:
        return outcome_of(
            replace(request, gpu_model=model) if request.wants_gpu else request, pool, defaults, start
        )

    whole = shared = None
    if one := outcome(Request(gpu_mode="whole")):
        cap = pool.policy.max_gpu_count
        whole = WholeOffer(
            one,
            _whole_kinds(pool, model),
            placement.capped(placement.most_together(pool.whole_groups(model)), cap),
            left_of(cap, pool.mine.whole),
        )
    if default := outcome(Request(gpu_mode="shared")):
        shared = ShareOffer(
            default,
            placement.smallest_share_mb(pool, model),
            *placement.largest_share(pool, model),
            *placement.roomiest(pool, model),
        )
    return Offers(
        policy=pool.policy,
        sizes={size: found for size in SIZES if (found := outcome(Request(size=size)))},
        cpu=outcome(Request(gpu_mode="none")),
        whole=whole,
        shared=shared,
        slices=[
            SliceOffer(
                found, sum(card.healthy and piece.profile == profile for card, piece in pool.slices(model))
            )
            for profile in placement.profiles(pool, model)
            if (found := outcome(Request(gpu_mode="mig", mig_profile=profile)))
        ],
        models=pool.models(),
        images=offered_images(pool.policy, defaults),
        driver_down=pool.inventory.fault is not None,
    )


def _whole_kinds(pool: Pool, model: str | None) -> list[WholeCards]:
    kinds: dict[str, list[Card]] = {}
    for group in pool.whole_groups(model):
        kinds.setdefault(group[0].name, []).extend(group)
    free: Counter[str] = Counter()
    for group in pool.free_groups(model):
        free[group[0].name] += len(group)
    return [
        WholeCards(name, cards[0].memory_mb, free[name], sum(card.healthy for card in cards))
        for name, cards in kinds.items()
    ]


def requests_on_the_form(pool: Pool) -> list[Request]:
    """Returns each GPU request that `make_offers` tries."""
    models = pool.models()
    plain = [*(Request(size=size) for size in SIZES), Request(gpu_mode="whole"), Request(gpu_mode="shared")]
    plain += [Request(gpu_mode="mig", mig_profile=profile) for profile in placement.profiles(pool)]
    return [replace(each, gpu_model=model) for model in (None, *models * (len(models) > 1)) for each in plain]


def outcome_of(
    request: Request, pool: Pool, defaults: Defaults, start: Callable[[Request], Admission] | None = None
) -> Outcome | None:
    """Returns what the request would get, or None if it can never be granted."""
    start = start or (lambda each: admit(each, pool, defaults))
    try:
        try:
            found = start(request)
            free = 1 if found.grant.seat else _free_like(found.grant, found.pool, request.gpu_model)
            return Outcome(request, found.grant, found.limits, found.nearest, free, leaves=found.leaves)
        except Borrowed as wait:
            grant, limits, _, nearest, leaves = wait.admission
            free = max(1, _free_like(grant, pool, request.gpu_model))
            return Outcome(request, grant, limits, nearest, free, leaves=leaves, borrowed=True)
        except Busy as busy:
            found = admit(request, pool.idle(), defaults)
            waiting = Outcome(
                request, found.grant, found.limits, found.nearest, 0, busy.own_limit, busy.held_back
            )
            return replace(waiting, opens_on_demand=opens_on_demand(request, start))
    except (Refused, Busy):
        return None


def opens_on_demand(request: Request, start: Callable[[Request], object]) -> bool:
    """Tells whether a GPU request would start now, if it had its GPU only while a program needs it."""
    if request.gpu_mode == "none" or request.on_demand:
        return False
    with suppress(Busy, Refused):
        start(replace(request, on_demand=True))
        return True
    return False


def _free_like(grant: Grant, pool: Pool, model: str | None) -> int:
    """Returns how many grants like this one the machine has room for."""
    if grant.mode == "whole":
        return sum(map(len, pool.free_groups(grant.model)))
    if grant.mode == "mig":
        return sum(
            piece.profile == grant.mig_profile and pool.slice_is_free(card, piece)
            for card, piece in pool.slices(model)
        )
    if grant.vram_limit_mb and grant.compute_percent:
        return sum(
            len(alike) * placement.shares_that_fit(pool, alike[0], grant.vram_limit_mb, grant.compute_percent)
            for alike in pool.alike_for_shares(grant.model)
        )
    return 1


def free_instead(request: Request, pool: Pool, defaults: Defaults) -> list[tuple[Request, Grant]]:
    """Returns smaller GPU requests that would start now, each with its grant.

    The largest comes first, and there is at most one for each mode.
    """
    sizes = SIZES[: SIZES.index(request.size)] if request.size else SIZES
    fewer = reversed(range(1, request.gpu_count or 1))
    tries = [Request(gpu_mode="whole", gpu_count=count) for count in fewer]
    found: dict[str, tuple[Request, Grant]] = {}
    for each in (*tries, *(Request(size=size) for size in reversed(sizes))):
        smaller = replace(each, memory_gb=request.memory_gb, cpus=request.cpus, image=request.image)
        with suppress(Busy, Refused):
            grant = admit(smaller, pool, defaults).grant
            found.setdefault(grant.mode, (smaller, grant))
    return list(found.values())
