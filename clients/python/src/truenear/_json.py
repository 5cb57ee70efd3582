"""Python's values as JSON, with errors that say where a value lies."""

import datetime
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from ._frames import is_cell, is_column, is_missing, values_of

# Beyond the server's own limit, so that only a value that contains itself is refused here.
_DEPTH_MAX = 64
_SECOND = datetime.timedelta(seconds=1)


def time_texts(times: NDArray[np.datetime64], is_utc: bool) -> list[str]:
    """As `datetime.isoformat` spells them, with nanoseconds only where there are some. NaT gives "NaT"."""
    zone: Any = "UTC" if is_utc else "naive"
    texts, left = np.full(len(times), "NaT", object), ~np.isnat(times)
    unit: Any
    for unit in "s", "us", "ns":
        fits = left if unit == "ns" else left & (times.astype(f"M8[{unit}]") == times)
        texts[fits] = np.datetime_as_string(times[fits], unit, zone)
        left &= ~fits
    return list(texts)


def _duration_text(duration: datetime.timedelta) -> str:
    seconds, rest = divmod(abs(duration), _SECOND)
    fraction = f".{rest.microseconds:06}".rstrip(".0")
    return f"{'-' if duration.days < 0 else ''}PT{seconds}{fraction}S"


def _plain(value: Any) -> Any:
    """Something that the `json` module knows, and that stands for the value."""
    if is_missing(value):
        return math.nan
    if isinstance(value, datetime.datetime):
        if value.utcoffset() is None:
            return value.isoformat()
        return value.astimezone(datetime.timezone.utc).isoformat().replace("+00:00", "Z")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return _duration_text(value)
    if isinstance(value, np.datetime64):
        return str(value) if value.dtype == "M8[D]" else time_texts(np.array([value]), False)[0]
    if isinstance(value, np.timedelta64):
        return value.astype("m8[us]").item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "Mm":
        # `tolist` would give nanoseconds as bare integers.
        return list(value) if value.ndim else value[()]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if is_cell(value):
        return value.as_py()
    if is_column(value):
        return values_of(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


# Written in C, but it knows no NaN or Decimal, and does not say where it failed.
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode


class UnfitError(Exception):
    """A value that JSON cannot hold."""

    def __init__(self, kind: type[Exception], problem: str) -> None:
        self.kind, self.problem = kind, problem
        self.keys: list[str] = []

    def located(self, place: str) -> Exception:
        """What the caller is told. `place` names the whole of which the value is a part."""
        path = "".join(reversed(self.keys)).removeprefix(".")
        return self.kind(f"{place}{f', key {path!r:.200}' if path else ''}: {self.problem}")


def to_json(value: Any, nan_is_null: bool) -> str:
    """Raises UnfitError. A NaN must not become null in a filter, where it would lift a bound."""
    try:
        return _as_utf8(_encode(value))
    except (TypeError, ValueError, RecursionError, UnfitError):
        return write_value(value, nan_is_null)


def write_value(value: Any, nan_is_null: bool, depth: int = 0) -> str:
    """As `to_json`, and quicker for a value that holds no others."""
    if isinstance(value, str):
        return _as_utf8(encode_basestring(value))
    if value is None:
        return "null"
    if isinstance(value, int):
        return str(value).lower() if isinstance(value, bool) else int.__repr__(value)
    if isinstance(value, float | Decimal):
        return _write_number(value, nan_is_null)
    if depth > _DEPTH_MAX:
        raise UnfitError(ValueError, "it is nested too deeply")
    if isinstance(value, dict | list | tuple):
        return _write_members(value, nan_is_null, depth + 1)
    try:
        plain = _plain(value)
    except TypeError as error:
        raise UnfitError(TypeError, str(error)) from None
    return write_value(plain, nan_is_null, depth + 1)


def write_key(key: Any) -> str:
    """Spells a key that is no string as the `json` module does."""
    if isinstance(key, str):
        return write_value(key, False)
    if not isinstance(key, int | float | np.integer | None):
        raise UnfitError(TypeError, f"a key must be a string, not {type(key).__name__}")
    return f'"{write_value(key, False)}"'


def _write_members(value: dict[Any, Any] | list[Any] | tuple[Any, ...], nan_is_null: bool, depth: int) -> str:
    texts = []
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        try:
            text = write_value(member, nan_is_null, depth)
            texts.append(f"{write_key(key)}:{text}" if isinstance(value, dict) else text)
        except UnfitError as error:
            error.keys.append(f".{key}" if isinstance(value, dict) else f"[{key}]")
            raise
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ",".join(texts)


def _write_number(number: float | Decimal, nan_is_null: bool) -> str:
    if number.is_finite() if isinstance(number, Decimal) else math.isfinite(number):
        return str(number) if isinstance(number, Decimal) else float.__repr__(number)
    if nan_is_null and math.isnan(number):
        return "null"
    raise UnfitError(ValueError, f"JSON cannot hold {number}")


def _as_utf8(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UnfitError(ValueError, "its text has a lone surrogate, which UTF-8 cannot hold") from None
    return text
