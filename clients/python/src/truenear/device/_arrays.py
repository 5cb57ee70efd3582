"""GPU arrays: taking the caller's, and making results of the same kind."""

import math
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import refuse
from . import _dlpack
from ._driver import Card

LEGACY_STREAM = 1


class DeviceArray:
    """GPU memory that `torch.as_tensor`, `cupy.asarray` and their like wrap without a copy.

    It stays valid for as long as it, or anything that wraps it, is alive.
    """

    def __init__(self, address: int, shape: tuple[int, ...], dtype: str, owner: object) -> None:
        self.address, self.shape, self.dtype, self._owner = address, shape, np.dtype(dtype), owner

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": None,
        }

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


class _Allocation:
    def __init__(self, card: Card, size: int) -> None:
        self.address = card.allocate(size)
        weakref.finalize(self, card.release, "cuMemFree_v2", self.address).atexit = False


class Queries:
    """Float32 rows on a card, from a library that offers DLPack or __cuda_array_interface__."""

    def __init__(self, card: Card, given: Any) -> None:
        self.card, self._stream = card, LEGACY_STREAM
        # It must outlive the copy to the shared buffer.
        self.held, interface = self._take(given)
        self.address, self.shape = int(interface["data"][0]), tuple(interface["shape"])
        self.stream = self.current_stream()
        if interface["typestr"] != "<f4":
            raise TypeError(f"`queries` must be float32, not {np.dtype(interface['typestr'])}")
        for axis, stride in enumerate(interface.get("strides") or ()):
            if self.shape[axis] > 1 and stride != 4 * math.prod(self.shape[axis + 1 :]):
                raise ValueError("`queries` must be contiguous, in C order")

    def _take(self, given: Any) -> tuple[Any, Mapping[str, Any]]:
        if hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] == _dlpack.CUDA:
            capsule = given.__dlpack__(stream=LEGACY_STREAM)
            return capsule, _dlpack.interface_of(capsule)
        if (interface := getattr(given, "__cuda_array_interface__", None)) is None:
            raise refuse("queries", given, "an array on an NVIDIA card")
        self._stream = interface.get("stream") or LEGACY_STREAM
        return given, interface

    def current_stream(self) -> int:
        return self._stream

    def allocate(self, size: int) -> tuple[Any, int]:
        """Memory for results, and its address."""
        block = _Allocation(self.card, size)
        return block, block.address

    def wrap(self, array: DeviceArray) -> Any:
        """Memory that exists already, as `allocate` would give it."""
        return array

    def view(self, block: Any, start: int, shape: tuple[int, ...], dtype: str) -> Any:
        return DeviceArray(block.address + start, shape, dtype, block)


class _TorchQueries(Queries):
    def _take(self, given: Any) -> tuple[Any, Mapping[str, Any]]:
        if not given.is_cuda or given.is_complex():
            raise TypeError(
                f"`queries` must be real numbers on an NVIDIA card, not {given.dtype} on {given.device}"
            )
        tensor = given.detach().float().contiguous()
        return tensor, {"data": (tensor.data_ptr(), True), "shape": tensor.shape, "typestr": "<f4"}

    def current_stream(self) -> int:
        return int(sys.modules["torch"].cuda.current_stream(self.card.ordinal).cuda_stream)

    def allocate(self, size: int) -> tuple[Any, int]:
        block = self.held.new_empty(size, dtype=sys.modules["torch"].uint8)
        return block, block.data_ptr()

    def wrap(self, array: DeviceArray) -> Any:
        return sys.modules["torch"].as_tensor(array, device=self.held.device)

    def view(self, block: Any, start: int, shape: tuple[int, ...], dtype: str) -> Any:
        # PyTorch cannot index with unsigned integers.
        kind = getattr(sys.modules["torch"], dtype.removeprefix("u"))
        return block[start : start + math.prod(shape) * np.dtype(dtype).itemsize].view(kind).view(shape)


class _CupyQueries(Queries):
    def _take(self, given: Any) -> tuple[Any, Mapping[str, Any]]:
        with given.device:
            array = given.astype("float32", order="C", copy=False) if given.dtype.kind != "c" else given
            return array, array.__cuda_array_interface__

    def current_stream(self) -> int:
        with self.held.device:
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)

    def allocate(self, size: int) -> tuple[Any, int]:
        with self.held.device:
            block = sys.modules["cupy"].cuda.alloc(size)
        return block, block.ptr

    def wrap(self, array: DeviceArray) -> Any:
        with self.held.device:
            return sys.modules["cupy"].asarray(array).data

    def view(self, block: Any, start: int, shape: tuple[int, ...], dtype: str) -> Any:
        return sys.modules["cupy"].ndarray(shape, dtype, block + start)


def take_queries(card: Card, given: Any) -> Queries:
    for module, name, kind in (("torch", "Tensor", _TorchQueries), ("cupy", "ndarray", _CupyQueries)):
        if isinstance(given, getattr(sys.modules.get(module), name, ())):
            return kind(card, given)
    return Queries(card, given)


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise refuse("stream", stream, "a CUDA stream or its handle")
    return handle
