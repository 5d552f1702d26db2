"""Which files count as a job's code, and when its runner says that they have changed."""

import json
import os
import time

import pytest

from labpod_spawner.core.jobs.private import parse_private
from labpod_spawner.core.jobs.runners_lines import MAX_LINE_CHARS
from labpod_spawner.workspace import code_changes, code_files
from labpod_spawner.workspace.code_files import Project

CODE = """train.py run.sh pyproject.toml model.yaml ds_config.json src/net/__init__.py src/net/kernels/add.cu
conf/optimizer/adam.yaml configs/big.json src/net/outputs/__init__.py data/prepare.py""".split()  # noqa: SIM905
NOT_CODE = """results.json best_params.yaml labels.json notes.ipynb data/train.csv last.pt .git/hooks/x.sh
env/pyvenv.cfg env/bin/x.py conda/conda-meta/history conda/lib/os.py __pycache__/train.pyc runs/a/config.yaml
outputs/2027-01-02/10-00-00/.hydra/config.yaml wandb/run-1/files/code/train.py wandb/run-1/files/config.yaml
lightning_logs/version_0/hparams.yaml tuned/checkpoint-5/config.json tuned/checkpoint-5/modeling.py
final/model.safetensors final/config.json final/modeling.py confusion/1.json""".split()  # noqa: SIM905


def write(folder, *paths, text="1"):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / "p", *CODE, *NOT_CODE)
    return tmp_path / "p"


def sent(project, *command, with_checksums=True):
    """Returns a function that names what has changed since. Every file is a minute old at the sending."""
    for path in project.rglob("*"):
        os.utime(path, (time.time() - 60,) * 2)
    code = code_changes.describe(Project(str(project), command)) if with_checksums else None
    code = parse_private(json.loads(json.dumps({"command": ["x"], "code": code}))).code
    job = {"command": command, "code": code, "submitted_at": time.time() - 30}
    return lambda: code_changes.changed(job, str(project))


def test_code_is_programs_and_settings_and_nothing_that_jobs_write(project):
    found = Project(str(project / "src/net"), ["python"])
    assert (found.root, sorted(found.files())) == (str(project), sorted(CODE))


def test_a_folder_in_no_project_is_its_own(project, tmp_path):
    write(tmp_path, "loose/deep/a.py", "loose/b.py")
    assert list(Project(str(tmp_path / "loose/deep"), []).files()) == ["a.py"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (["python", "train.py", "labels.json", "data/train.csv"], ["train.py", "labels.json"]),
        (
            ["sh", "-c", "./go --with=~/p/labels.json; labpod notebook 'notes.ipynb'"],
            ["go", "labels.json", "notes.ipynb"],
        ),
        (["x", "results.json", "--out", "labels.json", "final/config.json", "env/bin/x.py", "a" * 999], []),
        (["x", "wandb/run-1/files/config.yaml", "/etc/hosts", "--in-place", "notes.ipynb"], []),
    ],
)
def test_the_command_names_more_code_but_no_result(project, command, named):
    write(project, "go", text="#!/bin/sh")
    assert Project(str(project), command).named == named


def test_little_of_a_large_data_set_is_read_and_the_code_beside_it_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(code_files, "MOST_OTHER_ENTRIES", 400)
    monkeypatch.setattr(code_files, "LEAST_OTHER_ENTRIES", 100)
    monkeypatch.setattr(code_files, "GLANCE_ENTRIES", 5)
    for folder, count in [("flat", 2000), *((f"lib/class{number}", 90) for number in range(40))]:
        (tmp_path / folder).mkdir(parents=True)
        for number in range(count):
            os.mknod(tmp_path / folder / f"{number}.jpg")
    write(tmp_path, "lib/zoo/models/net.py")
    looked_at, program = set(), code_files.PROGRAM

    class Counting:
        def fullmatch(self, name):
            looked_at.add(len(looked_at))
            return program.fullmatch(name)

    monkeypatch.setattr(code_files, "PROGRAM", Counting())
    assert list(Project(str(tmp_path), []).files()) == ["lib/zoo/models/net.py"]
    assert len(looked_at) < 3000


def test_an_edit_or_a_deletion_is_named_and_a_save_with_no_change_or_a_new_script_is_not(project):
    changed = sent(project, "python", "train.py")
    write(project, *CODE, "next_idea.py")
    write(project, *NOT_CODE, text="2")
    assert changed() == []
    write(project, "conf/optimizer/adam.yaml", "train.py", text="2")
    (project / "run.sh").unlink()
    (project / "model.yaml").unlink()
    os.mkfifo(project / "model.yaml")
    first, *others = changed()
    assert (first, sorted(others)) == ("train.py", ["conf/optimizer/adam.yaml", "model.yaml", "run.sh"])


def test_a_job_with_no_checksums_goes_by_times(project):
    changed = sent(project, "python", "train.py", with_checksums=False)
    write(project, *NOT_CODE, "src/net/__init__.py", text="2")
    assert changed() == ["src/net/__init__.py"]


def test_in_a_project_too_large_for_checksums_every_edit_is_named_and_the_note_stays_short(project):
    write(project, *(many := [f"many/{'long' * 50}{number}.py" for number in range(400)]))
    changed = sent(project, "python", "train.py")
    assert changed() == []
    write(project, *many, "train.py", text="2")
    assert sorted(changed()) == [*sorted(many), "train.py"]
    assert "sent: train.py and 400 more. " in code_changes.in_words(changed())
    assert len(code_changes.in_words(many)) <= MAX_LINE_CHARS
