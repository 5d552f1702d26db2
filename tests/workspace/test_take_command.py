"""`labpod gpu` against a service whose answers are given in advance. The real one is in tests/stack/."""

import json

import pytest

from .test_run_command import IMPORT, Service, terminal  # noqa: F401

ACCESS = dict.fromkeys(("on_demand", "returns_by_itself", "is_arriving", "is_leaving"), False)
NO_GPU = {
    **dict.fromkeys(("queue_position", "starts_by", "ends_at", "kept_until", "mig_profile", "vram_limit_mb")),
    **{"state": "running", "gpu_mode": "none", "devices": [], "notices": [], "message_parts": []},
    **{
        "memory_used_mb": 1,
        "memory_limit_mb": 2,
        "gpu": {**ACCESS, "can_change": True, "last_request": None, "why_parts": ["None is free."]},
    },
}
WAITING = {**NO_GPU, "queue_position": 1, "starts_by": "2030-01-01T10:00:00+00:00"}
ARRIVING = {**NO_GPU, "gpu": {**NO_GPU["gpu"], "is_arriving": True}}
HELD = {**NO_GPU, "gpu_mode": "whole", "devices": ["GPU-1"], "vram_limit_mb": 2048}


@pytest.fixture
def labpod(terminal, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Service, "do_PUT", Service.do_GET, raising=False)

    def run(words, *answers):
        terminal.from_a_proxy[:] = [it if isinstance(it, tuple) else (200, it) for it in answers]
        result = terminal.type(f"TZ=UTC labpod {words}")
        assert terminal.from_a_proxy == []
        return result

    return run


def test_a_take_waits_through_an_outage_and_names_what_must_restart(labpod):
    missed = {"kind": "gpu_missed", "parts": ["Restart the kernel of a.ipynb"]}
    held = {**HELD, "ends_at": "2030-01-01T12:00:00+00:00", "notices": [missed]}
    code, output = labpod("gpu take heavy", (202, WAITING), WAITING, (502, "Bad gateway"), ARRIVING, held)
    assert (code, output.splitlines()) == (
        0,
        [
            "Waiting for a GPU: number 1 in the queue, expected at Tue 01 Jan 10:00 UTC. None is free. "
            "Ctrl-C leaves the queue.",
            "The Hub is not answering. You keep your place, and this goes on waiting.",
            "This workspace has its GPU (1 whole, with 2,048 MB of VRAM) until Tue 01 Jan 12:00 UTC.",
            "When you have finished: labpod gpu release",
            "Restart the kernel of a.ipynb",
        ],
    )


def test_a_take_fails_if_its_place_is_taken_from_it(labpod):
    removed = {**NO_GPU, "message_parts": ["It was taken out of the queue by admin."]}
    code, output = labpod("gpu take --size heavy", (202, WAITING), removed)
    assert (
        code,
        output.endswith("no longer waits for a GPU. It was taken out of the queue by admin.\n"),
    ) == (1, True)


def test_a_refused_release_gives_scripts_its_holders(labpod):
    refusal = {"message": "In use.", "holders": [{"pid": 7, "name": "python", "notebook": None}]}
    code, output = labpod("gpu release --json 2>/dev/null", HELD, (409, refusal))
    assert (code, json.loads(output)["holders"]) == (1, refusal["holders"])


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("gpus take --size heavy", "Did you mean: labpod gpu take --size heavy"),
        ("take --size heavy", "Did you mean: labpod gpu take"),
        ("salloc", "use labpod gpu take"),
        ("gpu take --size heavy --time 30", "Give --time a unit"),
        ("gpu take --size heavy --memory 4GB", "different kinds of GPU"),
        ("gpu take --size heavy light", "Give one size"),
    ],
)
def test_a_slip_is_answered_with_what_to_type(labpod, words, told):
    code, output = labpod(words)
    assert (bool(code), told in output) == (True, True), output


def test_a_take_does_not_wait_for_the_other_commands_imports(terminal):  # noqa: F811
    code = f"{IMPORT} command; sys.argv[1:] = ['gpu']; command._parser(); print(*sys.modules)"
    loaded = terminal.type(f'python -S -c "{code}"')[1].split()
    assert ("workspace.command_take" in loaded, "workspace.command_run" in loaded) == (True, False)
