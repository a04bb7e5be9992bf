"""A repair counts once it has been read back, and a disk that does not keep it is flagged."""

import pytest

from arrays import BLOCK, counted, record_events
from harness import DEGRADED, FAILED, MIB, OK, patch, wait_until


def detail(array, member):
    return next(each["detail"] for each in array.status()["members"] if each["name"] == member)


def faulty_member(array, disks, member):
    """Returns the disk, its image, and where row 0 lies."""
    image = array.protect()[member]
    start = array.data_offset(member)
    disk = disks.faulty(image)
    array.configure(**{member: disk.path})
    return disk, image, start


@pytest.fixture
def dropping(disks):
    """Lets a faulty disk drop the writes to a byte, for the rest of the test."""
    return lambda disk, at: disks.stack.enter_context(disk.failing("drop", at, at + 1))


def assert_replacement_cures(site, array, member):
    status = array.status(expect=DEGRADED)
    assert status["tolerates"] == 1 and f"{member} is failing" in status["advice"]
    array.configure(**{member: site.folder / "replacement"})
    array.run("rebuild")
    array.status(expect=OK)
    array.assert_healthy()


def test_blocks_that_stay_unreadable_are_not_called_repaired(site, new_array, disks):
    array, member = new_array(), "data2"
    disk, _, start = faulty_member(array, disks, member)
    events = record_events(site)
    with disk.failing("pread", start + 5 * BLOCK, start + 5 * BLOCK + 512):
        for _ in range(2):
            report = array.run("scrub", "--repair", member, expect=DEGRADED)
            assert (counted(report, "damaged"), counted(report, "repaired")) == ({member: 1}, {})
        wait_until(lambda: "member-failed" in events(), "the event")
        assert_replacement_cures(site, array, member)


@pytest.mark.parametrize("member", ["data2", "parity1"])
def test_a_disk_that_drops_writes_is_flagged(site, new_array, disks, dropping, member):
    array = new_array()
    disk, image, start = faulty_member(array, disks, member)
    dropping(disk, start + 5 * BLOCK)
    patch(image, start + 5 * BLOCK, b"rot")
    assert counted(array.run("scrub", "--repair", member, expect=DEGRADED), "repaired") == {}
    assert_replacement_cures(site, array, member)


def test_a_rebuild_finds_that_its_target_drops_writes_and_the_rest_of_it_is_used(array, disks,
                                                                                 dropping):
    disk = disks.faulty(disks.image(MIB))
    dropping(disk, 0)
    array.swap_out(data2=disk.path)
    array.run("rebuild", expect=DEGRADED)
    assert "failing" in detail(array, "data2")
    with array.preserving("data1", "data3"):
        array.rot("data1", 15)
        array.rot("data3", 15)
        assert array.run("scrub", "--repair", expect=DEGRADED)["repaired_blocks"] == 2


def test_a_disk_that_refuses_a_repair_is_flagged(site, new_array, disks):
    array = new_array()
    disk, image, _ = faulty_member(array, disks, "data2")
    patch(image, 5 * BLOCK, b"rot")
    with disk.failing("pwrite"):
        array.run("scrub", "--repair", "data2", expect=FAILED)
    assert "failing" in detail(array, "data2")


def test_many_read_errors_flag_a_disk_until_a_scrub_finds_no_fault(new_array, disks):
    array = new_array(sizes=(2 * BLOCK,) * 3, block_size="4K")
    disk, _, _ = faulty_member(array, disks, "data2")
    with disk.failing("pread", 4096, 21 * 4096):
        array.run("scrub", expect=DEGRADED)
    assert "data2 is failing" in array.status(expect=DEGRADED)["advice"]
    array.run("rebuild", "--wipe", "data2", expect=DEGRADED)
    array.assert_healthy()
