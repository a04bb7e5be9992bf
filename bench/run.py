#!/usr/bin/env python3
"""Runs every benchmark beside its peer, prints the ratios, and draws the charts.

The reports go to results.json in the output folder, as each ends, with the charts beside it.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from common import CANNOT_RUN, Json, say

HERE = Path(__file__).resolve().parent

Row = tuple[str, float]  # what, and its ratio


def commands(output: Path) -> dict[str, list[str]]:
    two_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    jobs = str(HERE / "versus_snapraid.py")
    volume = [str(HERE / "versus_nbdkit.py"), "--size=4G", "--seconds=2"]
    engines = str(HERE / "versus_cpu_volume.py")
    return {
        **{f"memory {geometry}": [str(HERE / "versus_isal.py"), f"--geometry={geometry}"]
           for geometry in ("8+2", "10+4", "16+6", "32+8", "64+16")},
        "jobs 8+2": [jobs, f"--trace={output / 'sync-trace.json'}"],
        "jobs 16+6": [jobs, "--geometry=16+6", "--size=8G"],
        "two-cores": ["taskset", "--cpu-list", two_cores, jobs, "--engine=cpu", "--size=4G"],
        "disk": [str(HERE / "versus_fio.py")],
        "replace": [str(HERE / "versus_copy.py")],
        "cores": [str(HERE / "versus_cpu.py")],
        "volume 8+2": volume,
        "volume 32+8": [*volume, "--geometry=32+8", "--workloads=overwrite"],
        "shards": [str(HERE / "versus_shards.py")],
        "tls": [str(HERE / "versus_nbdkit_tls.py")],
        "engines 8+2": [engines],
        "engines 32+8": [engines, "--geometry=32+8"],
        "write-cores": [engines, "--geometry=32+8", "--workloads=fresh,overwrite",
                        "--folder=/var/tmp", "--seconds=2"],
        "library": [str(HERE / "versus_library.py")],
        "remote": [str(HERE / "versus_direct.py")],
        "slow": [str(HERE / "versus_bare.py")],
        "cost": [str(HERE / "member_cost.py")],
    }


def memory_rows(geometry: str, report: Json) -> Iterator[Row]:
    ratios = report["ratios"]
    isal = report["all_cores"]["library"].replace("libisal.so.2.0.", "ISA-L 2.")
    if report["kind"] != "gpu":
        return
    yield f"GPU and CPU, {geometry} / {isal}", ratios["together"]
    yield f"Bytes a CPU-second, {geometry} / {isal}", ratios["per_cpu_second"]
    yield f"GPU alone, {geometry} / link", ratios["link"]


def rows(name: str, report: Json) -> Iterator[Row]:
    kind, _, geometry = name.partition(" ")
    if kind == "memory":
        yield from memory_rows(geometry, report)
    elif kind == "jobs":
        for job, figures in report["jobs"].items():
            what = "Create and sync" if job == "sync" else job.capitalize()
            yield f"{what}, {geometry} / SnapRAID", figures["ratio"]
    elif kind == "two-cores":
        yield "Create and sync on two cores / SnapRAID", report["jobs"]["sync"]["ratio"]
    elif kind == "disk":
        yield "Sync on disk / fio", report["ratio"]
    elif kind == "replace":
        for role, figures in report["members"].items():
            yield f"Replace, {role} member / dd", figures["ratio"]
    elif kind == "cores":
        yield "Bytes a CPU-second, on disk / CPU engine", 1 / report["ratio"]
    elif kind == "volume":
        for workload, figures in report["workloads"].items():
            yield f"Volume, {workload}, {geometry} / {figures['against']}", figures["ratio"]
    elif kind == "shards":
        for workload, figures in report["shards"]["auto"].items():
            yield f"Volume, {workload} / one thread", figures["ratio"]
    elif kind == "tls":
        yield "Volume, read over TLS / nbdkit", report["ratio"]
    elif kind == "engines":
        for workload, figures in report["workloads"].items():
            yield f"Volume, {workload}, {geometry} / CPU engine", figures["ratio"]
    elif kind == "write-cores":
        for workload, figures in report["workloads"].items():
            yield (f"Bytes a CPU-second, {workload} on disk / CPU engine",
                   1 / figures["cpu_seconds_ratio"])
    elif kind == "library":
        yield "Library, auto at its worst size / CPU", report["least_ratio"]
        if report["stream"] and report["stream"]["kind"] == "gpu":
            yield "Library, with audits / link", report["stream"]["device"]["link_load"]
    elif kind == "remote":
        for workload, figures in report["workloads"].items():
            yield f"Remote members, {workload} / local", figures["ratio"]
    elif kind == "slow":
        for figures in report["workloads"].values():
            yield f"Slow disks, {figures['label']} / {figures['against']}", figures["ratio"]


def costs(report: Json) -> Iterator[Row]:
    """These have no peer, and less is better, so they stay out of the chart."""
    for name, figures in report["workloads"].items():
        if not name.startswith("read"):
            yield f"{figures['label']}: bytes written / the client's", figures["bytes_written"]
            yield f"{figures['label']}: flushes", figures["flushes"]
        else:
            yield f"{figures['label']}: members' reads", figures["reads"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with the programs")
    parser.add_argument("--output", type=Path, help="default: bench-results in that folder")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME",
                        help="memory, jobs, two-cores, disk, cores, volume, engines, write-cores, "
                             "shards, library, remote, tls, replace, slow or cost; or as in "
                             "'jobs 8+2'")
    options = parser.parse_args()
    output = (options.output or options.build / "bench-results").resolve()
    chosen = {name: argv for name, argv in commands(output).items()
              if name.startswith(tuple(options.only))}
    if not chosen:
        parser.error("--only names no benchmark")
    output.mkdir(parents=True, exist_ok=True)

    results: Json = {"reports": {}, "ratios": [], "left_out": []}
    for name, argv in chosen.items():
        say(f"\n== {name}")
        done = subprocess.run([*argv, f"--gpuraid={options.build / 'gpuraid'}"],
                              stdout=subprocess.PIPE)
        if done.returncode == 0:
            results["reports"][name] = json.loads(done.stdout)
            results["ratios"] += rows(name, results["reports"][name])
        elif done.returncode == CANNOT_RUN:
            results["left_out"].append(name)
        (output / "results.json").write_text(json.dumps(results, indent=1))

    say("")
    for what, ratio in results["ratios"]:
        say(f"{what:52}{ratio:8.2f}")
    if "cost" in results["reports"]:
        say("\nWhat a 4 KiB request costs the members")
        for what, cost in costs(results["reports"]["cost"]):
            say(f"{what:52}{cost:8.2f}")
    if results["left_out"]:
        say(f"\nThese cannot run here, and are left out: {', '.join(results['left_out'])}")
    failed = [name for name in chosen if name not in [*results["reports"], *results["left_out"]]]
    if failed:
        say(f"\nThese gave no figures: {', '.join(failed)}")
    drawn = subprocess.run([sys.executable, HERE / "charts.py", output])
    return 1 if failed or drawn.returncode else 0


if __name__ == "__main__":
    sys.exit(main())
