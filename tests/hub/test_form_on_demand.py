"""The form offers a GPU on demand only where it works."""

import re

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.limits.admission import admit
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import Defaults
from labpod_spawner.core.placement.pool import Pool
from labpod_spawner.core.requests.offers import make_offers
from labpod_spawner.core.requests.request import Request
from labpod_spawner.core.requests.take import parse_take
from labpod_spawner.hub.form import FormFacts, Submitted, draw_form, in_form_words

from ..hosts import host

DEFAULTS = Defaults("image", host_memory_mb=64 * 1024)


def form(*, gpus_move=True, submitted=None, **settings):
    """With every card taken."""
    idle = Pool(host("workstation"), Policy(**settings))
    taken = admit(Request(gpu_mode="whole", gpu_count=2), idle, DEFAULTS)
    offers = make_offers(Pool(idle.inventory, idle.policy, [taken.grant]), DEFAULTS)
    return " ".join(draw_form(FormFacts(offers, offers, gpus_move=gpus_move), {}, submitted).split())


@pytest.mark.parametrize("gpus_move", [True, False])
def test_it_is_offered_only_where_a_gpu_can_come_and_go(gpus_move):
    drawn = form(gpus_move=gpus_move, idle_gpu_timeout=3600)
    for words in ('name="on_demand"', "Opens now", "A GPU is taken back after 1 hour"):
        assert (words in drawn) == gpus_move, words
    assert ("A GPU workspace is stopped after" in drawn) != gpus_move


def test_it_has_the_hubs_own_times():
    drawn = form(idle_gpu_timeout=600, gpu_linger=120)
    assert "goes back 2 minutes after" in drawn
    assert "warned after 5 minutes, and after 10 minutes that kernel is ended" in drawn


def test_the_box_stays_ticked_beside_a_field_that_was_refused():
    drawn = form(submitted=Submitted({"gpu_mode": "whole", "gpu_count": "x", "on_demand": "on"}))
    assert re.search(r'name="on_demand"[^>]* checked', drawn)


@pytest.mark.parametrize(
    ("typed", "told"), [("3h", "The longest allowed is 2 hours."), ("2 ages", "It must be")]
)
def test_a_page_can_word_the_refusal_of_a_takes_time(typed, told):
    with pytest.raises(Refused) as refusal:
        parse_take({"size": "heavy", "time_limit": typed}, None, Policy(max_lease=7200))
    assert in_form_words(refusal.value).startswith(f"For how long: {told}")
