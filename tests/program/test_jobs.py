"""Jobs that are paused, cancelled, killed or run side by side. A rate limit keeps each one going
until the test has acted on it."""

import itertools
import os
import re
import signal
from pathlib import Path

import pytest

from arrays import BLOCK, Array, counted, noise
from harness import DEGRADED, FAILED, LOST, MIB, OK, UNSYNCED, is_sanitized, patch, wait_until

SIZE = 4 * MIB


@pytest.fixture
def slow(new_array):
    """An array, not yet created, that a job takes seconds to cross."""
    return new_array(sizes=[SIZE] * 3, rate_limit="8M")


def at_full_speed(array, action):
    limit = array["rate_limit"]
    array.configure(rate_limit=None)
    action()
    array.configure(rate_limit=limit)


def lift_limit(array):
    array.configure(rate_limit=None)
    array.site.ok("reload")


def kill_during(array, command, fraction):
    """Kills a daemon that far into a job, and leaves the array with no rate limit."""
    daemon = array.site.start_daemon()
    array.run(command, "--background")
    array.wait_for_progress(fraction)
    daemon.kill()
    array.configure(rate_limit=None)


def pause(array):
    array.run("pause")
    job = array.job()
    assert job["state"] == "paused"
    return job


def test_rate_limit_holds_a_job_back(new_array):
    array = new_array(rate_limit="4M")
    array.run("create")
    assert array.run("sync")["seconds"] >= 0.5


def test_a_rebuild_killed_twice_resumes_near_where_it_was(site, slow):
    at_full_speed(slow, slow.protect)
    with slow.preserving(*slow.data):
        slow.lose("data1")
        daemon = site.start_daemon()
        slow.run("rebuild", "--background")
        slow.wait_for_progress(0.3)
        assert slow.unwell() == {"data1": "rebuilding"}
        daemon.kill()
        assert slow.status(expect=DEGRADED)["tolerates"] == 1
        slow.refuses("sync", saying=["data1", "rebuild"])

        daemon = site.start_daemon()
        slow.wait_for_progress(0.6)
        daemon.kill()
        slow.configure(rate_limit=None)
        report = slow.run("rebuild")
    assert report["resumed_bytes"] > 0
    assert report["written_bytes"] < 0.7 * SIZE
    slow.assert_healthy()


@pytest.mark.parametrize("member", ["data1", "parity1"])
@pytest.mark.parametrize("how", ["new-file", "same-inode"])
def test_a_rebuild_starts_again_if_its_target_is_swapped_for_a_blank(site, slow, member, how):
    at_full_speed(slow, slow.protect)
    with slow.preserving(*slow.data):
        slow.lose(member)
        kill_during(slow, "rebuild", 0.3)
        size = slow[member].stat().st_size
        if how == "new-file":
            slow.lose(member)
        slow[member].write_bytes(bytes(size))
        slow.configure(rate_limit=None)
        assert slow.run("rebuild")["written_bytes"] >= SIZE
    slow.assert_healthy()


def test_an_interrupted_rebuild_does_not_resume_onto_a_stranger(site, slow):
    at_full_speed(slow, slow.protect)
    slow.lose("data1")
    kill_during(slow, "rebuild", 0.2)
    slow["data1"].write_bytes(noise(SIZE))
    with slow.preserving("data1"):
        site.start_daemon()
        slow.wait_for_job()
    slow.refuses("rebuild", saying=["data1", "--wipe data1"])


def test_an_edit_to_a_half_rebuilt_file_is_not_undone_by_a_repair(slow):
    """Only rebuild itself may start its own half-built copy again."""
    at_full_speed(slow, slow.protect)
    slow.lose("data1")
    kill_during(slow, "rebuild", 0.2)
    slow.edit("data1", 1)
    with slow.preserving("data1"):
        slow.run("scrub", "--repair", expect=DEGRADED)
    slow.run("rebuild", expect=None)
    with slow.preserving("data1"):
        slow.run("scrub", "--repair", expect=None)


def test_a_member_that_returns_during_its_rebuild_is_readmitted(slow):
    at_full_speed(slow, slow.protect)
    with slow.preserving(*slow.data):
        with slow.without("data1"):
            kill_during(slow, "rebuild", 0.1)
        slow.run("rebuild")
    slow.run("sync")
    slow.assert_healthy()


def test_a_restart_does_not_resume_the_rebuild_of_a_member_failed_since(site, slow):
    at_full_speed(slow, slow.protect)
    slow.lose("parity2")
    kill_during(slow, "rebuild", 0.1)
    slow.run("fail", "parity2")
    slow.run("fail", "data1")
    site.start_daemon()
    slow.wait_for_job()
    assert slow.unwell() == {"data1": "failed", "parity2": "failed"}


