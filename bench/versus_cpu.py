#!/usr/bin/env python3
"""Counts the CPU-seconds of a first sync on a disk, beside the same sync with `engine = cpu`.

Members are then deleted and rebuilt, and a wrong one ends the run with status 1. The table goes to
standard error and the same figures, as JSON, to standard output. docs/performance.md gives the
method.
"""

import argparse
import os
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from statistics import median

from common import (MIB, Json, describe_machine, new_parser, parse_size, print_heading, publish,
                    require_room, run, say)
from images import Gpuraid, Images


def measure(gpuraid: Gpuraid, repeats: int) -> Json:
    """The medians of several syncs in one daemon, whose start is not counted."""
    data_bytes = gpuraid.images.size * len(gpuraid.images.paths)
    costs, rates = [], []
    with gpuraid:
        for repeat in range(repeats):
            if repeat:
                gpuraid.forget()
            gpuraid.time("create")
            before = gpuraid.cpu_seconds()
            rates.append(data_bytes / 1e9 / gpuraid.time("sync", data_bytes))
            costs.append((gpuraid.cpu_seconds() - before) / (data_bytes / 1e9))
        engines = gpuraid.engines()
        with gpuraid.images.losing_members("gpuraid"):
            gpuraid.time("rebuild")
        gpuraid.forget()
    return {"cpu_seconds_per_gb": median(costs), "costs": costs, "gb_per_s": median(rates),
            "engines": engines}


def benchmark(options: argparse.Namespace, workers: Executor, folder: Path) -> Json:
    data, parity = options.geometry
    images = Images(workers, folder, data, parity, options.size // data // MIB * MIB)
    run("sync", *images.paths)
    daemons = {"engine = cpu": ("cpu", "sample"), "default": (options.engine, "sample"),
               "verify = all": (options.engine, "all")}
    ways = {name: measure(Gpuraid(options.gpuraid, images, engine, verify=verify), options.repeats)
            for name, (engine, verify) in daemons.items()}
    ours, theirs = (ways[name]["cpu_seconds_per_gb"] for name in ("default", "engine = cpu"))
    return {"data": data, "parity": parity, "data_bytes": images.size * data,
            **describe_machine(folder), "engines": ways["default"]["engines"], "ways": ways,
            "ratio": ours / theirs}


def print_table(report: Json) -> None:
    print_heading(report)
    say(f"{'':16}{'GB/s':>8}{'CPU-s/GB':>10}")
    for name, way in report["ways"].items():
        say(f"{name:16}{way['gb_per_s']:8.2f}{way['cpu_seconds_per_gb']:10.3f}")
    say(f"The default costs {report['ratio']:.2f} of the CPU engine's CPU-seconds")


def main() -> int:
    parser = new_parser(__doc__)
    parser.set_defaults(folder="/var/tmp")
    parser.add_argument("--size", type=parse_size, default="8G", help="of all the data members")
    parser.add_argument("--repeats", type=int, default=3, help="of each sync")
    options = parser.parse_args()
    data, parity = options.geometry
    if options.size < data * MIB or options.repeats < 1:
        parser.error("it takes at least 1M for each data member, and one repeat")
    require_room(parser, options.folder, options.size // data * (data + parity) * 21 // 20)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        return publish(lambda folder: benchmark(options, workers, folder), print_table,
                       options.folder)


if __name__ == "__main__":
    sys.exit(main())
