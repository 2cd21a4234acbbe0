"""The manual's examples run, its links lead somewhere, and it lists the whole public surface."""

import re
from pathlib import Path

import pytest

import imlir

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"(?ms)^```(imlir|python)\n(.*?)^```")


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if BLOCK.search(path.read_text())])
def test_examples_run(fresh_session, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with fresh_session._interpreter.displaying(lambda view: view.html):
        for number, (language, code) in enumerate(BLOCK.findall(PAGES[page].read_text()), 1):
            if language == "python":
                exec(code, {})
            else:
                fresh_session._interpreter.run(code, f"In[{number}]")


def test_the_transcript_in_the_readme(shown):
    transcript = re.search(r"(?ms)^```text\n(In \[1\].*?)^```", PAGES["README.md"].read_text())[1]
    for exchange in transcript.rstrip().split("\n\n"):
        typed = re.findall(r"(?m)^(?:In \[\d+\]|   \.\.\.): (.*)", exchange)
        expected = "\n".join(exchange.split("\n")[len(typed) :])
        assert re.sub(r"In\[\d+\]", "In[1]", expected) == shown("\n".join(typed))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"(?s)```.*?```", "", PAGES[page].read_text())
    for name, anchor in re.findall(r"\]\(([\w./-]+\.(?:md|png))(?:#([\w-]+))?\)", text):
        target = PAGES[page].parent / name
        assert target.exists(), name
        assert not anchor or re.search(rf"(?mi)^#+ {anchor.replace('-', '[- ]')}$", target.read_text()), anchor


def test_the_readme_lists_every_page():
    assert {name for name in PAGES if f"(docs/{name})" not in PAGES["README.md"].read_text()} == {"README.md"}


def test_the_public_surface_is_listed():
    classes = [imlir.Session, imlir.Value, imlir.Function, imlir.Typespec, imlir.Trace, imlir.Stage, imlir.Timing]
    names = {*imlir.__all__, *(name for kind in classes for name in vars(kind) if not name.startswith("_"))}
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", PAGES["api.md"].read_text()))))
    assert names - listed == set()


def test_every_command_is_described():
    manual = "".join(path.read_text() for path in PAGES.values())
    assert [name for name in imlir.commands.COMMANDS if f"`:{name}" not in manual] == []
