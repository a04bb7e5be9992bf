#!/usr/bin/env python3
"""Times fio over NBD on a striped volume, beside another with `engine = cpu`, in turns.

It gives the rate and the CPU-seconds of each workload of versus_nbdkit.py. What each turn wrote is
read back and compared, untimed; so are the degraded volumes. A wrong byte ends the run with status
1. The table goes to standard error and the same figures, as JSON, to standard output.
docs/performance.md gives the method.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from common import (MIB, Json, Volume, describe_machine, list_parser, new_parser, parse_program,
                    parse_size, print_heading, publish, require_room, say)
from versus_nbdkit import CONNECTIONS, DEPTH, WORKLOADS, Target, delete_members, new_members

UNIT = CONNECTIONS * MIB  # of a working set


class Side:
    """A daemon with a volume of its own. `reach` gives the name by which it opens a member."""

    def __init__(self, name: str, engine: str | None, options: argparse.Namespace, folder: Path,
                 reach: Callable[[Path], str] = str):
        folder.mkdir()
        self.name, self.options, self.disks = name, options, new_members(options, folder)
        self.daemon = Volume(options.gpuraid, folder, {"engine": engine, "memory": options.memory},
                             options.geometry[1], [reach(disk) for disk in self.disks])
        self.whole = Target(name, self.daemon, self.daemon.nbd, options)

    def work(self) -> tuple[int, int]:
        """The bytes that devices have computed so far, and those of all engines."""
        engines = self.daemon.engines()
        return (sum(engine["bytes"] for engine in engines if engine["kind"] != "cpu"),
                sum(engine["bytes"] for engine in engines))

    def take_turn(self, workload: str, turn: int) -> Json:
        """Space is fresh only once, so each turn of that workload has its own slice."""
        target = self.whole
        if workload == "fresh":
            size = self.options.size // self.options.turns // UNIT * UNIT
            target = Target(self.name, self.daemon, self.daemon.nbd, self.options,
                            range(turn * size, (turn + 1) * size))
        before = self.work()

        def share() -> Json:
            on_devices, in_all = (now - then for now, then in zip(self.work(), before))
            return {"device_share": on_devices / max(in_all, 1)}

        figures = target.measure(workload, f"{workload} {turn}", share)
        return {**figures, "cpu_seconds_per_gb": figures["cores"] / figures["gb_per_s"]}


def compare(sides: list[Side], workload: str, turns: int) -> Json:
    """The sides also take turns at going first. A ratio is the median of those of the turns."""
    taken: dict[Side, list[Json]] = {side: [] for side in sides}
    for turn in range(turns):
        for side in reversed(sides) if turn % 2 else sides:
            taken[side].append(side.take_turn(workload, turn))
    ours, theirs = taken.values()

    def ratios(figure: str) -> list[float]:
        return [one[figure] / other[figure] for one, other in zip(ours, theirs)]

    def summary(own: list[Json]) -> Json:
        return {**{figure: median(each[figure] for each in own) for figure in own[0]}, "turns": own}

    return {"default": summary(ours), "cpu": summary(theirs), "ratios": ratios("gb_per_s"),
            "ratio": median(ratios("gb_per_s")),
            "cpu_seconds_ratio": median(ratios("cpu_seconds_per_gb"))}


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    data, parity = options.geometry
    sides = [Side("the default engine", options.engine, options, folder / "default"),
             Side("the CPU engine", "cpu", options, folder / "cpu")]
    results, filled = {}, False
    with sides[0].daemon, sides[1].daemon:
        for side in sides:
            side.daemon.ask("create", "bench")
        for name in options.workloads:
            say(f"Running {WORKLOADS[name].label}")
            if name == "degraded" or (name != "fresh" and not filled):
                filled = True
                for side in sides:
                    side.whole.fill("filled")
            if name == "degraded":
                for side in sides:
                    delete_members(side.daemon, side.disks[: min(2, parity)])
                    side.whole.check(WORKLOADS[name], "filled", side.whole.part)
            results[name] = compare(sides, name, options.turns)
    return {"data": data, "parity": parity, "data_bytes": options.size, **describe_machine(folder),
            "connections": CONNECTIONS, "depth": DEPTH, "engines": sides[0].daemon.last_engines,
            "workloads": results}


def print_table(report: Json) -> None:
    def columns(figures: Json) -> str:
        return (f"{figures['gb_per_s']:8.3f}{figures['iops']:8.0f}"
                f"{figures['cpu_seconds_per_gb']:9.3f}")

    print_heading(report)
    say(f"\n{'':21}{'the default engine':>33}{'engine = cpu':>25}{'ratios':>27}")
    titles = f"{'GB/s':>8}{'IOPS':>8}{'CPU-s/GB':>9}"
    say(f"{'':21}{'devices':>8}{2 * titles}{'rate':>7}{'its range':>13}{'CPU-s':>7}")
    for name, row in report["workloads"].items():
        spread = f"{min(row['ratios']):.2f} to {max(row['ratios']):.2f}"
        say(f"{WORKLOADS[name].label:21}{row['default']['device_share']:8.0%}"
            f"{columns(row['default'])}{columns(row['cpu'])}{row['ratio']:7.2f} {spread:>12}"
            f"{row['cpu_seconds_ratio']:7.2f}")


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--fio", type=parse_program, default="fio", help="with its nbd engine")
    add("--size", type=parse_size, default="4G", help="of each side's working set")
    add("--seconds", type=float, default=1, help="for each turn")
    add("--turns", type=int, default=5, help="for each workload on each side")
    add("--workloads", type=list_parser(WORKLOADS), default=",".join(WORKLOADS), help="to run")
    add("--memory", help="gpuraid's memory setting, if not its default")
    options = parser.parse_args()
    data, parity = options.geometry
    if not (0.01 <= options.seconds <= 86400 and 1 <= options.turns <= options.size // UNIT
            and options.size % UNIT == 0):
        parser.error("it takes from 0.01 to 86400 seconds, at least one turn, and a size that is a "
                     "multiple of 4M, with 4M for each turn")
    require_room(parser, options.folder, 2 * options.size * (data + parity) // data * 12 // 10)
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
