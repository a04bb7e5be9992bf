"""Members that return errors or never answer, on real loop devices."""

import pytest

from arrays import BLOCK, counted, lost_blocks, record_events
from harness import DEGRADED, FAILED, LOST, MIB, OK, wait_until

BAD_SECTOR = (5 * BLOCK + 1024, 5 * BLOCK + 1536)


def make_faulty(array, disks, member):
    disk = disks.faulty(array[member] if member in array.data else disks.image(8 * MIB))
    array.configure(**{member: disk.path})
    return disk


def test_an_unreadable_sector_during_a_rebuild_costs_nothing_with_parity_to_spare(new_array, disks):
    array = new_array()
    disk = make_faulty(array, disks, "data2")
    with array.protect().preserving("data1"), disk.failing("pread", *BAD_SECTOR):
        array.lose("data1")
        assert array.run("rebuild", expect=DEGRADED)["lost"] == []


def test_an_unreadable_sector_with_no_parity_to_spare_costs_one_row_for_a_time(new_array, disks):
    array = new_array(parity=1)
    disk = make_faulty(array, disks, "data2")
    original = array.protect()["data1"].read_bytes()
    array.lose("data1")
    with disk.failing("pread", *BAD_SECTOR):
        assert lost_blocks(array.run("rebuild", expect=LOST)) == {("data1", 5), ("data2", 5)}
    rebuilt = array["data1"].read_bytes()
    assert rebuilt[: 5 * BLOCK] == original[: 5 * BLOCK]
    assert rebuilt[6 * BLOCK :] == original[6 * BLOCK :]
    array.run("scrub", "--repair")
    assert array["data1"].read_bytes() == original
    array.assert_healthy()


def test_scrub_counts_an_unreadable_sector_as_one_damaged_block(site, new_array, disks):
    array = new_array()
    disk = make_faulty(array, disks, "data2")
    site.start_daemon()
    array.protect()
    with disk.failing("pread", *BAD_SECTOR):
        assert counted(array.run("scrub", expect=DEGRADED), "damaged") == {"data2": 1}
    errors = {m["name"] for m in site.ok("stats")["arrays"][0]["members"] if m["errors"]}
    assert errors == {"data2"}
    array.assert_healthy()


def test_a_first_sync_does_not_pass_an_unreadable_sector_as_protected(new_array, disks):
    array = new_array()
    disk = make_faulty(array, disks, "data2")
    array.run("create")
    with disk.failing("pread", *BAD_SECTOR):
        assert array.run("sync", expect=None).status in (FAILED, DEGRADED, LOST)
        assert array.status()["state"] != "healthy"
    array.run("sync", "--changed", "data2")
    array.assert_healthy()
    array.assert_survives("data1", "data3")


@pytest.mark.parametrize("member", ["data2", "parity1"])
def test_a_disk_that_fails_every_read_is_worked_around(new_array, disks, member):
    array = new_array()
    disk = make_faulty(array, disks, member)
    with array.protect().preserving("data1"), disk.failing("pread"):
        array.lose("data1")
        assert array.run("rebuild", "data1", expect=DEGRADED)["lost"] == []
        assert list(array.unwell()) == [member]


def test_parity_that_fails_a_write_is_not_trusted_until_it_is_rebuilt(new_array, disks):
    array = new_array()
    disk = make_faulty(array, disks, "parity1")
    array.protect().edit("data1", 5)
    with disk.failing("pwrite"):
        assert array.run("sync", expect=None).status in (FAILED, DEGRADED)
    assert array.status()["state"] != "healthy"
    array.run("rebuild")
    array.run("sync")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


def test_a_rebuild_whose_target_fails_a_write_does_not_claim_success(array, disks):
    original = array["data1"].read_bytes()
    disk = disks.faulty(disks.image(MIB))
    array.swap_out(data1=disk.path)
    with disk.failing("pwrite", *BAD_SECTOR):
        assert "data1" in array.run("rebuild", expect=FAILED)["error"]
    array.status(expect=DEGRADED)
    array.run("rebuild")
    assert disk.path.read_bytes() == original
    array.assert_healthy()


@pytest.mark.parametrize("member", ["data2", "parity1"])
def test_a_hung_member_is_dropped_and_its_late_answer_harms_nothing(site, new_array, disks, member):
    array, other = new_array(), new_array("b")
    disk = make_faulty(array, disks, member)
    array.protect()
    events = record_events(site)
    site.write_config(io_timeout="2s")
    site.start_daemon()
    array.status(expect=OK)
    with array.preserving(*array.data), disk.hanging():
        array.lose("data1")
        rebuild = site.spawn("gpuraid", "rebuild", "a", "data1")
        disk.wait_until_stuck()
        while rebuild.running:
            assert site.ask("status a")["arrays"][0]["name"] == "a"
        assert rebuild.wait().status == DEGRADED
        assert array.unwell() == {member: "failed"}
        counters = {each["name"]: each for each in site.ask("stats")["arrays"][0]["members"]}
        assert counters[member]["errors"] >= counters[member]["timeouts"] > 0
        other.protect()
    wait_until(lambda: "member-failed" in events(), "the event")
    other.assert_healthy()
    with array.preserving(*array.data):
        wait_until(lambda: array.run("rebuild", expect=None).status == OK, "the member's return")
    array.assert_healthy()


def test_status_answers_long_before_a_hung_member_times_out(site, new_array, disks):
    array = new_array()
    disk = make_faulty(array, disks, "parity1")
    site.write_config(io_timeout="1h")
    site.start_daemon()
    array.protect()
    with disk.hanging():
        scrub = site.spawn("gpuraid", "scrub", "a")
        disk.wait_until_stuck()
        assert array.status()["job"]["kind"] == "scrub"
        site.ok("stats")
    assert scrub.wait().status == OK
