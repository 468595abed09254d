"""Checks and times each feature beside its peers, on whichever backend JAX finds.

Each case has a process of its own. The exit status is 1 if an answer is wrong or a target missed.
"""

import argparse
import contextlib
import importlib.metadata
import json
import pathlib
import sys
import traceback
from typing import Any

from benchmarks import peers
from benchmarks.suite import CASES, measure_named, report
from benchmarks.timing import fresh_processes, machine

PACKAGES = {"jax", "jaxlib", "numpy", "scipy", "optax", "rlax", "distrax", "gymnax", "quantecon"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the main cases")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    parser.add_argument("--runs", type=int, default=7, help="timed runs of each side")
    parser.add_argument("--out", type=pathlib.Path, default="benchmark-results", help="a folder")
    parser.add_argument("--old-optax", action="store_true", help="fetch optax 0.2.6, as a peer")
    options = parser.parse_args()
    names = [name for name, case in CASES.items() if case.quick or not options.quick]
    if not (names := [name for name in names if any(part in name for part in options.only)]):
        parser.error(f"No case matches. They are: {'; '.join(CASES)}")

    results: list[dict[str, Any]] = []
    old_optax: Any = peers.optax_0_2_6() if options.old_optax else contextlib.nullcontext()
    with old_optax, fresh_processes() as pool:
        hardware = pool.submit(machine).result()
        found = reversed(list(importlib.metadata.distributions()))  # The first on the path wins.
        versions = {x.name: x.version for x in found if x.name in PACKAGES}
        print(hardware, report.HEADER, sep="\n\n")
        for name in names:
            outcome = pool.submit(measure_named, name, options.runs)
            if error := outcome.exception():  # Such as a card's memory running out.
                traceback.print_exception(error)
            failed = {"name": name, "skipped": [], "sides": [], "verdict": "FAILED"}
            results.append(failed if error else outcome.result())
            print(report.row(results[-1]), flush=True)

    options.out.mkdir(parents=True, exist_ok=True)
    record = {"machine": hardware, "versions": versions, "cases": results}
    (options.out / "results.json").write_text(json.dumps(record, indent=1))
    table = [hardware, "", report.HEADER, *map(report.row, results), ""]
    (options.out / "results.md").write_text("\n".join(table), "utf-8")
    report.plot(results, hardware, options.out / "results.png")
    sys.exit(any(result["verdict"] in ("missed", "WRONG", "FAILED") for result in results))


if __name__ == "__main__":
    main()
