#!/usr/bin/env python3
"""Times a volume on slow members, beside one such member used bare. Needs root and FUSE.

What each workload wrote is read back and compared, untimed; so is a sample of what it read. A wrong
byte ends the run with status 1. The table goes to standard error and the same figures, as JSON, to
standard output. docs/performance.md gives the method.
"""

import argparse
import contextlib
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from client import BLOCK, Client, content
from common import (CANNOT_RUN, MIB, Failure, Json, Volume, describe_machine, list_parser,
                    new_parser, parse_program, parse_size, pattern, publish, require_room, run, say,
                    sparse_file)
from slow_disk import SlowDisk, slow_disk, what_is_lacking

CONVERT_BYTES_A_SECOND = 32 * MIB  # of --seconds
CHECKED_READS = 4  # MiB
# A loop device cuts a request after 128 pieces of memory: at 512 KiB, unless the pages are huge.
HUGE_PAGES = ("GLIBC_TUNABLES=glibc.malloc.hugetlb=1:"
              f"glibc.malloc.mmap_threshold={32 * MIB}:glibc.malloc.top_pad={64 * MIB}")


@dataclass(frozen=True)
class Workload:
    label: str
    rw: str  # fio's, or "convert"
    request_bytes: int
    depth: int
    fresh: bool = False
    against: str = "bare"


WORKLOADS = {
    "convert": Workload("qemu-img convert", "convert", 2 * MIB, 8, fresh=True),
    "randwrite32": Workload("4 KiB overwrite, depth 32", "randwrite", BLOCK, 32),
    "randwrite1": Workload("4 KiB overwrite, depth 1", "randwrite", BLOCK, 1),
    "fresh32": Workload("4 KiB fresh write, depth 32", "randwrite", BLOCK, 32, fresh=True),
    "fresh1": Workload("4 KiB fresh write, depth 1", "randwrite", BLOCK, 1, fresh=True),
    "read": Workload("1 MiB read", "read", MIB, 8),
    "slow-read": Workload("1 MiB read, one slower", "read", MIB, 8, against="healthy"),
    "slow-randread": Workload("4 KiB read, one slower", "randread", BLOCK, 32, against="healthy"),
}


@dataclass(frozen=True)
class Target:
    """How the tools reach the volume or the bare disk, and the slow disks under it."""

    name: str
    path: str  # for qemu-img
    fio_options: list[str]
    disks: list[SlowDisk]
    tuned: bool = False

    def run(self, *argv: str | Path) -> float:
        return run(*(["env", HUGE_PAGES] if self.tuned else []), *argv)[0]


def volume_target(volume: Volume, disks: list[SlowDisk]) -> Target:
    uri = f"nbd+unix:///bench?socket={volume.nbd}"
    return Target("gpuraid", uri, ["--ioengine=nbd", f"--uri={uri}"], disks)


def file_target(path: Path, disks: list[SlowDisk], tuned: bool = False) -> Target:
    name = str(path).replace(":", "\\:")
    direct = ["--ioengine=libaio", "--direct=1"] if disks else []
    return Target("the bare disk", str(path), [f"--filename={name}", *direct], disks, tuned)


