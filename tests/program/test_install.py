"""make install, the systemd unit, and the demo."""

import os
import shutil
import subprocess

import pytest

from harness import BUILD, PATIENCE, ROOT, assert_no_sanitizer_report

PROGRAM = """
#include <gpuraid.h>
#include <stdio.h>

int loop_new, error_set; /* the library's inner names must not clash with ours */

int main(void)
{
    char a = 5, b = 3, parity = 0;
    struct gpuraid *codec;

    if (gpuraid_open(&codec, 2, 1, "cpu") ||
        gpuraid_encode(codec, (const void *[]){&a, &b}, (void *[]){&parity}, 1))
        return 1;
    gpuraid_close(codec);
    return printf("%d", parity) < 0;
}
"""


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_no_sanitizer_report(done.stderr)
    return done.stdout


def install(*settings):
    """--old-file keeps make from building with other flags than those of the build under test."""
    run("make", "-C", ROOT, "--old-file=all", "install", f"BUILD={BUILD}", *settings,
        env={"PATH": os.environ["PATH"]})


def test_install_honours_prefix_and_destdir(tmp_path):
    install(f"DESTDIR={tmp_path}/staging area", "PREFIX=/opt/raid")
    prefix = tmp_path / "staging area/opt/raid"
    assert all(prefix in path.parents for path in tmp_path.rglob("*") if path.is_file())
    assert run(prefix / "bin/gpuraid", "--version").startswith("gpuraid ")
    assert run(prefix / "sbin/gpuraidd", "--version").startswith("gpuraidd ")
    assert (prefix / "share/doc/gpuraid/gpuraid.conf").is_file()
    unit = (prefix / "lib/systemd/system/gpuraid.service").read_text()
    assert "ExecStart=/opt/raid/sbin/gpuraidd\n" in unit and "/usr/local" not in unit


def test_a_program_links_with_the_installed_codec(tmp_path):
    install(f"PREFIX={tmp_path}")
    library = tmp_path / "lib/libgpuraid.a"
    flags = {"__asan_": "-fsanitize=address,undefined", "__tsan_": "-fsanitize=thread"}
    sanitizers = [flag for prefix, flag in flags.items() if prefix in run("nm", library)]
    run("cc", "-xc", "-", "-xnone", library, f"-I{tmp_path}/include", "-o", tmp_path / "program",
        *sanitizers, "-lOpenCL", "-lisal", "-lxxhash", "-pthread", input=PROGRAM)
    assert run(tmp_path / "program") == str(5 ^ 3)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_installed_unit(tmp_path):
    install(f"PREFIX={tmp_path}")
    unit = tmp_path / "lib/systemd/system/gpuraid.service"
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", unit]
    run(*verify)
    unit.write_text(unit.read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert subprocess.run(verify, capture_output=True).returncode != 0


def test_the_demo_gets_its_images_back_and_cleans_up(site):
    folder = site.folder / "demo"
    folder.mkdir()
    text = run(ROOT / "scripts/demo", BUILD, env={**site.env, "DEMO_MIB": "1", "TMPDIR": folder})
    assert "data3     missing" in text and text.count(".img: OK") == 4
    assert not os.listdir(folder)
