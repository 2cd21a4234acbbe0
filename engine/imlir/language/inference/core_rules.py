"""Type rules for calls, globals, control flow, destination-style ops and scalars."""

from __future__ import annotations

import re

from imlir.language.inference.query import OpQuery, Types, rule, tensors
from imlir.shared.syntax.types import Shaped, element_of, shaped, signature, split_list


@rule(r"(func|async|llvm)\.call")
def _call(op: OpQuery) -> Types:
    type_ = op.symbol_type(op.attribute("callee"))
    return signature(type_)[1] if type_ and type_.startswith("(") else None


@rule(r"func\.call_indirect")
def _indirect_call(op: OpQuery) -> Types:
    return signature(op.operand_types[0])[1]


@rule(r"func\.constant|memref\.get_global|ml_program\.global_load(_const)?")
def _type_of_symbol(op: OpQuery) -> Types:
    type_ = op.symbol_type(next(text for text in [*op.attributes.values(), "@"] if text.startswith("@")))
    return [type_] if type_ else None


@rule(r"scf\.for")
def _for(op: OpQuery) -> Types:
    return op.operand_types[3:]


@rule(r"scf\.(forall|parallel)|affine\.for")
def _loop_with_inits(op: OpQuery) -> Types:
    return op.segment(-1)


@rule(r"scf\.while")
def _while(op: OpQuery) -> Types:
    return op.yields[0][1:] if op.yields else None


@rule(
    r"scf\.(if|execute_region|index_switch)|affine\.(if|parallel)|memref\.alloca_scope|vector\.mask|shape\.assuming"
    r"|stablehlo\.(if|case)|tosa\.cond_if"
)
def _what_is_yielded(op: OpQuery) -> Types:
    return next((types for types in op.yields if types), ()) if op.yields else None


@rule(r"stablehlo\.(while|sort|optimization_barrier)|tosa\.while_loop")
def _all_operands(op: OpQuery) -> Types:
    return op.operand_types


@rule(r"async\.execute")
def _execute(op: OpQuery) -> Types:
    return ["!async.token", *(f"!async.value<{text}>" for text in op.yields[0])] if op.yields else None


@rule(r"async\.(await|runtime\.load)")
def _await(op: OpQuery) -> Types:
    return re.findall(r"^!async\.value<(.+)>$", op.operand_types[0])


@rule(r"linalg\.index|affine\.(apply|min|max|linearize_index)|async\.add_to_group")
def _index(op: OpQuery) -> Types:
    return ["index"]


@rule(
    r"linalg\.(un)?pack|tensor\.(insert_slice|scatter)|bufferization\.materialize_in_destination"
    r"|vector\.transfer_write"
)
def _second_operand_is_destination(op: OpQuery) -> Types:
    return tensors(op.operand_types[1:2])


@rule(r"linalg\.reduce")
def _reduce(op: OpQuery) -> Types:
    return tensors(op.operand_types[len(op.operand_types) // 2 :])


@rule(r"linalg\..*")
def _destinations(op: OpQuery) -> Types:
    if "operandSegmentSizes" in op.attributes:
        return tensors(op.segment(-1))
    op.shaped(len(op.operand_types) - 1)
    return tensors(op.operand_types[-1:])


@rule(r"affine\.load|memref\.(generic_)?atomic_rmw")
def _element_of_buffer(op: OpQuery) -> Types:
    return [op.shaped(int(op.name == "memref.atomic_rmw")).element]


@rule(r"llvm\.intr\.vector\.reduce\..*")
def _element_of_vector(op: OpQuery) -> Types:
    return [element_of(op.operand_types[-1])]


@rule(
    r"llvm\.(getelementptr|insertvalue|insertelement)|bufferization\.clone|memref\.assume_alignment"
    r"|sparse_tensor\.(load|reduce)|tensor\.insert"
)
def _first_operand(op: OpQuery) -> Types:
    return [op.operand_types[int(op.name == "tensor.insert")]]


@rule(r"(arith|stablehlo|chlo|tosa|emitc|llvm\.mlir)\.const(ant)?")
def _type_of_attribute(op: OpQuery) -> Types:
    text = op.attributes.get("values") or op.attribute("value")
    type_ = "i1" if text in ("true", "false") else text.rpartition(" : ")[2]
    # The LLVM dialect also lets an attribute of one type initialise a constant of another.
    return None if op.name.startswith("llvm.") and (type_ == "index" or "<" in type_ or " : " not in text) else [type_]


@rule(r"tosa\.const_shape")
def _shape_constant(op: OpQuery) -> Types:
    type_ = shaped(op.attribute("values").rpartition(" : ")[2])
    return [f"!tosa.shape<{type_.sizes[0]}>"] if type_ else None


@rule(r"complex\.constant")
def _complex_constant(op: OpQuery) -> Types:
    part = split_list(op.attribute("value")[1:-1])[0].partition(" : ")[2]
    return [f"complex<{part or 'f64'}>"]


@rule(r"complex\.create")
def _complex(op: OpQuery) -> Types:
    return [f"complex<{op.operand_types[0]}>"]


@rule(r"arith\.(add|sub)ui_extended")
def _with_carry(op: OpQuery) -> Types:
    type_ = shaped(op.operand_types[0])
    return [op.operand_types[0], type_.but(element="i1") if type_ else "i1"]


@rule(r"sparse_tensor\.values")
def _stored_values(op: OpQuery) -> Types:
    return [Shaped("memref", (None,), op.shaped(0).element)]
