"""Members on real block devices: sector sizes, replacements, mounts and full filesystems."""

import os
import re

import pytest

from arrays import BLOCK, counted, make_ext4, noise, swap
from harness import DEGRADED, FAILED, MIB, digest, patch, unprotected

ROOMY = 24 * MIB


def on_devices(array, disks, sector=512):
    """Puts every member on a loop device, behind a link as in /dev/disk/by-id."""
    for member in array.data + array.parity:
        device = (disks.loop(array[member], sector=sector) if member in array.data
                  else disks.blank(ROOMY, sector))
        array.configure(**{member: array.site.folder / member})
        array[member].symlink_to(device)
    return array


def replace(array, member, device):
    array.lose(member)
    array[member].symlink_to(device)


def write_through(path, offset, data):
    with open(unprotected(path), "r+b") as device:
        os.pwrite(device.fileno(), data, offset)
        os.fsync(device)


@pytest.mark.parametrize("sector", [512, 4096])
def test_an_array_of_devices_has_the_same_parity_and_is_rebuilt(new_array, disks, sector):
    sizes = (MIB, MIB + 3 * sector, BLOCK + sector)
    array = new_array(sizes=sizes)
    on_files = array.protect().parity_bytes()
    on_devices(array, disks, sector).protect().assert_healthy()
    assert array.parity_bytes() == on_files
    with array.preserving(*array.data):
        replace(array, "data2", disks.blank(sizes[1], sector))
        replace(array, "data3", disks.blank(sizes[2], sector))
        array.run("rebuild")
    array.assert_healthy()


def test_read_only_devices_can_be_data_members(new_array, disks):
    array = new_array()
    array.configure(data1=disks.loop(array["data1"], "--read-only"))
    array.protect().assert_healthy()
    array.assert_survives("data2", "data3")


def test_a_parity_disk_no_larger_than_the_data_needs_a_meta_file(site, new_array, disks):
    array = new_array(parity=1)
    array.configure(parity1=disks.blank(MIB))
    array.refuses("create", saying=["parity1", r"\d{7}|MiB", "meta1"])
    array.configure(meta1=site.folder / "meta1")
    array.protect().assert_survives("data1")


def test_a_difference_on_a_device_is_unknown_and_the_operator_decides(new_array, disks):
    array = on_devices(new_array(), disks).protect()
    with array.preserving("data1"):
        write_through(array["data1"], 2 * BLOCK, b"rot")
        write_through(array["data2"], 5 * BLOCK, b"an edit")
        with array.preserving(*array.data):
            for words in (["diff"], ["sync"], ["scrub", "--repair"]):
                report = array.run(*words, expect=DEGRADED)
                assert counted(report, "unknown") == {"data1": 1, "data2": 1}
        with array.preserving("data2"):
            array.run("scrub", "--repair", "data1", expect=DEGRADED)
            array.run("sync", "--changed", "data2")
    array.assert_healthy()


def test_swapped_devices_are_found_by_label_or_refused(new_array, disks):
    array = on_devices(new_array(), disks).protect()
    swap(array["parity1"], array["parity2"])
    array.assert_healthy()
    swap(array["data1"], array["data2"])
    array.refuses("sync", saying=["data1", "data2"])
    array.refuses("scrub", "--repair", "data1", saying=["data1", "data2"])


def test_a_blank_device_in_place_of_data_is_not_turned_into_parity(new_array, disks):
    array = on_devices(new_array(), disks).protect()
    with array.preserving(*array.data):
        replace(array, "data1", disks.blank(MIB))
        array.status(expect=DEGRADED)
        array.refuses("sync", saying=["data1", "rebuild"])
        array.run("rebuild")


@pytest.mark.parametrize("size, sector", [(ROOMY - MIB, 512), (2 * ROOMY, 512), (ROOMY, 4096)],
                         ids=["a-little-smaller", "larger", "4Kn"])
def test_a_parity_replacement_need_not_be_identical(new_array, disks, size, sector):
    array = new_array()
    array.configure(parity1=disks.blank(ROOMY))
    array.protect().swap_out(parity1=disks.blank(size, sector))
    array.run("rebuild")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


@pytest.mark.parametrize("member, size", [("data1", 2 * MIB), ("data1", 3 * MIB - 512),
                                          ("parity1", MIB)])
