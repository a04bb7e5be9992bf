"""How a striped volume gets back to health: replacements, spares, and members that return."""

import os
import shutil

import pytest

from arrays import make_ext4, record_events
from harness import DEGRADED, FAILED, KIB, MIB, wait_until
from volumes import MEMBER_BYTES, blank


def states(volume):
    return {member["name"]: member["state"] for member in volume.status()["members"]}


def test_a_spare_takes_over_by_itself_and_is_replaced_with_add_spare(site, new_volume):
    events = record_events(site)
    volume = new_volume(spares=1, spare_delay=0).serve()
    with volume.export.fill().in_use():
        volume.lose("disk2")
        assert volume.unwell()
        volume.wait_until_healthy()
    wait_until(lambda: {"member-failed", "degraded", "job-finished"} <= set(events()), "events")
    with volume.stopped():
        make_ext4(volume["disk2"], MEMBER_BYTES)
    assert states(volume)["spare1"] == "ok"
    assert "--wipe disk2" in volume.run("add-spare", "disk2", expect=FAILED)["error"]
    assert "is a member" in volume.run("add-spare", "spare1", expect=FAILED)["error"]
    volume.run("add-spare", "disk2", "--wipe", "disk2")
    assert states(volume)["disk2"] == "spare"
    volume.assert_healthy()
    volume.lose("disk1", "disk3")
    assert volume.status(expect=DEGRADED)["tolerates"] == 0
    volume.export.assert_intact()


def test_a_late_member_is_taken_back_unasked_and_the_spare_stays_one(new_volume):
    volume = new_volume(spares=1, spare_delay="1h").serve()
    volume.export.fill()
    volume.stop()
    with volume.without("disk2"):
        assert volume.start().unwell() == {"disk2": "missing"}
        volume.export.write(0, 192 * KIB)
    volume.wait_until_healthy()
    assert states(volume)["spare1"] == "spare"
    volume.assert_healthy()


def test_catching_up_writes_only_the_rows_that_were_missed(volume):
    volume.stop()
    with volume.without("disk2"):
        volume.start().export.write(0, 192 * KIB)
        volume.stop()
    assert volume.unwell() == {"disk2": "stale"}
    assert volume.run("rebuild")["written_bytes"] == 64 * KIB
    volume.start().assert_healthy()


def test_fail_hands_over_to_a_spare_that_was_added_by_a_reload(volume):
    with volume.export.in_use():
        volume.reload(spare1=blank(volume.folder / "new"))
        assert states(volume)["spare1"] != "spare"
        volume.run("fail", "disk1", expect=None)
        volume.run("fail", "disk2", expect=None)
        assert "lose data" in volume.run("fail", "disk3", expect=FAILED)["error"]
        volume.run("add-spare", "spare1")
        wait_until(lambda: states(volume)["spare1"] == "ok", "the takeover")
        volume.wait_for_job()
        volume.run("rebuild", "disk2")
    volume.assert_healthy()


def test_a_refused_stand_in_does_not_keep_the_place(new_volume):
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    volume.reload(spare2=volume.folder / "absent")
    volume.lose("disk4")
    volume.run("rebuild", "spare2", expect=FAILED)
    assert "disk4" in volume.status()["advice"]
    volume.run("rebuild")
    volume.assert_healthy()


def test_a_replacement_may_be_slightly_smaller_or_larger_but_not_much_smaller(new_volume):
    volume = new_volume(size=8 * MIB).serve()
    volume.export.scribble()
    volume.lose("disk1", "disk2")
    blank(volume["disk1"], 5 * MIB)
    blank(volume["disk2"], 100 * MIB)
    with volume.preserving("disk1"):
        assert "and needs" in volume.run("rebuild", "disk1", expect=FAILED)["error"]
    blank(volume["disk1"], 7 * MIB)
    volume.run("rebuild")
    with volume.stopped():
        volume.lose("disk3", "disk4")
    volume.export.assert_intact()


def test_a_replacement_with_4k_sectors_is_held_exclusively_and_serves_any_offset(volume, disks):
    volume.lose("disk1")
    volume.reload(disk1=disks.blank(MEMBER_BYTES, sector=4096))
    volume.run("rebuild")
    volume.export.scribble()
    volume.assert_healthy()
    with pytest.raises(OSError, match="busy"):
        os.open(volume["disk1"], os.O_EXCL)


def test_a_killed_rebuild_resumes_and_starts_again_for_a_blank(new_volume):
    volume = new_volume(size=20 * MIB, data=2, parity=1, rate_limit="40M").serve()
    volume.export.fill()
    blank(volume["disk1"], 20 * MIB)
    volume.run("rebuild", "--background")
    volume.wait_for_progress(0.3)
    status = volume.status(expect=DEGRADED)
    assert (status["members"][0]["state"], status["tolerates"]) == ("rebuilding", 0)
    volume.daemon.kill()
    blank(volume["disk1"], 20 * MIB)
    volume.start().wait_for_job()
    assert volume.unwell() == {"disk1": "foreign"}
    volume.run("rebuild", "--background")
    volume.wait_for_progress(0.6)
    volume.export.scribble()
    volume.daemon.kill()
    volume.configure(rate_limit=None)
    assert volume.run("rebuild")["resumed_bytes"] > 0
    volume.start().assert_healthy()


def test_an_old_copy_of_a_member_is_never_read_as_current(volume):
    old = volume.folder / "old"
    with volume.stopped():
        shutil.copy(volume["disk2"], old)
    volume.export.fill()
    volume.stop()
    shutil.copy(old, volume["disk2"])
    assert volume.unwell() == {"disk2": "stale"}
    volume.start().export.assert_intact()
    volume.rebuild()
    volume.assert_healthy()


@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_a_scrub_makes_way_for_a_spare(site, new_volume, paused):
    events = record_events(site, "$1:$3")
    volume = new_volume(spares=1, spare_delay="1s").serve()
    volume.export.fill()
    volume.reload(rate_limit="100K")
    volume.run("scrub", "--background")
    if paused:
        volume.run("pause")
    volume.lose("disk2")
    wait_until(lambda: (volume.job() or {}).get("kind") == "rebuild", "the takeover")
    volume.reload(rate_limit=None)
    volume.wait_until_healthy()
    volume.assert_healthy()
    wait_until(lambda: {"job-failed:", "member-failed:disk2"} <= set(events()), "the events")
    assert "member-failed:spare1" not in events()


def test_fail_advises_a_rebuild_only_if_no_spare_takes_over_by_itself(new_volume):
    volume = new_volume(spares=1).serve()
    assert volume.run("fail", "disk1")["advice"].startswith("wait for a spare")
    volume.wait_until_healthy()
    assert volume.run("fail", "disk2")["advice"] == "run gpuraid rebuild v"


def test_with_no_daemon_a_spare_needs_a_rebuild(new_volume):
    volume = new_volume(spares=1)
    volume.run("create")
    assert volume.run("fail", "disk1")["advice"] == "run gpuraid rebuild v"
