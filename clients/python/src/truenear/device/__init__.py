"""Searches whose queries and results never leave the GPU."""

from ._arrays import DeviceArray
from ._completion import Completion, DeviceResult, QueryStatus
from ._session import DeviceSession

__all__ = ["Completion", "DeviceArray", "DeviceResult", "DeviceSession", "QueryStatus"]
