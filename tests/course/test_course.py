"""The notebooks in examples/, run in a real kernel."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

COURSE = Path(__file__).parents[2] / "examples"
LESSONS = sorted(COURSE.glob("*.ipynb"))
MODEL_ANSWER = re.compile(r"<details><summary>Model answer</summary>\s*```imlir\n(.*)\n```\s*</details>", re.DOTALL)

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def read(path):
    return nbformat.read(path, as_version=4)


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def run(notebook, folder):
    """As "Run All" does: an error stops it, unless its cell is tagged `raises-exception`."""
    NotebookClient(notebook, timeout=120).execute(cwd=COURSE, env=os.environ | {"IPYTHONDIR": str(folder)})


def with_model_answers(notebook):
    answers = [answer for cell in notebook.cells for answer in MODEL_ANSWER.findall(cell.source)]
    for exercise, answer in zip(tagged(notebook, "exercise"), answers, strict=True):
        exercise.source = answer
    return notebook


def verdicts(notebook):
    printed = ("".join(output.get("text", "") for output in cell.outputs) for cell in tagged(notebook, "check"))
    return [text[re.search("[✓✗]", text).start() :].strip() for text in printed]


def test_the_contents_list_eight_lessons():
    listed = re.findall(r"\]\((\S+\.ipynb)\)", (COURSE / "README.md").read_text(encoding="utf-8"))
    assert listed == [path.name for path in LESSONS]
    assert len(listed) == 8


@each_lesson
def test_a_lesson_is_ready_to_hand_out(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "imlir"
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert len(tagged(notebook, "exercise")) == len(tagged(notebook, "check")) >= 2
    following = LESSONS[LESSONS.index(path) + 1 :][:1]
    assert re.findall(r"\]\((\S+)\)", notebook.cells[-1].source) == [lesson.name for lesson in following]


@each_lesson
def test_an_unanswered_lesson_runs_to_its_end_and_passes_no_check(path, tmp_path):
    notebook = read(path)
    run(notebook, tmp_path)
    assert [verdict for verdict in verdicts(notebook) if not verdict.startswith("✗ Not yet: ")] == []
    for cell in tagged(notebook, "raises-exception"):
        assert [output.ename for output in cell.outputs if output.output_type == "error"] == ["Error"]
    has_plot = any(
        "image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ())
    )
    assert has_plot == ("matmul" in path.stem)


@each_lesson
def test_the_model_answers_pass_every_check(path, tmp_path):
    notebook = with_model_answers(read(path))
    run(notebook, tmp_path)
    assert set(verdicts(notebook)) == {"✓ Correct."}
