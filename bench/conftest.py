import os

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "needs_binary: runs the server that TRUENEAR_BINARY names")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("needs_binary") and "TRUENEAR_BINARY" not in os.environ:
        pytest.skip("TRUENEAR_BINARY is not set")
