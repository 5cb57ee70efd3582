"""Searches that rank by more than one dense vector. Their members have the names that REST gives them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from numpy.typing import ArrayLike

from . import _columns as columns
from ._bags import Bags
from ._multi import Ragged, as_matrices, is_ragged, write_multivector
from ._options import QueryOptions, WithPayload, as_count, write_options, write_with_payload
from ._schema import Message, enum_number, pb
from ._sparse import SparseLike, SparseRows, as_sparse_rows, write_floats, write_sparse
from .errors import refuse

Example = int | str | ArrayLike | SparseLike


class Recommend(TypedDict, total=False):
    """Examples are ids, or vectors of the kind that the field has."""

    positive: Sequence[Example]
    negative: Sequence[Example]
    strategy: Literal["average_vector", "best_score", "sum_scores"]


class Ranking(TypedDict, total=False):
    """What a search may rank by, besides a dense vector. A member that is None counts as left out."""

    multivector: ArrayLike | Ragged | None
    text: str | Iterable[str] | None
    text_key: str | None
    corpus: columns.Filter | None
    sparse: SparseLike | SparseRows | None
    sparse_field: str | None
    like: Mapping[str, Any] | None
    recommend: Recommend | None
    order_by: str | None
    descending: bool | None
    prefetch: Sequence["Prefetch"] | None
    fusion: Literal["rrf", "dbsf"] | None
    weights: Sequence[float] | None
    rrf_k: int | None
    formula: Mapping[str, Any] | str | float | None
    defaults: Mapping[str, Any] | None
    diversity: float | None
    candidates: int | None


class Prefetch(Ranking, QueryOptions, total=False):
    """A search whose hits another one ranks or fuses."""

    vector: ArrayLike | None
    field: str


class GroupSearch(Ranking, QueryOptions, total=False):
    """The other keywords of `search_groups`."""

    field: str
    with_payload: WithPayload


def spread(rows: Any, ranking: Mapping[str, Any]) -> tuple[list[dict[str, Any]], bool]:
    """The members of each query, and whether there is only one. What is given once goes with them all."""
    members = {"vector": rows, **ranking}
    listed = {} if rows is None or rows.ndim == 1 else {"vector": rows}
    if is_ragged(members.get("multivector")):
        listed["multivector"] = as_matrices("multivector", members["multivector"])
    if not isinstance(members.get("sparse"), Mapping | str | None):
        listed["sparse"] = as_sparse_rows(members["sparse"])
    if not isinstance(members.get("text"), str | None):
        listed["text"] = list(members["text"])
    counts = {name: len(values) for name, values in listed.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"a batch needs as many of each, and has {counts}")
    each = [{**members, **dict(zip(listed, own, strict=True))} for own in zip(*listed.values(), strict=True)]
    return (each, False) if listed else ([members], True)


def write_search(members: Mapping[str, Any], options: Message = None) -> Message:
    """`options` is a SearchOptions. Without it, the options are among the members."""
    given = {name: value for name, value in members.items() if value is not None}
    if options is None:
        own = {name: given.pop(name, None) for name in QueryOptions.__annotations__}
        own |= {"k": 10 if own["k"] is None else own["k"], "offset": own["offset"] or 0}
        payload = write_with_payload(given.pop("with_payload", False))
        options = write_options(own, field=given.pop("field", ""), **payload)
    if unknown := given.keys() - _WRITERS.keys():
        raise TypeError(f"a search has no member {min(unknown)!r}")
    shared = {field.name: value for field, value in options.ListFields()} | {
        "with_payload": options.with_payload
    }
    return pb.SearchRequest(**shared, **{name: _WRITERS[name](value) for name, value in given.items()})


def _as_text(text: object) -> str:
    if not isinstance(text, str):
        raise refuse("text", text, "a string")
    return text


def _write_vector(vector: ArrayLike) -> bytes:
    row = columns.as_rows("vector", vector)
    if row.ndim != 1:
        raise ValueError(f"`vector` must be one vector, and has the shape {row.shape}")
    return write_floats(row)


def _write_example(example: Any) -> Message:
    if isinstance(example, Mapping):
        return pb.Example(sparse=write_sparse(example))
    if isinstance(example, str) or not hasattr(example, "__len__"):
        id = columns.as_ids([example]).tolist()[0]
        return pb.Example(id=pb.PointId(text=id) if isinstance(id, str) else pb.PointId(int=id))
    rows = columns.as_rows("recommend", example)
    dimension = rows.shape[1] if rows.ndim == 2 else 0
    return pb.Example(vector=pb.Vector(values=write_floats(rows.reshape(-1)), dimension=dimension))


def _write_recommend(
    positive: Sequence[Example] = (), negative: Sequence[Example] = (), strategy: str = "average_vector"
) -> Message:
    if isinstance(positive, str) or isinstance(negative, str):
        raise refuse("recommend", "", "lists of examples")
    return pb.Recommend(
        positive=map(_write_example, positive),
        negative=map(_write_example, negative),
        strategy=enum_number("Strategy", "strategy", strategy),
    )


def _write_like(ids: Any, weights: Any = None, mode: Any = "mean", missing: Any = "error") -> Message:
    return pb.Bag(**Bags(columns.as_ids(ids), None, weights, mode, missing).members(slice(0, 1)))


def _write_formula(formula: Any) -> Any:
    """A string is a variable, and not JSON text."""
    return columns.write_json("formula", formula if isinstance(formula, Mapping) else {"sum": [formula]})


_WRITERS: dict[str, Any] = {
    "vector": _write_vector,
    "multivector": write_multivector,
    "text": _as_text,
    "text_key": str,
    "corpus": lambda corpus: columns.write_json("corpus", corpus),
    "sparse": write_sparse,
    "sparse_field": str,
    "like": lambda bag: _write_like(**bag),
    "recommend": lambda examples: _write_recommend(**examples),
    "order_by": str,
    "descending": bool,
    "prefetch": lambda searches: [write_search(search) for search in searches],
    "fusion": lambda method: enum_number("Fusion", "fusion", method),
    "weights": write_floats,
    "rrf_k": lambda k: as_count("rrf_k", k),
    "formula": _write_formula,
    "defaults": lambda defaults: columns.write_json("defaults", defaults),
    "diversity": float,
    "candidates": lambda count: as_count("candidates", count),
}
