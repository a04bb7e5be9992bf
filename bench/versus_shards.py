#!/usr/bin/env python3
"""Times 4 KiB random requests on a striped volume with each number of shards, beside none.

What each run wrote is read back and compared, untimed. A wrong byte ends the run with status 1. The
table goes to standard error and the same figures, as JSON, to standard output. docs/performance.md
gives the method.
"""

import argparse
import sys
from pathlib import Path

from common import (MIB, Json, Volume, describe_machine, new_parser, parse_program, parse_size,
                    print_heading, publish, require_room, say)
from versus_nbdkit import WORKLOADS, Target, new_members

NAMES = ("randwrite", "randread")


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    """One volume, whose daemon starts again for each setting."""
    data, parity = options.geometry
    disks = new_members(options, folder)
    rows: Json = {}
    for shards in ("0", *options.shards.split(",")):
        say(f"Running with shards = {shards}")
        daemon = Volume(options.gpuraid, folder, {"engine": options.engine, "shards": shards},
                        parity, disks)
        target = Target(f"shards={shards}", daemon, daemon.nbd, options)
        with daemon:
            if not rows:
                daemon.ask("create", "bench")
                target.fill("filled")
            rows[shards] = {name: target.measure(name, f"{name} {shards}") for name in NAMES}
        for name, figures in rows[shards].items():
            figures["ratio"] = figures["iops"] / rows["0"][name]["iops"]
    return {"data": data, "parity": parity, "data_bytes": options.size, **describe_machine(folder),
            "engines": daemon.last_engines, "shards": rows}


def print_table(report: Json) -> None:
    print_heading(report)
    say(f"\n{'':6}" + "".join(f"{WORKLOADS[name].label:>28}" for name in NAMES))
    say("shards" + len(NAMES) * f"{'IOPS':>9}{'cores':>6}{'loop':>6}{'ratio':>7}")
    for shards, row in report["shards"].items():
        say(f"{shards:>6}" + "".join(
            f"{each['iops']:9.0f}{each['cores']:6.1f}{each['main_thread_cores']:6.2f}"
            f"{each['ratio']:7.2f}" for each in row.values()))


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--fio", type=parse_program, default="fio", help="with its nbd engine")
    add("--size", type=parse_size, default="4G", help="of the working set")
    add("--seconds", type=float, default=2, help="for each workload with each setting")
    add("--shards", default="1,2,4,8,auto", help="the settings to compare with 0")
    options = parser.parse_args()
    data, parity = options.geometry
    if not 0.01 <= options.seconds <= 86400 or not options.size or options.size % (4 * MIB):
        parser.error("it takes from 0.01 to 86400 seconds, and a size that is a multiple of 4M")
    require_room(parser, options.folder, options.size * (data + parity) // data * 12 // 10)
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
