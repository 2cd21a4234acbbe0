"""Follow a launch plan: what is left of a function when its work is in kernels. Every buffer is on the device.

A value is a `Buffer` or an `int`. An integer is signed, an `i1` is 0 or 1, and any other scalar is its bits.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imlir_runner.buffers import Buffer, row_major
from imlir_runner.driver import Device
from imlir_runner.errors import Error

Value = Buffer | int
Step = Mapping[str, Any]
Host = Callable[[Step, Sequence[Value]], Sequence[Value]]
"""Serves a `host` step, from its operands to its results."""

MOST_THREADS = 1024
LAUNCH_LIMITS = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
"""Of a grid and of a block, in x, y and z. They are the same on every GPU that runs our PTX."""


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


INTEGER_FUNCTIONS: Mapping[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne", "lt", "le", "gt", "ge")},
    "and": operator.and_,
    "or": operator.or_,
    "div": _quotient,
    "rem": lambda left, right: left - right * _quotient(left, right),
    "floordiv": operator.floordiv,
    "ceildiv": lambda left, right: -(-left // right),
    "min": min,
    "max": max,
    "cast": int,
}


def wrapped(number: int, bits: int) -> int:
    """The value of that width which has the low bits of `number`."""
    half = 1 << bits - 1
    return number & 1 if bits == 1 else (number + half) % (2 * half) - half


@dataclass
class Follower:
    """Each step but `jump` and `return` is the method of its name."""

    device: Device
    kernels: Mapping[str, object]
    globals: Mapping[str, Buffer]
    serve_on_host: Host | None

    def run(self, blocks: Sequence[Step], arguments: Sequence[Value]) -> list[Value]:
        """A buffer is freed when no value holds it, so a loop needs no more memory than two of its rounds."""
        values: dict[int, Value] = {}
        block = blocks[0]
        while True:
            values.update(zip(block["arguments"], arguments, strict=True))
            *steps, last = block["steps"]
            for step in steps:
                results = self._take(step, [values[number] for number in step["in"]])
                values.update(zip(step["out"], results, strict=True))
            operands = [values[number] for number in last["in"]]
            if last["op"] == "return":
                return operands
            target = next(each for each in last["targets"] if "if" not in each or each["if"] == operands[0])
            block, arguments = blocks[target["block"]], [values[number] for number in target["with"]]

    def _take(self, step: Step, operands: Sequence[Value]) -> Sequence[Value]:
        try:
            return getattr(self, f"_{step['op']}")(step, *operands)
        except Error as error:
            error.place = error.place or step["at"]
            raise

    def _constant(self, step: Step) -> list[int]:
        return [step["value"]]

    def _integer(self, step: Step, *operands: int) -> list[int]:
        numbers = [number % (1 << step["unsigned"]) for number in operands] if step["unsigned"] else operands
        try:
            return [wrapped(INTEGER_FUNCTIONS[step["function"]](*numbers), step["bits"])]
        except ZeroDivisionError:
            raise Error("integer division by zero") from None

    def _select(self, step: Step, flag: int, first: Value, second: Value) -> list[Value]:
        return [first if flag else second]

    def _check(self, step: Step, holds: int, *numbers: int) -> list[Value]:
        if not holds:
            message = step["message"]
            for at, number in enumerate(numbers):
                message = message.replace(f"{{{at}}}", str(number))
            raise Error(message)
        return []

    def _allocate(self, step: Step, *shape: int) -> list[Buffer]:
        if min(shape, default=0) < 0:
            raise Error(f"cannot allocate a dimension of size {min(shape)}")
        return [Buffer.new(self.device, step["width"], shape, step["strides"], step["offset"])]

    def _global(self, step: Step) -> list[Buffer]:
        return [self.globals[step["name"]]]

    def _describe(self, step: Step, buffer: Buffer) -> list[Value]:
        return [replace(buffer, offset=0, shape=(), strides=()), buffer.offset, *buffer.shape, *buffer.strides]

    def _size(self, step: Step, buffer: Buffer, *axis: int) -> list[int]:
        """Without an axis, the rank."""
        if axis and not 0 <= axis[0] < len(buffer.shape):
            raise Error(f"a buffer of rank {len(buffer.shape)} has no dimension {axis[0]}")
        return [buffer.shape[axis[0]] if axis else len(buffer.shape)]

    def _view(self, step: Step, buffer: Buffer, offset: int, *rest: int) -> list[Buffer]:
        return [replace(buffer, offset=offset, shape=rest[: len(rest) // 2], strides=rest[len(rest) // 2 :])]

    def _retype(self, step: Step, buffer: Buffer, shift: int, *shape: int) -> list[Buffer]:
        return [Buffer(buffer.allocation, buffer.address + shift, step["width"], 0, shape, row_major(shape))]

    def _load(self, step: Step, buffer: Buffer, *indices: int) -> list[int]:
        for axis, (index, size) in enumerate(zip(indices, buffer.shape, strict=True)):
            if not 0 <= index < size:
                raise Error(f"out-of-bounds read: index {index} in dimension {axis}, whose size is {size}")
        cell = np.empty(buffer.width, np.uint8)
        self.device.download(cell.ctypes.data, buffer.address_of(indices), buffer.width)
        return [wrapped(int.from_bytes(cell.tobytes(), "little"), step["bits"])]

    def _launch(self, step: Step, *operands: Any) -> list[Value]:
        sizes, shared, arguments = operands[:6], operands[6], operands[7:]
        is_legal = all(0 <= size <= limit for size, limit in zip(sizes, LAUNCH_LIMITS, strict=True))
        if not is_legal or math.prod(sizes[3:]) > MOST_THREADS or shared < 0:
            raise Error(
                f"a GPU cannot launch {sizes[:3]} blocks of {sizes[3:]} threads",
                detail=f"the limits are {LAUNCH_LIMITS[:3]} and {LAUNCH_LIMITS[3:]}, {MOST_THREADS} threads in all",
            )
        values: list[bytes] = []
        for value, width in zip(arguments, step["widths"], strict=True):
            values += value.descriptor if isinstance(value, Buffer) else [bytes_of(value, width)]
        if 0 not in sizes:
            self.device.launch(step["kernel"], self.kernels[step["kernel"]], sizes, shared, values, step["at"])
        return []

    def _host(self, step: Step, *operands: Value) -> Sequence[Value]:
        if self.serve_on_host is None:
            raise Error(f"{step['what']} needs imlir's runtime")
        self.device.synchronize()
        return self.serve_on_host(step, operands)


def bytes_of(value: int, width: int) -> bytes:
    return (value % (1 << 8 * width)).to_bytes(width, "little")
