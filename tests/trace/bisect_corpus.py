"""Bisect the planner's own trace of each program in a corpus. Its passes are right, so none may be blamed.

    python tests/debugging/bisect_corpus.py FOLDER [WORD]

FOLDER has an `index.tsv` with the columns `file` and `entry`. With WORD, only the files whose names hold it are run.
"""

import csv
import sys
import time
from collections import Counter
from pathlib import Path

import imlir
from imlir.trace.bisect import bisect
from imlir.trace.outcomes import Tolerance
from imlir.trace.stages import branch_of


def judge(session, path, entry):
    """One word for the outcome, and the details."""
    try:
        session.reset()
        session.load(path)
        trace = session.lower(f"@{entry}")
        verdict = bisect(branch_of(trace), (), Tolerance())
    except imlir.Error as error:
        return "refused", error.diagnostic.message
    if verdict.culprit is not None:
        return "blamed", f"stage {verdict.culprit}, {trace.stages[verdict.culprit].name}: {verdict.reason}"
    if verdict.excused:
        return "undefined", next(iter(verdict.excused.values()))
    if verdict.skipped:
        return "partly-run", f"{len(verdict.skipped)} of {len(trace.stages)}: {next(iter(verdict.skipped.values()))}"
    return "agreed", f"{len(trace.stages)} stages"


def main(folder, word=""):
    with Path(folder, "index.tsv").open() as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if word in row["file"]]
    counts = Counter()
    with imlir.Session() as session:
        for row in sorted(rows, key=lambda row: Path(folder, row["file"]).stat().st_size):
            start = time.perf_counter()
            outcome, details = judge(session, Path(folder, row["file"]), row["entry"])
            counts[outcome] += 1
            print(f"{outcome}\t{row['file']}\t{time.perf_counter() - start:.1f} s\t{details}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return int(counts["blamed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
