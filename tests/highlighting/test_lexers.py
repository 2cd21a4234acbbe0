"""The Pygments lexers, and the scanner of the JupyterLab extension."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Error, Keyword, Name, Number

from imlir.session.session import interpreter_of

SCANNER = Path(__file__).parents[2] / "highlighting" / "jupyterlab" / "src" / "scanner.mjs"
# Each line after the letter of its language. `f32` is a type in MLIR, and a plain name in Python.
MARKED = '''\
P import math; f32 = 1
M %a = arith.constant 1.0 : f32
P y = (f32
P      %a)
P math.exp(f32) if f32 else 0
P text = """
P %b = arith.negf %a : f32
P """
M #m = affine_map<(f32) -> (f32)>
P #note = an f32 in a comment
M !t = tensor<4xf32>
M %in : f32
M func.func @f(%x: f32) -> f32 {
M
M return %x : f32
M }
P for i in range(f32):
M     %c = arith.addf %a,
M     %a : f32
M     vector.print %c
M         : f32
P     print(%c, f32)
M "math.exp"(%a) : (f32) -> f32
M $allocate(f32, 4)
M linalg.fill ins(%a : f32)
M outs(%m : memref<4xf32>)
P !echo f32
P %time f32
M module { func.func private @g(f32) }
P print(f32)
'''
CELL = "".join(f"{line[2:]}\n" for line in MARKED.splitlines())
MLIR_LINES = {at for at, line in enumerate(MARKED.splitlines()) if line[0] == "M" and "f32" in line}


def lines_of(offsets):
    return {CELL.count("\n", 0, offset) for offset in offsets}


def test_the_engine_and_the_mixed_lexer_agree_on_each_lines_language(session):
    statements = [range(piece.start, piece.end) for piece in interpreter_of(session).scan(CELL) if piece.kind == "mlir"]
    assert lines_of(at for statement in statements for at in statement if CELL.startswith("f32", at)) == MLIR_LINES
    tokens = get_lexer_by_name("imlir").get_tokens_unprocessed(CELL)
    assert lines_of(at for at, kind, text in tokens if (kind, text) == (Keyword.Type, "f32")) == MLIR_LINES


@pytest.mark.skipif(shutil.which("node") is None, reason="there is no Node on PATH")
def test_the_editors_scanner_agrees_too_and_ends_on_any_text():
    script = f"""
        import {{ cellSpans }} from {json.dumps(SCANNER.as_uri())};
        const cell = {json.dumps(CELL)};
        for (let cut = 0; cut < cell.length; cut++) [cell.slice(0, cut), cell.slice(cut)].forEach(cellSpans);
        console.log(JSON.stringify(cellSpans(cell)));"""
    spans = json.loads(subprocess.check_output(["node", "--input-type=module"], input=script.encode(), timeout=60))
    assert lines_of(start for kind, start, end in spans if (kind, CELL[start:end]) == ("type", "f32")) == MLIR_LINES


@pytest.mark.parametrize(("line", "kind"), [("gpu.barrier", Name.Builtin), ("gpu.count", Name), ("%%mlir", Keyword)])
def test_a_bare_name_is_an_op_only_if_there_is_one(line, kind):
    assert next(get_lexer_by_name("imlir").get_tokens(line))[0] is kind


def test_a_shape_is_split_from_its_element_type():
    tokens = list(get_lexer_for_filename("model.mlir").get_tokens("tensor<2x3xbf16>"))
    assert tokens[2:5] == [(Number, "2"), (Number, "x3x"), (Keyword.Type, "bf16")]


@pytest.mark.parametrize("name", ["mlir", "imlir"])
def test_any_text_is_lexed_whole_and_without_errors(name):
    chance, lexer = random.Random(0), get_lexer_by_name(name)
    for _ in range(300):
        cuts = sorted(chance.choices(range(len(CELL)), k=4))
        text = CELL[cuts[0] : cuts[1]] + chance.choice("\"'\\$%{}\N{SNOWMAN}\0") + CELL[cuts[2] : cuts[3]]
        tokens = list(lexer.get_tokens_unprocessed(text))
        assert "".join(token for *_, token in tokens) == text
        assert not any(kind in Error for _, kind, _ in tokens)
