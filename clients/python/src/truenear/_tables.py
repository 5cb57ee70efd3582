"""Points and hits as an Arrow table or a pandas DataFrame. Each package is imported only when asked for."""

import importlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ID = "id"
_PAYLOAD = "payload"
# Every key takes a cell in every row, so keys that are really data, such as ids, would exhaust the memory.
_KEYS_MAX = 1024
_NONE = type(None)
_to_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Columns:
    """What both kinds of table are made from, by the names that `truenear export` gives them."""

    def __init__(self, points: Any, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        """`before` and `after` are arrays that stand on either side of the ids."""
        self.arrays: dict[str, NDArray[Any]] = {**before, _ID: points.ids, **after}
        self.matrices = {f"vectors.{field}": rows for field, rows in points.named_vectors.items()}
        if points.vectors is not None:
            self.matrices = {"vector": points.vectors, **self.matrices}
        self.ragged = {
            f"vectors.{field}" if field else "vector": it for field, it in points.multivectors.items()
        }
        self.sparse = {f"sparse.{field}": rows for field, rows in points.sparse.items()}
        self.payloads: list[dict[str, Any]] | None = points.payloads

    def to_arrow(self, expand_payload: bool) -> Any:
        arrow = _need("pyarrow", "to_arrow")
        table = {
            name: _arrow_values(arrow, values.tolist()) if values.dtype == object else arrow.array(values)
            for name, values in self.arrays.items()
        }
        for name, rows in self.matrices.items():
            is_missing = np.isnan(rows[:, 0])
            mask = {"mask": arrow.array(is_missing)} if is_missing.any() else {}
            table[name] = arrow.FixedSizeListArray.from_arrays(rows.reshape(-1), rows.shape[1], **mask)
        for name, matrices in self.ragged.items():
            present = [rows for rows in matrices if rows is not None]
            vectors = arrow.FixedSizeListArray.from_arrays(
                np.concatenate(present).reshape(-1), present[0].shape[1]
            )
            offsets = np.cumsum([0, *(0 if rows is None else len(rows) for rows in matrices)], dtype=np.int32)
            gaps = arrow.array([rows is None for rows in matrices])
            table[name] = arrow.ListArray.from_arrays(offsets, vectors, mask=gaps)
        terms = arrow.struct({"indices": arrow.list_(arrow.uint32()), "values": arrow.list_(arrow.float32())})
        for name, vectors in self.sparse.items():
            table[name] = arrow.array([None if v is None else ([*v], [*v.values()]) for v in vectors], terms)
        if expand_payload:
            table |= {name: _arrow_values(arrow, values) for name, values in self._payload_keys()}
        elif self.payloads is not None:
            table[_PAYLOAD] = arrow.array(map(_to_text, self.payloads), arrow.string())
        return arrow.table(table)

    def to_pandas(self, expand_payload: bool) -> Any:
        pandas = _need("pandas", "to_pandas")
        table: dict[str, Any] = dict(self.arrays)
        for name, rows in self.matrices.items():
            table[name] = _objects(rows)
            table[name][np.isnan(rows[:, 0])] = None
        table |= {name: _objects(vectors) for name, vectors in (self.ragged | self.sparse).items()}
        if expand_payload:
            table |= {name: _pandas_values(pandas, values) for name, values in self._payload_keys()}
        elif self.payloads is not None:
            table[_PAYLOAD] = _objects(self.payloads)
        return pandas.DataFrame(table)

    def _payload_keys(self) -> Iterator[tuple[str, list[Any]]]:
        """A key whose name another column has is put under `payload.`."""
        own = {*self.arrays, *self.matrices, *self.ragged, *self.sparse}
        by_key = _by_key(self.payloads or [])
        for key, values in by_key.items():
            name = key
            while name in own or (name != key and name in by_key):
                name = f"{_PAYLOAD}.{name}"
            yield name, values


def _need(package: str, method: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{method}() needs `pip install {package}`", name=package) from error


def _objects(values: Any) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))


def _by_key(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(itertools.chain.from_iterable(objects))
    if len(keys) > _KEYS_MAX:
        raise ValueError(
            f"the payloads have {len(keys)} different keys, and a table takes {_KEYS_MAX};"
            " choose some with `with_payload`, or give `expand_payload=False`"
        )
    return {key: [one.get(key) for one in objects] for key in keys}


def _scalar_type(values: list[Any], kinds: set[type]) -> str | None:
    """NumPy's name for a type that holds each of these numbers or booleans exactly."""
    if kinds in ({bool}, {float}):
        return "bool" if bool in kinds else "float64"
    if kinds not in ({int}, {int, float}):
        return None
    integers = [value for value in values if type(value) is int]
    least, most = min(integers), max(integers)
    if float in kinds:
        return "float64" if -(2**53) <= least <= most <= 2**53 else None
    return "int64" if -(2**63) <= least <= most < 2**63 else "uint64" if 0 <= least <= most < 2**64 else None


def _arrow_type(arrow: Any, values: list[Any]) -> Any:
    """One that holds every value as it is, or None. Arrow's own guess would take True for 1.0."""
    kinds = set(map(type, values)) - {_NONE}
    if kinds <= {str}:
        return arrow.string() if kinds else arrow.null()
    if kinds == {list}:
        item = _arrow_type(arrow, [item for value in values for item in value or ()])
        return None if item is None else arrow.list_(item)
    if kinds == {dict}:
        objects = [value for value in values if value is not None]
        # Parquet has no struct without fields.
        if not 0 < len(set(itertools.chain.from_iterable(objects))) <= _KEYS_MAX:
            return None
        fields = {key: _arrow_type(arrow, members) for key, members in _by_key(objects).items()}
        return None if any(kind is None for kind in fields.values()) else arrow.struct(fields)
    scalar = _scalar_type(values, kinds)
    return None if scalar is None else arrow.from_numpy_dtype(np.dtype(scalar))


def _arrow_values(arrow: Any, values: list[Any]) -> Any:
    """Values that no one type holds become JSON text."""
    if (kind := _arrow_type(arrow, values)) is not None:
        return arrow.array(values, kind)
    return arrow.array([None if value is None else _to_text(value) for value in values], arrow.string())


def _pandas_values(pandas: Any, values: list[Any]) -> Any:
    """Integers and booleans with gaps take pandas' nullable types, so that none passes through a float."""
    kinds = set(map(type, values))
    scalar = _scalar_type(values, kinds - {_NONE})
    if scalar is None:
        return _objects(values)
    if _NONE not in kinds or scalar == "float64":
        return np.array(values, scalar)
    return pandas.array(values, {"bool": "boolean", "int64": "Int64", "uint64": "UInt64"}[scalar])
