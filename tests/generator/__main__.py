"""In `tests`, `python -m generator START STOP` checks those seeds on the tuned path. With one seed, it prints that."""

import sys
from collections import Counter

import imlir
from generator import generate, tuned


def main(start, stop=None):
    if stop is None:
        print(generate(start).source)
    outcomes = Counter()
    with imlir.Session() as session:
        for seed in range(start, stop or start + 1):
            try:
                outcomes[tuned.check(session, seed)] += 1
            except Exception as error:
                outcomes["failed"] += 1
                print(f"seed {seed}: {' '.join(str(error).split())[:400] if stop else error}", flush=True)
            if seed % 250 == 249:
                print(f"up to {seed}: {dict(outcomes)}", flush=True)
    print(dict(outcomes))
    return bool(outcomes["failed"])


sys.exit(main(*map(int, sys.argv[1:])))
