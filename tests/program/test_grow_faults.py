"""grow and retire, of inplace arrays, where they meet blocks that cannot be read or restored."""

import os
import shutil

import pytest

from arrays import BLOCK, noise
from disks import command
from harness import FAILED, LOST, MIB, OK, patch, wait_until
from on_disk import LABEL_AREA, PAGE, SUSPECT_AFTER, entry_offset, label_field, read
from on_disk import set_label_field
from test_grow import add, begin
from volumes import blank


def leave_half_grown(array, **sizes):
    """Returns the daemon, which has stopped."""
    daemon = array.site.start_daemon()
    add(array, **sizes)
    begin(array, "grow")
    array.run("cancel")
    daemon.stop()
    array.configure(rate_limit=None)
    return daemon


@pytest.mark.parametrize("served", ["no", "yes"])
def test_a_row_that_a_new_parity_had_to_skip_gets_it_from_a_repair(new_array, site, served):
    array = new_array(sizes=(2 * MIB,) * 3, parity=1, export=served, copy_ends="no").protect()
    daemon = leave_half_grown(array, parity2=None)
    array.rot("data2", 30)
    with array.without("data1"):
        if served == "yes":
            daemon = site.start_daemon()
        array.run("rebuild", "parity2", expect=LOST)
        assert array.unwell()["parity2"] == "damaged"
        daemon.stop()
    if served == "yes":
        daemon = site.start_daemon()
        array.run("rebuild", expect=None)
        array.wait_for_job()
    array.run("scrub", "--repair", expect=None)  # offline, this one restores only the data
    array.run("scrub", "--repair")
    array.assert_healthy()
    daemon.stop()
    array.assert_survives("data1", "data3")


