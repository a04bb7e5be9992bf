#!/usr/bin/env python3
"""Times fio over NBD on a striped volume, beside `nbdkit file`, which has no parity or checksums.

What each workload wrote is read back and compared, untimed; so is the degraded volume. A wrong byte
ends the run with status 1. The table goes to standard error and the same figures, as JSON, to
standard output. docs/performance.md gives the method.
"""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common import (MIB, Daemon, Failure, Json, Server, describe_machine, list_parser, new_parser,
                    parse_program, parse_size, pattern, print_heading, publish, require_room, run,
                    say, sparse_file)

CONNECTIONS = 4
DEPTH = 32
DEGRADED = 3  # gpuraid's exit status


@dataclass(frozen=True)
class Workload:
    label: str
    order: str  # the prefix of fio's `rw`
    direction: str
    request_bytes: int


# In the order in which they run.
WORKLOADS = {
    "fresh": Workload("1 MiB write, fresh", "", "write", MIB),
    "overwrite": Workload("1 MiB overwrite", "", "write", MIB),
    "read": Workload("1 MiB read", "", "read", MIB),
    "randread": Workload("4 KiB random read", "rand", "read", 4096),
    "randwrite": Workload("4 KiB random write", "rand", "write", 4096),
    "degraded": Workload("1 MiB read, degraded", "", "read", MIB),
}


class Target:
    """A server's export, or a span of it, of which each connection works on its own part."""

    def __init__(self, name: str, server: Server, socket: Path, options: argparse.Namespace,
                 span: range | None = None):
        self.name, self.server, self.socket, self.options = name, server, socket, options
        span = span or range(options.size)
        self.start, self.part = span.start, len(span) // CONNECTIONS

    def fio(self, workload: Workload, direction: str, *options: str) -> list[Json]:
        """fio's figures for each connection."""
        output = self.socket.with_name("fio.json")
        run(self.options.fio, "--output-format=json", f"--output={output}", f"--name={self.name}",
            "--ioengine=nbd", f"--uri=nbd+unix:///bench?socket={self.socket}",
            f"--numjobs={CONNECTIONS}", f"--iodepth={DEPTH}", f"--size={self.part}",
            f"--offset={self.start}", f"--offset_increment={self.part}",
            f"--bs={workload.request_bytes}", f"--rw={workload.order}{direction}",
            "--random_generator=lfsr", "--disable_slat=1", *options)
        text = output.read_text()
        return [job[direction] for job in json.loads(text[text.index("{"):])["jobs"]]

    def check(self, workload: Workload, seed: str, least_bytes: int) -> None:
        """Reads in the order in which each connection wrote, as far as all of them got."""
        length = min(least_bytes, self.part)
        try:
            jobs = self.fio(workload, "read", *pattern(seed), "--verify_fatal=1",
                            f"--io_size={length}")
        except Failure as failure:
            raise Failure(f"{self.name} does not give back what was written: {failure}") from None
        if any(job["io_bytes"] < length for job in jobs):
            raise Failure(f"fio read back less from {self.name} than it was told to")

    def fill(self, seed: str) -> None:
        self.fio(WORKLOADS["fresh"], "write", *pattern(seed), "--do_verify=0")

    def measure(self, name: str, seed: str = "", extra: Callable[[], Json] = dict) -> Json:
        """Space is fresh only once, so that workload makes one pass, however long it takes.

        `extra` gives more figures, before the reading back can disturb them.
        """
        workload, seed = WORKLOADS[name], seed or name
        writes = workload.direction == "write"
        options = [*pattern(seed), "--do_verify=0", "--end_fsync=1"] if writes else []
        if name != "fresh":
            options += ["--time_based", f"--runtime={round(self.options.seconds * 1000)}ms"]
        before, loop_before = self.server.cpu_seconds(), self.server.cpu_seconds(main_thread=True)
        jobs = self.fio(workload, workload.direction, *options)
        cpu_seconds = self.server.cpu_seconds() - before
        loop_seconds = self.server.cpu_seconds(main_thread=True) - loop_before
        seconds = max(job["runtime"] for job in jobs) / 1000
        moved = sum(job["io_bytes"] for job in jobs)
        more = extra()
        if writes:
            self.check(workload, seed, min(job["io_bytes"] for job in jobs))
        return {"bytes": moved, "seconds": seconds, "gb_per_s": moved / seconds / 1e9,
                "iops": moved / workload.request_bytes / seconds, "cores": cpu_seconds / seconds,
                "main_thread_cores": loop_seconds / seconds, **more,
                "mean_latency_ms": sum(job["lat_ns"]["mean"] for job in jobs) / len(jobs) / 1e6}


def compare(ours: Json, base: Json, against: str) -> Json:
    return {"gpuraid": ours, "against": against, "base": base,
            "ratio": ours["gb_per_s"] / base["gb_per_s"]}


