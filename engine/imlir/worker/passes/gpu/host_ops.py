"""The pass `gpu-buffers-to-memref`.

All of a program's buffers are in one place: on the device, or in the CPU's memory when it is emulated. So the ops that
move data between two places become ordinary ones. Work is done in order, so nothing is left to wait for.
"""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.worker.passes.gpu.building import GpuBuilder, ancestors, operand_groups, segments

_TOKEN = "!gpu.async.token"
_IDLE = ("gpu.wait", "gpu.host_register", "gpu.host_unregister", "gpu.set_default_device")


def run(module: Any) -> None:
    # From the end, so that a token's users have gone before it does.
    for op in reversed(queries.operations(module)):
        if op.name in _REWRITES or op.name in _IDLE:
            values = _REWRITES[op.name](GpuBuilder(op), op) if op.name in _REWRITES else None
            for old, new in zip(op.results, values or (), strict=False):
                old.replace_all_uses_with(new)
            _retire(op)
    for op in queries.operations(module):
        # Outlining would give a kernel its own copy of a global. Named outside it, the global is an argument.
        if op.name == "memref.get_global" and op.result.type.memory_space is None:
            for launch in (outer for outer in ancestors(op) if outer.name == "gpu.launch"):
                op.move_before(launch)


def _retire(op: Any) -> None:
    """A token that a loop or a call still passes on stands for nothing."""
    for token in op.results:
        if any(True for _ in token.uses):
            token.replace_all_uses_with(GpuBuilder(op).value("ub.poison", [], token.type, value="#ub.poison"))
    op.erase()


def _data(op: Any) -> list[Any]:
    return [value for value in op.operands if str(value.type) != _TOKEN]


def _allocation(at: GpuBuilder, op: Any) -> list[Any]:
    return [at.allocate("memref.alloc", op.results[0].type, operand_groups(op)[1])]


def _deallocation(at: GpuBuilder, op: Any) -> None:
    at.op("memref.dealloc", _data(op))


def _copy(at: GpuBuilder, op: Any) -> None:
    at.op("memref.copy", _data(op)[::-1])


def _fill(at: GpuBuilder, op: Any) -> None:
    buffer, value = _data(op)
    structured(at, "linalg.fill", value, buffer)


def structured(at: GpuBuilder, name: str, source: Any, target: Any) -> None:
    """A `linalg.fill` or a `linalg.copy`."""
    op = at.op(name, [source, target], [], 1, operandSegmentSizes=segments(1, 1))
    at.fill(op.regions[0], [target.type.element_type] * 2, "linalg.yield", lambda _, new, old: [new])


def _launch(at: GpuBuilder, op: Any) -> None:
    """Its twin has neither tokens nor a stream."""
    groups = operand_groups(op)
    groups[0] = groups[-1] = []
    attributes = {name: op.attributes[name] for name in op.attributes}
    attributes["operandSegmentSizes"] = segments(*map(len, groups))
    twin = at.op(op.name, [value for group in groups for value in group], [], len(op.regions), **attributes)
    for source, target in zip(op.regions, twin.regions, strict=True):
        for block in list(source.blocks):
            block.append_to(target)


_REWRITES = {
    "gpu.alloc": _allocation,
    "gpu.dealloc": _deallocation,
    "gpu.memcpy": _copy,
    "gpu.memset": _fill,
    "gpu.launch": _launch,
    "gpu.launch_func": _launch,
}
