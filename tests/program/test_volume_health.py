"""Members of a volume that are there but cannot be counted on: emptied, rotten or failing."""

import os
import shutil
import subprocess

import pytest

from arrays import make_ext4, noise, record_events
from harness import DEGRADED, FAILED, KIB, MIB, OK, patch, wait_until
from volumes import CHUNK, MEMBER_BYTES, blank


def states(volume):
    return {member["name"]: member["state"] for member in volume.status()["members"]}


def follow(volume, advice):
    """Runs the last command that the advice names."""
    words = advice.rsplit("run gpuraid ", 1)[1].split(" to ")[0].split()
    return volume.site.run(*words)


def assert_survives_the_loss_of(volume, *members):
    for member in members:
        volume.run("fail", member)
    volume.export.assert_intact()


def wait_until_rebuilt(volume, member):
    """A wipe that a write of the labels has overtaken is left to a repairing scrub."""
    signs = f"{member} ({volume[member]}) is out", "starting a repairing scrub"
    wait_until(lambda: any(sign in volume.daemon.log for sign in signs), "its loss")
    volume.wait_until_healthy()


@pytest.mark.parametrize("how", ["truncated", "halved", "zeroed", "old copy"])
def test_a_member_that_loses_its_contents_under_writes_is_rebuilt_whole(volume, how):
    """The writes stay in the first stripe, so only a whole rebuild restores the rest."""
    path = volume["disk2"]
    old = path.read_bytes()
    volume.export.fill()
    with volume.export.connect() as client:
        volume.export.write(0, 3 * CHUNK, client)
        if how in ("truncated", "halved"):
            os.truncate(path, 0 if how == "truncated" else 2 * MIB)
        else:
            patch(path, 0, old if how == "old copy" else bytes(MEMBER_BYTES))
        volume.export.write(0, 3 * CHUNK, client)
    wait_until_rebuilt(volume, "disk2")
    assert_survives_the_loss_of(volume, "disk1", "disk3")


def test_a_discarded_device_is_rebuilt_whole(new_volume, disks):
    volume = new_volume()
    volume.configure(disk2=disks.blank(MEMBER_BYTES))
    volume.serve().export.fill()
    subprocess.run(["/sbin/blkdiscard", "--force", volume["disk2"]], check=True,
                   capture_output=True)
    volume.export.write(0, 3 * CHUNK)
    wait_until_rebuilt(volume, "disk2")
    assert_survives_the_loss_of(volume, "disk1", "disk3")


def test_a_member_that_is_formatted_in_service_is_dropped_and_left_alone(volume):
    volume.run("scrub")
    patch(volume["disk2"], 0, make_ext4(volume.folder / "ext4", MEMBER_BYTES).read_bytes())
    with volume.preserving("disk2"):
        assert volume.unwell() == {"disk2": "foreign"}
        volume.export.scribble()
        assert "--wipe disk2" in volume.run("rebuild", expect=FAILED)["error"]


def test_an_emptied_member_that_parity_cannot_spare_is_still_read(new_volume):
    volume = new_volume(parity=1).serve()
    volume.export.fill()
    volume.run("fail", "disk1")
    for offset in (0, MEMBER_BYTES - 512 * KIB):
        patch(volume["disk2"], offset, bytes(64 * KIB))
    assert volume.unwell() == {"disk1": "failed", "disk2": "damaged"}
    volume.export.assert_intact()
    volume.rebuild()
    volume.assert_healthy()


@pytest.mark.parametrize("restart", [False, True], ids=["at once", "after a kill"])
def test_a_wrong_block_that_a_client_meets_starts_a_repairing_scrub(site, new_volume, restart):
    events = record_events(site, "$1:$3")
    volume = new_volume().serve()
    volume.export.fill()
    volume.reload(rate_limit="100K")
    volume.rot("disk1", *range(400))
    with volume.export.connect() as client:
        client.read(0, 4 * KIB)
    status = volume.status(expect=DEGRADED)
    assert (status["tolerates"], status["members"][0]["state"]) == (1, "damaged")
    wait_until(lambda: (volume.job() or {}).get("kind") == "scrub", "the scrub")
    if restart:
        volume.daemon.kill()
        volume.configure(rate_limit=None)
        volume.start()
    else:
        volume.run("fail", "disk2")
        assert "lose data" in volume.run("fail", "disk3", expect=FAILED)["error"]
        volume.reload(rate_limit=None)
        volume.run("rebuild", expect=None)
    volume.wait_until_healthy()
    assert "damage:disk1" in events()
    assert_survives_the_loss_of(volume, "disk2", "disk3")


