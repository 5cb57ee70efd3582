import pytest
from running import empty_server

pytest.register_assert_rewrite("browsing")
from browsing import Tab, chromium, load_samples  # noqa: E402


# Playwright's event loop must be gone before the tests of other folders start their own.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with empty_server(tmp_path_factory.mktemp("console")) as server:
        load_samples(server)
        yield server


@pytest.fixture
def tab(browser, server):
    tab = Tab(browser, server.url)
    yield tab
    tab.check()
    tab.context.close()
