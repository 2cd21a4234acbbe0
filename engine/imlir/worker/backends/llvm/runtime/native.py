"""Compile `native.mlir`: the part of the runtime that must be quick, or must not have Python frames under it."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from imlir.shared.bindings import execution_engine, passmanager
from imlir.worker.ir import context

_SOURCE = Path(__file__).with_name("native.mlir")
_LOWERING = "builtin.module(convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts)"

# Each narrow float: its exponent bits and its fraction bits, and what the compiler's helpers call it.
_HALVES = {"f16": (5, 10, "hf"), "bf16": (8, 7, "bf")}
_engines: list[Any] = []
addresses: dict[str, int] = {}


def load(imports: Mapping[str, int]) -> None:
    text = _SOURCE.read_text(encoding="utf-8") + "".join(map(_half_helpers, _HALVES)) + _unwinding_twins(imports)
    addresses.update(compiled(text, imports))


def addresses_of(functions: Mapping[str, Any]) -> dict[str, int]:
    """Of functions of ctypes."""
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}


def compiled(text: str, imports: Mapping[str, int], opt_level: int = 0) -> dict[str, int]:
    """The address of each function that is not private. The code lives as long as the process."""
    names = re.findall(r"(?m)^func\.func @(\w+)", text)
    module = context.parse(text + _address_table(names, text))
    passmanager.PassManager.parse(_LOWERING).run(module.operation)
    engine = execution_engine.ExecutionEngine(module, opt_level=opt_level, enable_object_dump=False)
    _engines.append(engine)
    for name, address in imports.items():
        engine.raw_register_runtime(name, ctypes.c_void_p(address))
    table = (ctypes.c_uint64 * len(names))()
    argument = ctypes.c_void_p(ctypes.addressof(table))
    packed = ctypes.c_void_p(ctypes.addressof(argument))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup("addresses"))(ctypes.addressof(packed))
    return dict(zip(names, table, strict=True))


def _address_table(names: list[str], text: str) -> str:
    """The bindings look up only a function's packed wrapper, never the function."""
    lines = ["func.func private @addresses(%table: !llvm.ptr) {"]
    for at, name in enumerate(names):
        header = re.search(rf"@{name}\((.*?)\)(?: -> (\S+))? \{{", text)
        assert header is not None
        type_ = f"({re.sub(r'%[a-z_]+: ', '', header[1])}) -> ({header[2] or ''})"
        lines += [
            f"%f{at} = func.constant @{name} : {type_}",
            f"%p{at} = builtin.unrealized_conversion_cast %f{at} : {type_} to !llvm.ptr",
            f"%e{at} = llvm.getelementptr %table[{at}] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr",
            f"llvm.store %p{at}, %e{at} : !llvm.ptr, !llvm.ptr",
        ]
    return "\n".join([*lines, "return }"])


def _unwinding_twins(imports: Mapping[str, int]) -> str:
    """Python cannot unwind the code that called it. `imlir_try_f` returns whether `f` should."""
    return "".join(
        f"""
func.func private @{name}(i64) -> i1
func.func @{name.removeprefix("imlir_try_")}(%handle: i64) {{
  %failed = call @{name}(%handle) : (i64) -> i1
  call @unwind_if(%failed) : (i1) -> ()
  return
}}"""
        for name in imports
        if name.startswith("imlir_try_mlir")
    )


def _half_helpers(half: str) -> str:
    """What LLVM calls where the processor cannot convert, and the C library may lack."""
    exponent, fraction, code = _HALVES[half]
    return f"""
func.func @__truncdf{code}2(%x: f64) -> {half} {{
  %exponent = arith.constant {exponent} : i64
  %fraction = arith.constant {fraction} : i64
  %bits = call @narrow(%x, %exponent, %fraction) : (f64, i64, i64) -> i16
  %half = arith.bitcast %bits : i16 to {half}
  return %half : {half}
}}
func.func @__truncsf{code}2(%x: f32) -> {half} {{
  %wide = arith.extf %x : f32 to f64
  %half = call @__truncdf{code}2(%wide) : (f64) -> {half}
  return %half : {half}
}}"""
