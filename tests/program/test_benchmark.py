"""The benchmarks run, and notice a wrong result. Nothing here is about speed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, ENGINE, MIB, PATIENCE, ROOT


def run(site, script, *options, needs):
    for program in needs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    return subprocess.run(
        [sys.executable, ROOT / "bench" / script, "--gpuraid", BUILD / "gpuraid",
         "--geometry=3+2", f"--engine={ENGINE}", *options],
        capture_output=True, text=True, timeout=PATIENCE, env=site.env)


def benchmark(site, *options):
    return run(site, "versus_snapraid.py", "--size=30M", *options, needs=["snapraid"])


def versus_nbdkit(site, *options):
    return run(site, "versus_nbdkit.py", "--size=8M", "--seconds=0.01", *options,
               needs=["fio", "nbdkit"])


def test_replace_is_timed_for_each_kind_of_member(site):
    result = run(site, "versus_copy.py", "--size=2M", "--folder=/dev/shm", needs=[])
    assert result.returncode == 0, result.stderr
    assert list(json.loads(result.stdout)["members"]) == ["data", "parity", "striped", "widening"]


def test_reports_every_job_the_engine_and_memory(site):
    result = benchmark(site, "--repeats=2")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert list(report["jobs"]) == ["sync", "scrub", "rebuild"]
    for job in report["jobs"].values():
        assert len(job["gpuraid_seconds"]) == len(job["snapraid_seconds"]) == 2
    for job, tuning in report["snapraid_best"].items():
        fastest = min(report["snapraid_trials"], key=lambda trial: trial["seconds"][job])
        assert tuning.items() <= fastest.items()
    sync = report["jobs"]["sync"]
    assert sync["bare_parity_ratio"] == min(sync["snapraid_seconds"]) / min(
        sync["bare_parity_seconds"])
    assert [row["member_bytes"] for row in report["memory"]] == [MIB, 10 * MIB]
    assert all(engine["name"] in result.stderr for engine in report["engines"])


@pytest.mark.parametrize("victim, complaint", [("d1/image", "rebuilt"),
                                               ("snapraid/2-parity", "the parity in")])
def test_wrong_output_gives_no_figures(site, victim, complaint):
    peer = site.folder / "careless-snapraid"
    peer.write_text(f"""#!/bin/sh
        snapraid "$@" || exit
        case "$*" in *fix) echo wrong bytes 1<>"$(dirname "$2")/{victim}" ;; esac
    """)
    peer.chmod(0o755)
    result = benchmark(site, "--repeats=1", "--snapraid", peer)
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr


def test_the_comparison_with_nbdkit_gives_a_ratio(site):
    result = versus_nbdkit(site, "--workloads=fresh")
    assert result.returncode == 0, result.stderr
    row = json.loads(result.stdout)["workloads"]["fresh"]
    assert row["gpuraid"]["bytes"] == row["base"]["bytes"] == 8 * MIB and row["ratio"] > 0


def test_a_server_that_forgets_writes_gives_no_figures(site):
    peer = site.folder / "forgetful-nbdkit"
    peer.write_text('#!/bin/sh\nexec nbdkit "$1" "$2" "$3" "$4" "$5" null 8M\n')
    peer.chmod(0o755)
    result = versus_nbdkit(site, "--workloads=fresh", "--nbdkit", peer)
    assert (result.returncode, result.stdout) == (1, "")
    assert "nbdkit does not give back what was written" in result.stderr


def test_the_engines_of_a_volume_take_turns(site):
    result = run(site, "versus_cpu_volume.py", "--size=8M", "--seconds=0.01", "--turns=2",
                 "--workloads=fresh", needs=["fio"])
    assert result.returncode == 0, result.stderr
    row = json.loads(result.stdout)["workloads"]["fresh"]
    turns = row["default"]["turns"] + row["cpu"]["turns"]
    assert [turn["bytes"] for turn in turns] == [4 * MIB] * 4
    assert row["ratio"] == sum(row["ratios"]) / 2 > 0 and row["cpu_seconds_ratio"] > 0


def test_the_cost_of_a_request_is_counted(site):
    result = run(site, "member_cost.py", "--wide-geometry=2+1", "--size=2M", "--huge-size=1G",
                 "--wide-size=16M", "--overwrites=16", "--first-writes=4", "--still=0", needs=[])
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["workloads"]
    assert all(rows[name]["bytes_written"] >= 3 and rows[name]["flushes"] >= 1
               for name in ("overwrite 3+2", "first", "overwrite wide"))
    assert rows["read cold"]["reads"] >= 1


@pytest.mark.parametrize("workload", ["convert", "randwrite1"])
def test_slow_members_are_timed_and_taken_down(site, workload):
    result = run(site, "versus_bare.py", f"--workloads={workload}", "--seconds=0.05", "--delay=1",
                 "--warm-up=0", "--size=2M", "--member-size=128M", f"--folder={site.folder}",
                 needs=["fio", "qemu-img"])
    if result.returncode == 77:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    row = json.loads(result.stdout)["workloads"][workload]
    assert row["ratio"] == row["gpuraid"]["mb_per_s"] / row["base"]["mb_per_s"] > 0
    assert len(row["gpuraid"]["served"]) == 5
    assert row["base"]["served"][0]["bytes"] >= row["base"]["bytes"]
    loops = subprocess.run(["losetup", "--list"], capture_output=True, text=True, check=True)
    assert str(site.folder) not in loops.stdout + Path("/proc/mounts").read_text()


def test_a_large_volume_is_timed(site):
    result = run(site, "large_volume.py", "--size=64M", needs=["fio"])
    assert result.returncode == 0, result.stderr
    assert {"create_seconds", "start_seconds", "grow_seconds",
            "peak_bytes"} <= set(json.loads(result.stdout))


@pytest.mark.parametrize("engine", ["cpu", "opencl:0.0, cpu"])
def test_the_comparison_with_isal_names_its_peer(site, engine):
    result = run(site, "versus_isal.py", "--size=32M", "--seconds=0.01", "--rounds=3",
                 f"--engine={engine}", needs=[])
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["all_cores"]["library"].startswith("libisal.so.2.")
    rounds = report["rounds"]
    _, middle, _ = sorted(each["gpuraid"]["rate"] / each["peer"]["rate"] for each in rounds)
    assert report["ratios"]["together"] == middle > 0
    for name in ("side_by_side", "bare_side_by_side"):
        assert (report["ratios"].get(name, 0) > 0) == (engine != "cpu")


def test_the_comparison_with_fio_takes_the_best_of_each(site):
    result = run(site, "versus_fio.py", "--size=3M", "--rest=0", needs=["fio"])
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["ratio"] == min(report["fio_seconds"]) / min(report["gpuraid_seconds"]) > 0


def test_the_comparison_with_the_cpu_engine_counts_cpu_seconds(site):
    result = run(site, "versus_cpu.py", "--size=3M", "--repeats=1", needs=[])
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    costs = {name: way["cpu_seconds_per_gb"] for name, way in report["ways"].items()}
    assert report["ratio"] == costs["default"] / costs["engine = cpu"] > 0


def test_the_charts_are_drawn(site):
    """A failure of the drawing would come only at the end of a long run."""
    pytest.importorskip("matplotlib")
    spans = [{"name": name, "ts": at, "dur": 1, "args": {"batch": 0}}
             for at, name in enumerate(["read", "kernel", "write"])]
    (site.folder / "sync-trace.json").write_text(json.dumps({"traceEvents": spans}))
    (site.folder / "results.json").write_text(json.dumps({
        "ratios": [["Scrub / peer", 6.25]],
        "reports": {"jobs 8+2": {"engines": [{"name": "A card"}], "cores": 4}}}))
    subprocess.run([sys.executable, ROOT / "bench/charts.py", site.folder], check=True,
                   timeout=PATIENCE, env=site.env)
    assert ">6.25<" in (site.folder / "ratios.svg").read_text()
    assert ">kernel<" in (site.folder / "overlap.svg").read_text()


def test_each_number_of_shards_is_timed_beside_none(site):
    result = run(site, "versus_shards.py", "--size=4M", "--seconds=0.01", "--shards=2",
                 needs=["fio"])
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["shards"]
    assert {shards: list(row) for shards, row in rows.items()} == dict.fromkeys(
        ["0", "2"], ["randwrite", "randread"])
