#!/usr/bin/env python3
"""Times a first sync on a disk, beside fio doing the same reads and writes and nothing else.

Members are then deleted and rebuilt, and a wrong one ends the run with status 1. The table goes to
standard error and the same figures, as JSON, to standard output. docs/performance.md gives the
method.
"""

import argparse
import json
import os
import sys
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

from common import (MIB, Json, describe_machine, new_parser, parse_program, parse_size,
                    print_heading, publish, require_room, run, say)
from images import Gpuraid, Images

WAYS = (("256k", 32), ("1m", 8), ("1m", 32))  # request size and depth, for each file


def time_fio(program: str, images: Images, request: str, depth: int) -> float:
    """By fio's own clock, which leaves out its start and the reserving of the files."""
    outputs = [images.folder / f"fio{number}" for number in range(images.parity)]
    argv = [program, "--output-format=json", "--ioengine=libaio", "--direct=1", "--invalidate=0",
            f"--bs={request}", f"--iodepth={depth}", f"--size={images.size}"]
    for path in outputs:
        with open(path, "wb") as file:
            os.posix_fallocate(file.fileno(), 0, images.size)
    for mode, paths in (("read", images.paths), ("write", outputs)):
        for path in paths:
            name = str(path).replace(":", "\\:")
            argv += [f"--name={mode}", f"--rw={mode}", f"--filename={name}", "--end_fsync=1"]
    jobs = json.loads(run(*argv)[1])["jobs"]
    for path in outputs:
        path.unlink()
    return float(max(1, *(job[job["jobname"]]["runtime"] for job in jobs))) / 1000


def benchmark(options: argparse.Namespace, workers: Executor, folder: Path) -> Json:
    data, parity = options.geometry
    size = options.size // data // MIB * MIB
    images = Images(workers, folder, data, parity, size)
    run("sync", *images.paths)
    gpuraid = Gpuraid(options.gpuraid, images, options.engine)
    ours, theirs = [], []
    with gpuraid:
        for repeat, (request, depth) in enumerate(WAYS):
            say(f"Run {repeat + 1} of {len(WAYS)}")
            time.sleep(options.rest)
            theirs.append(time_fio(options.fio, images, request, depth))
            if repeat:
                gpuraid.forget()
            gpuraid.time("create")
            time.sleep(options.rest)
            ours.append(gpuraid.time("sync", size * data))
        engines = gpuraid.engines()
        with images.losing_members("gpuraid"):
            gpuraid.time("rebuild")
    return {"data": data, "parity": parity, "data_bytes": size * data, **describe_machine(folder),
            "engines": engines, "gpuraid_seconds": ours, "fio_seconds": theirs,
            "gpuraid_gb_per_s": size * data / min(ours) / 1e9,
            "fio_gb_per_s": size * data / min(theirs) / 1e9, "ratio": min(theirs) / min(ours)}


def print_table(report: Json) -> None:
    print_heading(report)
    say(f"GB/s of data: gpuraid {report['gpuraid_gb_per_s']:.2f}, fio {report['fio_gb_per_s']:.2f}"
        f"; ratio {report['ratio']:.2f}")


def main() -> int:
    parser = new_parser(__doc__)
    parser.set_defaults(folder="/var/tmp")
    parser.add_argument("--fio", type=parse_program, default="fio", help="the peer")
    parser.add_argument("--size", type=parse_size, default="8G", help="of all the data members")
    parser.add_argument("--rest", type=float, default=8,
                        help="seconds before each run, for the disk to get over the last")
    options = parser.parse_args()
    data, parity = options.geometry
    if options.size < data * MIB:
        parser.error("it takes at least 1M for each data member")
    require_room(parser, options.folder, options.size // data * (data + 2 * parity) * 21 // 20)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        return publish(lambda folder: benchmark(options, workers, folder), print_table,
                       options.folder)


if __name__ == "__main__":
    sys.exit(main())
