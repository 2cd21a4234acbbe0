"""Match the lines of two listings, in near-linear time even where thousands of them look alike."""

from __future__ import annotations

import bisect
import difflib
from collections import Counter
from collections.abc import Hashable, Sequence

Keys = Sequence[Hashable]
Pair = tuple[int, int]
_LARGEST_TABLE = 250_000


def align(tiers: Sequence[tuple[Keys, Keys]]) -> list[Pair]:
    """Pairs of positions, rising on both sides. A later tier's keys are laxer, and serve between earlier matches."""
    pairs: list[Pair] = []
    gaps = [(0, range(len(tiers[0][0])), range(len(tiers[0][1])))]
    while gaps:
        tier, left, right = gaps.pop()
        if not left or not right:
            continue
        old, new = (keys[span.start : span.stop] for keys, span in zip(tiers[tier], (left, right), strict=True))
        found = _common_ends(old, new) or _unique_matches(old, new)
        if not found and tier + 1 < len(tiers):
            gaps.append((tier + 1, left, right))
            continue
        if not found:
            matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _LARGEST_TABLE)
            pairs += [(left[a + k], right[b + k]) for a, b, size in matcher.get_matching_blocks() for k in range(size)]
            continue
        pairs += [(left[a], right[b]) for a, b in found]
        for (a, b), (next_a, next_b) in zip([(-1, -1), *found], [*found, (len(old), len(new))], strict=True):
            gaps.append((tier, left[a + 1 : next_a], right[b + 1 : next_b]))
    return sorted(pairs)


def _common_ends(old: Keys, new: Keys) -> list[Pair]:
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    tail = next((at for at in range(most - head) if old[-1 - at] != new[-1 - at]), most - head)
    return [*((at, at) for at in range(head)), *((len(old) - at, len(new) - at) for at in range(tail, 0, -1))]


def _unique_matches(old: Keys, new: Keys) -> list[Pair]:
    """The longest rising run of the keys that each side has once, as in patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    place = {key: at for at, key in enumerate(new)}
    ends: list[int] = []
    last: list[Pair] = []
    before: dict[Pair, Pair | None] = {}
    for pair in ((at, place[key]) for at, key in enumerate(old) if in_old[key] == in_new[key] == 1):
        length = bisect.bisect(ends, pair[1])
        before[pair] = last[length - 1] if length else None
        ends[length : length + 1], last[length : length + 1] = [pair[1]], [pair]
    run = []
    link = last[-1] if last else None
    while link:
        run.append(link)
        link = before[link]
    return run[::-1]
