import random
import re

import pytest

from imlir.trace import diff


def changed(old, new):
    rows = [row for row in diff.compare(old, new) if not row.is_same]
    return [row.old.text for row in rows if row.old], [row.new.text for row in rows if row.new]


def numbered(ops):
    """Each op is a key, a name and the keys of its operands. They are numbered in order, as MLIR's printer does."""
    numbers = {"x": "%arg0"} | {key: f"%{at}" for at, (key, _, _) in enumerate(ops)}
    lines = [f"  {numbers[key]} = {name} {', '.join(numbers[o] for o in uses)} : f32" for key, name, uses in ops]
    return "\n".join(["func.func @f(%arg0: f32) {", *lines, "}"])


@pytest.mark.parametrize("seed", range(20))
def test_one_inserted_op_is_one_changed_line(seed):
    rng = random.Random(seed)
    ops = []
    for key in range(60):
        ops.append((key, rng.choice(["arith.addf", "arith.mulf"]), rng.choices(["x", *range(key)], k=2)))
    at = rng.randrange(60)
    removed, added = changed(numbered(ops), numbered([*ops[:at], ("new", "arith.addf", ["x", "x"]), *ops[at:]]))
    assert (removed, len(added)) == ([], 1)


def test_swapped_operands_are_a_change_and_are_marked():
    old, new = (numbered([(0, "math.exp", ["x"]), (1, "arith.divf", uses)]) for uses in (["x", 0], [0, "x"]))
    [row] = [row for row in diff.compare(old, new) if not row.is_same]
    assert row.new.text == "  %1 = arith.divf %0, %arg0 : f32"
    assert row.new.marks
    assert all(start >= len("  %1 = arith.divf") for start, _ in row.new.marks)


def test_renaming_is_no_change(gap):
    start = gap.stage("@gap")
    assert start.edit(re.sub(r"%([abdr])\b", r"%new_\1", start.text)).stages[1].diff() == ""


def test_a_change_inside_a_large_constant_is_seen(session):
    session.execute("func.func @f() {\n %c = arith.constant dense<${[7] + [1] * 89}> : tensor<90xi8>\n return %c\n}")
    start = session.stage("@f")
    assert "+   %c = arith.constant dense<[8, 1" in start.edit(start.text.replace("[7", "[8")).stages[1].diff()


def test_side_by_side(gap, shown, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    start = gap.stage("@gap")
    rows = start.edit(start.text.replace("subf", "addf")).stages[1].diff(side_by_side=True).split("\n")
    assert [half.split()[:4] for half in rows[1].split(" | ")] == [
        ["-", "%d", "=", "arith.subf"],
        ["+", "%d", "=", "arith.addf"],
    ]
    assert shown(":pass @gap cse\n:diff side").endswith("stages 0 and 1 do not differ")
