"""A log reads as it did in a terminal."""

import io

import pytest
from tqdm import tqdm

from labpod_spawner.workspace.job import Output, log_path
from labpod_spawner.workspace.screen import Screen, split_off


def nested_bars(steps):
    file = io.StringIO()
    print("Loading", file=file)
    bar = {"file": file, "mininterval": 0, "miniters": 1, "bar_format": "{desc} {n}/{total} é"}
    for epoch in tqdm(range(3), "epoch", **bar):
        for _ in tqdm(range(steps), "step", leave=False, **bar):
            pass
        tqdm.write(f"loss {epoch}", file=file)
    print("Done", file=file)
    return file.getvalue().encode()


@pytest.mark.parametrize("steps", [3, 3000])
def test_nested_bars_leave_what_a_terminal_shows_however_often_the_output_is_shortened(steps):
    output, kept = nested_bars(steps), b""
    for at in range(0, len(output), 1000):
        kept = b"".join(split_off(kept + output[at : at + 1000], 500))
    shown = "Loading\nloss 0\nloss 1\nloss 2\nepoch 3/3 é\nDone"
    assert (Screen(output).text(200), Screen(kept).text(200), len(kept) <= 1000) == (shown, shown, True)


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (b"a long line\rshort\x1b[K\n", "short"),
        (b"12345\rab\n", "ab345"),
        (b" 9%\b\b\b10%\r\n\x1b[1;32mok\x1b[0m", "10%\nok"),
        (b"a\nb\n\x1b[1A\x1b[2K\x1b[1A\x1b[2Kc\nd\n", "c\nd"),
        (b"\x1b]0;title\x07\x1b[?25lx\x1b[9999A\x1b[9999B\ty\x00", "x\ty"),
        (b"\x1b[9999C" * 1000 + b"x", " " * 200 + "x"),
    ],
)
def test_moves_and_erasures(output, shown):
    assert Screen(output).text(10) == shown


def test_an_attempt_begins_below_the_bars_that_the_last_one_left(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Output(1).write(b"\repoch 0/4\n\rstep 6/10\x1b[A")
    Output(1).begin_attempt(2, 3)
    lines = Screen((tmp_path / log_path(1)).read_bytes()).lines
    assert (lines[:2], lines[2][:18]) == (["epoch 0/4", "step 6/10"], "--- Attempt 2 of 3")
