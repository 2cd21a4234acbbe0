"""Run `session.check` on each program of a corpus, and print every finding, to be looked into.

    python tests/trace/check_corpus.py FOLDER [--lowered] [WORD...]

FOLDER has an `index.tsv` with the columns `file` and `entry`, or else holds StableHLO's tests, each with a `@main`.
With WORDs, only the files whose names hold one are run. With `--lowered`, it checks the last stage of `:lower`.
"""

import csv
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import imlir


def programs(folder):
    index = Path(folder, "index.tsv")
    if not index.exists():
        return [(path.name, "main") for path in sorted(Path(folder).glob("*.mlir"))]
    with index.open() as rows:
        return [(row["file"], row["entry"]) for row in csv.DictReader(rows, delimiter="\t")]


def judge(session, path, entry, is_lowered):
    """One word for the outcome, and the details."""
    with tempfile.TemporaryDirectory() as folder:
        # Only StableHLO's own interpreter has these calls. The lines keep their numbers.
        copy = Path(folder, path.name)
        copy.write_text(re.sub(r".*custom_call @check\..*", "", path.read_text()))
        try:
            session.reset()
            session.load(copy)
            findings = session.check(session.lower(f"@{entry}").stages[-1] if is_lowered else f"@{entry}")
        except (imlir.Error, RuntimeError) as error:
            return "failed", str(error)
    kinds = "+".join(sorted({finding.kind for finding in findings}))
    return kinds or "clean", "\n".join(map(str, findings))


def main(folder, *words):
    counts, is_lowered, words = Counter(), "--lowered" in words, [word for word in words if word != "--lowered"]
    with imlir.Session() as session:
        for name, entry in programs(folder):
            if not words or any(word in name for word in words):
                start = time.perf_counter()
                outcome, details = judge(session, Path(folder, name), entry, is_lowered)
                counts[outcome] += 1
                print(f"== {name}: {outcome} ({time.perf_counter() - start:.1f} s)\n{details}".rstrip(), flush=True)
    print(dict(counts))
    return int("failed" in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
