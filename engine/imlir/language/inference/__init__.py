"""Result types: MLIR's own interfaces first, then rules for the ops that have none."""

from imlir.language.inference.mechanism import Inference
from imlir.language.inference.query import OpQuery

__all__ = ["Inference", "OpQuery"]
