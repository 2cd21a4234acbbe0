"""`imlir lab`: JupyterLab, on the user's own copy of the course."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from jupyter_core.paths import jupyter_path

from imlir import Error

FOLDER = Path("imlir-course")


def open_lab(folder: Path = FOLDER, jupyter_options: Sequence[str] = ()) -> NoReturn:
    """This process becomes the server, whose authentication is as Jupyter has it."""
    if importlib.util.find_spec("jupyterlab") is None:
        raise Error("JupyterLab is not installed", help="install imlir's extra `lab`, or `jupyterlab` itself")
    copy_course(folder)
    print(f"The course is in {folder}. Your changes stay there.", flush=True)
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder.resolve()}", *jupyter_options]
    os.execv(sys.executable, command)


def copy_course(folder: Path) -> None:
    """A file that is there already may hold a learner's work, and is left alone."""
    course = next((path for path in map(Path, jupyter_path("imlir", "course")) if path.is_dir()), None)
    if course is None:
        raise Error("this installation has no course", help="install imlir again")
    try:
        for source in filter(Path.is_file, course.rglob("*")):
            copy = folder / source.relative_to(course)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists():
                shutil.copyfile(source, copy)
    except OSError as error:
        raise Error(f"cannot copy the course to `{folder}`: {error.strerror}") from None
