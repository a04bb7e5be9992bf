"""Troubles that no command and no job meets, of which the daemon must tell all the same."""

import re
import shutil

import pytest

from arrays import record_events
from harness import DEGRADED, FAILED, KIB, LOST, UNSYNCED, wait_until

SMALL = {"sizes": [128 * KIB] * 2, "parity": 1}


@pytest.fixture
def array(new_array):
    return new_array(sizes=[256 * KIB] * 3).protect()


def test_the_daemon_notices_by_itself(site, new_array, new_volume):
    """All in one daemon, since each takes it two seconds."""
    dead, gone, late, held = [new_array(name, **SMALL).protect()
                              for name in ("dead", "gone", "late", "held")]
    edited = new_array("edited", export="yes", **SMALL).protect()
    volume = new_volume(data=2, parity=1, spares=1)
    volume.run("create")
    events = record_events(site, "$1:$2:$3")
    edited.edit("data1", 0)
    gone.lose("parity1")
    gone.configure(sync_every="1s")
    late.configure(scrub_every="1d")
    held.configure(rate_limit="1K")
    shutil.rmtree(site.state)  # so that `gone` and `late` look new
    with late.without("parity1"):
        daemon = site.start_daemon()
        held.run("scrub", "--background")
        held.run("pause")
        held.configure(sync_every="1s")
        site.ok("reload")
    dead.lose("data2")
    volume.lose("spare1")

    expected = {"member-failed:dead:data2", "degraded:dead:", "member-failed:v:spare1",
                "degraded:gone:", "degraded:edited:", "job-failed:held:", "job-finished:late:",
                "unprotected:edited:data1"}
    wait_until(lambda: expected <= set(events()), "the events")
    assert sorted(events()) == sorted(expected)
    assert "held: the scheduled sync is overdue, since a scrub of held is paused" in daemon.log
    assert "unless it has been created before" in gone.status(expect=UNSYNCED)["advice"]
    assert "edited: unsynced; its exports are off\n" in site.text("status").stdout
    assert re.findall(r'exports_off\{array="(\w+)"\} 1', site.ask("metrics")["metrics"]) \
        == ["edited"]
    edited.run("sync")
    assert not edited.status()["exports_off"]


def test_an_array_whose_parity_device_is_absent_is_not_called_new(site, new_array):
    array = new_array(**SMALL).protect()
    array.configure(parity1=f"/dev/disk/by-id/{site.folder.name}")
    events = record_events(site)
    assert array.status(expect=FAILED)["state"] == "failed"
    wait_until(lambda: events() == ["degraded"], "the event")


def test_a_scrub_is_not_resumed_while_a_member_is_out(site, array):
    events = record_events(site)
    array.configure(rate_limit="1K")
    daemon = site.start_daemon()
    array.run("scrub", "--background")
    array.wait_for_progress(0.01)
    daemon.stop()
    array.configure(rate_limit=None)
    with array.preserving(), array.without("parity2"):
        site.start_daemon()
        wait_until(lambda: "job-failed" in events(), "the refusal")
    assert array.unwell() == {}


def test_each_further_loss_is_an_event_and_status_advises_beside_a_job(site, array):
    events = record_events(site)
    site.start_daemon()
    array.edit("data3", 3)
    for count, member in enumerate(("data1", "data2"), 1):
        array.lose(member)
        array.status(expect=DEGRADED)
        wait_until(lambda count=count: events().count("degraded") == count, "the event")
    array.run("scrub", expect=LOST)
    wait_until(lambda: "data-lost" in events(), "the event")
    array.configure(rate_limit="1K")
    site.ok("reload")
    array.run("scrub", "--background")
    assert re.search("next: wait for the scrub\n.*reconnect data1", site.text("status").stdout)


def test_a_failing_hook_is_counted_and_a_needless_rebuild_raises_no_lasting_alert(site, array):
    record_events(site)
    (site.folder / "hook").write_text("#!/bin/sh\nexit 1\n")
    site.start_daemon()
    assert site.ask("stats")["hook_failures"] == 0
    array.run("sync")
    wait_until(lambda: site.ask("stats")["hook_failures"] == 1, "the failure")
    assert "on_event has failed 1 time;" in site.text("stats").stdout

    array["data1"].write_bytes(b"not what was synced" * KIB)
    array.run("rebuild", "data1", expect=FAILED)
    rebuilds = site.ask("stats")["arrays"][0]["jobs"]["rebuild"]
    assert (rebuilds["failed"], rebuilds["failures_in_a_row"]) == (1, 0)
