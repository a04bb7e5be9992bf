"""Parity that can only be read still checks the data, and still restores it."""

import os
import shutil

import pytest

from arrays import BLOCK, counted, lost_blocks, make_ext4
from disks import command
from harness import DEGRADED, LOST, MIB, UNSYNCED, digest, wait_until

ADVICE = "cannot be written to"


def remount(folder, mode):
    command("mount", f"-oremount,{mode}", folder)


@pytest.fixture
def frozen(new_array, disks):
    """Makes a synced array whose parity is on `array.folder`, which is then read-only."""
    def make(meta=False, **shape):
        array = new_array(**{"sizes": (MIB, MIB + 12345, 5000), **shape})
        array.folder = disks.small_filesystem(32 * MIB)
        array.configure(**{member: array.folder / member for member in array.parity})
        if meta:
            array.configure(meta1=array.folder / "meta1")
        array.protect()
        remount(array.folder, "ro")
        return array

    return make


def test_data_is_checked(frozen):
    array = frozen()
    assert ADVICE in array.status(expect=DEGRADED)["advice"]
    array.rot("data1", 3)
    array.edit("data2", 5)
    with array.preserving():
        for job in ("diff", "scrub"):
            report = array.run(job, expect=DEGRADED)
            assert counted(report, "damaged") == {"data1": 1}
            assert counted(report, "changed") == {"data2": 1}
    for words in (["sync"], ["scrub", "--repair"], ["fail", "data1"], ["rebuild", "parity1"]):
        array.refuses(*words, saying=[ADVICE])
    array.refuses("rebuild", "--wipe", "data1", saying=["data1", "move that file aside"])


@pytest.mark.parametrize("meta", [False, True])
@pytest.mark.parametrize("members", [["data1"], ["data2", "data3"]], ids=" ".join)
def test_data_is_rebuilt(frozen, members, meta):
    array = frozen(meta)
    with array.preserving():
        array.lose(*members)
        assert array.run("rebuild", expect=DEGRADED)["lost"] == []
    remount(array.folder, "rw")
    array.run("sync")
    array.assert_healthy()


def test_a_device_is_rebuilt_from_read_only_devices(new_array, disks):
    array = new_array().protect()
    original = digest(array["data1"])
    array.configure(data1=disks.blank(MIB),
                    **{key: disks.loop(array[key], "--read-only") for key in array.parity})
    assert array.run("rebuild", expect=DEGRADED)["lost"] == []
    assert digest(array["data1"]) == original


def test_a_rebuild_that_is_killed_does_not_pass_for_an_edit(site, frozen):
    array = frozen(rate_limit="2M")
    original = digest(array["data1"])
    os.truncate(array["data1"], 0)
    os.truncate(array["data1"], MIB)
    job = site.spawn("gpuraid", "rebuild", "a")
    wait_until(lambda: array["data1"].stat().st_blocks * 512 >= 10 * BLOCK, "most of the file")
    job.kill()
    if digest(array["data1"]) != original:
        remount(array.folder, "rw")
        array.configure(rate_limit=None)
        array.refuses("sync", saying=["data1", "shrunk"])
        remount(array.folder, "ro")
        array.run("rebuild", "--wipe", "data1", expect=DEGRADED)
    assert digest(array["data1"]) == original


def test_lost_blocks_are_listed_and_no_sync_takes_them_in(frozen):
    array = frozen(parity=1)
    original = digest(array["data1"])
    array.lose("data1")
    array.rot("data2", 7)
    assert ("data1", 7) in lost_blocks(array.run("rebuild", expect=LOST))
    array.rot("data2", 7)
    remount(array.folder, "rw")
    assert counted(array.run("sync", expect=DEGRADED), "unknown") == {"data1": 1}
    array.run("scrub", "--repair", "data1")
    assert digest(array["data1"]) == original


def test_a_daemon_notices_that_errors_have_made_parity_read_only(site, new_array, disks):
    device = disks.loop(make_ext4(disks.image(0), 32 * MIB))
    folder = disks.stack.enter_context(disks.mounted("-oerrors=remount-ro", device))
    array = new_array()
    array.configure(**{member: folder / member for member in array.parity})
    site.start_daemon()
    array.protect()
    with open(f"/sys/fs/ext4/{device.name}/trigger_fs_error", "w") as trigger:
        trigger.write("a test")
    with array.preserving(*array.data):
        array.lose("data1")
        assert array.run("rebuild", expect=DEGRADED)["lost"] == []
    assert ADVICE in array.status(expect=DEGRADED)["advice"]
    array.configure(**{key: shutil.copy(array[key], site.folder) for key in array.parity})
    site.ok("reload")
    array.run("sync")
    array.assert_healthy()


def test_an_array_that_cannot_be_exported_is_still_checked(site, frozen):
    array = frozen(export="yes")
    site.start_daemon()
    status = array.status(expect=None)
    assert status["exports"] == [] and ADVICE in status["advice"]
    assert array.run("scrub", expect=DEGRADED)["read_bytes"] > 2 * MIB


def test_read_only_parity_is_used_beside_a_writable_meta_file(site, new_array, disks):
    array, folder = new_array(parity=1), disks.small_filesystem(8 * MIB)
    array.configure(parity1=folder / "parity1", meta1=site.folder / "meta1")
    array.protect()
    remount(folder, "ro")
    with array.preserving(*array.data):
        assert array.run("scrub", expect=DEGRADED)["damaged_blocks"] == 0
        array.lose("data1")
        assert array.run("rebuild", "data1", expect=DEGRADED)["lost"] == []


@pytest.fixture
def on_device(new_array, disks):
    """A 3+1 array with data1 on a block device, and a function that remounts its parity."""
    array, folder = new_array(parity=1), disks.small_filesystem(32 * MIB)
    array.configure(parity1=folder / "parity", data1=disks.loop(array["data1"]))
    array.protect()
    command("mount", "-oremount,ro", folder)
    return array, lambda: command("mount", "-oremount,rw", folder)


def test_a_named_block_device_is_repaired(on_device):
    array, _ = on_device
    with array.preserving():
        array.edit("data1", 7)
        assert "status will not show" in array.run("scrub", expect=DEGRADED)["advice"]
        array.refuses("scrub", "--repair", "data2", saying=["gpuraid rebuild a data2"])
        assert array.run("scrub", "--repair", "data1", expect=DEGRADED)["repaired_blocks"] == 1


def test_a_device_that_was_rebuilt_with_a_gap_is_not_healthy_later(on_device, disks):
    array, make_writable = on_device
    array.rot("data2", 7)
    array.configure(data1=disks.blank(MIB))
    array.run("rebuild", expect=LOST)
    make_writable()
    assert "run gpuraid sync a" in array.status(expect=UNSYNCED)["advice"]
    array.run("sync", expect=LOST)
