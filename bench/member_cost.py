#!/usr/bin/env python3
"""Counts what a client's 4 KiB request costs the members of a volume, by the daemon's counters.

A count of writes runs until the members are still, so it includes the last checkpoint. Every block
is read back and compared, and a wrong one ends the run with status 1. The table goes to standard
error and the same figures, as JSON, to standard output. docs/performance.md gives the method.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from client import BLOCK, Client
from common import (MIB, Failure, Json, Volume, describe_machine, list_parser, new_parser,
                    parse_geometry, parse_size, publish, require_room, say, sparse_file)

WORKLOADS = ["overwrite", "first", "read"]
RECORD_CACHE_SHARE = 16  # of `memory`
LONGEST_SETTLING = 600  # seconds

Counts = dict[str, int]


class Meter(Volume):
    """A new volume of sparse files, with at least `size` bytes."""

    def __init__(self, options: argparse.Namespace, folder: Path, geometry: tuple[int, int],
                 size: int):
        self.still, (self.data, self.parity) = options.still, geometry
        member_bytes = size // self.data * 11 // 10 + 1024 * MIB  # with records and a full log
        super().__init__(options.gpuraid, folder, {"engine": options.engine}, self.parity, [
            sparse_file(folder / f"disk{n + 1}", member_bytes) for n in range(sum(geometry))])
        self.ask("create", "bench")

    def counts(self) -> Counts:
        members = self.members()
        return {**{name: sum(member[name] for member in members)
                   for name in ("read_bytes", "written_bytes")},
                **{kind: sum(member["latency"][kind]["count"] for member in members)
                   for kind in ("read", "write", "flush")}}

    def settle(self) -> Counts:
        """The counts as of the last write or flush, once an idle volume has made its checkpoint."""
        start = since = time.monotonic()
        last = self.counts()
        while time.monotonic() < since + self.still:
            time.sleep(0.1)
            now = self.counts()
            if (now["write"], now["flush"]) != (last["write"], last["flush"]):
                last, since = now, time.monotonic()
            if since > start + LONGEST_SETTLING:
                raise Failure("the members are still being written, long after the last request")
        return last

    def row(self, label: str, size: int, requests: int, before: Counts, after: Counts) -> Json:
        each = {name: (after[name] - before[name]) / requests for name in before}
        return {"label": f"{label}, {self.data}+{self.parity}", "working_set_bytes": size,
                "requests": requests, "bytes_written": each["written_bytes"] / BLOCK,
                "bytes_read": each["read_bytes"] / BLOCK, "flushes": each["flush"],
                "writes": each["write"], "reads": each["read"]}

    def count_writes(self, client: Client, label: str, size: int, offsets: list[int]) -> Json:
        self.settle()
        before = self.counts()
        client.write(offsets, version=1)
        row = self.row(label, size, len(offsets), before, self.settle())
        client.check(offsets, version=1)
        return row

    def count_reads(self, client: Client, label: str, size: int, offsets: list[int]) -> Json:
        before = self.counts()
        client.check(offsets)
        return self.row(label, size, len(offsets), before, self.counts())


def scatter(size: int, count: int) -> list[int]:
    """Blocks at random, the same in every run."""
    return [block * BLOCK for block in random.Random(size).choices(range(size // BLOCK), k=count)]


def overwrite(meter: Meter, options: argparse.Namespace) -> Json:
    with meter, Client(meter.nbd) as client:
        client.fill(options.size)
        return {f"overwrite {meter.data}+{meter.parity}": meter.count_writes(
            client, "Overwrite", options.size, scatter(options.size, options.overwrites))}


def first(meter: Meter, options: argparse.Namespace) -> Json:
    size = options.huge_size
    with meter, Client(meter.nbd) as client:
        return {"first": meter.count_writes(client, "First write", size,
                                            scatter(size, options.first_writes))}


def read(meter: Meter, options: argparse.Namespace) -> Json:
    """One block in each MiB stands for the working set: it needs as many pages of records."""
    size, chance = options.wide_size, random.Random(0)
    offsets = [start + chance.randrange(0, MIB, BLOCK) for start in range(0, size, MIB)]
    with meter, Client(meter.nbd) as client:
        client.write(offsets, depth=32)
    rows = {}
    with meter, Client(meter.nbd) as client:  # with an empty cache
        for name, label in (("read cold", "Read, first touch"), ("read warm", "Read, warm")):
            chance.shuffle(offsets)
            rows[name] = meter.count_reads(client, label, size, offsets)
        rows["overwrite wide"] = meter.count_writes(
            client, "Overwrite, wide", size, chance.choices(offsets, k=options.overwrites))
    return rows


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    rows: Json = {}
    steps: list[tuple[Callable[[Meter, argparse.Namespace], Json], tuple[int, int], int]] = [
        (overwrite, options.geometry, options.size),
        (overwrite, options.wide_geometry, options.size),
        (first, options.geometry, options.huge_size),
        (read, options.geometry, options.wide_size)]
    for workload, geometry, size in steps:
        if workload.__name__ in options.workloads:
            say(f"Running {workload.__name__} at {geometry[0]}+{geometry[1]}")
            with tempfile.TemporaryDirectory(dir=folder) as own:
                meter = Meter(options, Path(own), geometry, size)
                rows |= workload(meter, options)
                memory = meter.ask("check-config")["memory"]
    return {**describe_machine(folder), "engines": meter.last_engines, "workloads": rows,
            "record_cache_bytes": memory // RECORD_CACHE_SHARE}


def print_table(report: Json) -> None:
    say(f"\nFor each 4 KiB request at depth 1, over all members, on {report['filesystem']}. The "
        f"cache of records has {report['record_cache_bytes'] // MIB} MiB.")
    say(f"\n{'':44}{'times the bytes':>18}{'requests':>27}")
    say(f"{'':24}{'over GB':>10}{'count':>10}"
        + "".join(f"{title:>9}" for title in ("written", "read", "flushes", "writes", "reads")))
    for row in report["workloads"].values():
        say(f"{row['label']:24}{row['working_set_bytes'] / 1e9:10.2f}{row['requests']:10}"
            + "".join(f"{row[name]:9.2f}"
                      for name in ("bytes_written", "bytes_read", "flushes", "writes", "reads")))


def main() -> int:
    parser = new_parser(__doc__)
    parser.set_defaults(geometry="4+2")
    add = parser.add_argument
    add("--wide-geometry", type=parse_geometry, default="14+2", help="a second, for `overwrite`")
    add("--workloads", type=list_parser(WORKLOADS), default=",".join(WORKLOADS), help="to run")
    add("--size", type=parse_size, default="1G", help="of the working set of `overwrite`")
    add("--huge-size", type=parse_size, default="40960G", help="of the volume of `first`")
    add("--wide-size", type=parse_size, default="64G", help="of the working set of `read`")
    add("--overwrites", type=int, default=20000, help="how many")
    add("--first-writes", type=int, default=256, help="how many")
    add("--still", type=float, default=2.5,
        help="seconds with no write or flush that end a count; longer than an idle volume waits "
             "before a checkpoint")
    options = parser.parse_args()
    if min(options.size, options.huge_size, options.wide_size, options.overwrites,
           options.first_writes) < 1 or not 0 <= options.still <= 3600:
        parser.error("sizes and counts must be above 0, and --still from 0 to 3600")
    needs = {"overwrite": options.size * 2, "read": options.wide_size // 12,
             "first": options.first_writes * min(8 * MIB, options.huge_size // 1000)}
    require_room(parser, options.folder, max(needs[name] for name in options.workloads))
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
