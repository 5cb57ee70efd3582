"""A scroll that goes on to its last page."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, TypeVar

from ._columns import Filter
from ._options import WithPayload, as_count
from ._plan import CollectionHandle, Plan, call
from ._reads import read_points, scroll_request
from ._schema import Message
from .results import Point, Points


class _Pages:
    def __init__(self, collection: CollectionHandle, request: Message) -> None:
        self._collection, self._request = collection, request

    def _run(self, plan: Plan[Points]) -> Any:
        return self._collection._transport.run(plan, self._collection._timeout)

    def _ask(self, cursor: str | None) -> Plan[Message]:
        request = type(self._request)(cursor=cursor)
        request.MergeFrom(self._request)
        return (yield call("Scroll", request))

    def _page(self, cursor: str | None) -> Plan[Points]:
        reply = yield from self._ask(cursor)
        return read_points([reply.packed], self._request.with_payload, reply.cursor or None)

    def _all(self) -> Plan[Points]:
        replies = [(yield from self._ask(None))]
        while replies[-1].cursor:
            replies.append((yield from self._ask(replies[-1].cursor)))
        return read_points([reply.packed for reply in replies], self._request.with_payload)


class Scroll(_Pages):
    """Iterating gives each point, and fetches a page when it is needed. Each use starts afresh."""

    def pages(self) -> Iterator[Points]:
        page = self._run(self._page(None))
        yield page
        while page.cursor:
            page = self._run(self._page(page.cursor))
            yield page

    def __iter__(self) -> Iterator[Point]:
        return (point for page in self.pages() for point in page)

    def collect(self) -> Points:
        """All the pages as one."""
        points: Points = self._run(self._all())
        return points

    def to_arrow(self, *, expand_payload: bool = True) -> Any:
        return self.collect().to_arrow(expand_payload=expand_payload)

    def to_pandas(self, *, expand_payload: bool = True) -> Any:
        return self.collect().to_pandas(expand_payload=expand_payload)


class AsyncScroll(_Pages):
    """As Scroll, with `async for`."""

    async def pages(self) -> AsyncIterator[Points]:
        page = await self._run(self._page(None))
        yield page
        while page.cursor:
            page = await self._run(self._page(page.cursor))
            yield page

    def __aiter__(self) -> AsyncIterator[Point]:
        return (point async for page in self.pages() for point in page)

    async def collect(self) -> Points:
        points: Points = await self._run(self._all())
        return points

    async def to_arrow(self, *, expand_payload: bool = True) -> Any:
        return (await self.collect()).to_arrow(expand_payload=expand_payload)

    async def to_pandas(self, *, expand_payload: bool = True) -> Any:
        return (await self.collect()).to_pandas(expand_payload=expand_payload)


S = TypeVar("S", Scroll, AsyncScroll)


class Scrolling(CollectionHandle, Generic[S]):
    """Gives a collection `scroll_all`, which is not awaited even in the async client."""

    _scroll: type[S]

    def scroll_all(
        self,
        *,
        filter: Filter | None = None,
        page_size: int = 8192,
        order_by: str | None = None,
        descending: bool = False,
        with_payload: WithPayload = True,
        with_vector: bool = False,
    ) -> S:
        """Every point that passes the filter, in the order of `scroll`. It fetches nothing until used."""
        limit = as_count("page_size", page_size)
        request = scroll_request(
            self.name, filter, limit, None, order_by, descending, with_payload, with_vector
        )
        return self._scroll(self, request)