def test_growth_that_a_killed_sync_had_not_reached_is_listed_as_lost(site, new_array):
    array = new_array(sizes=(MIB, SIZE), parity=1).protect()
    patch(array["data1"], MIB, noise(SIZE - MIB))
    grown = array["data1"].read_bytes()
    array.configure(rate_limit="5M")
    daemon = site.start_daemon()
    array.run("sync", "--background")
    wait_until(lambda: site.ask("stats")["arrays"][0]["written_bytes"] > MIB // 2, "new parity")
    daemon.kill()
    array.configure(rate_limit=None)
    array.lose("data1")
    (lost,) = array.run("rebuild", expect=LOST)["lost"]
    assert lost["offset"] >= MIB and lost["offset"] + lost["length"] == SIZE
    assert array["data1"].read_bytes()[: lost["offset"]] == grown[: lost["offset"]]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda stop: stop.name)
def test_the_daemon_finishes_an_interrupted_first_sync_unasked(site, slow, stop):
    slow.run("create")
    daemon = site.start_daemon()
    slow.run("sync", "--background")
    slow.wait_for_progress(0.5)
    daemon.signal(stop)
    daemon.wait()
    assert slow.status(expect=UNSYNCED)["tolerates"] == 0
    slow.configure(rate_limit=None)
    site.start_daemon()
    slow.wait_for_job()
    slow.status(expect=OK)
    assert site.ok("stats")["arrays"][0]["read_bytes"] < 0.8 * 3 * SIZE
    slow.assert_survives("data1", "data2")


def test_an_edit_behind_the_checkpoint_of_a_killed_sync_is_not_missed(site, slow):
    slow.run("create")
    kill_during(slow, "sync", 0.4)
    slow.edit("data2", 0)
    slow.configure(rate_limit=None)
    slow.run("sync")
    slow.assert_healthy()
    slow.assert_survives("data1", "data2")


