"""The options of a search."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ._columns import Filter, IdsLike, as_ids, write_ids, write_json
from ._schema import Message, pb
from .errors import refuse

# All of each payload or none, some keys, or a dict with one list of keys to `include` or `exclude`.
WithPayload = bool | Sequence[str] | Mapping[str, Sequence[str]]


class QueryOptions(TypedDict, total=False):
    """What one query of a search may set for itself."""

    k: int
    offset: int
    filter: Filter | None
    exclude: IdsLike | None
    threshold: float | None
    probes: int | None
    recall: float | None


def as_count(argument: str, value: Any, bits: int = 32) -> int:
    count = operator.index(value)
    if not 0 <= count < 1 << bits:
        raise ValueError(f"`{argument}` is {count}, which is out of range")
    return count


def write_with_payload(wanted: WithPayload) -> dict[str, Any]:
    """The members `with_payload` and `payload_keys` of a request."""
    if not isinstance(wanted, Sequence | Mapping):
        return {"with_payload": bool(wanted)}
    lists = wanted if isinstance(wanted, Mapping) else {"include": wanted}
    keys = lists.get("include", lists.get("exclude"))
    if len(lists) != 1 or keys is None or isinstance(keys, str):
        raise refuse("with_payload", wanted, "a bool, a list of keys, or a dict with `include` or `exclude`")
    return {"with_payload": True, "payload_keys": pb.PayloadKeys(keys=keys, exclude="exclude" in lists)}


def write_options(options: Mapping[str, Any], **rest: Any) -> Message:
    if unknown := options.keys() - QueryOptions.__annotations__.keys():
        raise ValueError(
            f"a query has no option {min(unknown)!r}; it has {', '.join(QueryOptions.__annotations__)}"
        )
    exclude, threshold, probes = options["exclude"], options["threshold"], options["probes"]
    return pb.SearchOptions(
        k=as_count("k", options["k"]),
        offset=as_count("offset", options["offset"]),
        filter=write_json("filter", options["filter"]),
        exclude=None if exclude is None else write_ids(as_ids(exclude)),
        threshold=None if threshold is None else float(threshold),
        probes=None if probes is None else as_count("probes", probes),
        recall=None if options["recall"] is None else float(options["recall"]),
        **rest,
    )
