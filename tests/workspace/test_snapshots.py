"""A snapshot's rules, on real files with no container. The job's side is the copy, at its own path."""

import itertools
import os
import random
import shutil
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from labpod_spawner.workspace import command_snapshot, job_code, snapshot, snapshot_job, snapshot_mirror
from labpod_spawner.workspace.command_client import Failure
from labpod_spawner.workspace.snapshot_job import SnapshotInUse
from labpod_spawner.workspace.snapshot_mirror import Mirror

from .test_code_changes import write


def contents(folder):
    paths = (Path(inner, name) for inner, _, names in os.walk(folder, followlinks=True) for name in names)
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def shell(folder, script):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True)


class Sent:
    """A project with its snapshot."""

    def __init__(self, real):
        self.real = real
        self.copy = command_snapshot.code_keys(str(real), ["python"], as_snapshot=True)["snapshot"]["copy"]
        self.view, self.folder = Path(self.copy), os.path.dirname(self.copy)

    def start(self):
        self.mirror = Mirror(self.folder, "7")
        self.mirror.step()
        return self

    def job(self, script):
        shell(self.view, script)
        for _ in range(4):
            self.mirror.step()

    def end(self):
        self.mirror.leave(follows_deletions=True)
        return contents(self.real)


@pytest.fixture
def real(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(snapshot, "LIVE", "")
    monkeypatch.setattr(snapshot_mirror, "SMALL_FOLDER_ENTRIES", 3)
    write(tmp_path / "p", *AT_FIRST)
    return tmp_path / "p"


CODE = dict.fromkeys(["train.py", "net/__init__.py"], "1")
AT_FIRST = {**CODE, **dict.fromkeys(["last.pt", "out/1.pt", *(f"data/{n}.jpg" for n in range(4))], "1")}


def test_only_code_is_copied_and_the_job_keeps_it_while_it_sees_new_data(real):
    sent = Sent(real)
    assert contents(sent.view) == CODE
    time.sleep(0.02)
    shell(
        real,
        "echo 2 >train.py; rm -r net; mkdir later more; printf 1 | tee later/a.pt new.py more/__init__.py",
    )
    assert contents(sent.start().view) == {**AT_FIRST, "later/a.pt": "1"}
    shell(real, "printf 2 >tmp; mv tmp last.pt; rm out/1.pt; printf 3 >b.csv; rm -r later")
    sent.job("")
    expected = {**AT_FIRST, "last.pt": "2", "b.csv": "3"}
    assert contents(sent.view) == {path: text for path, text in expected.items() if path != "out/1.pt"}
    before = contents(real)
    assert (sent.end(), contents(sent.view), sent.mirror.notes) == (before, CODE, [])


@pytest.mark.parametrize(
    "script",
    [
        "printf a >new.txt; mkdir -p logs/deep; printf b >logs/deep/x; printf c >>last.pt; printf d >data/e",
        "printf 2 >tmp; STEP; mv tmp last.pt",
        "mv last.pt before.pt; printf 2 >last.pt",
        "printf 2 >out/2.pt; STEP; printf 3 >out/3.pt; rm out/[12].pt",
        "mkdir tmp-5; printf 5 >tmp-5/w; STEP; mv tmp-5 step-5; STEP; mkdir step-6; printf 6 >step-6/w; rm -r step-5",
        "python3 -c \"import shutil; shutil.rmtree('out')\"; STEP; mkdir out; printf 2 >out/2.pt",
        "rm -r out; printf 2 >out; rm last.pt; mkdir last.pt; printf 3 >last.pt/w",
        "mv data data.old; mkdir data; printf 2 >data/0.jpg",
        "mv data a; STEP; printf 2 >a/0.jpg",
        "ln -s out/1.pt best; STEP; ln -sfn last.pt best; ln -s $(realpath data)/0.jpg sample",
        "printf 2 >train.py; STEP; sed -i s/2/33/ train.py; printf 4 >net/made.py",
        "printf 1 >a.db; STEP; printf 2 >a.db-journal",
    ],
)
@pytest.mark.parametrize("ends_at_once", [False, True])
def test_the_real_folder_ends_as_it_would_have_with_no_snapshot(real, tmp_path, script, ends_at_once):
    shell(plain := shutil.copytree(real, tmp_path / "plain"), script.replace("STEP", ":"))
    sent = Sent(real).start()
    *parts, last = script.split("STEP; ")
    for part in parts:
        sent.job(part)
    shell(sent.view, last)
    if not ends_at_once:
        sent.job("")
        assert contents(real) == {
            path: text for path, text in contents(plain).items() if "-journal" not in path
        }
    assert (sent.end(), sent.mirror.notes) == (contents(plain), [])
    assert sorted(real.rglob("*")) == sorted(real / each.relative_to(plain) for each in plain.rglob("*"))
    assert contents(sent.start().view).keys() == contents(plain).keys() - {"a.db-journal"}
    sent.end()
    command_snapshot.remove(sent.folder)
    assert (contents(real), os.path.exists(sent.folder)) == (contents(plain), False)


def test_an_open_file_and_a_database_are_live(real):
    sqlite3.connect(real / "study.db").close()
    sent = Sent(real).start()
    with open(sent.view / "log", "w", buffering=1) as log:
        sent.job("")
        log.write("epoch 2\n")
        assert (real / "log").read_text() == "epoch 2\n"
    job, user = (sqlite3.connect(each / "study.db", isolation_level=None) for each in (sent.view, real))
    job.executescript("pragma journal_mode=wal; create table trials (n); insert into trials values (5)")
    assert user.execute("select n from trials").fetchall() == [(5,)]
    job.close()
    user.close()


def test_what_both_changed_is_kept_twice_and_a_job_deletes_no_code_and_no_large_folder(real):
    sent = Sent(real).start()
    shell(real, "printf mine >train.py; printf mine >tmp; mv tmp last.pt")
    sent.job("printf jobs >train.py; printf jobs >tmp; mv tmp last.pt; rm -r net data; mkdir data")
    sent.job("printf later >train.py")
    assert sent.end() == {
        **{path.replace("data/", "data.before-job-7/"): text for path, text in AT_FIRST.items()},
        **{"train.py": "mine", "train.job-7.py": "later", "last.pt": "jobs", "last.before-job-7.pt": "mine"},
    }
    assert "Both you and the job changed train.py. The job's is train.job-7.py." in sent.mirror.notes
    assert sent.mirror.damaged() is None


@pytest.mark.parametrize("ends_at_once", [False, True])
def test_what_a_job_deletes_and_had_only_a_link_to_is_set_aside_and_does_not_come_back(real, ends_at_once):
    write(real, "study.db", "study.db-wal", "out/old.db")
    sent = Sent(real).start()
    # `mv` and `cp -r` take the link along, and not what it leads to.
    shell(sent.view, "cp -r study.db out ~; rm -rf data study.db* out/old.db; printf 2 >out/old.db")
    if not ends_at_once:
        sent.job("")
        sent.job("[ ! -e data ]; [ ! -e study.db ]")
    assert sent.end() == {
        **{path.replace("data/", "data.before-job-7/"): text for path, text in AT_FIRST.items()},
        **dict.fromkeys(
            ["study.before-job-7.db", "study.before-job-7.db-wal", "out/old.before-job-7.db"], "1"
        ),
        "out/old.db": "2",
    }
    assert len(sent.mirror.notes) == 3


def test_a_new_database_in_wal_mode_is_the_jobs_alone_until_it_ends(real):
    sent = Sent(real).start()
    job = sqlite3.connect(sent.view / "study.db", isolation_level=None)
    sent.job("")
    job.executescript("pragma journal_mode=wal; create table trials (n); insert into trials values (5)")
    sent.job("")
    assert contents(real) == AT_FIRST
    sent.mirror.leave(follows_deletions=True)  # With the database still open, as after a kill.
    shutil.copytree(real, real.with_name("later"))
    job.close()
    with closing(sqlite3.connect(real.with_name("later") / "study.db")) as user:
        assert user.execute("select n from trials").fetchall() == [(5,)]


@pytest.mark.parametrize("follows", [False, True])
def test_a_job_that_follows_another_reads_its_model_and_is_told_of_settings_that_it_rewrote(real, follows):
    write(real, "model.ts", "conf/tuned.yaml", "conf/same.yaml")
    sent = Sent(real)
    write(real, "model.ts", "conf/tuned.yaml", "train.py", text="22")
    with job_code.watched({"id": "8", "cwd": str(real), "snapshot": sent.copy, "follows": follows}) as notes:
        assert (sent.view / "model.ts").read_text() == "22"
    assert [each.partition(".yaml")[0] for each in notes] == ["It reads conf/tuned"] * follows


def test_two_snapshots_and_a_plain_job_lose_no_line_of_one_results_file(real):
    first, second = Sent(real).start(), Sent(real).start()
    for turn in range(4):
        # At first each makes the file, before it sees the others'.
        for name, folder in (("a", first.view), ("b", second.view), ("c", real)):
            shell(folder, f"echo {name}{turn} >>results.csv")
        for each in (first, second, first):
            each.job("")
    first.end()
    found = {path: text.split() for path, text in second.end().items() if path.startswith("results")}
    assert sorted(line for lines in found.values() for line in lines) == [
        a + b for a in "abc" for b in "0123"
    ]
    assert len(found["results.csv"]) == 10


def test_two_jobs_that_keep_writing_one_new_log_do_not_take_its_name_from_each_other_for_ever(real):
    both = Sent(real).start(), Sent(real).start()
    with open(both[0].view / "log", "ab", 0) as first, open(both[1].view / "log", "ab", 0) as second:
        for sent, log, mark in [*zip(both, (first, second), (b"a", b"b"), strict=False)] * 5:
            log.write(mark)
            sent.mirror.step()
    both[0].end()
    assert both[1].end() == {**AT_FIRST, "log": "bbbbb", "log.before-job-7": "aaaaa"}


def test_a_project_that_its_owner_moves_meanwhile_loses_no_file(real):
    sent = Sent(real).start()
    sent.job("printf 2 >out/2.pt")
    moved = real.rename(real.with_name("moved"))
    sent.job("printf 3 >out/3.pt")
    assert (sent.end(), contents(moved)) == ({"out/3.pt": "3"}, {**AT_FIRST, "out/2.pt": "2"})


def test_a_file_that_the_job_writes_after_its_owner_deleted_it_stays(real):
    sent = Sent(real).start()
    shell(real, "rm last.pt")
    sent.job("printf 2 >last.pt")
    assert sent.end()["last.pt"] == "2"


def test_after_a_kill_at_any_point_the_next_job_finds_all_that_was_written(real, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(call):
        def counted(*arguments, **more):
            if next(calls) >= last_call:
                raise Killed
            return call(*arguments, **more)

        return counted

    written = dict.fromkeys(["o/w", "last.pt", "train.py", "new"], "2")
    expected = {**{path.replace("data", "moved"): "1" for path in AT_FIRST}, "1.pt": "1", **written}
    for last_call in itertools.count():
        calls, sent = itertools.count(), Sent(shutil.copytree(real, tmp_path / f"p{last_call}"))
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", dying(os.replace))
            sent.start()
        calls = itertools.count()
        sent.start().job(":")
        write(sent.view, "o/w", "tmp", "train.py", "new", text="2")
        for old, new in (("tmp", "last.pt"), ("out/1.pt", "1.pt"), ("data", "moved")):
            os.rename(sent.view / old, sent.view / new)
        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("link", "unlink", "replace", "rename", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            sent.end()
            break
        command_snapshot.remove(sent.folder)
        with job_code.watched({"id": "8", "cwd": str(sent.real), "command": ["true"]}):
            # What it had deleted may stay.
            assert {**contents(sent.real), "out/1.pt": "1"} == expected, last_call
        shutil.rmtree(sent.folder, ignore_errors=True)
    assert last_call > 30


@pytest.mark.parametrize("commits", ["", "on its branch", "on no branch"])
def test_git_tells_a_job_the_commit_that_was_sent_and_a_jobs_own_commit_is_kept(real, commits):
    commit = "git -c user.name=a -c user.email=a@localhost commit -qam"
    shell(real, f"git init -qb main; git add '*.py'; {commit} First; printf 2 >train.py")
    sent = Sent(real)
    shell(real, f"{commit} Second; git checkout -qb other; git gc -q")
    sent.start().job("(git log --format=%s; git branch --show-current; git diff --name-only) >seen")
    assert (real / "seen").read_text().split() == ["First", "main", "train.py"]
    sent.job("git checkout -q --detach" if commits == "on no branch" else ":")
    sent.job(f"{commit} Third" if commits else ":")
    sent.mirror.leave(follows_deletions=True)
    command_snapshot.remove(sent.folder)
    assert os.path.exists(sent.folder) == bool(commits)
    shell(real, "git fsck --no-dangling; [ $(git log -1 --format=%s main) = Second ]")


@pytest.mark.parametrize("seed", range(10))
def test_a_job_that_works_during_the_steps_leaves_what_it_would_have_with_no_snapshot(
    real, tmp_path, monkeypatch, seed
):
    """The job acts between any two of the mirror's calls."""
    plain, sent = shutil.copytree(real, tmp_path / "plain"), Sent(real).start()
    chance, serial, acting = random.Random(seed), itertools.count(), threading.Lock()

    def save(top, folder, name, text):
        write(top, f"{folder}/tmp", text=text)
        os.replace(top / folder / "tmp", top / folder / name)

    actions = [
        save,
        lambda top, folder, name, text: write(top, f"{folder}/{name}", text=text),
        lambda top, folder, name, text: os.unlink(top / folder / name),
        lambda top, folder, name, text: os.replace(top / folder / name, top / "last.pt"),
        lambda top, folder, name, text: folder != "." and shutil.rmtree(top / folder),
        lambda top, folder, name, text: folder != "." and os.rename(top / folder, top / "best"),
    ]

    def after_an_action(call, *arguments, **more):
        if chance.random() < 0.1 and acting.acquire(blocking=False):
            action, *place = map(chance.choice, (actions, [".", "out", "best", "new"], ["1.pt", "last.pt"]))
            text = str(next(serial))
            for top in (plain, sent.view):
                with suppress(OSError):
                    action(top, *place, text)
            acting.release()
        return call(*arguments, **more)

    with monkeypatch.context() as patch:
        for name in ("lstat", "listdir", "link", "replace", "unlink", "mkdir", "rmdir"):
            patch.setattr(os, name, partial(after_an_action, getattr(os, name)))
        for _ in range(30):
            sent.mirror.step()
    assert (sent.end(), sent.mirror.notes) == (contents(plain), [])


def test_tasks_share_a_snapshot_and_the_last_tidies(real, monkeypatch):
    monkeypatch.setattr(snapshot_job, "STEP_EVERY_S", 0.01)
    sent = Sent(real)
    with SnapshotInUse(sent.copy, "7_0"):
        with SnapshotInUse(sent.copy, "7_1"):
            write(sent.view, "runs/1")
        snapshot_job.finish_for_killed_jobs(sent.folder, "8")
        assert contents(real) == contents(sent.view) == {**AT_FIRST, "runs/1": "1"}
        write(sent.view, "runs/0")
        while not (real / "runs/0").exists():
            time.sleep(0.01)
    assert contents(sent.view) == CODE


@pytest.mark.parametrize(
    "harm", ["rm train.py", "touch -r train.py ../t; : >train.py; touch -r ../t train.py", "rm ../sent.json"]
)
def test_no_job_runs_on_a_damaged_snapshot_and_the_real_code_is_not_harmed(real, harm):
    shell((sent := Sent(real)).view, harm)
    with pytest.raises(snapshot.Unusable, match="Send the job anew"):
        SnapshotInUse(sent.copy, "7")
    assert contents(real) == AT_FIRST


def test_removing_a_snapshot_that_is_in_use_deletes_no_real_file(real):
    sent = Sent(real).start()
    shell(sent.view, "rm -r ./*")
    sent.mirror.step()
    shell(sent.folder, "rm -r code")
    sent.mirror.step()
    sent.mirror.step()
    assert contents(real) == AT_FIRST


@pytest.mark.parametrize("ends", [False, True])
def test_nor_does_a_slow_removal_that_begins_with_the_data(real, monkeypatch, ends):
    sent = Sent(real).start()
    rest = ["last.pt", "out/1.pt", "net/__init__.py", "train.py"]
    monkeypatch.setattr(snapshot_mirror.time, "sleep", lambda _: (sent.view / rest.pop(0)).unlink())
    while len(rest) > 2 * ends:
        (sent.view / rest.pop(0)).unlink()
        sent.end() if ends else sent.mirror.step()
    assert contents(real) == AT_FIRST


def test_old_snapshots_that_no_job_refers_to_are_removed_but_for_what_a_job_left_in_them(real, monkeypatch):
    used, unused, written, new = (Sent(real) for _ in range(4))
    write(written.view, "result.txt", "net/__init__.py", "__pycache__/train.pyc", text="22")
    for each in (used, unused, written):
        os.utime(each.folder, (0, 0))
    # Another image may have the home at another path.
    answers = [{"jobs": [{"snapshot": None}, {"snapshot": {"copy": f"/elsewhere{used.copy}"}}]}]
    monkeypatch.setattr(command_snapshot, "route", str)
    monkeypatch.setattr(command_snapshot, "call", lambda *_: answers.pop())
    for _ in range(2):
        command_snapshot.code_keys(str(real), ["python"], as_snapshot=False)
    assert (contents(used.view), contents(new.view), os.path.exists(unused.folder)) == (CODE, CODE, False)
    assert contents(written.view) == {"result.txt": "22", "net/__init__.py": "22"}


def test_too_much_code_is_refused_before_any_is_copied(real, tmp_path, monkeypatch):
    write(real, "net/table.py")
    os.truncate(real / "net/table.py", 101 * 2**20)
    with pytest.raises(Failure, match=r"20,000 files of code and 100 MB.* as in net/table\.py"):
        Sent(real)
    (real / "net/table.py").unlink()
    monkeypatch.setattr(command_snapshot, "MOST_FILES", 1)
    with pytest.raises(Failure, match=r"as in net\."):
        Sent(real)
    assert os.listdir(tmp_path) == ["p"]