class Trial:
    """One workload, on images of its own.

    They are filled beforehand, and checked afterwards, as plain files, which takes no time.
    """

    def __init__(self, options: argparse.Namespace, folder: Path, workload: Workload):
        self.options, self.folder, self.workload = options, folder, workload
        self.images = [sparse_file(folder / f"disk{n + 1}", options.member_size)
                       for n in range(sum(options.geometry))]
        self.source = folder / "source"
        self.engines: list[Json] = []
        if workload.rw == "convert":
            with open(self.source, "wb") as file:
                for _ in range(convert_bytes(options) // MIB):
                    file.write(random.randbytes(MIB))
        with (volume := self.volume(self.images)):
            volume.ask("create", "bench")
            if not workload.fresh:
                with Client(volume.nbd) as client:
                    client.fill(options.size)

    def volume(self, members: list[Path]) -> Volume:
        return Volume(self.options.gpuraid, self.folder, {"engine": self.options.engine},
                      self.options.geometry[1], members)

    def fio(self, target: Target, workload: Workload, *options: str) -> Json:
        output = self.folder / "fio.json"
        target.run(
            self.options.fio, "--output-format=json", f"--output={output}", "--name=bench",
            "--thread", *target.fio_options, f"--size={self.options.size}", f"--rw={workload.rw}",
            f"--bs={workload.request_bytes}", f"--iodepth={workload.depth}",
            "--random_generator=lfsr", *options)
        text = output.read_text()
        job = json.loads(text[text.index("{"):])["jobs"][0]
        figures: Json = job["write" if workload.rw == "randwrite" else "read"]
        return figures

    def warm_up(self, target: Target) -> None:
        """Reads bring the records into the cache, and let the daemon notice a slow member."""
        if self.options.warm_up and not self.workload.fresh:
            reads = WORKLOADS["slow-randread"] if self.workload.rw == "randwrite" else self.workload
            self.fio(target, reads, "--time_based", lasting(self.options.warm_up), "--randrepeat=0")

    def time(self, target: Target) -> Json:
        workload = self.workload
        for disk in target.disks:
            disk.served()
        if workload.rw == "convert":
            moved = self.source.stat().st_size
            in_any_order = ["-W", "-m", "16"] if target.tuned else []
            seconds = target.run(self.options.qemu_img, "convert", "-n", "-f", "raw", "-O", "raw",
                                 "-t", "none", *in_any_order, self.source, target.path)
        else:
            options = [lasting(self.options.seconds)]
            if not workload.fresh:
                options += ["--time_based"]
            if workload.rw == "randwrite":
                options += [*pattern("written"), "--do_verify=0", "--end_fsync=1"]
            figures = self.fio(target, workload, *options)
            moved, seconds = figures["io_bytes"], figures["runtime"] / 1000
        return {"bytes": moved, "seconds": seconds, "mb_per_s": moved / seconds / 1e6,
                "iops": moved / workload.request_bytes / seconds,
                "served": [disk.served() for disk in target.disks]}

    def check_writes(self, target: Target, moved: int) -> None:
        try:
            if self.workload.rw == "convert":
                copy = self.folder / "copy"
                run(self.options.qemu_img, "dd", "-f", "raw", "-O", "raw", f"bs={MIB}",
                    f"count={moved // MIB}", f"if={target.path}", f"of={copy}")
                run("cmp", self.source, copy)
                copy.unlink()
            elif self.workload.rw == "randwrite":
                length = min(moved, self.options.size)
                if self.fio(target, Workload("", "randread", BLOCK, 1), *pattern("written"),
                            "--verify_fatal=1", f"--io_size={length}")["io_bytes"] < length:
                    raise Failure("fio read less than it was told to")
        except Failure as failure:
            raise Failure(f"{target.name} does not give back what was written: {failure}") from None

    @contextlib.contextmanager
    def slow_volume(self, first_delay: int) -> Iterator[tuple[Volume, list[SlowDisk]]]:
        delays = [first_delay] + [self.options.delay] * (len(self.images) - 1)
        with contextlib.ExitStack() as stack:
            disks = [stack.enter_context(slow_disk(*each)) for each in zip(self.images, delays)]
            with (volume := self.volume([disk.path for disk in disks])):
                yield volume, disks
                volume.members()
            self.engines = volume.last_engines

    def on_volume(self, first_delay: int) -> Json:
        with self.slow_volume(first_delay) as (volume, disks):
            target = volume_target(volume, disks)
            self.warm_up(target)
            figures = self.time(target)
            if self.workload.rw.endswith("read"):
                with Client(volume.nbd) as client:
                    client.check(random.choices(range(0, self.options.size, MIB), k=CHECKED_READS),
                                 MIB)
                return figures
        with (volume := self.volume(self.images)):
            self.check_writes(volume_target(volume, []), figures["bytes"])
        return figures

    def on_bare_disk(self, tuned: bool) -> Json:
        image = sparse_file(self.folder / "bare", self.options.member_size)
        if not self.workload.fresh:
            with open(image, "r+b") as file:
                file.writelines(content(at, MIB) for at in range(0, self.options.size, MIB))
        with slow_disk(image, self.options.delay) as disk:
            figures = self.time(file_target(disk.path, [disk], tuned))
        self.check_writes(file_target(image, []), figures["bytes"])
        image.unlink()
        return {**figures, "tuned": tuned}

    def compare(self) -> Json:
        ours = self.on_volume(self.options.delay)
        if self.workload.against == "healthy":
            ours, tries = self.on_volume(self.options.slower_delay), [ours]
        else:
            tries = [self.on_bare_disk(tuned=False)]
            if self.workload.request_bytes > BLOCK:
                tries.append(self.on_bare_disk(tuned=True))
        base = max(tries, key=lambda figures: float(figures["mb_per_s"]))
        return {"label": self.workload.label, "gpuraid": ours, "against": self.workload.against,
                "base": base, "ratio": ours["mb_per_s"] / base["mb_per_s"],
                "ratio_to_untuned": ours["mb_per_s"] / tries[0]["mb_per_s"]}


def lasting(seconds: float) -> str:
    return f"--runtime={max(1, round(seconds * 1000))}ms"


def convert_bytes(options: argparse.Namespace) -> int:
    return max(1, round(float(options.seconds) * CONVERT_BYTES_A_SECOND / MIB)) * MIB


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    results = {}
    for name in options.workloads:
        say(f"Running {WORKLOADS[name].label}")
        with tempfile.TemporaryDirectory(dir=folder) as own:
            trial = Trial(options, Path(own), WORKLOADS[name])
            results[name] = trial.compare()
    data, parity = options.geometry
    return {"data": data, "parity": parity, "data_bytes": options.size, **describe_machine(folder),
            "member_bytes": options.member_size, "delay_ms": options.delay,
            "slower_delay_ms": options.slower_delay, "engines": trial.engines, "workloads": results}


def print_table(report: Json) -> None:
    def columns(figures: Json) -> str:
        return f"{figures['mb_per_s']:9.2f}{figures['iops']:7.0f}"

    def served(figures: Json) -> str:
        disks = figures["served"]
        requests = sum(disk["reads"] + disk["writes"] for disk in disks)
        kib = sum(disk["bytes"] for disk in disks) / max(requests, 1) / 1024
        return (f"{figures['seconds']:7.1f}{kib:6.0f}  "
                + " ".join(f"{d['reads']}/{d['writes']}/{d['flushes']}" for d in disks))

    rows = report["workloads"].values()
    say(f"\n{report['data']}+{report['parity']} on members that take {report['delay_ms']} ms a "
        f"request; the slower one, which is the first, takes {report['slower_delay_ms']} ms")
    say(f"\n{'':28}{'gpuraid':>16}{'against':>16}\n{'':28}{2 * '     MB/s   IOPS'}{'ratio':>8}")
    for row in rows:
        untuned = f" ({row['ratio_to_untuned']:.2f} untuned)" if row["base"].get("tuned") else ""
        say(f"{row['label']:28}{columns(row['gpuraid'])}{columns(row['base'])}"
            f"{row['ratio']:8.2f} of {row['against']}{untuned}")
    say(f"\n{'What the disks served':28}{'seconds':>7}{'KiB':>6}  reads/writes/flushes of each")
    for row in rows:
        say(f"{row['label']:28}{served(row['gpuraid'])}")
        say(f"  {row['against']:26}{served(row['base'])}")


def main() -> int:
    parser = new_parser(__doc__)
    parser.set_defaults(geometry="4+2")
    add = parser.add_argument
    add("--fio", type=parse_program, default="fio", help="with its nbd engine")
    add("--qemu-img", type=parse_program, default="qemu-img", help="for `convert`")
    add("--workloads", type=list_parser(WORKLOADS), default=",".join(WORKLOADS), help="to run")
    add("--seconds", type=float, default=10,
        help="for each workload on each side; `convert` copies 32 MiB for each")
    add("--warm-up", type=float, default=3, help="seconds of reads, before written space is timed")
    add("--size", type=parse_size, default="256M", help="of the working set")
    add("--member-size", type=parse_size, default="16G", help="of each sparse image")
    add("--delay", type=int, default=8, help="milliseconds that a member takes over a request")
    add("--slower-delay", type=int, default=200, help="the same, for the one that is slower")
    options = parser.parse_args()
    if not (0.01 <= options.seconds <= 3600 and 0 <= options.warm_up <= 3600
            and min(options.size, options.delay, options.slower_delay) > 0):
        parser.error("it takes from 0.01 to 3600 seconds, and a size and delays above 0")
    largest = max(options.size, convert_bytes(options))
    if options.member_size < largest:
        parser.error(f"the bare disk needs a --member-size of {largest // MIB}M")
    if lacking := what_is_lacking():
        say(f"{sys.argv[0]}: slow disks need {lacking}")
        return CANNOT_RUN
    data, parity = options.geometry
    require_room(parser, options.folder, largest * (4 * data + parity) // data * 11 // 10)
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
