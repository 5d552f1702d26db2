"""Times as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labpod_spawner.core import typed

MINUTE, HOUR, DAY = 60, 3600, 86400
SPELLINGS = {
    30 * MINUTE: ["30:00", "0:30:00", "0-0:30", "30 mins", "30 min.", "half an hour", ".5h", "0,5 hr"],
    90 * MINUTE: [
        *("90:00", "01:30:00", "1:30:0", "0-01:30:00", "1h30", "1 hour 30 minutes", "1 hour and 30 minutes"),
        *("1 Hour, 30 Mins", "1.5 hrs", "an hour and a half", "one and a half hours", "\u200b1h\u00a030m\n"),
    ],
    DAY: ["1-00:00:00", "1-0", "1-00:00", "24:00:00", "a day", "one day", "\uff11\uff0d\uff10"],
    DAY + 12 * HOUR: ["1-12", "1-12:00", "1 day, 12 hours", "1d12h", "1.5 days", "36:00:00"],
    14 * DAY: ["2 weeks", "two weeks", "2w", "14-0"],
    1000: [1000, 1000.0, "1000", "1,000", "1 000 s", "1000 secs", "16:40"],
}


@pytest.mark.parametrize(("length_s", "spellings"), SPELLINGS.items())
def test_slurms_and_plain_english_spellings_give_the_same_time(length_s, spellings):
    assert {each: typed.seconds(each) for each in spellings} == dict.fromkeys(spellings, length_s)


@given(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59), st.integers(1, 59))
def test_what_squeue_prints_reads_back(days, hours, minutes, seconds):
    length_s = days * DAY + hours * HOUR + minutes * MINUTE + seconds
    assert typed.seconds(f"{days}-{hours:02}:{minutes:02}:{seconds:02}") == length_s


@pytest.mark.parametrize(
    "wrong",
    [
        "",
        "h",
        "soon",
        "-1h",
        "1-2h",
        "1-",
        "1:60:00",
        "2 days 3",
        "1h5",
        "1 month",
        "0-0",
        "2027-01-02",
        "1h" * 200,
    ],
)
def test_what_is_no_time_is_refused(wrong):
    with pytest.raises(ValueError, match="a time of at least 1 s"):
        typed.seconds(wrong)


def test_a_time_that_slurm_and_a_clock_read_differently_is_refused_with_both_readings():
    with pytest.raises(ValueError, match="can mean 8h00m or 8m00s"):
        typed.seconds("8:00")
