"""The comparison with SnapRAID runs, and notices a wrong result. Nothing here is about speed."""

import json
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, ENGINE, MIB, PATIENCE, ROOT

pytestmark = pytest.mark.skipif(not shutil.which("snapraid"), reason="snapraid is not installed")


def benchmark(site, *options):
    return subprocess.run(
        [sys.executable, ROOT / "bench/versus_snapraid.py", "--gpuraid", BUILD / "gpuraid",
         "--size=30M", "--geometry=3+2", f"--engine={ENGINE}", *options],
        capture_output=True, text=True, timeout=PATIENCE, env=site.env)


def test_reports_every_job_the_engine_and_memory(site):
    result = benchmark(site, "--repeats=2")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert list(report["jobs"]) == ["sync", "scrub", "rebuild"]
    for job in report["jobs"].values():
        assert len(job["gpuraid_seconds"]) == len(job["snapraid_seconds"]) == 2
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