def test_a_cancelled_scrub_does_not_start_again_by_itself(volume):
    volume.reload(rate_limit="100K")
    volume.rot("disk1", 0, 300)
    volume.export.write(1, 1)
    wait_until(volume.job, "the scrub")
    volume.run("cancel")
    volume.reload(rate_limit=None)
    status = volume.status(expect=DEGRADED)
    assert not status["job"]
    assert follow(volume, status["advice"])["repaired_blocks"] == 1
    volume.assert_healthy()


@pytest.fixture
def bad_patch(new_volume, disks):
    """Makes a volume whose disk2 can be made to fail in the 32 KiB that `volume.bad` names."""
    def make(**shape):
        volume = new_volume(**shape)
        volume.faulty = disks.faulty(volume["disk2"])
        volume.configure(disk2=volume.faulty.path)
        volume.serve().export.write(0, 12 * CHUNK)
        start = volume.data_offset("disk2")
        volume.bad = (start, start + 32 * KIB)
        return volume

    return make


@pytest.mark.parametrize("fault", ["unreadable", "drops writes", "refuses writes"])
def test_a_repair_that_does_not_stick_is_not_counted_and_the_spare_takes_over(site, bad_patch,
                                                                              fault):
    events = record_events(site, "$1:$3")
    volume = bad_patch(spares=1)
    if fault != "unreadable":
        patch(volume.folder / "v.disk2", volume.bad[0], noise(32 * KIB))
    request = {"unreadable": "pread", "drops writes": "drop", "refuses writes": "pwrite"}[fault]
    with volume.faulty.failing(request, *volume.bad):
        report = volume.run("scrub", "--repair", expect=DEGRADED)
        assert (report["damaged_blocks"], report["repaired_blocks"]) == (8, 0)
        volume.wait_until_healthy()
        assert states(volume)["spare1"] == "ok"
    assert "was failing" in volume.run("add-spare", "disk2", expect=FAILED)["error"]
    assert "member-failed:disk2" in events() and "degraded:" not in events()
    assert_survives_the_loss_of(volume, "disk1", "disk3")


def test_a_failing_member_is_read_until_it_is_replaced(bad_patch):
    """With one parity, taking it out would leave nothing for the rot on another member."""
    volume = bad_patch(parity=1)
    with volume.faulty.failing("pread", *volume.bad):
        volume.run("scrub", "--repair", expect=DEGRADED)
        volume.rot("disk3", 20)
        with volume.export.connect() as client:
            assert client.read(3 * CHUNK, 3 * CHUNK) == volume.export.content[3 * CHUNK : 6 * CHUNK]
        with volume.stopped():
            volume.configure(spare1=blank(volume.folder / "new"))
        status = volume.status(expect=DEGRADED)
        assert status["tolerates"] == 0 and "failing" in status["members"][1]["detail"]
        assert follow(volume, status["advice"])["lost"] == []
    volume.wait_until_healthy()
    volume.assert_healthy()


def test_a_failing_member_that_has_recovered_is_cleared_by_a_faultless_scrub(bad_patch):
    volume = bad_patch()
    with volume.faulty.failing("pread", *volume.bad):
        volume.run("scrub", "--repair", expect=DEGRADED)
    assert "spare1" in volume.status(expect=DEGRADED)["advice"]
    volume.run("scrub", "--repair")
    volume.assert_healthy()


def test_records_that_stay_unreadable_flag_their_member(bad_patch):
    volume = bad_patch()
    records = volume.bad[0] + volume.export.size // 3
    with volume.faulty.failing("pread", records, records + 4 * KIB):
        assert volume.run("scrub", "--repair", expect=DEGRADED)["repaired_blocks"] == 0
        assert "failing" in volume.status()["members"][1]["detail"]


def test_a_rebuild_onto_a_disk_that_drops_writes_is_not_healthy(bad_patch):
    volume = bad_patch()
    volume.run("fail", "disk2")
    volume.export.write(0, 12 * CHUNK)
    with volume.faulty.failing("drop", *volume.bad):
        volume.run("rebuild", expect=DEGRADED)
    assert volume.unwell() == {"disk2": "damaged"}


def test_a_sound_member_moves_to_a_named_spare_under_writes(site, new_volume):
    events = record_events(site)
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    volume.reload(rate_limit="20M")
    with volume.export.in_use():
        volume.run("rebuild", "disk3", "spare1")
    assert (states(volume)["spare1"], states(volume)["disk3"]) == ("ok", "stale")
    assert "degraded" not in events()
    volume.daemon.kill()
    volume.configure(rate_limit=None)
    volume.lose("disk3")
    volume.start().assert_healthy()
    assert_survives_the_loss_of(volume, "disk1", "disk2")


