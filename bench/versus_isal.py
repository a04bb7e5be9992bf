#!/usr/bin/env python3
"""Measures parity and checksums from memory to memory, beside ISA-L and XXH3 on all cores.

Both sides check their outputs, and a wrong one ends the run with status 1. The table goes to
standard error and the same figures, as JSON, to standard output. docs/performance.md gives the
method.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from common import MIB, Json, new_parser, parse_size, publish, run, say

BLOCK = 64 << 10


def measure_peer(options: argparse.Namespace, threads: int) -> Json:
    numbers = (*options.geometry, BLOCK, options.size, threads, options.seconds)
    peer = Path(options.gpuraid).parent / "bench" / "peer"
    return dict(json.loads(run(peer, *map(str, numbers))[1]))


def measure_ours(options: argparse.Namespace, folder: Path) -> Json:
    config = folder / "gpuraid.conf"
    config.write_text(f"[daemon]\nengine = {options.engine or 'auto'}\nmemory = {options.size}\n")
    data, parity = options.geometry
    return dict(json.loads(run(
        options.gpuraid, "-c", config, "--json", "bench", f"--data={data}", f"--parity={parity}",
        f"--duration={max(round(options.seconds * 1000), 1)}ms")[1]))


def compare(ours: Json, all_cores: Json, one_core: Json) -> Json:
    together, kernel = ours["together"] or ours, ours["parity_kernel"]
    thrift = max(peer["rate"] / peer["cores"] for peer in (all_cores, one_core))
    ratios = {"together": together["rate"] / all_cores["rate"],
              "decode": min(each["decode_rate"] / each["rate"] for each in (ours, together))}
    if kernel:
        data_part = ours["data"] / (ours["data"] + ours["parity"])
        ratios |= {"per_cpu_second": ours["rate"] / ours["host_cores"] / thrift,
                   "link_plus_peer": ours["link_rate"] / all_cores["rate"] + 1,
                   "link": ours["link_ratio"],
                   "kernel_to_copy": kernel["special_rate"] / kernel["copy_rate"],
                   "kernel_to_link": kernel["special_rate"] * data_part / ours["link_rate"]}
    return ratios


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    cores = len(os.sched_getaffinity(0))
    all_cores, one_core = measure_peer(options, cores), measure_peer(options, 1)
    report = measure_ours(options, folder)
    ours = report.pop("results")[0]
    return {**report, "cores": cores, "bytes": options.size, "gpuraid": ours,
            "all_cores": all_cores, "one_core": one_core,
            "ratios": compare(ours, all_cores, one_core)}


def print_table(report: Json) -> None:
    ours, peer = report["gpuraid"], report["all_cores"]
    say(f"\n{ours['data']}+{ours['parity']} over {report['bytes'] // MIB} MiB, on "
        f"{report['device']} ({report['kind']}) and {report['cores']} cores")
    say(f"peer: {peer['call']} of {peer['library']}, in pieces of {peer['piece_bytes']} bytes")
    say(f"\n{'':24}{'GB/s':>8}{'cores':>8}")
    for name, row in (("all engines", ours["together"]), ("first engine alone", ours),
                      ("peer on all cores", peer), ("peer on one core", report["one_core"])):
        if row:
            say(f"{name:24}{row['rate'] / 1e9:8.2f}{row.get('cores') or row['host_cores']:8.2f}")
    say(", ".join(f"{name} {ratio:.2f}" for name, ratio in report["ratios"].items()))


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--size", type=parse_size, default="4G", help="of each side's memory")
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement")
    options = parser.parse_args()
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
