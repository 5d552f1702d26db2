import pytest

from ..stack.conftest import browser, log_in  # noqa: F401 (fixtures)

pytest.register_assert_rewrite("tests.guest.cases")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "guest":
            item.add_marker(pytest.mark.timeout(3600))
