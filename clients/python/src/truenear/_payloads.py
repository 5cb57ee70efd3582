"""The payloads of a write, from dicts or from the columns of a DataFrame."""

from collections import Counter
from collections.abc import Iterable, Mapping
from json.encoder import encode_basestring
from typing import Any, Protocol

from . import _frames as frames
from ._json import UnfitError, time_texts, to_json, write_key, write_value
from .errors import refuse

# Rows whose cells are held as Python objects at once.
_BLOCK_ROWS = 1 << 14
_SCALARS = {int, float, bool, type(None)}


class Frame(Protocol):
    """A DataFrame of pandas or Polars, or a Table or RecordBatch of Arrow."""

    @property
    def columns(self) -> Any: ...


Payloads = Iterable[Mapping[str, Any] | None] | Frame


def write_payloads(payloads: Any) -> list[bytes]:
    """A JSON object for each row. What is missing, such as NaN or NaT, becomes null."""
    if frames.is_frame(payloads):
        blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(payloads), _BLOCK_ROWS))
        return [text for rows in blocks for text in _write_block(payloads, rows)]
    if isinstance(payloads, Mapping | str):
        raise refuse("payloads", payloads, "a DataFrame, or a list with a dict for each id")
    listed = frames.values_of(payloads) if frames.is_column(payloads) else payloads
    return [_write_row(at, payload) for at, payload in enumerate(listed)]


def _write_row(at: int, payload: Any) -> bytes:
    if not isinstance(payload, dict | Mapping):
        if frames.is_missing(payload):
            return b"{}"
        raise TypeError(f"row {at} of `payloads` must be a dict, not {type(payload).__name__}")
    try:
        return to_json(payload, True).encode()
    except UnfitError as error:
        raise error.located(f"row {at} of `payloads`") from None


def _write_block(frame: Any, rows: slice) -> list[bytes]:
    """Encodes a column at a time, since its cells are mostly of one type."""
    columns = list(frames.named_columns(frame, rows))
    if not columns:
        return [b"{}"] * len(range(len(frame))[rows])
    try:
        keys = [write_key(name) for name, _ in columns]
    except UnfitError as error:
        raise error.located("the names of the columns of `payloads`") from None
    [(commonest, uses)] = Counter(keys).most_common(1)
    if uses > 1:
        raise ValueError(f"`payloads` has {uses} columns named {commonest}")
    template = "{" + ",".join(key.replace("%", "%%") + ":%s" for key in keys) + "}"
    cells = [_write_column(name, column, rows.start) for name, column in columns]
    return [(template % row).encode() for row in zip(*cells, strict=True)]


def _write_column(name: Any, column: Any, first_row: int) -> list[str]:
    if times := frames.times_of(column):
        return ["null" if text == "NaT" else f'"{text}"' for text in time_texts(*times)]
    values = frames.values_of(column)
    kinds = set(map(type, values))
    try:
        if kinds <= _SCALARS:
            return to_json([value if value == value else None for value in values], True)[1:-1].split(",")
        if kinds == {str}:
            texts = list(map(encode_basestring, values))
            "".join(texts).encode()
            return texts
    except (UnfitError, UnicodeEncodeError):
        pass  # The loop below finds its row.
    write = to_json if kinds & {dict, list} else write_value
    texts = []
    try:
        for value in values:
            texts.append(write(value, True))
    except UnfitError as error:
        error.keys.append(f".{name}")
        raise error.located(f"row {first_row + len(texts)} of `payloads`") from None
    return texts