def test_a_replacement_that_is_too_small_is_refused_with_the_size_needed(
        new_array, disks, member, size):
    array = new_array(sizes=(3 * MIB, MIB)).protect()
    array.swap_out(**{member: disks.blank(size)})
    text = array.refuses("rebuild", saying=[member, r"\d{7}"])
    needed = max(map(int, re.findall(r"\b\d{7,9}\b", text.replace(str(array[member]), ""))))
    array.swap_out(**{member: disks.blank(needed)})
    array.run("rebuild")
    array.assert_healthy()


@pytest.mark.parametrize("sector", [512, 4096])
def test_data_is_rebuilt_onto_a_larger_device(new_array, disks, sector):
    array = new_array(sizes=(MIB + 512, MIB))
    original = array["data1"].read_bytes()
    array.configure(data1=disks.loop(array["data1"]))
    array.protect().swap_out(data1=disks.blank(2 * MIB, sector))
    array.run("rebuild")
    assert array["data1"].read_bytes().startswith(original)
    assert "--changed data1" in array.status()["advice"]
    write_through(array["data1"], 2 * MIB - BLOCK, b"beyond the old end")
    array.run("sync", "--changed", "data1")
    array.assert_healthy()
    grown = array["data1"].read_bytes()
    array.swap_out(data1=array.site.folder / "replacement")
    array.run("rebuild")
    assert array["data1"].read_bytes() == grown


def test_parity_that_has_become_read_only_does_not_stop_a_rebuild(array, disks):
    array.configure(parity1=disks.loop(array["parity1"], "--read-only"))
    with array.preserving(*array.data):
        array.lose("data1")
        assert array.run("rebuild", "data1", expect=DEGRADED)["lost"] == []


@pytest.mark.parametrize("kind", ["device", "image"])
def test_sync_refuses_a_member_that_is_mounted_read_write(new_array, disks, kind):
    array = new_array()
    device = disks.loop(make_ext4(array["data2"], 2 * MIB))
    if kind == "device":
        array.configure(data2=device)
    array.protect()
    with disks.mounted("-oro", device):
        array.run("sync")
    with disks.mounted(unprotected(device)) as folder, array.preserving(*array.parity):
        for words in ([], ["--changed", "data2"]):
            error = array.run("sync", *words, expect=FAILED)["error"]
            assert "data2" in error and str(folder) in error
    array.run("sync", "--changed", "data2")
    array.assert_healthy()


def test_a_mounted_device_is_not_wiped_even_when_named(new_array, disks):
    array = new_array()
    image = make_ext4(disks.image(ROOMY), ROOMY)
    array.configure(parity1=disks.loop(image))
    with disks.mounted("-oro", array["parity1"]):
        array.refuses("create", "--wipe", "parity1", saying=["parity1", "mounted|in use"])


def test_the_daemon_holds_a_parity_device_exclusively(site, new_array, disks):
    array = new_array()
    array.configure(parity1=disks.blank(ROOMY))
    site.start_daemon()
    array.protect()
    with pytest.raises(OSError, match="busy"):
        os.open(array["parity1"], os.O_RDONLY | os.O_EXCL)


@pytest.mark.parametrize("home", ["device", "filesystem"])
def test_earlier_protection_holds_when_parity_cannot_grow(new_array, disks, home):
    array = new_array()
    array.configure(parity2=disks.blank(ROOMY) if home == "device"
                    else disks.small_filesystem(ROOMY) / "parity2")
    original = digest(array.protect()["data1"])
    patch(array["data1"], ROOMY, noise(100))
    for _ in range(2):
        error = array.run("sync", expect=FAILED)["error"]
        assert "parity2" in error and re.search("space|room|small", error)
    array.assert_survives("data2", "data3")
    array.lose("data1")
    array.run("rebuild")
    assert digest(array["data1"]) == original


def test_a_rebuild_onto_a_full_filesystem_fails_cleanly(array, disks):
    home = array["data1"]
    with array.preserving(*array.data):
        array.lose("data1")
        array.configure(data1=disks.small_filesystem(MIB // 2) / "data1")
        error = array.run("rebuild", expect=FAILED)["error"]
        assert "data1" in error and "space" in error
        array.configure(data1=home)
        array.run("rebuild")
    array.assert_healthy()
