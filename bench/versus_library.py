#!/usr/bin/env python3
"""Measures libgpuraid: `auto` beside `cpu` at each size, and submitted calls beside the link.

The second part needs a device: the first GPU, or the one that --engine names as opencl:P.D. Every
turn's parity is checked, and a wrong one ends the run with status 1. The table goes to standard
error and the same figures, as JSON, to standard output. docs/performance.md gives the method.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import median

from common import Json, new_parser, publish, run, say


def total(turns: list[Json]) -> Json:
    """Sums, since a median would leave out the turns in which `auto` tried the device."""
    data, seconds, cpu_seconds = (
        sum(turn[key] for turn in turns) for key in ("bytes", "seconds", "cpu_seconds"))
    return {"rate": data / seconds, "cores": cpu_seconds / seconds}


def compare_size(size: Json) -> Json:
    auto, cpu = total(size["auto"]), total(size["cpu"])
    return {**size, "auto": auto, "cpu": cpu, "ratio": auto["rate"] / cpu["rate"]}


def compare_stream(stream: Json, data: int, parity: int) -> Json:
    """`link_load` also counts what the audit uploads: the data again, and the parity."""
    link = median(stream["link"])
    sides = {name: total(stream[name]) for name in ("device", "auto")}
    for side in sides.values():
        side["link_ratio"] = side["rate"] / link
    sides["device"]["link_load"] = sides["device"]["link_ratio"] * (2 * data + parity) / data
    return {**stream, **sides, "link": link}


def benchmark(options: argparse.Namespace) -> Json:
    data, parity = options.geometry
    program = Path(options.gpuraid).parent / "bench" / "library_turns"
    numbers = (data, parity, options.milliseconds, options.rounds)
    turns = json.loads(run(program, options.engine or "gpu", *map(str, numbers))[1])
    sizes = [compare_size(size) for size in turns["sizes"]]
    return {"data": data, "parity": parity, "auto_device": turns["auto_device"], "sizes": sizes,
            "least_ratio": min(size["ratio"] for size in sizes),
            "stream": turns["stream"] and compare_stream(turns["stream"], data, parity)}


def print_stream(stream: Json) -> None:
    say(f"\n{stream['depth']} calls pending, with columns of {stream['column_bytes'] >> 10} KiB in "
        f"the library's buffers, on {stream['name']} ({stream['kind']})")
    say(f"{'':12}{'GB/s':>8}{'cores':>8}{'/ link':>8}")
    say(f"{'link':12}{stream['link'] / 1e9:8.2f}")
    for name in ("device", "auto"):
        side = stream[name]
        say(f"{name:12}{side['rate'] / 1e9:8.2f}{side['cores']:8.2f}{side['link_ratio']:8.2f}")
    say(f"the device, with its audit's uploads, over the link: {stream['device']['link_load']:.2f}")


def print_table(report: Json) -> None:
    say(f"\ngpuraid_encode at {report['data']}+{report['parity']} in ordinary memory; "
        f"auto's device is {report['auto_device']}")
    say(f"{'column, KiB':12}{'auto GB/s':>10}{'cores':>8}{'cpu GB/s':>10}{'ratio':>8}")
    for size in report["sizes"]:
        auto, cpu = size["auto"], size["cpu"]
        say(f"{size['column_bytes'] >> 10:<12}{auto['rate'] / 1e9:10.2f}{auto['cores']:8.2f}"
            f"{cpu['rate'] / 1e9:10.2f}{size['ratio']:8.2f}")
    if report["stream"]:
        print_stream(report["stream"])
    else:
        say("\nThere is no GPU, so no link to compare with.")


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--milliseconds", type=int, default=20, help="of each turn")
    parser.add_argument("--rounds", type=int, default=100, help="of turns, at each size")
    options = parser.parse_args()
    if not (1 <= options.milliseconds <= 600000 and 1 <= options.rounds <= 1000):
        parser.error("--milliseconds must be from 1 to 600000, and --rounds from 1 to 1000")
    return publish(lambda _: benchmark(options), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