def test_a_member_that_dies_after_a_killed_sync_comes_back(site, slow):
    at_full_speed(slow, slow.protect)
    slow.edit("data2", *range(0, SIZE // BLOCK, 2))
    kill_during(slow, "sync", 0.6)
    slow.configure(rate_limit=None)
    slow.assert_survives("data1")
    slow.run("sync")
    slow.assert_healthy()


def test_a_killed_scrub_resumes_and_remembers_what_it_found(site, slow):
    at_full_speed(slow, slow.protect)
    slow.rot("data1", 0)
    slow.configure(rate_limit="10M")
    kill_during(slow, "scrub", 0.5)
    slow.configure(rate_limit=None)
    assert slow.run("scrub", expect=DEGRADED)["read_bytes"] < 0.8 * 5 * SIZE
    assert slow.unwell() == {"data1": "damaged"}


def test_a_paused_job_stands_still_while_another_array_works(site, slow, new_array):
    other = new_array("b")
    site.start_daemon()
    slow.run("create")
    slow.run("sync", "--background")
    slow.wait_for_progress(0.1)
    assert pause(slow)["kind"] == "sync"
    other.protect()
    paused = slow.job()
    with slow.preserving():
        other.assert_survives("data1", "data2")
        slow.refuses("scrub", saying=["sync"])
    assert slow.job() == paused
    lift_limit(slow)
    slow.run("resume")
    slow.wait_for_job()
    slow.assert_healthy()


def test_jobs_on_two_arrays_advance_together(site, new_array):
    arrays = [new_array(name, sizes=[SIZE] * 2, rate_limit="1M") for name in "ab"]
    site.start_daemon()
    for array in arrays:
        array.run("create")
        array.run("sync", "--background")
    for array in arrays + arrays[:1]:
        array.wait_for_progress(0.05)
    for array in arrays:
        lift_limit(array)
    for array in arrays:
        array.wait_for_job()
        array.assert_survives("data1", "data2")


@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_a_cancelled_job_fails_its_waiter_and_is_not_resumed(site, slow, paused):
    slow.run("create")
    daemon = site.start_daemon()
    waiter = site.spawn("gpuraid", "sync", "a")
    wait_until(slow.job, "the job")
    slow.wait_for_progress(0.1)
    if paused:
        pause(slow)
    slow.run("cancel")
    result = waiter.wait()
    assert result.status == FAILED and "cancel" in result.stderr
    daemon.stop()
    slow.configure(rate_limit=None)
    site.start_daemon()
    assert slow.status(expect=UNSYNCED)["job"] is None
    slow.run("sync")
    slow.assert_survives("data1", "data2")


@pytest.mark.parametrize("command", ["pause", "resume", "cancel"])
def test_there_must_be_a_job_to_control(site, array, command):
    site.start_daemon()
    array.refuses(command, saying=["job"])


def test_a_member_written_during_its_sync_stays_changed(site, slow):
    site.start_daemon()
    slow.run("create")
    slow.run("sync", "--background")
    slow.wait_for_progress(0.2)
    pause(slow)
    slow.edit("data2", 0, SIZE // BLOCK - 1)
    lift_limit(slow)
    slow.run("resume")
    slow.wait_for_job()
    assert slow.unwell() == {"data2": "changed"}
    report = slow.run("scrub", expect=UNSYNCED)
    assert (counted(report, "changed"), report["damaged_blocks"]) == ({"data2": 1}, 0)
    slow.assert_survives("data1")
    slow.run("sync")
    slow.assert_healthy()


@pytest.mark.parametrize("size", [0, SIZE], ids=["truncated", "zeroed"])
def test_a_member_wrecked_after_it_passed_the_guard_is_not_taken_in(site, slow, size):
    at_full_speed(slow, slow.protect)
    slow.edit("data1", 0)
    slow.edit("data2", *range(SIZE // BLOCK))
    site.start_daemon()
    with slow.preserving(*slow.data):
        first_parity = slow.parity_bytes()[0][:BLOCK]
        slow.run("sync", "--changed", "data2", "--background")
        wait_until(lambda: slow.parity_bytes()[0][:BLOCK] != first_parity, "the first new parity")
        pause(slow)
        slow["data1"].write_bytes(bytes(size))
        lift_limit(slow)
        slow.run("resume")
        slow.wait_for_job()
        assert slow.run("rebuild", "--wipe", "data1")["lost"] == []


def test_a_half_built_file_that_was_written_to_is_not_overwritten_unasked(site, slow):
    at_full_speed(slow, slow.protect)
    backup = slow["data1"].read_bytes()
    slow.lose("data1")
    daemon = site.start_daemon()
    slow.run("rebuild", "--background")
    slow.wait_for_progress(0.2)
    daemon.stop()
    slow.configure(rate_limit=None)
    slow["data1"].write_bytes(backup)
    slow.edit("data1", SIZE // BLOCK - 1)
    with slow.preserving(*slow.data):
        site.start_daemon()
        slow.wait_for_job()
        slow.refuses("rebuild", saying=["--wipe data1"])
        slow.run("sync", "--changed", "data1")
    slow.assert_healthy()


def test_an_edit_behind_a_running_rebuild_is_not_taken_for_rot(site, slow):
    at_full_speed(slow, slow.protect)
    slow.lose("data1")
    site.start_daemon()
    slow.run("rebuild", "--background")
    slow.wait_for_progress(0.3)
    slow.edit("data1", 0)
    lift_limit(slow)
    slow.wait_for_job()
    with slow.preserving(*slow.data):
        assert counted(slow.run("scrub", "--repair", expect=DEGRADED), "unknown") == {"data1": 1}


def test_parity_and_checksums_agree_under_a_writer_that_never_stops(site, new_array):
    array = new_array(max_change="100%", rate_limit="8M").protect()
    array.edit("data2", *range(16))
    sync = site.spawn("gpuraid", "sync", "a")
    for turn in itertools.takewhile(lambda _: sync.running, itertools.count()):
        array.edit("data2", turn % 16, seed=turn)
    assert sync.wait().status == OK
    array.configure(rate_limit=None)
    assert array.run("scrub", expect=None)["damaged_blocks"] == 0
    array.assert_survives("data1")


def peak_memory(site, size):
    site.write_config(memory="16M")
    array = Array(site, sizes=[BLOCK] * 59, parity=1, block_size="4K")
    os.truncate(array["data1"], size)
    array["data2"].write_bytes(noise(MIB) * (size // MIB))
    daemon = site.start_daemon()
    array.protect().assert_healthy()
    array.lose("data2")
    array.run("rebuild")
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())
    return int(peak[1]) * 1024 if peak else pytest.skip("this kernel does not report VmHWM")


def test_peak_memory_does_not_grow_with_members_ten_times_larger(new_site):
    """Rows are so wide that even the smaller members have more records than a job holds."""
    if is_sanitized():
        pytest.skip("the peak is that of the sanitizer's allocator")
    assert peak_memory(new_site(), 60 * MIB) < peak_memory(new_site(), 6 * MIB) + 2 * MIB
