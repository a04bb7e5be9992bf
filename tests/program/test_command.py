"""The gpuraid command: its arguments, its text, and its choice between the daemon and itself."""

import re
import select
import signal
import socket

import pytest

from harness import DEGRADED, FAILED, KIB, MIB, OK, PATIENCE, UNSYNCED, USAGE, digests, patch
from harness import wait_until

UUID = "0b0f3c1e-8a54-4c0e-9d3b-6f1e2a7c5d90"

BAD_REQUESTS = {
    "": "no command",
    "frobnicate a": "unknown command",
    "metrics a": "too many",
    "add-spare a": "usage: add-spare ARRAY MEMBER",
    "sync": "usage: sync ARRAY",
    "sync b": "no [array b]",
    "sync a data1": "too many",
    "sync a --force": "unknown option --force",
    "sync a --chan data1": "unknown option",
    "sync a --wipe parity1": "unknown option",
    "sync a --changed": "no value",
    "sync a --changed data9": "no member",
    "create a --dry-run=no": "no value belongs",
    "create a --wipe parity1 parity2": "too many",
    "scrub a data1": "--repair",
    "rebuild a data1 --wipe=meta1": "no member",
    "fail a": "usage: fail ARRAY MEMBER",
    "destroy a": "UUID",
    "destroy a --uuid 1234": "not a UUID",
    f"destroy a --uuid {UUID} --uuid {UUID}": "repeated",
    "status --background": "unknown option",
    "status -- --background": "no [array --background]",
    "examine": "usage: examine",
    "bench --data 4": "together",
    "bench --data 129 --parity 1": "out of range",
}


def test_a_bad_request_gets_the_same_error_everywhere_and_changes_nothing(site):
    section = site.add_array()
    site.ok("create", "a")
    before = digests(section[key] for key in section if key != "layout")
    for request, cause in BAD_REQUESTS.items():
        assert cause in site.run(*request.split(), expect=USAGE)["error"]
    assert digests(before) == before
    site.start_daemon()
    before = digests(before)
    for request, cause in BAD_REQUESTS.items():
        reply = site.ask(request)
        assert cause in reply["error"] and reply["exit"] == USAGE
    assert digests(before) == before


def test_an_error_goes_to_standard_error_as_one_line(site):
    result = site.text("sync", "new\nline", expect=USAGE)
    assert result.stdout == "" and result.stderr.count("\n") == 1
    assert "new\\x0aline" in result.stderr


@pytest.mark.parametrize("program", ["gpuraid", "gpuraidd"])
def test_help_version_and_bad_options_need_no_file(site, program):
    site.config.unlink()
    assert site.spawn(program, "--help").wait().stdout.startswith(f"Usage: {program} ")
    version = site.spawn(program, "--version").wait().stdout
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", version)
    for option in ("--bogus", "-c"):
        result = site.spawn(program, option).wait()
        assert result.status == USAGE and option in result.stderr


@pytest.mark.parametrize("words", ["reload", "pause a", "cancel a", "create a --background"])
def test_what_needs_a_daemon_says_so(site, words):
    section = site.add_array()
    assert "needs a daemon" in site.run(*words.split(), expect=FAILED)["error"]
    assert not section["parity1"].exists()


@pytest.mark.parametrize("with_daemon", [False, True])
def test_the_text_tells_an_array_s_story(site, with_daemon):
    section = site.add_array()
    if with_daemon:
        site.start_daemon()

    def says(words, expect, *patterns):
        text = site.text(*words.split(), expect=expect).stdout
        for pattern in patterns:
            assert re.search(pattern, text), text

    says("check-config", OK, "3 data \\+ 2 parity", "No mistake")
    says("create a --dry-run", OK, "dry run", "parity1")
    says("create a", OK, "create finished")
    says("status", UNSYNCED, "a: unsynced", "last sync never", "next: .*sync")
    says("sync a", OK, "sync finished", r"read \d")
    says("status a", OK, "a: healthy, survives 2 more losses", r"data3 +ok +1 MiB", r"sync 2\d{3}-")
    says("stats", OK, r"data1 +read" if with_daemon else "No daemon")
    patch(section["data2"], 0, b"edit")
    says("diff a", UNSYNCED, "data2: 1 block changed")
    section["data1"].unlink()
    says("status", DEGRADED, "a: degraded", "data1 +missing", "next: .*rebuild")


def test_json_is_the_socket_s_reply(site):
    site.add_array()
    site.start_daemon()
    site.ok("create", "a")
    assert site.run("status", expect=UNSYNCED).json == site.ask("status")
    assert site.ok("check-config").json == site.ask("check-config")


