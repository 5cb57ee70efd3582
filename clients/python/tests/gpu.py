"""GPU arrays of each kind that a session takes, and a client whose stream is stuck."""

import ctypes
import sys
import time

import numpy as np
import pytest

import truenear
from truenear.device import _dlpack
from truenear.device._arrays import _Allocation


class Plain:
    """Arrays that have only __cuda_array_interface__."""

    def __init__(self, card):
        self.card = card

    def put(self, values):
        values = np.ascontiguousarray(values)
        with self.card:
            block = _Allocation(self.card, values.nbytes)
        array = truenear.DeviceArray(block.address, values.shape, values.dtype.str, block)
        self.write(array, values)
        return array

    def write(self, array, values):
        with self.card:
            address, source = ctypes.c_uint64(array.address), ctypes.c_void_p(values.ctypes.data)
            self.card.call("cuMemcpyHtoD_v2", address, source, ctypes.c_size_t(values.nbytes))

    def get(self, array):
        values = np.empty(array.shape, array.dtype)
        with self.card:
            target, address = ctypes.c_void_p(values.ctypes.data), ctypes.c_uint64(array.address)
            self.card.call("cuMemcpyDtoH_v2", target, address, ctypes.c_size_t(values.nbytes))
        return values


class Capsule:
    def __init__(self, array):
        self.array, self.shape = array, (ctypes.c_int64 * len(array.shape))(*array.shape)
        self.tensor = _dlpack.Tensor(array.address - 8, 2, 0, len(array.shape), 2, 32, 1, self.shape, None, 8)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        return prototype(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(self.tensor), b"dltensor", None
        )


class Dlpack(Plain):
    """Arrays that have only DLPack."""

    def put(self, values):
        self.kept = Capsule(super().put(values))
        return self.kept


class Torch:
    def __init__(self, card):
        self.torch, self.device = pytest.importorskip("torch"), f"cuda:{card.ordinal}"

    def put(self, values):
        return self.torch.from_numpy(values).to(self.device)

    def write(self, array, values):
        self.torch.as_tensor(array, device=self.device).copy_(self.put(values))

    def get(self, array):
        values = array.cpu().numpy()
        return values.view(np.uint64) if values.dtype == np.int64 else values


class Cupy:
    def __init__(self, card):
        self.cupy = pytest.importorskip("cupy")

    def put(self, values):
        return self.cupy.asarray(values)

    def write(self, array, values):
        self.cupy.asarray(array)[...] = self.put(values)

    def get(self, array):
        return array.get()


def get_stuck(address, key, name):
    """Starts a search behind work that does not end, and waits to be killed."""
    session = truenear.Client(address, api_key=key).collection(name).device_session()
    card = session._buffer.card
    queries = Plain(card).put(np.ones((1, session.dimension), np.float32))
    with card:
        card.call("cuLaunchHostFunc", ctypes.c_void_p(1), ctypes.CDLL(None).sleep, ctypes.c_void_p(600))
    session.search(queries)
    print("stuck", flush=True)
    time.sleep(600)


if __name__ == "__main__":
    get_stuck(*sys.argv[1:])
