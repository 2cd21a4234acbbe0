"""Which splits are at fault in a RUN line that fails.

The verdict comes from the whole file, as lit's does, since a check may rely on another split. Splits are then taken
out, one culprit after the other, until the rest passes.
"""

from __future__ import annotations

from collections.abc import Callable

from imlir.trace.lit.outcome import Failure

Attempt = Callable[[list[range]], Failure | None]
"""Runs the line on some of the splits."""


def blame(splits: list[range], failure: Failure | None, attempt: Attempt) -> dict[range, Failure]:
    blamed: dict[range, Failure] = {}
    while failure:
        blamed |= _culprits(splits, failure, attempt)
        splits = [split for split in splits if split not in blamed]
        failure = attempt(splits) if splits else None
    return blamed


def _culprits(splits: list[range], failure: Failure, attempt: Attempt) -> dict[range, Failure]:
    if len(splits) == 1:
        return {splits[0]: failure}
    named = next((split for split in splits if failure.line in split), None) if failure.line else None
    if named is None:
        alone = {split: attempt([split]) for split in splits}
        broken = {split: own for split, own in alone.items() if own and not own.is_of_check}
        return broken or dict.fromkeys(splits, failure)
    if failure.is_of_check and not attempt([named]):
        # Without labels, an earlier split's check can match in this one's output, and so use it up.
        for earlier in reversed(splits[: splits.index(named)]):
            if own := attempt([earlier]):
                without = attempt([split for split in splits if split != earlier])
                if without is None or without.line != failure.line:
                    return {earlier: own}
    return {named: failure}
