"""The few calls of NVIDIA's driver that a session needs, so that it depends on no framework."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from ..errors import CudaError

_NOT_READY = 600
_EVENT_DISABLE_TIMING = 2
_IPC_LAZY_ENABLE_PEER_ACCESS = 1
_POINTER_DEVICE_ORDINAL = 9


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetByPCIBusId": (POINTER(c_int), c_char_p),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuCtxSynchronize": (),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuPointerGetAttribute": (c_void_p, c_int, c_uint64),
    "cuIpcOpenMemHandle_v2": (POINTER(c_uint64), _IpcHandle, c_uint),
    "cuIpcCloseMemHandle": (c_uint64,),
    "cuIpcOpenEventHandle": (POINTER(c_void_p), _IpcHandle),
    "cuEventCreate": (POINTER(c_void_p), c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventQuery": (c_void_p,),
    "cuEventDestroy_v2": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
}


class Card:
    """A card's primary context, which PyTorch and CuPy use too. Its other methods belong inside `with`."""

    def __init__(self, pci_bus_id: str) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
            for name, arguments in _SIGNATURES.items():
                getattr(self._library, name).argtypes = arguments
        except (OSError, AttributeError) as error:
            raise CudaError("cuda", f"the NVIDIA driver did not load: {error}") from None
        self.call("cuInit", 0)
        ordinal = c_int()
        if self._library.cuDeviceGetByPCIBusId(byref(ordinal), pci_bus_id.encode()) != 0:
            raise CudaError("cuda", f"this process cannot see the server's card, at {pci_bus_id}")
        self.ordinal = ordinal.value
        self._context = self._make("cuDevicePrimaryCtxRetain", c_void_p, self.ordinal)

    def __enter__(self) -> "Card":
        self.call("cuCtxPushCurrent_v2", self._context)
        return self

    def __exit__(self, *_: object) -> None:
        self._library.cuCtxPopCurrent_v2(byref(c_void_p()))

    def call(self, name: str, *arguments: Any) -> int:
        status: int = getattr(self._library, name)(*arguments)
        if status not in (0, _NOT_READY):
            text = c_char_p()
            self._library.cuGetErrorString(status, byref(text))
            raise CudaError("cuda", f"{name} failed: {(text.value or b'unknown error').decode()} ({status})")
        return status

    def _make(self, name: str, kind: Any, *arguments: Any) -> int:
        made = kind()
        self.call(name, byref(made), *arguments)
        return int(made.value)

    def allocate(self, size: int) -> int:
        return self._make("cuMemAlloc_v2", c_uint64, max(size, 1))

    def open_memory(self, handle: bytes) -> int:
        return self._make(
            "cuIpcOpenMemHandle_v2",
            c_uint64,
            _IpcHandle.from_buffer_copy(handle),
            _IPC_LAZY_ENABLE_PEER_ACCESS,
        )

    def open_event(self, handle: bytes) -> int:
        return self._make("cuIpcOpenEventHandle", c_void_p, _IpcHandle.from_buffer_copy(handle))

    def create_event(self) -> int:
        return self._make("cuEventCreate", c_void_p, _EVENT_DISABLE_TIMING)

    def ordinal_of(self, address: int) -> int:
        return self._make("cuPointerGetAttribute", c_int, _POINTER_DEVICE_ORDINAL, address)

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        self.call("cuMemcpyDtoDAsync_v2", to, source, size, stream)

    def record(self, event: int, stream: int) -> None:
        self.call("cuEventRecord", event, stream)

    def wait(self, stream: int, event: int) -> None:
        self.call("cuStreamWaitEvent", stream, event, 0)

    def is_done(self, event: int) -> bool:
        return self.call("cuEventQuery", event) == 0

    def release(self, name: str, handle: int) -> None:
        """Waits for queued work, and makes a call that frees. It needs no `with`, and never fails."""
        if self._library.cuCtxPushCurrent_v2(self._context) == 0:
            self._library.cuCtxSynchronize()
            getattr(self._library, name)(handle)
            self.__exit__()


card_at = functools.cache(Card)
