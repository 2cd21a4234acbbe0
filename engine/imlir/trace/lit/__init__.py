"""lit tests: their verdict, and a case for each split under each RUN line."""

from imlir.trace.lit.results import LitCase, LitResult, opened, run, shown

__all__ = ["LitCase", "LitResult", "opened", "run", "shown"]
