"""The server's deferred import changes no answer, with the real jsonschema and whatever is installed beside it."""

import subprocess
import sys
from pathlib import Path

import pytest

from labpod_spawner import workspace

SERVER = Path(workspace.__file__).with_name("server")
VALIDATE = """
import sys, jsonschema
print("rfc3987_syntax" in sys.modules)
print([jsonschema.FormatChecker().conforms(text, "iri") for text in ("https://é.example/", "not an iri")])
"""


def printed(code, *folders):
    environment = {"PYTHONPATH": ":".join(map(str, folders))}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).splitlines()


def test_the_real_package_loads_at_its_first_use_and_then_checks_as_usual():
    assert printed(VALIDATE, SERVER) == ["False", "[True, False]"]


@pytest.mark.parametrize(
    ("source", "answers"),
    [
        ("import its_missing_parser", "[True, True]"),
        ("renamed = None", "[True, True]"),
        ("def is_valid_syntax(term, value): return ' ' in value", "[False, True]"),
    ],
)
def test_a_broken_or_different_package_gives_the_answers_that_it_would_anyway(tmp_path, source, answers):
    (tmp_path / "rfc3987_syntax.py").write_text(source)
    assert (
        printed(VALIDATE, SERVER, tmp_path) == ["False", printed(VALIDATE, tmp_path)[1]] == ["False", answers]
    )


def test_an_absent_package_stays_absent(tmp_path):
    (tmp_path / "jsonschema").mkdir()
    (tmp_path / "jsonschema/_format.py").write_text(
        "try:\n from rfc3987_syntax import is_valid_syntax\nexcept ImportError as error:\n print(error)"
    )
    code = "import sys; sys.path = [it for it in sys.path if 'site-packages' not in it]; import jsonschema._format"
    assert printed(code, SERVER, tmp_path) == ["No module named 'rfc3987_syntax'"]


@pytest.mark.parametrize("order", ["jsonschema, rfc3987_syntax", "rfc3987_syntax, jsonschema"])
def test_anyone_else_gets_the_real_module(tmp_path, order):
    (tmp_path / "rfc3987_syntax.py").write_text("def is_valid_syntax(term, value): pass")
    code = f"import {order}; print(rfc3987_syntax.is_valid_syntax.__module__)"
    assert printed(code, SERVER, tmp_path) == ["rfc3987_syntax"]


def test_a_child_such_as_a_kernel_defers_nothing(tmp_path):
    (tmp_path / "rfc3987_syntax.py").write_text("def is_valid_syntax(term, value): return True")
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {VALIDATE!r}])"
    assert printed(code, SERVER, tmp_path)[0] == "True"


def test_jupyterhubs_models_and_pages_load_only_for_whoever_uses_them():
    code = """
import sys, jupyterhub.log, jupyterhub.services.auth as auth
print("sqlalchemy" in sys.modules, auth.check_scopes("access:servers!server=a/", ["access:servers!user=a"]))
from jupyterhub import orm, roles, scopes
print(roles.func.count(), scopes.sa.inspect(orm.User).class_.__name__)
from jupyterhub.handlers.pages import HealthCheckHandler
print(orm.User.__tablename__, HealthCheckHandler.__module__, "alembic" in sys.modules)
"""
    allowed = "{'access:servers!server=a/'}"
    assert printed(code, SERVER) == [
        f"False {allowed}",
        "count(*) User",
        "users jupyterhub.handlers.pages True",
    ]


@pytest.mark.parametrize("package", ["httpx", "httpx2"])
def test_the_extension_managers_client_is_made_once_at_its_first_use(tmp_path, package):
    (tmp_path / "jupyterlab/extensions").mkdir(parents=True)
    (tmp_path / "jupyterlab/extensions/pypi.py").write_text(
        f"import {package}\nprint({package}.__version__)\nclient = {package}.AsyncClient(mounts=7)"
    )
    (tmp_path / f"{package}.py").write_text(
        "__version__ = '1'\nclass AsyncClient:\n def __init__(self, mounts): self.mounts = mounts; print('made')"
    )
    code = "from jupyterlab.extensions.pypi import client; print('up'); print(client.mounts, client.mounts)"
    assert printed(code, SERVER, tmp_path) == ["1", "up", "made", "7 7"]


def test_garbage_is_collected_as_usual_after_the_first_time():
    code = "import gc; kept = [[] for _ in range(500_000)]; print(gc.get_threshold(), gc.callbacks)"
    assert printed(code, SERVER) == printed(code)
