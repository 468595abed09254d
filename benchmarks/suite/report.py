"""The suite's results as a table and a picture."""

import pathlib
from typing import Any

from matplotlib.figure import Figure

from benchmarks.timing import ms

HEADER = (
    "| case | warm | compile | MiB | peers: warm, ratio (target), compile | limit | verdict |\n"
    + "| --- " * 7
    + "|"
)


def row(result: dict[str, Any]) -> str:
    skipped = [f"{name}: not installed" for name in result["skipped"]]
    if result["verdict"] in ("skipped", "WRONG", "FAILED"):
        return f"| {result['name']} | | | | {'; '.join(skipped)} | | {result['verdict']} |"
    ours, *peers = result["sides"]
    rate = f", {result['steps'] / ours['warm_s'] / 1e6:,.1f} M steps/s" if result["steps"] else ""
    cells = [
        result["name"],
        ms(ours["warm_s"]) + rate,
        f"{ours['compile_s']:.1f} s",
        f"{ours['peak_MiB']:,.0f}",
        "; ".join([*map(_peer, peers), *skipped]),
        ms(result["limit_s"]) if result["limit_s"] else "",
        result["verdict"] if result["verdict"] != "met" or any(p["target"] for p in peers) else "",
    ]
    return f"| {' | '.join(cells)} |"


def _peer(side: dict[str, Any]) -> str:
    target = f" ({side['target']:g}×)" if side["target"] else ""
    ratio = f"{side['ratio']:,.{2 if side['ratio'] < 4 else 0}f}×{target}"
    return f"{side['name']}: {ms(side['warm_s'])}, {ratio}, {side['compile_s']:.1f} s"


def plot(results: list[dict[str, Any]], machine: str, path: pathlib.Path) -> None:
    races = [(r["name"], side) for r in results for side in r["sides"][1:] if "ratio" in side]
    figure = Figure((11, 1.5 + 0.25 * len(races)), layout="constrained")
    ax, places = figure.subplots(), range(len(races))
    ax.barh(places, [side["ratio"] - 1 for _, side in races], left=1, label="reached")
    ax.plot([side["target"] or float("nan") for _, side in races], places, "k|", label="target")
    ax.set_yticks(
        places, [f"{name}, beside {side['name']}".replace("`", "") for name, side in races]
    )
    ax.set(xscale="log", xlabel="the peer's warm time over pgjax's", ylim=(len(races), -1))
    ax.legend()
    figure.suptitle(machine)
    figure.savefig(path)
