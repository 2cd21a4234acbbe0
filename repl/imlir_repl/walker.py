"""A trace, full screen: its stages on the left, and what the chosen one changed on the right."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from prompt_toolkit import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, VSplit, Window

from imlir.commands.walk import Walk
from imlir.trace import outline
from imlir.trace.views import diffs, sources, traces
from imlir.views import view
from imlir.views.view import ACCENT, FAINT, STRONG, View

_KEYS = "↑↓ stage   ←→ diff, IR, origins   PgUp PgDn scroll   q leave"
_FORMS = ("diff", "IR", "origins")


def browse(walk: Walk) -> None:
    """Leaves `walk` at the stage that was chosen last."""
    _Walker(walk).application.run(in_thread=True)


class _Walker:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._form = self._top = 0
        self._longest_name = max(len(stage.name) for stage in walk.trace.stages)
        self._lines: dict[tuple[int, int, int], list[View]] = {}
        stages = FormattedTextControl(self._stages, show_cursor=False)
        title = Window(FormattedTextControl(self._title), dont_extend_height=True)
        body = Window(FormattedTextControl(self._visible))
        panes = VSplit(
            [
                Window(stages, width=lambda: self._list_width),
                Window(width=1, char="│"),
                Window(width=1),
                HSplit([title, body]),
            ]
        )
        footer = Window(FormattedTextControl(ANSI(View.of((FAINT, _KEYS)).ansi)), height=1)
        self.application: Application[None] = Application(
            Layout(HSplit([panes, footer])), key_bindings=self._bindings(), full_screen=True
        )

    def _bindings(self) -> KeyBindings:
        last = len(self._walk.trace.stages)
        actions: dict[str, Callable[[], object]] = {
            "up k": lambda: self._move(-1),
            "down j": lambda: self._move(1),
            "home g": lambda: self._move(-last),
            "end G": lambda: self._move(last),
            "left h": lambda: self._turn(-1),
            "right l": lambda: self._turn(1),
            "pageup b": lambda: self._scroll(-1),
            "pagedown space": lambda: self._scroll(1),
            "q enter escape c-c c-d": lambda: self.application.exit(),
        }
        bindings = KeyBindings()
        for keys, action in actions.items():
            for key in keys.split():
                bindings.add(key)(lambda event, action=action: action())
        return bindings

    def _move(self, steps: int) -> None:
        stages, position = self._walk.trace.stages, self._walk.position
        if abs(steps) == 1:
            onward = stages[position + 1 :] if steps > 0 else stages[:position][::-1]
            self._walk.go_to(next(itertools.filterfalse(outline.is_folded, onward), self._walk.stage))
        else:
            self._walk.go_to(stages[0 if steps < 0 else -1])
        self._top = 0

    def _turn(self, steps: int) -> None:
        self._form, self._top = (self._form + steps) % len(_FORMS), 0

    def _scroll(self, pages: int) -> None:
        page = max(1, self._size.rows - len(self._heading()) - 2)
        self._top = max(0, min(self._top + pages * page, len(self._content()) - 1))

    def _listed(self) -> list[int]:
        """The numbers of the stages around the chosen one, so that a long log is read only as far as it is shown."""
        stages, position = self._walk.trace.stages, self._walk.position

        def unfolded(numbers: range) -> list[int]:
            return list(itertools.islice((at for at in numbers if not outline.is_folded(stages[at])), rows - 1))

        rows = self._size.rows - 1
        above, below = unfolded(range(position - 1, -1, -1)), unfolded(range(position + 1, len(stages)))
        return [*above[: max(rows // 2, rows - 1 - len(below))][::-1], position, *below]

    @property
    def _size(self) -> Size:
        return self.application.output.get_size()

    @property
    def _list_width(self) -> int:
        return min(self._longest_name + 6, self._size.columns // 3)

    def _in_pane(self, shown: View) -> list[View]:
        width = self._size.columns - self._list_width - 2
        return [row for line in view.split(shown) for row in view.wrapped(line, width)]

    def _stages(self) -> ANSI:
        lines = []
        for number in self._listed():
            stage = self._walk.trace.stages[number]
            label = f"{number:2} {stage.name}"
            is_idle = number and not outline.has_changed(stage)
            other = View.of("  ", (FAINT, label) if is_idle else label)
            lines.append(View.of((ACCENT, f"> {label}")) if stage is self._walk.stage else other)
        return ANSI(View.lines(lines).ansi)

    def _heading(self) -> list[View]:
        stage = self._walk.stage
        return self._in_pane(View.lines([traces.headline(self._walk.position, stage), View.of((FAINT, stage.summary))]))

    def _title(self) -> ANSI:
        tabs = [(STRONG, f"[{name}]") if at == self._form else (FAINT, f" {name} ") for at, name in enumerate(_FORMS)]
        place = (FAINT, f"   line {self._top + 1} of {len(self._content())}")
        return ANSI(View.lines([*self._heading(), View.of(tabs, place)]).ansi)

    def _visible(self) -> ANSI:
        return ANSI("\n".join(line.ansi for line in self._content()[self._top : self._top + self._size.rows]))

    def _content(self) -> list[View]:
        key = (self._walk.position, self._form, self._size.columns)
        if key not in self._lines:
            self._lines[key] = self._in_pane(self._rendered())
        return self._lines[key]

    def _rendered(self) -> View:
        stage, form = self._walk.stage, _FORMS[self._form]
        if form == "origins":
            return sources.annotated(stage.origins(), stage.core.sources)
        if form == "IR" or stage.parent is None:
            return view.code(stage.shown)
        changes = diffs.between(stage.parent, stage)
        return changes if changes.pieces else View.of((FAINT, "no change"))
