"""A disk that only seems blank is not overwritten without --wipe."""

import os

import pytest

from arrays import BLOCK, noise
from harness import DEGRADED, FAILED, KIB, LOST, MIB, OK, UNSYNCED, patch

HUGE = 1 << 40  # far too large to be read ahead
BETWEEN_SAMPLES = 1536 * KIB + 100
TREASURE = noise(3000, "treasure")


def disk_with_treasure(disks, size, offset):
    image = disks.image(size)
    patch(image, offset, TREASURE)
    return disks.loop(image)


def read(path, offset, length=len(TREASURE)):
    with open(path, "rb") as file:
        return os.pread(file.fileno(), length, offset)


def long_array(new_array, parity=1):
    """Its rows reach past all that is read ahead of a huge target."""
    array = new_array(sizes=(MIB, MIB), parity=parity)
    for member in array.data:
        patch(array[member], 131 * MIB, noise(MIB, member))
    return array


@pytest.mark.parametrize("member", ["data1", "parity1"])
def test_a_rebuild_reads_a_small_disk_through_first(array, disks, member):
    array.swap_out(**{member: disk_with_treasure(disks, 64 * MIB, BETWEEN_SAMPLES)})
    array.refuses("rebuild", saying=[f"--wipe {member}"])
    array.run("rebuild", "--wipe", member)


def test_create_reads_a_small_disk_through_first(new_array, new_volume, disks):
    array, volume = new_array(), new_volume()
    for each, member in ((array, "parity1"), (volume, "disk2")):
        each.configure(**{member: disk_with_treasure(disks, 64 * MIB, BETWEEN_SAMPLES)})
        each.refuses("create", saying=[f"--wipe {member}"])
        each.run("create", "--wipe", member)


@pytest.mark.parametrize("member", ["data1", "parity1"])
def test_a_rebuild_stops_at_what_a_huge_disk_holds(new_array, disks, member):
    array = long_array(new_array, parity=2).protect()
    original = read(array["data1"], 131 * MIB, MIB)
    array.swap_out(**{member: disk_with_treasure(disks, HUGE, 130 * MIB)})
    for _ in range(2):
        assert f"rebuild a --wipe {member}" in array.run("rebuild", expect=FAILED)["error"]
        assert read(array[member], 130 * MIB) == TREASURE
    array.status(expect=DEGRADED)
    array.run("rebuild", "--wipe", member)
    # The rest of a larger data disk has no parity yet.
    assert array.run("scrub", expect=UNSYNCED if member == "data1" else OK)["damaged_blocks"] == 0
    assert read(array["data1"], 131 * MIB, MIB) == original


def test_a_first_sync_stops_at_what_a_huge_parity_disk_holds(new_array, disks):
    array = long_array(new_array)
    array.configure(parity1=disk_with_treasure(disks, HUGE, 130 * MIB))
    array.run("create")
    for _ in range(2):
        assert "rebuild a --wipe parity1" in array.run("sync", expect=FAILED)["error"]
        assert read(array["parity1"], 130 * MIB) == TREASURE
    array.run("rebuild", "--wipe", "parity1")
    array.run("sync")
    array.assert_healthy()


def test_a_first_sync_stops_at_what_lies_where_the_records_go(site, new_array, disks):
    """A first array on a twin of the disk shows where that is."""
    twin, image = new_array("twin", parity=1), disks.image(HUGE)
    twin.configure(parity1=disks.loop(image))
    twin.protect()
    with open(image, "rb") as file:
        records = os.lseek(file.fileno(), HUGE // 2, os.SEEK_DATA)
    array = new_array(parity=1)
    array.configure(parity1=disk_with_treasure(disks, HUGE, records))
    array.run("create")
    assert "--wipe parity1" in array.run("sync", expect=FAILED)["error"]
    assert read(array["parity1"], records) == TREASURE


def test_a_huge_blank_parity_disk_needs_no_wipe_as_the_data_changes_and_grows(new_array, disks):
    array = new_array()
    array.configure(parity1=disks.blank(HUGE))
    array.protect().edit("data1", 3)
    patch(array["data2"], MIB, noise(MIB))
    array.run("sync")
    array.run("fail", "parity1")
    array.edit("data1", 4)
    array.run("rebuild", expect=None)
    array.run("sync")
    array.assert_survives("data1", "data2")


@pytest.mark.parametrize("offset", [8 * MIB - BLOCK, 8 * MIB], ids=["edited", "appended to"])
def test_a_half_rebuilt_file_that_is_written_to_after_a_kill_is_kept(site, new_array, offset):
    array = new_array(sizes=(8 * MIB,), parity=1).protect()
    original = array["data1"].read_bytes()
    array.lose("data1")
    array.configure(rate_limit="1M")
    daemon = site.start_daemon()
    array.run("rebuild", "--background")
    array.wait_for_progress(0.03)
    daemon.kill()
    array.configure(rate_limit=None)
    patch(array["data1"], offset, TREASURE)

    assert "--wipe data1" in array.run("rebuild", expect=FAILED)["error"]
    assert read(array["data1"], offset) == TREASURE
    (saved,) = array.run("rebuild", "--wipe", "data1")["saved"]
    assert array["data1"].read_bytes() == original
    with open(saved["path"], "rb") as file:
        assert TREASURE in file.read()


def test_what_is_written_to_a_wiped_file_after_a_kill_is_saved(site, new_array):
    array = new_array(sizes=(8 * MIB, MIB), parity=1).protect()
    original = array["data1"].read_bytes()
    array.configure(data1=site.image("used", 8 * MIB), rate_limit="1M")
    daemon = site.start_daemon()
    array.run("rebuild", "--wipe", "data1", "--background")
    array.wait_for_progress(0.1)
    daemon.kill()
    array.configure(rate_limit=None)
    patch(array["data1"], 7 * MIB, TREASURE)

    (saved,) = array.run("rebuild")["saved"]
    assert array["data1"].read_bytes() == original
    array.run("put-back", saved["id"])
    assert read(array["data1"], 7 * MIB) == TREASURE


@pytest.mark.parametrize("member", ["data1", "parity1"])
def test_a_whole_disk_in_the_place_of_its_partition_is_not_wiped(site, new_array, disks, member):
    disk, _, last = disks.partitioned(16 * MIB, MIB, 14 * MIB)
    array = new_array()
    array.configure(meta1=site.folder / "meta", **{member: last})
    if member == "data1":
        patch(last, 0, noise(MIB))
    array.protect().configure(**{member: disk})
    assert "--wipe" not in array.status(expect=DEGRADED)["advice"]
    for words in (["sync"], ["rebuild"], ["rebuild", "--wipe", member]):
        assert "--wipe" not in array.refuses(*words, saying=[str(last)])
    array.configure(**{member: last})
    array.assert_healthy()


def test_a_rebuild_of_more_members_than_parity_covers_goes_on_as_advised(site, new_array):
    array = new_array(sizes=(8 * MIB,) * 3, parity=1).protect()
    array.lose("data1", "data2")
    array.configure(rate_limit="1M")
    daemon = site.start_daemon()
    array.run("rebuild", "--wipe", "data1", "--wipe", "data2", "--background")
    array.wait_for_progress(0.03)
    daemon.kill()
    array.configure(rate_limit=None)
    assert "run gpuraid rebuild a " in array.status()["advice"]
    array.run("rebuild", expect=LOST)
    assert set(array.unwell().values()) == {"damaged"}
