#!/usr/bin/env python3
"""Measures parity and checksums from memory to memory, beside ISA-L and XXH3 on all cores.

Both sides check their outputs, and a wrong one ends the run with status 1. The table goes to
standard error and the same figures, as JSON, to standard output. docs/performance.md gives the
method.
"""

import argparse
import json
import sys
from math import ceil
from pathlib import Path
from statistics import median

from common import MIB, Json, new_parser, parse_size, publish, run, say

TURN_PART = 0.3  # of --seconds


def take_turns(options: argparse.Namespace, config: Path) -> Json:
    numbers = (*options.geometry, ceil(options.seconds * TURN_PART * 1000), options.rounds)
    program = Path(options.gpuraid).parent / "bench" / "turns"
    report: Json = json.loads(run(program, config, *map(str, numbers))[1])
    report["all_cores"] |= medians([each["peer"] for each in report["rounds"]])
    return report


def measure_alone(options: argparse.Namespace, config: Path) -> Json:
    data, parity = options.geometry
    return dict(json.loads(run(
        options.gpuraid, "-c", config, "--json", "bench", f"--data={data}", f"--parity={parity}",
        f"--duration={ceil(options.seconds * 1000)}ms")[1]))


def medians(samples: list[Json]) -> Json:
    return {key: median(sample[key] for sample in samples) for key in samples[0]}


def compare_round(turns: Json) -> Json:
    ratios = {"together": turns["gpuraid"]["rate"] / turns["peer"]["rate"]}
    for name in ("side_by_side", "bare_side_by_side"):
        if turns[name]:
            ratios[name] = sum(turns[name].values()) / turns["peer"]["rate"]
    return ratios


def compare(ours: Json, turns: Json) -> Json:
    together, kernel = ours["together"] or ours, ours["parity_kernel"]
    thrift = max(peer["rate"] / peer["cores"] for peer in (turns["all_cores"], turns["one_core"]))
    ratios = {**medians([compare_round(each) for each in turns["rounds"]]),
              "decode": min(each["decode_rate"] / each["rate"] for each in (ours, together))}
    if kernel:
        data_part = ours["data"] / (ours["data"] + ours["parity"])
        ratios |= {"per_cpu_second": ours["rate"] / ours["host_cores"] / thrift,
                   "link": ours["link_ratio"], "link_load": ours["link_load"],
                   "kernel_to_copy": kernel["special_rate"] / kernel["copy_rate"],
                   "kernel_to_link": kernel["special_rate"] * data_part / ours["link_rate"]}
    return ratios


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    config = folder / "gpuraid.conf"
    config.write_text(f"[daemon]\nengine = {options.engine or 'auto'}\nmemory = {options.size}\n")
    report = measure_alone(options, config)
    ours, turns = report.pop("results")[0], take_turns(options, config)
    return {**report, "cores": turns["all_cores"]["threads"], "bytes": options.size,
            "gpuraid": ours, **turns, "ratios": compare(ours, turns)}


def print_table(report: Json) -> None:
    ours, peer = report["gpuraid"], report["all_cores"]
    say(f"\n{ours['data']}+{ours['parity']} over {report['bytes'] // MIB} MiB, on "
        f"{report['device']} ({report['kind']}) and {report['cores']} cores")
    say(f"peer: {peer['call']} of {peer['library']}, in pieces of {peer['piece_bytes']} bytes")
    say(f"\n{'':24}{'GB/s':>8}{'cores':>8}")
    for name, row in (("all engines", medians([each["gpuraid"] for each in report["rounds"]])),
                      ("first engine alone", {**ours, "cores": ours["host_cores"]}),
                      ("peer on all cores", peer), ("peer on one core", report["one_core"])):
        say(f"{name:24}{row['rate'] / 1e9:8.2f}{row['cores']:8.2f}")
    say(", ".join(f"{name} {ratio:.2f}" for name, ratio in report["ratios"].items()))


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--size", type=parse_size, default="4G", help="of each side's memory")
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=9, help="of turns, each of 0.3 of --seconds")
    options = parser.parse_args()
    if not (0 < options.seconds <= 600 and 1 <= options.rounds <= 1000):
        parser.error("--seconds must be above 0 and at most 600, and --rounds from 1 to 1000")
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
