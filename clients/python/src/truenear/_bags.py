"""Bags of stored vectors: pooled and returned, or pooled and searched with."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._columns import (
    IDS_MAX,
    REQUEST_BYTES_MAX,
    IdsLike,
    as_ids,
    id_bytes,
    read_matrix,
    require_order,
    write_ids,
)
from ._plan import Call, Calls, CollectionHandle, Plan
from ._schema import Message, enum_number, pb
from ._wire import read_varints, split, write_varints
from .results import Floats

BagsLike = IdsLike | Iterable[IdsLike]
WeightsLike = ArrayLike | Iterable[ArrayLike]
Missing = Literal["error", "skip"]

# At the greatest dimension, this many fill most of a reply.
_POOLED_ROWS_MAX = 4000


class Bags:
    """The ids of all bags end to end, with their weights."""

    def __init__(
        self, bags: Any, lengths: ArrayLike | None, weights: Any, mode: str, missing: Missing
    ) -> None:
        self.reduction = {
            "mode": enum_number("PoolMode", "mode", mode),
            "missing": enum_number("Missing", "missing", missing),
        }
        is_positional = weights is not None or lengths is not None or mode == "concat"
        if is_positional or (isinstance(bags, set | frozenset) and _is_nested(list(bags))):
            require_order("bags", bags)
        if hasattr(bags, "__array__"):
            bags = np.asarray(bags)
        elif isinstance(bags, Iterable) and not isinstance(bags, str):
            bags = list(bags)
        self.is_single = False
        if lengths is not None:
            self.ids, self.lengths = as_ids(bags), np.asarray(lengths)
        elif isinstance(bags, np.ndarray) and bags.ndim == 2:
            self.ids, self.lengths = as_ids(bags.reshape(-1)), np.full(len(bags), bags.shape[1])
        elif _is_nested(bags):
            for bag in bags if is_positional else ():
                require_order("bags", bag)
            each = [as_ids(bag) for bag in bags]
            self.ids, self.lengths = np.concatenate(each), np.array([len(bag) for bag in each])
        else:
            self.ids = as_ids(bags)
            self.lengths, self.is_single = np.array([len(self.ids)]), True
        is_whole = self.lengths.ndim == 1 and (self.lengths.dtype.kind in "iu" or len(self.lengths) == 0)
        if not is_whole or (self.lengths < 0).any() or self.lengths.sum() != len(self.ids):
            raise ValueError(f"`lengths` must be counts that add up to the {len(self.ids)} ids")
        self.lengths = self.lengths.astype(np.int64)
        self.starts = np.concatenate(([0], np.cumsum(self.lengths)))
        self.weights = None if weights is None else self._flatten(weights)

    def _flatten(self, weights: Any) -> NDArray[np.float32]:
        if _is_nested(weights):
            is_array = isinstance(weights, np.ndarray) and weights.ndim == 2
            lengths = np.full(len(weights), weights.shape[1]) if is_array else [len(bag) for bag in weights]
            if not np.array_equal(lengths, self.lengths):
                raise ValueError("`weights` must have the shape of the bags")
            weights = weights if is_array else np.concatenate(weights)
        flat = np.asarray(weights, "<f4").reshape(-1)
        if len(flat) != len(self.ids):
            raise ValueError(f"there are {len(flat)} weights for {len(self.ids)} ids")
        return flat

    def __len__(self) -> int:
        return len(self.lengths)

    def request_bytes(self) -> NDArray[np.int64]:
        """An upper bound on the bytes that each bag takes in a message."""
        sums = np.concatenate(([0], np.cumsum(np.broadcast_to(id_bytes(self.ids), len(self.ids)) + 4)))
        return np.diff(sums[self.starts]) + 32

    def members(self, part: slice) -> dict[str, Message]:
        span = slice(self.starts[part.start], self.starts[part.stop])
        weights = b"" if self.weights is None else self.weights[span].tobytes()
        return {"ids": write_ids(self.ids[span]), "weights": weights, **self.reduction}


def _is_nested(values: Any) -> bool:
    first = (
        values[0]
        if isinstance(values, list | tuple | np.ndarray) and np.iterable(values) and len(values)
        else 0
    )
    return np.iterable(first) and not isinstance(first, str)


def pool(
    self: CollectionHandle,
    bags: BagsLike,
    *,
    lengths: ArrayLike | None = None,
    weights: WeightsLike | None = None,
    mode: Literal["mean", "sum", "concat"] = "mean",
    missing: Missing = "error",
    field: str = "",
) -> Plan[Floats]:
    """Reduces each bag of stored vectors to one row.

    `bags` is a matrix of ids, a list of lists, or flat ids with `lengths`. Flat ids alone are one bag, and
    give one vector. Under "concat", rows shorter than the longest are padded with NaN.
    """
    given = Bags(bags, lengths, weights, mode, missing)
    rows = given.lengths if mode == "concat" else 1
    budgets = (given.request_bytes(), REQUEST_BYTES_MAX), (given.lengths, IDS_MAX), (rows, _POOLED_ROWS_MAX)

    def calls() -> Iterator[Call]:
        for part in split(len(given), _POOLED_ROWS_MAX, *budgets):
            packed = pb.PackedBags(lengths=write_varints(given.lengths[part]), **given.members(part))
            request = pb.PoolRequest(collection=self.name, packed=packed, field=field)
            yield Call("Pool", [request.SerializeToString()], first=part.start)

    replies = yield Calls(calls())
    pooled = np.concatenate([read_matrix(reply.vectors) for reply in replies])
    if mode == "concat":
        counts = np.concatenate([read_varints(reply.counts) for reply in replies])
        is_held = np.arange(counts.max(initial=0)) < counts[:, None]
        padded = np.full((*is_held.shape, pooled.shape[1]), np.nan, np.float32)
        padded[is_held] = pooled
        pooled = padded.reshape(len(counts), is_held.shape[1] * pooled.shape[1])
    return pooled.reshape(-1) if given.is_single else pooled
