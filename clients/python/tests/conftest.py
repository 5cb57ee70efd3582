import asyncio
import inspect
import itertools

import pytest
from servers import WRITER, serving

import truenear

NAMES = (f"c{number}" for number in itertools.count())


class Awaited:
    """An async client or collection that looks like a blocking one, so that each test serves both."""

    def __init__(self, inner, loop):
        self._inner, self._loop = inner, loop

    def __getattr__(self, name):
        member = getattr(self._inner, name)

        def method(*args, **kwargs):
            answer = member(*args, **kwargs)
            if inspect.iscoroutine(answer):
                answer = self._loop.run_until_complete(answer)
            is_handle = isinstance(answer, truenear.AsyncClient | truenear.AsyncCollection)
            return Awaited(answer, self._loop) if is_handle else answer

        return method if callable(member) else member


@pytest.fixture(scope="session")
def server():
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def loop():
    own = asyncio.new_event_loop()
    yield own
    own.close()


@pytest.fixture(params=["blocking", "async"])
def connect(request, loop):
    opened = []

    def open_client(address, **options):
        options = {"api_key": WRITER, **options}
        if request.param == "blocking":
            opened.append(truenear.Client(address, **options))
        else:
            opened.append(Awaited(truenear.AsyncClient(address, **options), loop))
        return opened[-1]

    yield open_client
    for client in opened:
        client.close()


@pytest.fixture
def client(connect, server):
    return connect(server.tcp)


@pytest.fixture
def name():
    return next(NAMES)


@pytest.fixture
def line(client, name):
    """Under l2, points 0 to 9 lie at [id, 0]."""
    collection = client.create_collection(name, 2, "l2")
    collection.upsert(
        range(10), [[n, 0] for n in range(10)], [{"n": n, "even": n % 2 == 0} for n in range(10)]
    )
    return collection
