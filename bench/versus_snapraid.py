#!/usr/bin/env python3
"""Times gpuraid's sync, scrub and rebuild beside SnapRAID's, on the same random images.

Every output is checked, and a wrong one ends the run with status 1. The table goes to standard
error and the same figures, as JSON, to standard output. docs/performance.md gives the method.
"""

import argparse
import contextlib
import hashlib
import itertools
import os
import random
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from common import (MIB, Daemon, Failure, Json, describe_machine, new_parser, parse_program,
                    parse_size, print_heading, publish, require_room, run, say)

PIECE = 16 * MIB
JOBS = ("sync", "scrub", "rebuild")
LABELS = {"sync": "create + sync", "scrub": "scrub", "rebuild": "rebuild / fix"}
PARITY_KEYS = ("parity", "2-parity", "3-parity", "4-parity", "5-parity", "6-parity")

Times = dict[str, float]


def fill_piece(path: Path, offset: int, length: int) -> None:
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(random.Random(f"{path.parent.name} {offset}").randbytes(length))


def read_piece(path: Path, offset: int, length: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def hash_piece(path: Path, offset: int, length: int) -> bytes:
    return hashlib.sha256(read_piece(path, offset, length)).digest()


def same_piece(ours: Path, start: int, theirs: Path, offset: int, length: int) -> bool:
    piece = read_piece(ours, start + offset, length)
    return len(piece) == length and piece == read_piece(theirs, offset, length)


class Images:
    """The data members, each alone in a folder, since a folder is SnapRAID's disk."""

    def __init__(self, workers: Executor, folder: Path, data: int, parity: int, size: int):
        self.workers, self.folder, self.parity, self.size = workers, folder, parity, size
        self.paths = [folder / f"d{number}" / "image" for number in range(1, data + 1)]
        self.victims = self.paths[: min(2, parity)]
        self.pieces = [(offset, min(PIECE, size - offset)) for offset in range(0, size, PIECE)]
        for path in self.paths:
            path.parent.mkdir(parents=True)
            path.touch()
            os.truncate(path, size)
        fills = [workers.submit(fill_piece, path, *piece)
                 for piece in self.pieces for path in self.paths]
        for fill in fills:
            fill.result()
        self.original = self.hash_victims()

    def hash_victims(self) -> list[bytes]:
        hashes = [self.workers.submit(hash_piece, path, *piece)
                  for path in self.victims for piece in self.pieces]
        return [each.result() for each in hashes]

    @contextlib.contextmanager
    def losing_members(self, rescuer: str) -> Iterator[None]:
        """Deletes the victims, and checks afterwards that they are back."""
        for path in self.victims:
            path.unlink()
        yield
        whole = all(path.exists() and path.stat().st_size == self.size for path in self.victims)
        if not whole or self.hash_victims() != self.original:
            raise Failure(f"the members that {rescuer} rebuilt differ from the originals")

    def compare_parity(self, ours: Path, start: int, theirs: Path) -> None:
        checks = [self.workers.submit(same_piece, ours, start, theirs, *piece)
                  for piece in self.pieces]
        if not all(check.result() for check in checks):
            raise Failure(f"the parity in {ours} differs from that in {theirs}")


@dataclass(frozen=True)
class Tuning:
    block_kib: int
    fallocate: bool


class Snapraid:
    def __init__(self, program: str, images: Images, tuning: Tuning):
        self.images = images
        self.folder = images.folder / "snapraid"
        self.parity = [self.folder / key for key in PARITY_KEYS[: images.parity]]
        self.config = images.folder / "snapraid.conf"
        self.config.write_text("\n".join([
            f"blocksize {tuning.block_kib}",
            f"content {self.folder}/content",
            *(f"{path.name} {path}" for path in self.parity),
            *(f"data {path.parent.name} {path.parent}" for path in images.paths),
        ]) + "\n")
        # Spared: its self-test, its spare content files, and cache advice that tmpfs ignores.
        self.argv = [program, "-c", str(self.config), "-q", "-q", "--test-skip-device",
                     "--test-skip-self", "--test-skip-content-check", "--test-io-advise-none"]
        if not tuning.fallocate:
            self.argv.append("--test-skip-fallocate")

    def measure(self) -> Times:
        self.folder.mkdir()
        times = {"sync": run(*self.argv, "sync")[0],
                 "scrub": run(*self.argv, "-p", "full", "scrub")[0]}
        disks = [word for path in self.images.victims for word in ("-d", path.parent.name)]
        with self.images.losing_members("snapraid"):
            times["rebuild"] = run(*self.argv, *disks, "fix")[0]
        return times

    def forget(self) -> None:
        shutil.rmtree(self.folder)


class Gpuraid(Daemon):
    def __init__(self, program: str, images: Images, engine: str | None):
        self.images = images
        self.parity = [images.folder / f"parity{n}" for n in range(1, images.parity + 1)]
        super().__init__(program, images.folder, {"engine": engine}, {
            "layout": "inplace",
            **{f"data{number}": path for number, path in enumerate(images.paths, 1)},
            **{path.name: path for path in self.parity}})

    def time(self, job: str, least_read: int = 0) -> float:
        seconds, reply = self.command(job, "bench")
        if reply["read_bytes"] < least_read:
            raise Failure(f"{job} read less than the {least_read} bytes that it must: {reply}")
        return seconds

    def measure(self) -> Times:
        data = self.images.size * len(self.images.paths)
        times = {"create": self.time("create")}
        times["sync"] = times["create"] + self.time("sync", data)
        times["scrub"] = self.time("scrub", data + self.images.size * self.images.parity)
        with self.images.losing_members("gpuraid"):
            times["rebuild"] = self.time("rebuild", data)
        return times

    def compare_parity(self, snapraid: Snapraid) -> None:
        members = self.ask("status", "bench")["arrays"][0]["members"]
        starts = {member["name"]: member["data_offset"] for member in members}
        for ours, theirs in zip(self.parity, snapraid.parity, strict=True):
            self.images.compare_parity(ours, starts[ours.name], theirs)

    def forget(self) -> None:
        self.ask("destroy", "bench", "--uuid", self.ask("status", "bench")["arrays"][0]["uuid"])
        for path in self.parity:
            path.unlink(missing_ok=True)


def tune_snapraid(program: str, images: Images) -> list[tuple[Tuning, Times]]:
    """Every candidate with its times, the fastest over all three jobs first."""
    trials = []
    for tuning in itertools.starmap(Tuning, itertools.product((64, 256, 1024), (True, False))):
        snapraid = Snapraid(program, images, tuning)
        trials.append((tuning, snapraid.measure()))
        snapraid.forget()
    return sorted(trials, key=lambda trial: sum(trial[1].values()))


def compare(ours: list[Times], theirs: list[Times], data_bytes: int) -> Json:
    jobs = {}
    for job in JOBS:
        gpuraid, snapraid = [times[job] for times in ours], [times[job] for times in theirs]
        jobs[job] = {"gpuraid_seconds": gpuraid, "snapraid_seconds": snapraid,
                     "gpuraid_gb_per_s": data_bytes / min(gpuraid) / 1e9,
                     "snapraid_gb_per_s": data_bytes / min(snapraid) / 1e9,
                     "ratio": min(snapraid) / min(gpuraid)}
    jobs["sync"]["of_which_create_seconds"] = [times["create"] for times in ours]
    return jobs


def benchmark(options: argparse.Namespace, workers: Executor, folder: Path) -> Json:
    data, parity = options.geometry
    size = options.size // data // MIB * MIB
    small_size = max(size // 10 // MIB, 1) * MIB

    say("Tuning snapraid, and measuring memory, on members a tenth of the size")
    small = Images(workers, folder / "small", data, parity, small_size)
    trials = tune_snapraid(options.snapraid, small)
    gpuraid = Gpuraid(options.gpuraid, small, options.engine)
    with gpuraid:
        gpuraid.measure()
    memory = [{"member_bytes": small_size, "peak_bytes": gpuraid.peak_memory}]
    shutil.rmtree(small.folder)

    say("Making the images")
    images = Images(workers, folder / "full", data, parity, size)
    snapraid = Snapraid(options.snapraid, images, trials[0][0])
    ours, theirs = [], []
    gpuraid = Gpuraid(options.gpuraid, images, options.engine)
    with gpuraid:
        for repeat in range(options.repeats):
            say(f"Run {repeat + 1} of {options.repeats}")
            theirs.append(snapraid.measure())
            ours.append(gpuraid.measure())
            gpuraid.compare_parity(snapraid)
            snapraid.forget()
            gpuraid.forget()
        engines = gpuraid.engines()
    memory.append({"member_bytes": size, "peak_bytes": gpuraid.peak_memory})

    return {
        "data": data, "parity": parity, "data_bytes": size * data,
        "rebuilt_members": len(images.victims), **describe_machine(folder), "engines": engines,
        "snapraid_trials": [{**asdict(tuning), "seconds": times} for tuning, times in trials],
        "jobs": compare(ours, theirs, size * data), "memory": memory,
    }


def print_table(report: Json) -> None:
    print_heading(report)
    best = report["snapraid_trials"][0]
    say(f"snapraid: {best['block_kib']} KiB blocks, {'with' if best['fallocate'] else 'no'} "
        "fallocate")
    say(f"\n{'GB/s of data':16}{'gpuraid':>10}{'snapraid':>10}{'ratio':>8}")
    for job, row in report["jobs"].items():
        say(f"{LABELS[job]:16}{row['gpuraid_gb_per_s']:10.2f}{row['snapraid_gb_per_s']:10.2f}"
            f"{row['ratio']:8.2f}")
    say("")
    for row in report["memory"]:
        say(f"gpuraidd's peak memory with members of {row['member_bytes'] // MIB} MiB: "
            f"{row['peak_bytes'] / MIB:.1f} MiB")
    say("Parity equals snapraid's byte for byte, and the rebuilt members equal the originals.")


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--snapraid", type=parse_program, default="snapraid", help="the peer")
    add("--size", type=parse_size, default="16G", help="of all data members together")
    add("--repeats", type=int, default=2, help="the fastest run of each program counts")
    options = parser.parse_args()
    data, parity = options.geometry
    if options.repeats < 1 or options.size < data * MIB:
        parser.error("it takes at least one repeat, and 1M for each data member")
    if parity > len(PARITY_KEYS):
        parser.error(f"snapraid has at most {len(PARITY_KEYS)} parity members")
    require_room(parser, options.folder, options.size // data * (data + 2 * parity) * 21 // 20)
    return options


def main() -> int:
    options = parse_options()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        return publish(lambda folder: benchmark(options, workers, folder), print_table,
                       options.folder)


if __name__ == "__main__":
    sys.exit(main())
