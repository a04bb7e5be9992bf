"""make install, what it installs, and the demo."""

import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, PATIENCE, ROOT, assert_no_sanitizer_report, digest


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_no_sanitizer_report(done.stderr)
    return done.stdout


def install(*settings):
    """--old-file keeps make from building with other flags than those of the build under test."""
    run("make", "-C", ROOT, "--old-file=all", "install", f"BUILD={BUILD}", *settings,
        env={"PATH": os.environ["PATH"]})


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    install(f"PREFIX={folder}")
    return folder


def test_install_honours_prefix_and_destdir(tmp_path):
    install(f"DESTDIR={tmp_path}/staging area", "PREFIX=/opt/raid")
    prefix = tmp_path / "staging area/opt/raid"
    assert all(prefix in path.parents for path in tmp_path.rglob("*") if path.is_file())
    assert run(prefix / "bin/gpuraid", "--version").startswith("gpuraid ")
    assert run(prefix / "sbin/gpuraidd", "--version").startswith("gpuraidd ")
    for name in ("doc/gpuraid/conf/gpuraid.conf", "bash-completion/completions/gpuraid"):
        assert (prefix / "share" / name).is_file()
    filled = "".join(path.read_text() for path in prefix.glob("lib/*/**/*") if path.is_file())
    assert not re.search("@[A-Z]+@|staging", filled)
    programs = set(re.findall(r"/opt/raid/((?:s?bin|libexec)/[\w/-]+)", filled))
    assert len(programs) == 9 and all(os.access(prefix / name, os.X_OK) for name in programs)


def test_the_installed_command_restores_a_member(site, prefix):
    section = site.add_array()
    before = digest(section["data2"])
    gpuraid = [prefix / "bin/gpuraid", "-c", site.config]
    for command in ("create", "sync"):
        run(*gpuraid, command, "a", cwd="/", env=site.env)
    section["data2"].unlink()
    run(*gpuraid, "rebuild", "a", cwd="/", env=site.env)
    assert digest(section["data2"]) == before


@pytest.mark.parametrize("static", [False, True])
def test_the_example_builds_with_the_installed_codec(prefix, tmp_path, static):
    env = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, "gpuraid", env=env)
    if static:
        flags = flags.replace("-lgpuraid", "-l:libgpuraid.a")
    symbols = run("nm", prefix / "lib/libgpuraid.a")
    known = {"__asan_": "-fsanitize=address,undefined", "__tsan_": "-fsanitize=thread"}
    sanitizers = [flag for start, flag in known.items() if start in symbols]
    program = tmp_path / "codec"
    run("cc", "-Wall", "-Werror", prefix / "share/doc/gpuraid/examples/codec.c", *flags.split(),
        *sanitizers, f"-Wl,-rpath,{prefix}/lib", "-o", program)
    assert run(program, "cpu") == "cpu: north east south west\n"
    assert ("[libgpuraid.so.0]" in run("readelf", "--dynamic", program)) != static


@pytest.mark.parametrize("library, table", [("libgpuraid.a", "-g"), ("libgpuraid.so", "-D")])
def test_the_library_offers_its_header_s_names_and_no_others(prefix, library, table):
    declared = re.findall(r"(gpuraid_\w+)\(", (prefix / "include/gpuraid.h").read_text())
    defined = run("nm", table, "--defined-only", "--just-symbols", prefix / "lib" / library)
    assert set(defined.split()) == set(declared)


@pytest.mark.parametrize("page", ["gpuraid.8", "gpuraidd.8", "gpuraid.conf.5"])
def test_the_man_pages_start_with_their_names(prefix, page):
    text = (prefix / f"share/man/man{page[-1]}" / page).read_text()
    assert f'.TH "{page[:-2]}" "{page[-1]}"' in text
    assert re.findall(r"^\.SH\s(.*)", text, re.M)[:2] == ["NAME", "SYNOPSIS"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_installed_units(prefix, tmp_path):
    units = shutil.copytree(prefix / "lib/systemd/system", tmp_path / "units")
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", "--man=no", *units.iterdir()]
    run(*verify)
    unit = units / "gpuraid.service"
    unit.write_text(unit.read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert subprocess.run(verify, capture_output=True).returncode != 0


def test_the_demo_gets_its_images_back_and_cleans_up(site):
    folder = site.folder / "demo"
    folder.mkdir()
    text = run(ROOT / "scripts/demo", BUILD, env={**site.env, "DEMO_MIB": "1", "TMPDIR": folder})
    assert "data3     missing" in text and text.count(".img: OK") == 4
    assert not os.listdir(folder)
