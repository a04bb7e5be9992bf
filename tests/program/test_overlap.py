"""Members that share bytes are refused, however they come to share them."""

import os
import shutil

import pytest

from arrays import make_ext4
from disks import command, command_or_skip
from harness import MIB, OK, USAGE, digests


def partition_and_disk(disks):
    whole, first, _ = disks.partitioned(16 * MIB, MIB, 3 * MIB)
    return first, whole


def loop_and_file(disks):
    image = disks.image(8 * MIB)
    return disks.loop(image, f"--offset={6 * MIB}"), image


def two_loops(disks, shared=512):
    image = disks.image(16 * MIB)
    return (disks.loop(image, f"--offset={MIB}", f"--sizelimit={MIB + shared}"),
            disks.loop(image, f"--offset={2 * MIB}"))


def loop_on_loop_and_partition(disks, start=2 * MIB):
    whole, _, last = disks.partitioned(16 * MIB, MIB, 3 * MIB)
    return disks.loop(disks.loop(whole, f"--offset={MIB}"), f"--offset={start - MIB}",
                      f"--sizelimit={2 * MIB}"), last


def mounted_ext4(disks):
    device = disks.loop(make_ext4(disks.image(0), 32 * MIB))
    return device, disks.stack.enter_context(disks.mounted(device))


def device_and_file_to_be_on_it(disks):
    device, folder = mounted_ext4(disks)
    return device, folder / "parity"


def file_in_a_subvolume_and_its_device(disks):
    if not shutil.which("mkfs.btrfs"):
        pytest.skip("mkfs.btrfs is not installed")
    device = disks.blank(120 * MIB)
    command("mkfs.btrfs", "-q", device)
    folder = disks.stack.enter_context(disks.mounted(device))
    command("btrfs", "subvolume", "create", folder / "sub")
    (folder / "sub/image").write_bytes(b"data")
    return folder / "sub/image", device


@pytest.mark.parametrize("pair", [
    partition_and_disk, loop_and_file, two_loops, loop_on_loop_and_partition,
    device_and_file_to_be_on_it, file_in_a_subvolume_and_its_device])
def test_members_that_overlap_are_refused(site, new_array, disks, pair):
    array = new_array()
    array.configure(**dict(zip(["data1", "parity1"], pair(disks))))
    errors = [site.run(*words, expect=USAGE)["error"] for words in (
        ["check-config"], ["status"], ["create", "a"], ["create", "a", "--wipe", "parity1"])]
    daemon = site.spawn("gpuraidd").wait()
    assert daemon.status == USAGE
    for error in (*errors, daemon.stderr):
        assert "parity1" in error and "overlaps data1" in error and "--wipe" not in error


def test_a_device_overlaps_the_disks_that_it_is_built_on(site, new_array, disks):
    """Two loop devices pose as logical volumes, in a mount namespace of the command's own."""
    whole, first, last = disks.partitioned(16 * MIB, MIB, 3 * MIB)
    one, other, slaves = disks.blank(MIB), disks.blank(MIB), disks.new_folder()
    (slaves / last.name).symlink_to(f"/sys/class/block/{last.name}")
    script = "".join(f"mount --bind {slaves} /sys/block/{device.name}/slaves && "
                     for device in (one, other)) + 'exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
    command_or_skip(*wrapper, "true")
    array = new_array()
    for parity, status in ((other, OK), (first, OK), (last, USAGE), (whole, USAGE)):
        array.configure(data1=one, parity1=parity)
        site.run("check-config", wrapper=wrapper, expect=status)


def two_partitions(disks):
    return disks.partitioned(16 * MIB, MIB, 3 * MIB)[1:]


def two_files(disks):
    _, folder = mounted_ext4(disks)
    (folder / "image").write_bytes(b"data")
    return folder / "image", folder / "parity"


@pytest.mark.parametrize("pair", [
    two_partitions, two_files, lambda disks: two_loops(disks, 0),
    lambda disks: loop_on_loop_and_partition(disks, MIB),
], ids=["partitions", "files", "loops", "stacked"])
def test_neighbours_are_accepted(site, new_array, disks, pair):
    array = new_array()
    array.configure(**dict(zip(["data1", "parity1"], pair(disks))))
    site.ok("check-config")
    array.protect()


@pytest.mark.parametrize("key", ["meta1", "disk2", "spare1"])
def test_a_reload_refuses_an_overlap_with_another_array(site, new_array, new_volume, disks, key):
    array, volume = new_array(), new_volume(spares=1)
    other = new_array("b") if key == "meta1" else volume
    site.start_daemon()
    other.configure(**{key: disks.loop(array["data3"], "--offset=4096")})
    error = site.run("reload", expect=USAGE)["error"]
    assert key in error and "overlaps data3 of [array a]" in error


@pytest.mark.parametrize("member, words", [
    ("disk2", ["create"]), ("disk2", ["rebuild"]), ("spare1", ["add-spare", "spare1"])])
def test_a_daemon_sees_an_overlap_that_came_after_its_start(site, new_array, new_volume, disks,
                                                            member, words):
    array, volume = new_array(sizes=(6 * MIB,)), new_volume(spares=1).start()
    if words != ["create"]:
        volume.run("create")
    volume.lose(member)
    volume[member].symlink_to(disks.loop(array["data1"]))
    before = digests([array["data1"]])
    assert "--wipe" not in (volume.status()["advice"] or "")
    for wipe in ([], ["--wipe", member]):
        error = volume.run(*words, *wipe, expect=USAGE)["error"]
        assert member in error and "overlaps data1" in error and "--wipe" not in error
    assert digests([array["data1"]]) == before


@pytest.mark.parametrize("make, word", [(os.mkdir, "folder"), (os.mkfifo, "pipe")])
def test_what_can_be_no_member_is_refused_by_name(site, new_array, make, word):
    array = new_array()
    make(array["parity2"])
    error = site.run("check-config", expect=USAGE)["error"]
    assert "parity2" in error and word in error


def test_sectors_above_4_kib_are_refused_by_name(site, new_array, disks):
    array = new_array()
    array.configure(data2=disks.loop(array["data2"], sector=8192))
    error = site.run("check-config", expect=USAGE)["error"]
    assert "data2" in error and "sectors of 8192" in error
    array.refuses("create", saying=["data2", "sectors"])


def test_files_can_be_members_on_a_filesystem_with_larger_sectors(new_array, disks):
    device = disks.blank(32 * MIB, sector=16384)
    command("/sbin/mkfs.ext4", "-qF", "-b", "16384", "-O", "^has_journal", device)
    folder = disks.stack.enter_context(disks.mounted(device))
    array = new_array()
    array.configure(data1=shutil.copy(array["data1"], folder), parity1=folder / "parity")
    array.protect().assert_healthy()