def new_members(options: argparse.Namespace, folder: Path) -> list[Path]:
    data, parity = options.geometry
    member_bytes = options.size // data * 5 // 4 + 64 * MIB  # with room for records and the log
    return [sparse_file(folder / f"disk{n}", member_bytes) for n in range(1, data + parity + 1)]


def delete_members(daemon: Daemon, victims: list[Path]) -> None:
    for path in victims:
        path.unlink()
    members = daemon.ask("status", "bench", expect=DEGRADED)["arrays"][0]["members"]
    if sum(member["state"] != "ok" for member in members) != len(victims):
        raise Failure(f"not just the {len(victims)} deleted members are out: {members}")


def measure_degraded(daemon: Daemon, ours: Target, victims: list[Path]) -> Json:
    """Against the healthy rate on the same content, measured just before."""
    ours.fill("degraded")
    healthy = ours.measure("read")
    delete_members(daemon, victims)
    degraded = ours.measure("degraded")
    ours.check(WORKLOADS["degraded"], "degraded", ours.part)
    return compare(degraded, healthy, "healthy")


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    data, parity = options.geometry
    disks = new_members(options, folder)
    daemon = Daemon(options.gpuraid, folder,
                    {"engine": options.engine, "memory": options.memory, "shards": options.shards},
                    {"layout": "striped", "parity": parity, **{disk.name: disk for disk in disks}})
    socket, pidfile = folder / "nbdkit.sock", folder / "nbdkit.pid"
    nbdkit = Server([options.nbdkit, "--exit-with-parent", "-U", socket, "-P", pidfile,
                     options.nbdkit_plugin, f"file={sparse_file(folder / 'plain', options.size)}"],
                    folder / "nbdkit.log", pidfile.exists)
    ours = Target("gpuraid", daemon, daemon.nbd, options)
    theirs = Target("nbdkit", nbdkit, socket, options)
    results = {}
    with daemon, nbdkit:
        daemon.ask("create", "bench")
        if "fresh" not in options.workloads:
            say("Filling the working set")
            theirs.fill("fresh")
            ours.fill("fresh")
        for name in options.workloads:
            say(f"Running {WORKLOADS[name].label}")
            if name == "degraded":
                results[name] = measure_degraded(daemon, ours, disks[: min(2, parity)])
            else:
                results[name] = compare(ours.measure(name), theirs.measure(name), "nbdkit")
        engines, memory = daemon.engines(), daemon.ask("check-config")["memory"]
    return {
        "data": data, "parity": parity, "data_bytes": options.size, **describe_machine(folder),
        "connections": CONNECTIONS, "depth": DEPTH, "engines": engines, "workloads": results,
        "memory_bytes": memory, "peak_bytes": daemon.peak_memory,
        "fio": run(options.fio, "--version")[1].strip(),
        "nbdkit": run(options.nbdkit, "--version")[1].strip(),
    }


def print_table(report: Json) -> None:
    def columns(figures: Json) -> str:
        return f"{figures['gb_per_s']:9.3f}{figures['iops']:9.0f}{figures['cores']:7.1f}"

    print_heading(report)
    say(f"{report['fio']}, {CONNECTIONS} connections at depth {DEPTH}; {report['nbdkit']}")
    say(f"\n{'':21}{'gpuraid':>25}{'against':>25}")
    say(f"{'':21}{2 * '     GB/s     IOPS  cores'}{'loop':>6}{'ratio':>8}")
    for name, row in report["workloads"].items():
        say(f"{WORKLOADS[name].label:21}{columns(row['gpuraid'])}{columns(row['base'])}"
            f"{row['gpuraid']['main_thread_cores']:6.2f}{row['ratio']:8.2f} of {row['against']}")
    say(f"\nThe working set is {report['data_bytes'] / report['memory_bytes']:.1f} times `memory`. "
        f"gpuraidd's peak memory was {report['peak_bytes'] / MIB:.0f} MiB.")


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--fio", type=parse_program, default="fio", help="with its nbd engine")
    add("--nbdkit", type=parse_program, default="nbdkit", help="the peer")
    add("--nbdkit-plugin", default="file", help="the name or path of its file plugin")
    add("--size", type=parse_size, default="8G", help="of the working set")
    add("--seconds", type=float, default=4, help="for each workload on each server")
    add("--workloads", type=list_parser(WORKLOADS), default=",".join(WORKLOADS), help="to run")
    add("--memory", help="gpuraid's memory setting, if not its default")
    add("--shards", help="likewise")
    options = parser.parse_args()
    data, parity = options.geometry
    if not 0.01 <= options.seconds <= 86400 or not options.size or options.size % (4 * MIB):
        parser.error("it takes from 0.01 to 86400 seconds, and a size that is a multiple of 4M")
    require_room(parser, options.folder, options.size * (2 * data + parity) // data * 11 // 10)
    return options


def main() -> int:
    options = parse_options()
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
