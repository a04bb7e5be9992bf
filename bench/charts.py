#!/usr/bin/env python3
"""Usage: charts.py FOLDER

Draws ratios.svg from the results.json that run.py left in FOLDER, and overlap.svg from its trace.
"""

import json
import sys
from pathlib import Path

from matplotlib import rcParams  # type: ignore
from matplotlib.figure import Figure  # type: ignore

from common import Json, say

TRACKS = ("read", "upload", "kernel", "download", "check", "compute", "write")
BATCHES = 16


def save(figure: Figure, path: Path) -> None:
    rcParams["svg.fonttype"] = "none"
    figure.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})
    say(f"Drew {path}")


def engine_names(report: Json) -> str:
    names = [engine["name"] for engine in report.get("engines", [])] or [report["device"]]
    return f"{' and '.join(names)}, {report['cores']} cores"


def draw_ratios(results: Json, path: Path) -> None:
    names, ratios = zip(*reversed(results["ratios"]))
    figure = Figure(figsize=(7, 0.8 + 0.26 * len(names)))
    axes = figure.subplots()
    axes.barh(names, ratios, color=["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios])
    axes.axvline(1, color="black", linewidth=0.8)
    for place, ratio in enumerate(ratios):
        axes.text(ratio * 1.08, place, f"{ratio:.2f}", va="center")
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 2, max(*ratios, 1) * 2),
             ylim=(-0.7, len(names) - 0.3), xlabel="ratio to the peer, in one run",
             title=engine_names(next(iter(results["reports"].values()))))
    axes.xaxis.set_major_formatter("{x:g}")
    save(figure, path)


def draw_overlap(trace: Json, title: str, path: Path) -> None:
    """Some batches from the middle of the trace, each on a line of its own."""
    spans = [event for event in trace["traceEvents"] if event["name"] in TRACKS]
    first = max(span["args"]["batch"] for span in spans) // 2
    spans = [span for span in spans if 0 <= span["args"]["batch"] - first < BATCHES]
    origin = min(span["ts"] for span in spans)
    figure = Figure(figsize=(8, 4))
    axes = figure.subplots()
    for number, track in enumerate(TRACKS):
        if own := [span for span in spans if span["name"] == track]:
            axes.barh([span["args"]["batch"] for span in own], [span["dur"] / 1e3 for span in own],
                      left=[(span["ts"] - origin) / 1e3 for span in own], color=f"C{number}",
                      label="on the CPU" if track == "compute" else track)
    axes.set(xlabel="milliseconds", ylabel="batch", title=title)
    axes.invert_yaxis()
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    save(figure, path)


def main(folder: Path) -> None:
    results = json.loads((folder / "results.json").read_text())
    if results["ratios"]:
        draw_ratios(results, folder / "ratios.svg")
    if report := results["reports"].get("jobs 8+2"):
        draw_overlap(json.loads((folder / "sync-trace.json").read_text()),
                     f"A first sync at 8+2: {engine_names(report)}", folder / "overlap.svg")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
