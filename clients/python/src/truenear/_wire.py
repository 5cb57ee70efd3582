"""Packed arrays as protobuf lays them out, read and written by NumPy rather than element by element."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Buffers = list[bytes | memoryview]
_GROUP_SHIFTS = np.arange(0, 35, 7)


def read_varints(packed: bytes) -> NDArray[np.int64]:
    data = np.frombuffer(packed, np.uint8).astype(np.int64)
    ends = np.flatnonzero(data < 0x80)
    if len(ends) == len(data):
        return data
    starts = np.concatenate(([0], ends[:-1] + 1))
    places = np.arange(len(data)) - np.repeat(starts, ends + 1 - starts)
    return np.add.reduceat((data & 0x7F) << 7 * places, starts)


def write_varints(values: ArrayLike) -> bytes:
    """Encodes numbers below 2^32."""
    rest = np.asarray(values, np.int64)[:, None] >> _GROUP_SHIFTS
    groups = (rest & 0x7F | (rest > 0x7F) << 7).astype(np.uint8)
    return bytes(groups[(rest > 0) | (_GROUP_SHIFTS == 0)].tobytes())


def nest(message_type: Any, field: str, content: Buffers) -> Buffers:
    """Encodes a length-delimited field without copying its content, which protobuf would copy three times."""
    head = bytearray()
    for number in (message_type.DESCRIPTOR.fields_by_name[field].number << 3 | 2, sum(map(len, content))):
        while number > 0x7F:
            head.append(number & 0x7F | 0x80)
            number >>= 7
        head.append(number)
    return [bytes(head), *content]


@functools.cache
def keep_request_memory() -> None:
    """Makes glibc reuse the memory of large requests, so that each search need not fault new pages in.

    glibc maps and unmaps every large block, until a block at least as large has been freed once.
    """
    np.empty(16 << 20, np.uint8)


def split(count: int, most: int, *budgets: tuple[ArrayLike, int]) -> Iterator[slice]:
    """Cuts items into runs of at most `most`, or gives one empty run if there are none.

    Each budget is the cost of every item, or one cost for all, and what a run may spend. An item that is over
    a budget by itself stands alone.
    """
    totals = []
    for cost, allowed in budgets:
        if isinstance(cost, int):
            most = min(most, allowed // max(cost, 1))
        else:
            totals.append((np.concatenate(([0], np.cumsum(cost, dtype=np.int64))), allowed))
    start = 0
    while True:
        ends = [int(np.searchsorted(sums, sums[start] + allowed, "right")) - 1 for sums, allowed in totals]
        stop = min(max(min([start + most, *ends]), start + 1), count)
        yield slice(start, stop)
        if stop == count:
            return
        start = stop