def test_a_new_members_block_that_can_be_read_again_is_taken_in(array, site, disks):
    disk = disks.faulty(site.image("new", MIB))
    array.configure(data4=disk.path)
    with disk.failing("pread", MIB // 2, MIB // 2 + 1):
        array.run("grow", expect=LOST)
    array.refuses("retire", "data4", saying=["data4 has lost ranges", "--accept-lost"])
    assert array.run("retire", "data4", "--accept-lost", "--dry-run", expect=None)["actions"]
    array.run("sync")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


def test_a_retire_stops_at_exported_rows_that_have_lost_their_records(new_array, site):
    """A client's write would put the leaving member into their parity, behind the job."""
    array = new_array(sizes=(MIB, 44 * MIB, MIB), parity=1, export="yes", copy_ends="no").protect()
    parity = array["parity1"]
    records, rows = (label_field(parity, entry_offset(parity, 3) + at) for at in (32, 40))
    for page in 9, -(-rows // 64) + 9:  # past the ends, whose records are read at the start
        patch(parity, records + page * PAGE, bytes(PAGE))
    site.start_daemon()
    assert "no parity yet" in array.run("retire", "data2", expect=FAILED)["error"]
    array.run("sync", expect=None)
    array.run("retire", "data2", expect=None)
    assert array.unwell()["data2"] == "retired"


@pytest.mark.parametrize("served, job", [("no", "replace"), ("yes", "replace"), ("yes", "rebuild")])
def test_a_block_never_read_stays_lost_on_another_disk(new_array, site, disks, served, job):
    array = new_array(export=served).protect()
    disk = disks.faulty(site.image("new", MIB))
    array.configure(data4=disk.path)
    with disk.failing("pread", MIB // 2, MIB // 2 + 1):
        lost = array.run("grow", expect=LOST)["lost"]
        daemon = site.start_daemon()
        if job == "rebuild":
            array.run("fail", "data4")
        array.configure(data4=site.folder / "newer")
        site.ok("reload")
        array.run(job, "data4", expect=LOST)
    daemon.stop()
    assert array.run("scrub", expect=LOST)["lost"] == lost


@pytest.mark.parametrize("served", ["no", "yes"])
@pytest.mark.parametrize("gap", [4096, BLOCK])
def test_a_block_never_read_stays_lost_on_a_rescued_copy(new_array, site, disks, served, gap):
    array = new_array(export=served).protect()
    disk = disks.faulty(image := site.image("new", MIB))
    array.configure(data4=disk.path)
    with disk.failing("pread", MIB // 2, MIB // 2 + 1):
        lost = array.run("grow", expect=LOST)["lost"]
    array.configure(data4=shutil.copy(image, site.folder / "rescued"))
    patch(array["data4"], MIB // 2, bytes(gap))
    daemon = site.start_daemon()
    array.wait_for_job()
    daemon.stop()
    array.configure(export="no")
    for job in "scrub", "sync", "scrub":
        array.run(job, expect=None)
        assert array.status(expect=LOST)["lost"] == lost
    array.run("sync", "--changed", "data4", "--accept-lost")
    array.assert_healthy()


def test_serving_a_rescued_device_does_not_make_it_the_disk_itself(new_array, site, disks):
    """The gap is clear of the ends, which are read at each start."""
    array = new_array(export="yes").protect()
    image, gap = site.image("new", 2 * MIB), 35 * MIB + 3 * BLOCK
    patch(image, gap, noise(BLOCK))
    os.truncate(image, 40 * MIB)
    disk = disks.faulty(image)
    array.configure(data4=disk.path)
    with disk.failing("pread", gap, gap + 1):
        lost = array.run("grow", expect=LOST)["lost"]
    patch(copy := shutil.copy(image, site.folder / "rescued"), gap, bytes(4096))
    array.configure(data4=disks.loop(copy))
    site.start_daemon().stop()
    array.configure(export="no")
    array.run("sync", expect=None)
    assert array.status(expect=LOST)["lost"] == lost


@pytest.mark.parametrize("served", ["no", "yes"])
def test_a_grow_resumed_on_a_rescued_copy_keeps_its_gap_lost(new_array, site, disks, served):
    array = new_array(sizes=(2 * MIB,) * 3, export=served).protect()
    disk = disks.faulty(image := site.image("new", 2 * MIB))
    array.configure(data4=disk.path)
    with disk.failing("pread", BLOCK, BLOCK + 1):
        daemon = site.start_daemon()
        begin(array, "grow")
        wait_until(lambda: array.job()["done_bytes"] > MIB // 2, "the gap to be passed")
        array.run("cancel")
        daemon.stop()
    patch(copy := shutil.copy(image, site.folder / "rescued"), BLOCK, bytes(4096))
    array.configure(data4=disks.loop(copy), rate_limit=None)
    assert [span["offset"] for span in array.run("grow", expect=LOST)["lost"]] == [BLOCK]


def test_no_loss_is_promised_while_the_rest_of_a_larger_disk_is_taken_in(new_array, site, disks):
    device = disks.loop(image := site.image("enlarged", MIB))
    array = new_array(sizes=(MIB, 4 * MIB, MIB), data1=device).protect()
    patch(image, MIB, noise(3 * MIB))
    command("losetup", "--set-capacity", device)
    array.daemon = site.start_daemon()
    begin(array, "grow")
    array.run("cancel")
    assert array.status()["tolerates"] == 0


def test_a_resumed_grow_redoes_the_rows_of_a_caught_device(array):
    leave_half_grown(array, data4=MIB)
    for member in array.parity:
        set_label_field(array[member], SUSPECT_AFTER, 1)
    assert "computed again" in " ".join(array.run("grow")["warnings"])
    array.status(expect=OK)
    array.assert_survives("data4", "data1")


def test_a_label_of_each_shape_is_no_damage(array, site):
    """As a power cut leaves them, between the two copies."""
    old = read(array["parity1"], 0, LABEL_AREA)
    array.configure(data4=blank(site.folder / "empty", MIB))
    array.run("grow")
    patch(array["parity1"], 0, old)
    array.assert_healthy()
    assert array.status()["data"] == 4
