"""Reads a DLPack capsule, without consuming it: it frees its tensor when it is dropped."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

CUDA = 2
_KINDS = {0: "i", 1: "u", 2: "f"}


class Tensor(ctypes.Structure):
    """DLTensor, with which a DLManagedTensor begins."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def interface_of(capsule: Any) -> dict[str, Any]:
    """The tensor, as __cuda_array_interface__ would describe it."""
    prototype = ctypes.PYFUNCTYPE(POINTER(Tensor), ctypes.py_object, ctypes.c_char_p)
    tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
    size = tensor.bits // 8 * tensor.lanes
    return {
        "data": ((tensor.data or 0) + tensor.byte_offset, True),
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "strides": tuple(size * step for step in tensor.strides[: tensor.ndim]) if tensor.strides else None,
        "typestr": f"<{_KINDS.get(tensor.code, 'V') if tensor.lanes == 1 else 'V'}{size}",
    }
