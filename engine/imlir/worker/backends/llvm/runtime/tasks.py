"""The async runtime. Tasks take turns on one thread, so a run is repeatable: each goes on when another has to wait."""

from __future__ import annotations

import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_bool, c_int64, c_uint64
from dataclasses import dataclass, field
from typing import Any

from imlir.shared import abi
from imlir.shared.errors import Error
from imlir.worker.backends.llvm.runtime import calls
from imlir.worker.backends.llvm.runtime.printing import write


@dataclass
class _Future:
    """A token, a value or a group. It lives until its call ends, so references need no counting."""

    pending: int = 1
    has_failed: bool = False
    members: int = 0
    storage: Any = None
    waiters: list[Callable[[], None]] = field(default_factory=list)

    def settle(self, has_failed: bool) -> None:
        self.has_failed |= has_failed
        self.pending -= 1
        while self.waiters and self.pending <= 0:
            self.waiters.pop(0)()

    def then(self, waiter: Callable[[], None]) -> None:
        if self.pending <= 0:
            waiter()
        else:
            self.waiters.append(waiter)


def _created(future: _Future) -> int:
    calls.current().handles.append(future)
    return len(calls.current().handles)


def _future(handle: int) -> _Future:
    return calls.current().handles[handle - 1]


def _add_to_group(token_handle: int, group_handle: int) -> int:
    token, group = _future(token_handle), _future(group_handle)
    group.members += 1
    token.then(lambda: group.settle(token.has_failed))
    return group.members - 1


def _execute(coroutine: int, resume: int) -> None:
    calls.current().ready.append((resume, coroutine))


def _try_await(handle: int) -> bool:
    call, future = calls.current(), _future(handle)
    call.run_tasks(until=lambda: future.pending <= 0)
    if future.pending > 0 and not call.failure:
        call.failure = Error("deadlock: the program awaits something that no task will provide")
    return call.failure is not None


def _function(result: Any, arity: int, body: Callable[..., Any]) -> Any:
    return CFUNCTYPE(result, *[c_uint64] * arity)(body)


_ignored = _function(None, 2, lambda handle, count: None)
_emplace = _function(None, 1, lambda handle: _future(handle).settle(False))
_fail = _function(None, 1, lambda handle: _future(handle).settle(True))
_has_failed = _function(c_bool, 1, lambda handle: _future(handle).has_failed)
_resume_after = _function(None, 3, lambda handle, *task: _future(handle).then(lambda: _execute(*task)))
_RUNTIME = {
    "AddRef": _ignored,
    "DropRef": _ignored,
    "CreateToken": _function(c_uint64, 0, lambda: _created(_Future())),
    "CreateValue": _function(c_uint64, 1, lambda size: _created(_Future(storage=abi.aligned(size + 1)))),
    "CreateGroup": _function(c_uint64, 1, lambda size: _created(_Future(pending=size))),
    "AddTokenToGroup": _function(c_int64, 2, _add_to_group),
    "GetValueStorage": _function(c_uint64, 1, lambda handle: _future(handle).storage.ctypes.data),
    "Execute": _function(None, 2, _execute),
    "PrintCurrentThreadId": _function(None, 0, lambda: write(f"Current thread id: {threading.get_ident()}\n")),
    **{f"Emplace{kind}": _emplace for kind in ("Token", "Value")},
    **{f"Set{kind}Error": _fail for kind in ("Token", "Value")},
    **{f"Is{kind}Error": _has_failed for kind in ("Token", "Value", "Group")},
    **{f"Await{kind}AndExecute": _resume_after for kind in ("Token", "Value", "AllInGroup")},
}

FUNCTIONS = {
    **{f"mlirAsyncRuntime{name}": function for name, function in _RUNTIME.items()},
    **{
        f"imlir_try_mlirAsyncRuntimeAwait{kind}": _function(c_bool, 1, _try_await)
        for kind in ("Token", "Value", "AllInGroup")
    },
    # The name is misspelled upstream.
    "mlirAsyncRuntimGetNumWorkerThreads": _function(c_int64, 0, lambda: 1),
}
