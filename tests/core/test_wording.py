"""Reasons are values, and their words suit whoever reads them."""

import ast
import re
from pathlib import Path
from string import Formatter

import pytest

import labpod_spawner
from labpod_spawner.core.wording.figures import moment
from labpod_spawner.core.wording.reasons import because, in_json, in_words, voice
from labpod_spawner.core.wording.sentences import SENTENCES
from labpod_spawner.hub.templates import environment
from labpod_spawner.store.schema import events

AT = 1_800_000_000
TO_THE_OWNER = r"(?i)\b(you|your|yours)\b"
LOOKS_LIKE_MORE = "<b>{your}</b> 2030-01-31T10:00+00:00"


def figures_in(sentence):
    for _, name, form, _ in Formatter().parse(sentence):
        if name and name not in {*voice(None), "full"}:
            yield name
        yield from figures_in(form) if form else ()


def calls_of_because():
    for path in Path(labpod_spawner.__file__).parent.rglob("*.py"):
        if "because(" in (source := path.read_text()):
            for node in ast.walk(ast.parse(source)):
                is_one = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "because"
                if is_one and isinstance(node.args[0], ast.Constant):
                    yield path.name, node.args[0].value, {each.arg for each in node.keywords} - {None}


def test_every_reason_that_the_code_gives_has_a_sentence_that_uses_its_figures():
    calls = list(calls_of_because())
    assert len(calls) > 50
    assert [(file, code) for file, code, _ in calls if code not in SENTENCES] == []
    unused = {(code, name) for _, code, names in calls for name in names - set(figures_in(SENTENCES[code]))}
    # Code reads these.
    assert unused == {("gpu_arrived", "at"), ("gpu_missed", "count"), ("gpu_missed", "notebooks")}


@pytest.mark.parametrize("figure", [0, 1, 2])
def test_no_sentence_speaks_to_another_reader_as_the_owner(figure):
    for code, sentence in SENTENCES.items():
        reason = because(code, **dict.fromkeys(figures_in(sentence), figure))
        assert not re.search(TO_THE_OWNER + "|[{}|]", in_words(reason, "ann")), code
        assert not re.search("ann'|[{}|]", in_words(reason)), code


def test_an_admin_reads_whose_limit_it_is_and_gets_no_advice():
    lack = because("own_cards", count=2, held=1, limit=2)
    reason = because("saved", why=lack, own_limit=True)
    assert in_words(reason) == (
        "You asked for 2 whole GPUs, and you already hold 1 of your limit of 2. "
        "Your workspace is saved: start it later, or stop another of yours first."
    )
    assert in_words(reason, "ann") == (
        "ann asked for 2 whole GPUs, and ann already holds 1 of their limit of 2. ann's workspace is saved."
    )


def test_free_text_is_quoted_to_anyone_but_the_owner():
    reason = because("told", text="Your limit is 1.")
    assert (in_words(reason), in_words(reason, "ann")) == (
        "Your limit is 1.",
        'ann was told: "Your limit is 1."',
    )


def test_only_a_figure_that_is_a_time_is_shown_as_one():
    notice = because("maintenance", at=AT, until=AT + 3600, name=LOOKS_LIKE_MORE)
    start, end = moment(AT), moment(AT + 3600)
    assert in_words(notice) == f"Maintenance of all GPUs from {start} until {end}: {LOOKS_LIKE_MORE}"
    assert in_json(notice)[1:] == [{"time": start}, " until ", {"time": end}, f": {LOOKS_LIKE_MORE}"]
    page = environment().from_string("{{ notice | words }}").render(notice=notice)
    assert re.findall('<time datetime="(.*?)">', page) == [start, end]
    assert page.endswith(": &lt;b&gt;{your}&lt;/b&gt; 2030-01-31T10:00+00:00")


def test_a_brief_reason_leaves_out_a_programs_output_however_deep_it_lies():
    failure = because("server_failed", what="stopped while starting", output="one\ntwo")
    reason = because("failed_starts", count=3, text=failure)
    brief = "It left the queue, because its start failed 3 times. Your server stopped while starting."
    assert in_words(reason, brief=True) == brief
    assert in_words(reason) == f"{brief} Its last output:\none\ntwo"


def test_a_reason_comes_back_from_the_table_as_it_was():
    cards = (because("cards_drained", count=1), because("cards_reserved", count=2, title="12"))
    reason = because("saved", why=because("held_back", cards=cards), own_limit=False, instead=None)
    column = events.c.reason.type
    assert column.process_result_value(column.process_bind_param(reason, None), None) == reason
