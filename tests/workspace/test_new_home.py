"""What a new home gets from its image, and which of a home's files a failed start may blame."""

import os
import shutil

import pytest

from labpod_spawner.workspace import home


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_what_is_missing_is_copied_and_nothing_into_a_mount(tmp_path):
    image, target = tmp_path / "image", tmp_path / "home"
    write(image, {".bashrc": "image", "bin/run": "image", "team/notes": "image", "linked/file": "image"})
    (image / "bin/run").chmod(0o755)
    (image / "bin").chmod(0o555)
    (image / "data").symlink_to("/data")
    os.mkfifo(image / "pipe")
    write(target, {".bashrc": "mine", "team/theirs": ""})
    (target / "linked").symlink_to("team")

    archive = shutil.make_archive(str(tmp_path / "image"), "tar", image)
    home.unpack_missing(archive, str(target), {str(target), str(target / "team")})
    assert sorted(os.listdir(target)) == [".bashrc", "bin", "data", "linked", "team"]
    assert ((target / ".bashrc").read_text(), os.listdir(target / "team")) == ("mine", ["theirs"])
    assert [(target / name).stat().st_mode & 0o700 for name in ("bin", "bin/run")] == [0o700, 0o700]
    assert os.readlink(target / "data") == "/data"


@pytest.mark.parametrize(
    ("ending", "text", "is_blamed"),
    [
        ("py", "", False),
        (
            "py",
            "# Settings for jupyter-server.\n\nc = get_config()  #noqa\n\n# c.ServerApp.port = 0\n",
            False,
        ),
        ("json", " {}\n", False),
        ("py~", "c.ServerApp.port = 1", False),
        ("py", "c = get_config()\nc.ServerApp.port = 1", True),
        ("py", "# A comment\n  not Python", True),
        ("py", "\0", True),
        ("json", '{"ServerApp": {"port": 1}}', True),
        ("json", "{", True),
    ],
)
def test_a_file_that_sets_nothing_is_not_blamed(tmp_path, ending, text, is_blamed):
    name = f".jupyter/jupyter_server_config.{ending}"
    write(tmp_path, {name: text})
    assert (f"~/{name}" in home.read_by_the_server(str(tmp_path))) == is_blamed


def test_a_pipe_in_place_of_the_settings_is_blamed_and_not_read(tmp_path):
    (tmp_path / ".jupyter").mkdir()
    os.mkfifo(tmp_path / ".jupyter/jupyter_server_config.py")
    assert "~/.jupyter/jupyter_server_config.py" in home.read_by_the_server(str(tmp_path))
