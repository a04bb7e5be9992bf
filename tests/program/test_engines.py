"""Several engines at once, what `devices` says of them, and traces."""

import json
import os

import pytest

from harness import FAILED, MIB, USAGE


@pytest.fixture
def pair(site):
    """The addresses of two PoCL devices."""
    site.env["POCL_DEVICES"] = "pthread pthread"
    found = [device["id"].removeprefix("opencl:") for device in site.ok("devices")["devices"]
             if device.get("platform") == "Portable Computing Language"]
    if len(found) != 2:
        pytest.skip("PoCL is not installed")
    return found


def engines(site):
    return {engine["id"]: engine for engine in site.ok("stats")["engines"]}


def tracks(path):
    """The spans of a trace by (process, track), after checking that a viewer can lay them out."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {(e["name"], e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    found, busy_until = {}, {}
    for span in sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"]):
        assert span["dur"] >= 0 and span["ts"] + 0.002 >= busy_until.get(span["tid"], 0)
        busy_until[span["tid"]] = span["ts"] + span["dur"]
        key = names["process_name", span["pid"], 0], names["thread_name", span["pid"], span["tid"]]
        found.setdefault((key[0].split()[0], key[1]), []).append(span)
    return found


def test_two_devices_and_the_cpu_share_a_job(site, new_array, pair):
    site.write_config(engine=f"opencl:{pair[0]}, {pair[1]}, CPU", memory="24M", cpu_threads=1)
    array = new_array(sizes=[8 * MIB] * 3)
    site.start_daemon()
    array.protect()
    work = engines(site)
    assert list(work) == ["cpu", *(f"opencl:{address}" for address in pair)]
    assert all(engine["bytes"] and engine["state"] == "ok" for engine in work.values())
    assert sum(engine["bytes"] for engine in work.values()) == 24 * MIB
    array.assert_survives("data1", "data3")
    assert not any(engine["errors"] for engine in engines(site).values())


@pytest.mark.parametrize("ending, threads", [("", 2), (",cpu", 0)])
def test_the_cpu_can_be_kept_out(site, new_array, pair, ending, threads):
    site.write_config(engine=f"opencl:{pair[0]}{ending}", memory="24M", cpu_threads=threads)
    array = new_array(sizes=[4 * MIB] * 3)
    site.start_daemon()
    array.protect()
    assert engines(site)["cpu"]["bytes"] == 0
    assert not site.ok("devices")["devices"][0]["used"]


def test_cpu_threads_caps_the_workers(site):
    def threads(**settings):
        site.write_config(**settings)
        daemon = site.start_daemon()
        count = len(os.listdir(f"/proc/{daemon.pid}/task"))
        daemon.stop()
        return count

    site.write_config(engine="cpu")
    cores = len(os.sched_getaffinity(0))
    assert threads(cpu_threads=256) - threads(cpu_threads=1) == min(cores, 256) - 1
    assert site.ok("devices")["devices"][0]["threads"] == 1


def test_devices_says_what_the_driver_reports(site, pair):
    device = next(d for d in site.ok("devices")["devices"] if d["id"] == f"opencl:{pair[0]}")
    assert (device["unified_memory"], device["ecc"], device["peer_to_peer"]) == (True, False, [])
    assert device["svm"].startswith("fine-grained")
    assert f"SVM: {device['svm']}; peer-to-peer: none" in site.text("devices").stdout


@pytest.mark.parametrize("served", [False, True])
def test_a_traced_batch_is_read_computed_and_written_in_turn(site, new_array, pair, served):
    site.write_config(engine=f"opencl:{pair[0]}", memory="24M")
    array, path = new_array(sizes=[4 * MIB] * 3), site.folder / "trace.json"
    if served:
        site.start_daemon()
    array.run("create")
    assert "trace" not in array.run("sync", "--trace", path).json
    device, found = f"opencl:{pair[0]}", tracks(path)
    order = [("members", "read"), (device, "upload"), (device, "kernel"), (device, "download"),
             (device, "check"), ("members", "write")]
    assert set(found) == set(order) and len(found["members", "read"]) > 1
    for read in found["members", "read"]:
        spans = [next(span for span in found[key] if span["args"] == read["args"]) for key in order]
        assert [span["ts"] for span in spans] == sorted(span["ts"] for span in spans)
    array.run("scrub", "--trace", path)
    assert ("members", "write") not in tracks(path)


def test_an_exported_sync_is_scheduled_and_traced_too(site, new_array, pair):
    site.write_config(engine=f"opencl:{pair[0]},cpu", memory="48M", cpu_threads=1)
    array, path = new_array(sizes=[4 * MIB] * 3, export="yes"), site.folder / "trace.json"
    site.start_daemon()
    array.run("create")
    array.run("sync", "--trace", path)
    assert {("cpu", "compute"), (f"opencl:{pair[0]}", "upload")} <= set(tracks(path))
    array.assert_healthy()


def test_bench_writes_a_trace(site):
    path = site.folder / "trace.json"
    site.write_config(engine="cpu", memory="16M")
    site.ok("bench", "--data=2", "--parity=1", "--duration=1ms", "--trace", path)
    assert list(tracks(path)) == [("cpu", "compute")]


def test_a_trace_overwrites_nothing_else(site, array):
    array.refuses("scrub", "--trace", array["data1"], saying=["belongs to an array"])
    (site.folder / "notes").write_text("mine")
    array.refuses("scrub", "--trace", site.folder / "notes", saying=["not a trace"])
    assert (site.folder / "notes").read_text() == "mine"
    array.refuses("scrub", "--trace", site.folder, saying=["not a trace"])
    array.refuses("scrub", "--trace", site.folder / "absent/trace", saying=["cannot write"])
    array.refuses("scrub", "--trace=x", "--background", saying=["excludes"], expect=USAGE)


@pytest.mark.parametrize("job", ["scrub", "rebuild"])
def test_a_trace_does_not_take_an_absent_members_place(site, array, job):
    (site.folder / "alias").symlink_to(array["data1"].parent)
    (site.folder / "link").symlink_to(array["data1"])
    with array.preserving("data1"):
        array.lose("data1")
        for path in (array["data1"], site.folder / "alias" / array["data1"].name,
                     site.folder / "link"):
            error = array.run(job, "--trace", path, expect=FAILED)["error"]
            assert "--trace" in error and "belongs to an array" in error
            assert not array["data1"].exists()
        array.run("rebuild")


def test_a_refused_job_leaves_no_trace(site, array):
    site.run("sync", "absent", "--trace", site.folder / "trace.json", expect=USAGE)
    assert not (site.folder / "trace.json").exists()
