"""`healthy`, and the date of the last sync, say only what is true."""

import time

import pytest

from arrays import BLOCK, make_ext4, noise, record_events
from disks import command
from harness import DEGRADED, LOST, MIB, OK, UNSYNCED, patch, unprotected, wait_until
from volumes import Exported


def summary(array, expect):
    status = array.status(expect=expect)
    return status["state"], status["tolerates"]


def metric(site, name, member):
    lines = site.text("metrics").stdout.splitlines()
    return [int(line.split()[-1]) for line in lines
            if line.startswith(f"gpuraid_{name}{{") and f'member="{member}"' in line]


def test_a_sync_that_leaves_differences_behind_does_not_count(site, array):
    before = array.status()["last_sync"]
    array.edit_unseen("data1", 3)
    time.sleep(max(0, before + 1.05 - time.time()))
    array.run("sync", expect=DEGRADED)
    assert array.status()["last_sync"] == before
    array.run("sync", "--changed", "data1")
    assert array.status()["last_sync"] > before


def test_bytes_that_parity_has_no_room_for(site, new_array, disks):
    array = new_array(sizes=(MIB, MIB), parity=1)
    array.configure(parity1=disks.blank(MIB), meta1=site.folder / "meta")
    array.protect().swap_out(data1=disks.blank(4 * MIB))
    array.run("rebuild")
    events = record_events(site)
    patch(array["data1"], 3 * MIB, b"past the parity")
    array.run("sync", "--changed", "data1", expect=DEGRADED)
    assert "unprotected" in events()
    assert summary(array, DEGRADED) == ("degraded", 0)
    assert metric(site, "member_unprotected_bytes", "data1") == [3 * MIB]

    array.swap_out(data1=disks.blank(4 * MIB))
    assert array.run("rebuild", expect=LOST)["lost"] == [
        {"member": "data1", "offset": MIB, "length": 3 * MIB}]

    array.swap_out(parity1=disks.blank(4 * MIB))
    array.run("rebuild")
    assert summary(array, UNSYNCED) == ("unsynced", 0)
    array.run("sync", expect=UNSYNCED)
    array.run("sync", "--changed", "data1")
    array.assert_healthy()


@pytest.mark.parametrize("kind", ["device", "image"])
def test_a_member_that_is_mounted_counts_as_a_loss(site, new_array, disks, kind):
    array = new_array()
    image = make_ext4(site.folder / "ext4", 2 * MIB)
    patch(image, MIB, noise(MIB))  # in free space: most samples then stay as they are
    array.configure(data1=disks.loop(image) if kind == "device" else image)
    array.protect()
    with disks.mounted("-o", "ro", array["data1"]):
        assert summary(array, OK) == ("healthy", 2)
    events = record_events(site)
    with disks.mounted(unprotected(array["data1"])) as folder:
        status = array.status(expect=UNSYNCED)
        assert (status["state"], status["tolerates"]) == ("unsynced", 1)
        assert str(folder) in status["advice"] and events() == ["unprotected"]
        assert metric(site, "member_mounted", "data1") == [1]
    assert summary(array, UNSYNCED) == ("unsynced", 1)
    array.run("sync", "--changed", "data1")
    array.assert_healthy()


def test_one_sample_that_differs_is_enough(site, array, disks):
    array.configure(data1=disks.loop(array["data1"]))
    array.run("sync")
    events = record_events(site)
    patch(array["data1"], 3 * BLOCK, b"edit")
    assert summary(array, UNSYNCED) == ("unsynced", 1)
    assert array.unwell() == {"data1": "changed"} and "unprotected" in events()


@pytest.mark.parametrize("with_daemon", [False, True])
def test_a_mount_of_a_later_partition_elsewhere_is_noticed(site, new_array, disks, with_daemon):
    array = new_array(sizes=(MIB, MIB), parity=1)
    disk, _, second = disks.partitioned(48 * MIB, MIB, 40 * MIB + 5 * BLOCK)
    patch(disk, 34 * MIB, noise(6 * MIB))  # so that the samples are taken in the first partition
    command("/sbin/mkfs.ext4", "-qF", "-O", "^has_journal", second)
    array.configure(data1=disk)
    array.protect()
    if with_daemon:
        site.start_daemon()
    assert summary(array, OK) == ("healthy", 1)
    unprotected(disk)
    with disks.mounted(second):
        pass
    assert summary(array, UNSYNCED) == ("unsynced", 0)
    assert "traces" in array.status()["members"][0]["detail"]
    array.run("sync", "--changed", "data1")
    array.assert_healthy()


def test_a_write_that_the_kernel_has_counted_is_remembered(site, new_array, disks):
    array = new_array(sizes=(MIB, MIB), parity=1)
    array.configure(data1=disks.blank(36 * MIB))
    array.protect()
    daemon = site.start_daemon()
    array.status(expect=OK)
    command("dd", "if=/dev/urandom", f"of={unprotected(array['data1'])}", "bs=4K", "count=1",
            "seek=8501", "oflag=direct")
    assert summary(array, UNSYNCED) == ("unsynced", 0)
    daemon.stop()
    assert summary(array, UNSYNCED) == ("unsynced", 0)
    site.start_daemon()
    array.run("scrub", "--repair", "data1")
    array.assert_healthy()


def test_an_exported_array_that_has_crashed_is_not_healthy_until_it_is_compared(exported):
    exported.export["data1"].write(0, BLOCK)
    exported.daemon.kill()
    assert exported.status(expect=UNSYNCED)["state"] == "unsynced"
    exported.run("sync")
    exported.status(expect=OK)


def test_an_exported_disk_that_was_filled_past_its_parity(site, disks):
    array = Exported(site, sizes=(MIB, MIB), parity=0, parity1=disks.blank(MIB), export="yes",
                     meta1=site.folder / "meta").serve()
    array.run("sync")
    array.lose("data2")
    array.reload(data2=disks.blank(4 * MIB))
    array.rebuild()
    assert summary(array, OK) == ("healthy", 1)
    with array.stopped():
        patch(array["data2"], 5000, noise(3 * MIB))
    array.run("sync", "--changed", "data2", expect=DEGRADED)
    with array.stopped():
        pass
    assert summary(array, DEGRADED) == ("degraded", 0) and array.exports()
    with array.stopped():
        array.swap_out(data2=disks.blank(4 * MIB))
    assert array.run("rebuild", expect=LOST)["lost"] == [
        {"member": "data2", "offset": MIB, "length": 3 * MIB}]


def test_the_daemon_notices_a_mount_by_itself(site, new_array, disks):
    array = new_array()
    array.configure(data1=disks.loop(make_ext4(site.folder / "ext4", 2 * MIB)))
    array.protect()
    events = record_events(site, "$1:$3")
    site.start_daemon()
    array.status(expect=OK)
    with disks.mounted(unprotected(array["data1"])):
        wait_until(lambda: "unprotected:data1" in events(), "the event")
