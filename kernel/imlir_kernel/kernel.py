"""IPython's kernel, reading mixed cells."""

from __future__ import annotations

from importlib import metadata
from typing import Any, ClassVar

from ipykernel.ipkernel import IPythonKernel

from imlir import Session
from imlir.hosting.extension import send_error
from imlir.hosting.shell import Host, display_richly


class ImlirKernel(IPythonKernel):
    implementation = "imlir"
    implementation_version = metadata.version("imlir")
    banner = "imlir: type MLIR or Python. `:help` lists the commands."
    language_info: ClassVar[dict[str, Any]] = {
        "name": "imlir",
        "version": implementation_version,
        "mimetype": "text/x-imlir",
        "file_extension": ".imlir",
        "pygments_lexer": "imlir",
        "codemirror_mode": {"name": "ipython", "version": 3},
    }

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._session = Session()
        host = Host(self.shell, self._session, display_richly)
        host.read_mixed_cells()
        host.report_errors(send_error(self.shell))

    def do_shutdown(self, restart: bool) -> Any:
        self._session.close()
        return super().do_shutdown(restart)
