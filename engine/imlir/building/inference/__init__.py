"""Result types: MLIR's own interfaces first, then rules for the ops that have none."""

from imlir.building.inference.mechanism import Inference
from imlir.building.inference.query import OpQuery

__all__ = ["Inference", "OpQuery"]