def test_a_move_that_is_killed_starts_again(new_volume):
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    volume.reload(rate_limit="4M")
    volume.run("rebuild", "disk3", "spare1", "--background")
    volume.wait_for_progress(0.1)
    volume.export.scribble()
    volume.daemon.kill()
    volume.configure(rate_limit=None)
    volume.start().wait_until_healthy()
    assert (states(volume)["spare1"], states(volume)["disk3"]) == ("ok", "stale")
    volume.assert_healthy()


@pytest.fixture
def handed_over(new_volume):
    """spare1 has taken over from disk3, which is still listed and still has its label."""
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    volume.run("fail", "disk3")
    volume.run("rebuild", "spare1", expect=None)
    volume.wait_until_healthy()
    return volume


def test_a_retired_disk_is_not_put_back_in_place_of_a_new_one(handed_over):
    volume = handed_over
    with volume.preserving("disk3"):
        volume.run("fail", "spare1")
        volume.reload(spare1=blank(volume.folder / "new"))
        follow(volume, volume.status(expect=DEGRADED)["advice"])
        assert states(volume)["spare1"] == "ok"
        volume.assert_healthy()


@pytest.mark.parametrize("unlisted", [False, True], ids=["vanishes", "is unlisted"])
def test_a_retired_disk_returns_only_by_add_spare(handed_over, unlisted):
    volume = handed_over
    with volume.preserving("disk3"):
        shutil.move(volume["spare1"], volume.folder / "gone")
        if unlisted:
            volume.reload(spare1=None)
        volume.run("rebuild", expect=FAILED)
        assert "add-spare v disk3" in volume.run("rebuild", "disk3", expect=FAILED)["error"]
    volume.run("add-spare", "disk3")
    volume.rebuild()
    volume.assert_healthy()


@pytest.mark.parametrize("part", ["front", "back"])
def test_a_member_that_loses_one_end_after_a_crash_is_scrubbed(volume, part):
    volume.stop()
    volume.start().daemon.kill()
    patch(volume["disk2"], 0 if part == "front" else 2 * MIB, bytes(3 * MIB))
    volume.start().wait_until_healthy()
    assert_survives_the_loss_of(volume, "disk1", "disk3")


def test_a_filesystem_on_the_front_of_a_member_is_left_alone(volume):
    volume.run("scrub")
    patch(volume["disk2"], 0, make_ext4(volume.folder / "ext4", 2 * MIB).read_bytes())
    with volume.preserving("disk2"):
        assert volume.unwell() == {"disk2": "foreign"}
        volume.export.scribble()


def test_an_exported_member_that_is_zeroed_in_service_is_noticed(exported):
    patch(exported["data1"], 0, bytes(2 * MIB))
    assert exported.status(expect=DEGRADED)["tolerates"] == 1
    exported.wait_until_healthy()
    exported.assert_readable_alone()


def test_marked_damage_and_a_suspect_member_are_two_losses(volume):
    volume.rot("disk2", 100)
    volume.run("scrub", expect=DEGRADED)
    volume.reload(rate_limit="100K")
    volume.rot("disk1", 0, 100)
    volume.export.write(1, 1)
    assert volume.status()["tolerates"] == 0
    assert "lose data" in volume.run("fail", "disk3", expect=FAILED)["error"]


def test_a_member_that_is_late_does_not_end_the_scrub_for_good(volume):
    volume.reload(rate_limit="100K")
    volume.rot("disk1", 0, 300)
    volume.export.write(1, 1)
    wait_until(volume.job, "the scrub")
    volume.stop()
    volume.configure(rate_limit=None)
    with volume.without("disk2"):
        volume.start()
        wait_until(lambda: "comes first" in volume.daemon.log, "the scrub's refusal")
    volume.wait_until_healthy()


def test_a_member_that_keeps_rotting_is_moved_to_the_spare(new_volume):
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    for outcome in (OK, OK, DEGRADED):
        volume.rot("disk1", *range(30))
        volume.run("scrub", "--repair", expect=outcome)
    volume.wait_until_healthy()
    assert states(volume)["spare1"] == "ok"


def test_a_cancelled_move_keeps_the_marks_and_the_hot_spare(new_volume):
    volume = new_volume(spares=1, spare_delay=0).serve()
    volume.export.fill()
    volume.rot("disk3", 0, 1)
    volume.run("scrub", expect=DEGRADED)
    volume.reload(rate_limit="4M")
    volume.run("rebuild", "disk3", "spare1", "--background")
    volume.wait_for_progress(0.1)
    volume.run("cancel")
    volume.reload(rate_limit=None)
    assert volume.status(expect=DEGRADED)["members"][2]["damaged_blocks"] == 2
    volume.lose("disk1")
    wait_until(lambda: states(volume)["spare1"] == "ok", "the takeover")
