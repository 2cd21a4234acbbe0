"""Pickles find `Typespec` under this module's name."""

from imlir.shared.typespec import Typespec

__all__ = ["Typespec"]
