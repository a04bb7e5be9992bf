#!/usr/bin/env python3
"""Runs every benchmark beside its peer, sets the ratios against the goals, and draws the charts.

The reports go to results.json in the output folder, as each ends, with the charts beside it.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from common import Json, say

HERE = Path(__file__).resolve().parent
TOGETHER_GOALS = {"8+2": 1.3, "32+8": 2, "64+16": 5}
NBD_GOALS = {"fresh": 0.8, "overwrite": 0.5, "read": 1, "randread": 0.8, "randwrite": 0.25,
             "degraded": 0.7}

Row = tuple[str, float, float]  # what, its ratio, and the goal


def commands(output: Path) -> dict[str, list[str]]:
    two_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    jobs = str(HERE / "versus_snapraid.py")
    return {
        **{f"memory {geometry}": [str(HERE / "versus_isal.py"), f"--geometry={geometry}"]
           for geometry in ("8+2", "10+4", "16+6", "32+8", "64+16")},
        "jobs 8+2": [jobs, f"--trace={output / 'sync-trace.json'}"],
        "jobs 16+6": [jobs, "--geometry=16+6"],
        "two-cores": ["taskset", "--cpu-list", two_cores, jobs, "--engine=cpu", "--size=4G"],
        "disk": [str(HERE / "versus_fio.py")],
        "volume": [str(HERE / "versus_nbdkit.py"), "--size=4G", "--seconds=2"],
    }


def memory_rows(geometry: str, report: Json) -> Iterator[Row]:
    """The goals are for a GPU."""
    ratios = report["ratios"]
    isal = report["all_cores"]["library"].replace("libisal.so.2.0.", "ISA-L 2.")
    if report["kind"] != "gpu":
        return
    if geometry in TOGETHER_GOALS:
        yield f"GPU and CPU, {geometry} / {isal}", ratios["together"], TOGETHER_GOALS[geometry]
    if geometry == "8+2":
        yield f"Bytes a CPU-second, 8+2 / {isal}", ratios["per_cpu_second"], 20
    yield f"GPU alone, {geometry} / link", ratios["link"], 0.9
    yield f"Decode, {geometry} / encode", ratios["decode"], 0.9
    if report["gpuraid"]["data"] <= 16:
        yield f"Kernel, {geometry} / copy", ratios["kernel_to_copy"], 0.8
    if geometry == "64+16":
        yield "Kernel, 64+16 / link", ratios["kernel_to_link"], 3


def rows(name: str, report: Json) -> Iterator[Row]:
    kind, _, geometry = name.partition(" ")
    if kind == "memory":
        yield from memory_rows(geometry, report)
    elif kind == "jobs":
        for job, figures in report["jobs"].items():
            what = "Create and sync" if job == "sync" else job.capitalize()
            yield f"{what}, {geometry} / SnapRAID", figures["ratio"], 5
    elif kind == "two-cores":
        yield "Sync on two cores / SnapRAID", report["jobs"]["sync"]["ratio_without_create"], 1.2
    elif kind == "disk":
        yield "Sync on disk / fio", report["ratio"], 0.9
    else:
        for workload, figures in report["workloads"].items():
            peer = "healthy" if workload == "degraded" else "nbdkit"
            yield f"Volume, {workload} / {peer}", figures["ratio"], NBD_GOALS[workload]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with the programs")
    parser.add_argument("--output", type=Path, help="default: bench-results in that folder")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME",
                        help="memory, jobs, two-cores, disk or volume; or as in 'jobs 8+2'")
    options = parser.parse_args()
    output = (options.output or options.build / "bench-results").resolve()
    chosen = {name: argv for name, argv in commands(output).items()
              if name.startswith(tuple(options.only))}
    if not chosen:
        parser.error("--only names no benchmark")
    output.mkdir(parents=True, exist_ok=True)

    results: Json = {"reports": {}, "ratios": []}
    for name, argv in chosen.items():
        say(f"\n== {name}")
        done = subprocess.run([*argv, f"--gpuraid={options.build / 'gpuraid'}"],
                              stdout=subprocess.PIPE)
        if done.returncode == 0:
            results["reports"][name] = json.loads(done.stdout)
            results["ratios"] += rows(name, results["reports"][name])
        (output / "results.json").write_text(json.dumps(results, indent=1))

    say(f"\n{'':40}{'ratio':>8}{'goal':>8}")
    for what, ratio, goal in results["ratios"]:
        say(f"{what:40}{ratio:8.2f}{goal:8g}{'' if ratio >= goal else '  not met'}")
    failed = [name for name in chosen if name not in results["reports"]]
    if failed:
        say(f"\nThese gave no figures: {', '.join(failed)}")
    drawn = subprocess.run([sys.executable, HERE / "charts.py", output])
    return 1 if failed or drawn.returncode else 0


if __name__ == "__main__":
    sys.exit(main())
