#!/usr/bin/env python3
"""Times a volume whose members nbdkit serves over Unix sockets, beside one on files, in turns.

What each turn wrote is read back and compared, untimed. The table goes to standard error and the
same figures, as JSON, to standard output. docs/performance.md gives the method.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from common import (Json, Server, describe_machine, new_parser, parse_program, parse_size,
                    print_heading, publish, require_room, say)
from versus_cpu_volume import Side, compare
from versus_nbdkit import WORKLOADS

STREAMS = ("fresh", "overwrite", "read")


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    with contextlib.ExitStack() as stack:
        def serve(disk: Path) -> str:
            socket, pidfile = disk.with_suffix(".sock"), disk.with_suffix(".pid")
            stack.enter_context(Server(
                [options.nbdkit, "--exit-with-parent", "-U", socket, "-P", pidfile, "file", disk],
                disk.with_suffix(".log"), pidfile.exists))
            return f"nbd+unix:///?socket={socket}"

        sides = [Side("remote members", options.engine, options, folder / "remote", serve),
                 Side("local members", options.engine, options, folder / "direct")]
        for side in sides:
            stack.enter_context(side.daemon)
            side.daemon.ask("create", "bench")
        results = {}
        for name in STREAMS:
            say(f"Running {WORKLOADS[name].label}")
            both = compare(sides, name, options.turns)
            results[name] = {"remote": both["default"], "direct": both["cpu"],
                             "ratio": both["ratio"], "ratios": both["ratios"]}
            for side in sides if name == "fresh" else ():
                side.whole.fill("filled")
        engines = sides[0].daemon.engines()
    data, parity = options.geometry
    return {"data": data, "parity": parity, "data_bytes": options.size, **describe_machine(folder),
            "engines": engines, "workloads": results}


def print_table(report: Json) -> None:
    print_heading(report)
    say(f"\n{'GB/s':21}{'remote':>8}{'direct':>8}{'ratio':>7}{'its range':>14}")
    for name, row in report["workloads"].items():
        say(f"{WORKLOADS[name].label:21}{row['remote']['gb_per_s']:8.3f}"
            f"{row['direct']['gb_per_s']:8.3f}{row['ratio']:7.2f}"
            f"{min(row['ratios']):6.2f} to {max(row['ratios']):.2f}")


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--fio", type=parse_program, default="fio", help="with its nbd engine")
    add("--nbdkit", type=parse_program, default="nbdkit", help="which serves the members")
    add("--size", type=parse_size, default="2G", help="of each side's working set")
    add("--seconds", type=float, default=1, help="for each turn")
    add("--turns", type=int, default=5, help="for each workload on each side")
    parser.set_defaults(folder=Path("/var/tmp"), geometry=(4, 2), memory=None)
    options = parser.parse_args()
    require_room(parser, options.folder, 4 * options.size)
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
