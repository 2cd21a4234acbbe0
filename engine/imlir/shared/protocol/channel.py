"""Typed requests, and pickled messages over a socket."""

from __future__ import annotations

import copyreg
import io
import pickle
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

_LENGTH = struct.Struct("<Q")

Packet = tuple[str, Any]
"""Its kind, such as `call`, `ask` or `return`, and what that carries."""
P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Message(Generic[T_co]):
    """A request with its arguments."""

    module: str
    name: str
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class Request(Generic[P, T_co]):
    """Calling one only makes the message, which `Worker.call` or `serve.ask` sends."""

    module: str
    name: str

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> Message[T_co]:
        assert not keywords
        return Message(self.module, self.name, arguments)


def answered_by(module: str) -> Callable[[Callable[P, T_co]], Request[P, T_co]]:
    return lambda signature: Request(f"imlir.{module}", signature.__name__)


def _reduce_array(array: np.typing.NDArray[np.generic]) -> object:
    """NumPy's own way pickles the dtype as an object, which costs more than a small array's data."""
    if array.dtype.isbuiltin != 1 or array.dtype.hasobject:
        return array.__reduce__()
    return np.ndarray, (array.shape, array.dtype.str, bytearray(array.tobytes()))


class _Pickler(pickle.Pickler):
    dispatch_table: Any = copyreg.dispatch_table | {np.ndarray: _reduce_array}


def send(connection: socket.socket, message: object) -> None:
    data = io.BytesIO()
    data.seek(_LENGTH.size)
    _Pickler(data, pickle.HIGHEST_PROTOCOL).dump(message)
    whole = data.getbuffer()
    _LENGTH.pack_into(whole, 0, len(whole) - _LENGTH.size)
    connection.sendall(whole)


def receive(connection: socket.socket) -> Packet:
    """The next message. Raises `EOFError` once the other side is gone."""
    (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    return pickle.loads(_read(connection, length))


def _read(connection: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data
