#!/usr/bin/env python3
"""Times gpuraid's sync, scrub and rebuild beside SnapRAID's, on the same random images.

Every output is checked, and a wrong one ends the run with status 1. The table goes to standard
error and the same figures, as JSON, to standard output. docs/performance.md gives the method.
"""

import argparse
import itertools
import os
import shutil
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from common import (MIB, Json, describe_machine, new_parser, parse_program, parse_size,
                    print_heading, publish, require_room, run, say)
from images import Gpuraid, Images, Times

JOBS = ("sync", "scrub", "rebuild")
LABELS = {"sync": "create + sync", "scrub": "scrub", "rebuild": "rebuild / fix"}
PARITY_KEYS = ("parity", "2-parity", "3-parity", "4-parity", "5-parity", "6-parity")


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


def tune_snapraid(program: str, images: Images) -> list[tuple[Tuning, Times]]:
    """Every candidate with its times."""
    trials = []
    for tuning in itertools.starmap(Tuning, itertools.product((64, 256, 1024), (True, False))):
        snapraid = Snapraid(program, images, tuning)
        trials.append((tuning, snapraid.measure()))
        snapraid.forget()
    return trials


def measure_snapraid(program: str, images: Images, best: dict[str, Tuning],
                     gpuraid: Gpuraid) -> Times:
    """Runs every job with each tuning that won one, and keeps each job's least time."""
    runs = []
    for tuning in dict.fromkeys(best.values()):
        snapraid = Snapraid(program, images, tuning)
        runs.append(snapraid.measure())
        gpuraid.compare_parity(snapraid.parity)
        snapraid.forget()
    return {job: min(times[job] for times in runs) for job in JOBS}


def compare(ours: list[Times], theirs: list[Times], bare: list[float], data_bytes: int) -> Json:
    jobs: Json = {}
    for job in JOBS:
        gpuraid, snapraid = [times[job] for times in ours], [times[job] for times in theirs]
        jobs[job] = {"gpuraid_seconds": gpuraid, "snapraid_seconds": snapraid,
                     "gpuraid_gb_per_s": data_bytes / min(gpuraid) / 1e9,
                     "snapraid_gb_per_s": data_bytes / min(snapraid) / 1e9,
                     "ratio": min(snapraid) / min(gpuraid)}
    jobs["sync"]["of_which_create_seconds"] = [times["create"] for times in ours]
    jobs["sync"]["ratio_without_create"] = min(jobs["sync"]["snapraid_seconds"]) / min(
        times["sync"] - times["create"] for times in ours)
    jobs["sync"]["bare_parity_seconds"] = bare
    jobs["sync"]["bare_parity_ratio"] = min(jobs["sync"]["snapraid_seconds"]) / min(bare)
    return jobs


def benchmark(options: argparse.Namespace, workers: Executor, folder: Path) -> Json:
    data, parity = options.geometry
    size = options.size // data // MIB * MIB
    small_size = max(size // 10 // MIB, 1) * MIB

    say("Tuning snapraid, and measuring memory, on members a tenth of the size")
    small = Images(workers, folder / "small", data, parity, small_size)
    trials = tune_snapraid(options.snapraid, small)
    best = {job: min(trials, key=lambda trial: trial[1][job])[0] for job in JOBS}
    gpuraid = Gpuraid(options.gpuraid, small, options.engine)
    with gpuraid:
        gpuraid.measure()
    memory = [{"member_bytes": small_size, "peak_bytes": gpuraid.peak_memory}]
    shutil.rmtree(small.folder)

    say("Making the images")
    images = Images(workers, folder / "full", data, parity, size)
    ours, theirs, bare = [], [], []
    gpuraid = Gpuraid(options.gpuraid, images, options.engine)
    with gpuraid:
        for repeat in range(options.repeats):
            say(f"Run {repeat + 1} of {options.repeats}")
            ours.append(gpuraid.measure())
            theirs.append(measure_snapraid(options.snapraid, images, best, gpuraid))
            gpuraid.forget()
            bare += [images.time_bare_parity(reserve) for reserve in (True, False)]
        engines = gpuraid.engines()
        if options.trace:
            gpuraid.ask("create", "bench")
            gpuraid.ask("sync", "bench", "--trace", options.trace)
    memory.append({"member_bytes": size, "peak_bytes": gpuraid.peak_memory})

    return {
        "data": data, "parity": parity, "data_bytes": size * data,
        "rebuilt_members": len(images.victims), **describe_machine(folder), "engines": engines,
        "snapraid_trials": [{**asdict(tuning), "seconds": times} for tuning, times in trials],
        "snapraid_best": {job: asdict(tuning) for job, tuning in best.items()},
        "jobs": compare(ours, theirs, bare, size * data), "memory": memory,
    }


def print_table(report: Json) -> None:
    print_heading(report)
    for job, best in report["snapraid_best"].items():
        say(f"snapraid's {job}: {best['block_kib']} KiB blocks, "
            f"{'with' if best['fallocate'] else 'no'} fallocate")
    say(f"\n{'GB/s of data':16}{'gpuraid':>10}{'snapraid':>10}{'ratio':>8}")
    for job, row in report["jobs"].items():
        say(f"{LABELS[job]:16}{row['gpuraid_gb_per_s']:10.2f}{row['snapraid_gb_per_s']:10.2f}"
            f"{row['ratio']:8.2f}")
    say(f"\nOnly writing the parity files is {report['jobs']['sync']['bare_parity_ratio']:.2f} "
        "times as fast as snapraid's sync.")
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
    add("--trace", help="a file for the trace of one more sync, which is not timed")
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