def test_status_gives_the_gravest_of_several_arrays(site):
    for name in "abc":
        site.add_array(name, sizes=[KIB, KIB])
        site.ok("create", name)
    site.ok("sync", "a")
    site.ok("sync", "b")
    site.run("status", expect=UNSYNCED)
    site.arrays["b"]["data1"].unlink()
    assert [each["name"] for each in site.run("status", expect=DEGRADED)["arrays"]] == list("abc")
    site.ok("status", "a")


def test_examine_needs_no_file_and_goes_on_past_a_bad_path(site):
    site.add_array()
    uuid = site.ok("create", "a")["uuid"]
    site.config.unlink()
    members = site.run("examine", "absent", "../a.parity2", expect=FAILED)["members"]
    assert "absent" in members[0]["error"]
    assert (members[1]["uuid"], members[1]["member"]) == (uuid, "parity2")


@pytest.mark.parametrize("name", ["a#1;.img", "it's #2", 'say "x"', "ends in a space ", "a\\x2db"])
def test_the_section_that_examine_prints_gives_the_same_paths(site, name):
    quote = "" if "\\" in name else "'" if '"' in name else '"'
    site.add_array(data1=f"{quote}{site.image(name, KIB)}{quote}")
    site.ok("create", "a")
    expected = site.ok("check-config")["arrays"]
    printed = site.text("examine", site.arrays.pop("a")["parity1"], expect=OK).stdout
    site.write_config()
    site.config.write_text(site.config.read_text() + printed)
    assert site.ok("check-config")["arrays"] == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_job_cleanly_and_the_next_run_finishes_it(site, number):
    section = site.add_array(sizes=[4 * MIB] * 2, rate_limit="64K")
    site.ok("create", "a")
    created = digests([section["parity1"]])
    sync = site.spawn("gpuraid", "--json", "sync", "a")
    wait_until(lambda: digests(created) != created, "the sync to start")
    sync.signal(number)
    result = sync.wait()
    assert result.status == FAILED and "stop" in result["error"]
    del section["rate_limit"]
    site.write_config()
    site.ok("sync", "a")
    site.ok("scrub", "a")


def test_a_daemon_that_dies_in_a_request_is_not_taken_for_success(site):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(site.socket))
        server.listen()
        command = site.spawn("gpuraid", "status")
        with server.accept()[0] as client:
            assert client.recv(100) == b'["status"]\n'
            client.sendall(b'{"arrays": [')
    result = command.wait()
    assert result.status == FAILED and "did not answer" in result.stderr


def test_a_socket_that_is_closed_with_the_request_unread_is_no_daemon(site):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(site.socket))
        server.listen()
        command = site.spawn("gpuraid", "--json", "stats")
        assert select.select([server], [], [], PATIENCE)[0]
    result = command.wait()
    assert (result.status, result["daemon"]) == (OK, False)


def test_output_that_cannot_be_written_is_a_failure(site):
    wrapper = ["sh", "-c", 'exec "$@" >/dev/full', "sh"]
    assert "cannot write" in site.text("check-config", wrapper=wrapper, expect=FAILED).stderr


def test_with_no_opencl_platform_the_cpu_works_unless_a_gpu_is_demanded(site):
    (site.folder / "vendors").mkdir()
    site.env.update(OCL_ICD_VENDORS=str(site.folder / "vendors"), OCL_ICD_FILENAMES="")
    site.add_array()
    site.write_config(engine="gpu")
    site.ok("create", "a")
    assert "engine = gpu" in site.run("sync", "a", expect=FAILED)["error"]
    daemon = site.spawn("gpuraidd").wait()
    assert daemon.status == FAILED and "engine = gpu" in daemon.stderr
    site.write_config(engine="auto")
    assert [(each["id"], each["used"]) for each in site.ok("devices")["devices"]] == [("cpu", True)]
    assert "no OpenCL platform" in site.text("devices").stdout
    assert "no OpenCL platform" in site.ok("sync", "a").stderr
    assert "no OpenCL platform" in site.start_daemon().log
    site.ok("scrub", "a")


def test_bench_measures_the_geometry_that_it_is_given(site):
    words = "bench --data 3 --parity 2 --block-size 4K --duration 20ms".split()
    reply = site.ok(*words)
    (result,) = reply["results"]
    assert (result["data"], result["parity"], reply["block_size"]) == (3, 2, 4 * KIB)
    assert result["checked"] and result["rate"] > 0
    assert re.search(r"3\+2: pipeline [\d.]+ GB/s", site.text(*words, expect=OK).stdout)
