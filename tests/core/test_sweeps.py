"""What a submission says of sweeps, conditions and attempts, and the pure parts of a job's figures."""

import random

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.jobs.course import MOST_POINTS, Course, Point
from labpod_spawner.core.jobs.differences import differences
from labpod_spawner.core.jobs.job import parse_job
from labpod_spawner.core.jobs.sweep import Sweep, sweep_of
from labpod_spawner.core.limits.policy import Policy


def parsed(command=("true",), **body):
    return parse_job({"command": list(command), **body}, Policy())


@pytest.mark.parametrize(
    ("typed", "indices", "at_once"),
    [
        ("0-3", (0, 1, 2, 3), None),
        ("0,6,16-18", (0, 6, 16, 17, 18), None),
        ("0-15:4%2", (0, 4, 8, 12), 2),
        (" [1 \u2013 3, 2,] ", (1, 2, 3), None),
        ("{1..3}", (1, 2, 3), None),
        ("\uff17%\uff13", (7,), 3),
        (0, (0,), None),
        ([5, "7-8"], (5, 7, 8), None),
        ("1-999999999:500000000", (1, 500000001), None),
    ],
)
def test_an_array_is_read_in_slurms_spellings_and_as_it_is_pasted(typed, indices, at_once):
    assert sweep_of(parsed(array=typed).array) == (indices, at_once)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"array": "0-999999999"}, "1,000,000,000 tasks, and a sweep may have 10,000"),
        ({"array": "0-10000"}, "10,001 tasks"),
        ({"array": "1," * 60_000}, "100,000 characters"),
        ({"array": "5-1"}, "the first is above the last"),
        ({"array": "0-5:0"}, "the step is 0"),
        ({"array": "0-5%0"}, "1 or more"),
        *(
            ({"array": each}, "indices such as 0-19")
            for each in ("-1", "a", "%2", "1 2", 1.5, True, [], {}, " ")
        ),
        *(
            ({"after": each}, "the ids of jobs")
            for each in ([""], ["afterok:1"], [None], [-1], [1.5], {}, "1_2_3")
        ),
        ({"after_any": list(range(5000))}, "may wait for 1,000"),
        *(({"requeue": each}, "0 to 500") for each in (-1, 501, "often", True, 1.5)),
    ],
)
def test_a_wrong_one_is_refused_with_its_cause(body, said):
    with pytest.raises(Refused, match=said):
        parsed(**body)


def test_ids_are_read_as_scripts_give_them():
    assert parsed(after=[12, " 013\n", "14,15:16", "#12", "7_03"]).after == (
        "12",
        "13",
        "14",
        "15",
        "16",
        "7_3",
    )


def test_any_indices_are_written_as_they_are_read():
    chance = random.Random(1)
    for _ in range(50):
        sweep = Sweep(
            tuple(sorted(chance.sample(range(60), chance.randint(1, 50)))), chance.choice([None, 3])
        )
        assert sweep_of(str(sweep)) == sweep


def test_a_long_course_keeps_its_size_its_peaks_and_its_mean():
    course = Course()
    for step in range(20_000):
        course.add(Point(9000 if step == 777 else 100, None, 100 * (step % 4 == 0)), 0.5)
    assert (MOST_POINTS / 2 <= len(course.points) <= MOST_POINTS, course.needs.gpu_busy_percent) == (True, 25)
    assert [index for index, it in enumerate(course.points) if it.vram_mb == 9000] == [389 // course.step_s]
    assert all(20 < it.busy_percent < 30 and it.memory_mb is None for it in course.points[:-1])


def test_jobs_of_one_name_are_told_apart_by_what_differs():
    command = ["python", "train.py", "--data", "x" * 80, "--lr"]
    requests = {
        "1": parsed([*command, "0.1"]),
        "2": parsed([*command, "0.2"], cwd="other"),
        "3": parsed(["python", "eval.py"]),
    }
    assert differences(requests) == {"1": "--lr 0.1 in the home", "2": "--lr 0.2 in other"}
