"""gRPC on a plain socket, for searches on the server's own host.

There grpcio takes longer than the search: it copies each request twice, and hands each call between threads.
This sends from the caller's array, on the caller's thread.
"""

from .connection import Connection, address_of
from .stream import Stream

__all__ = ["Connection", "Stream", "address_of"]
