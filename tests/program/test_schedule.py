"""What the daemon does unasked, and how it tells of it. tests/unit/timetable.c has the clocks."""

import os
import re

import pytest

from arrays import BLOCK, noise, record_events
from harness import DEGRADED, FAILED, MIB, OK, UNSYNCED, USAGE, wait_until

HOUR, DAY = 3600, 86400


def jobs(site, kind, index=0):
    return site.ask("stats")["arrays"][index]["jobs"][kind]


def story(daemon):
    """The scheduled starts, and all ends, in the order of the log."""
    return re.findall(r"(\w+): (?:starting the )?(scheduled \w+|\w+ finished)", daemon.log)


def test_jobs_run_in_turn_over_all_arrays_and_a_restart_remembers_them(site, new_array):
    arrays = [new_array(name, sync_every="1 day", scrub_every="2w") for name in "ab"]
    for array in arrays:
        array.run("create")
    daemon = site.start_daemon()
    wait_until(lambda: jobs(site, "scrub", 1)["finished"], "the last scrub")
    assert story(daemon) == [
        (name, step) for name in "ab" for kind in ("sync", "scrub")
        for step in (f"scheduled {kind}", f"{kind} finished")
    ]
    daemon.stop()
    daemon = site.start_daemon()
    for array in arrays:
        status = array.status(expect=OK)
        assert abs(status["next_sync"] - status["last_sync"] - DAY) <= 1
        assert abs(status["next_scrub"] - status["last_scrub"] - 14 * DAY) <= 1
    assert story(daemon) == []
    assert "; due in 14 days" in site.text("status").stdout

    arrays[1].edit("data2", 3)
    arrays[1].configure(sync_every="1s")
    site.ok("reload")
    wait_until(lambda: jobs(site, "sync", 1)["finished"], "another sync")
    assert jobs(site, "sync")["finished"] == 0
    daemon.stop()
    arrays[1].assert_survives("data1", "data2")


def test_a_resumed_job_holds_the_others_back_and_a_cancelled_one_stays_so(site, new_array):
    slow, other = new_array("a").protect(), new_array("b").protect()
    slow.configure(scrub_every="30d", rate_limit="1K")
    other.configure(scrub_every="30d")
    daemon = site.start_daemon()
    assert wait_until(slow.job, "the scrub")["scheduled"]
    slow.wait_for_progress(0.01)
    assert "busy with a scheduled scrub" in slow.run("scrub", expect=FAILED)["error"]
    daemon.stop()
    daemon = site.start_daemon()
    assert not wait_until(slow.job, "the resumed scrub")["scheduled"]
    slow.wait_for_progress(0.01)
    assert story(daemon) == [] and other.status()["last_scrub"] is None
    slow.run("cancel")
    wait_until(lambda: jobs(site, "scrub", 1)["finished"], "the other scrub")
    status = slow.status()
    assert status["job"] is None and status["next_scrub"] > status["last_sync"] + 29 * DAY


def test_a_refused_sync_is_an_event_and_shows_until_it_is_settled(site, new_array):
    array = new_array(max_change="10%").protect()
    array.edit("data2", 1, 2, 3)
    events = record_events(site)
    array.configure(sync_every="1s")
    with array.preserving():
        site.start_daemon()
        wait_until(lambda: "sync-refused" in events(), "the refusal")
        array.configure(sync_every="1d")
        site.ok("reload")
        array.wait_for_job()
        status = array.status(expect=DEGRADED)
    assert status["sync_blocked"] and "--changed data2" in status["advice"]
    assert "needs your decision" in site.text("status").stdout.splitlines()[0]
    array.configure(rate_limit="1K")
    site.ok("reload")
    array.run("sync", "--changed", "data2", "--background")
    assert not array.status(expect=UNSYNCED)["sync_blocked"]
    array.configure(rate_limit=None)
    site.ok("reload")
    array.wait_for_job()
    assert not array.status(expect=OK)["sync_blocked"]


def test_a_scrub_gives_way_to_a_member_that_is_out_and_waits_an_hour(site, array):
    events = record_events(site)
    array.configure(scrub_every="30d")
    with array.preserving(), array.without("parity2"):
        daemon = site.start_daemon()
        wait_until(lambda: "job-failed" in events(), "the refusal")
        status = array.status(expect=DEGRADED)
    assert HOUR - 1 <= status["next_scrub"] - status["last_sync"] < 2 * HOUR
    assert jobs(site, "scrub")["failed"] == 1 and "a member of a is out" in daemon.log
    array.status(expect=OK)
    assert jobs(site, "scrub")["failures_in_a_row"] == 0


def test_a_scheduled_scrub_mends_a_volume_but_only_reports_on_direct_members(site, array, volume):
    events = record_events(site)
    with volume.stopped():
        volume.rot("disk1", 0)
        array.rot("data1", 2)
        array.edit_unseen("data2", 5)
        before = array.digests(*array.data)
        array.configure(scrub_every="30d")
        volume.configure(scrub_every="30d")
    wait_until(lambda: all(jobs(site, "scrub", i)["finished"] for i in (0, 1)), "both scrubs")
    wait_until(lambda: events().count("damage") == 3, "an event for each member")
    assert array.digests(*array.data) == before
    assert array.unwell() == {"data1": "damaged", "data2": "changed"}
    volume.assert_healthy()


def test_a_striped_array_takes_no_sync_every(site, new_volume):
    new_volume(sync_every="1d")
    assert "needs no sync" in site.run("check-config", expect=USAGE)["error"]


def test_lost_data_and_an_array_that_is_gone_after_a_restart_are_events(site, new_array):
    lossy, gone = new_array("a", parity=1).protect(), new_array("b").protect()
    events = record_events(site)
    gone.lose("data1", "parity1", "parity2")
    daemon = site.start_daemon()
    wait_until(lambda: events() == ["degraded"], "the event")
    assert "b: it cannot be used" in daemon.log
    lossy.edit("data2", 3)
    lossy.lose("data1")
    lossy.run("rebuild", expect=None)
    wait_until(lambda: "data-lost" in events(), "the event")


@pytest.mark.parametrize("with_daemon", [False, True])
def test_a_test_event_reports_how_the_hook_fared(site, with_daemon):
    assert "no on_event" in site.run("test-event", expect=USAGE)["error"]
    events = record_events(site)
    if with_daemon:
        site.start_daemon()
    assert site.ok("test-event")["daemon"] == with_daemon
    assert events() == ["test"]
    for script, cause in {"#!/bin/sh\nexit 7\n": "status 7", "exit 0\n": "#! line"}.items():
        (site.folder / "hook").write_text(script)
        assert cause in site.text("test-event", expect=FAILED).stderr


def test_with_no_daemon_status_still_sees_what_a_sync_would_refuse(array):
    original = array["data2"].read_bytes()
    for content in (original[:BLOCK], noise(MIB), noise(12 * BLOCK) + original[12 * BLOCK:]):
        array["data2"].write_bytes(content)
        array.run("sync", expect=FAILED)
        status = array.status(expect=DEGRADED)
        assert status["sync_blocked"] and "--changed data2" in status["advice"]
    array["data2"].write_bytes(noise(2 * BLOCK) + original[2 * BLOCK:])
    assert not array.status(expect=UNSYNCED)["sync_blocked"]


def test_a_file_whose_ctime_alone_moved_is_not_vouched_for_until_it_is_read(array):
    for job in ("sync", "scrub"):
        os.chmod(array["data1"], 0o600)
        status = array.status(expect=UNSYNCED)
        assert "ctime" in status["members"][0]["detail"] and status["tolerates"] == 2
        array.run(job)
        array.status(expect=OK)
