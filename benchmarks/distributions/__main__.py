"""Sends every distribution through each estimator. The exit status is 1 if a cell is wrong."""

import argparse
import collections
import sys

from benchmarks.distributions.cells import ESTIMATORS, measure
from benchmarks.distributions.table import ROWS, missing


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.distributions", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the classes' names")
    parser.add_argument("--estimators", nargs="+", default=ESTIMATORS, choices=ESTIMATORS)
    options = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()
    for name, row in ROWS.items():
        for estimator in options.estimators if any(x in name for x in options.only) else ():
            for point in row.points:
                verdict, detail = measure(row, point, estimator)
                counts[verdict] += 1
                print(f"{verdict:8}{name}{point}, {estimator}: {detail[:150]}", flush=True)
    print(dict(counts), "Not in the table:", missing() or "none")
    sys.exit(bool(counts["WRONG"] or missing()))


if __name__ == "__main__":
    main()
