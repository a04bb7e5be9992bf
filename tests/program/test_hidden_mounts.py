"""A filesystem that has left the daemon's table of mounts may still be writing to its disk."""

import contextlib
import os
import shutil
import subprocess

import pytest

from disks import command
from harness import FAILED, MIB, UNSYNCED, wait_until
from household import MKFS, is_protected
from test_unprotected import summary

SIZE = 64 * MIB
OPTIONS = {**MKFS, "btrfs": ["--mixed"]}


@contextlib.contextmanager
def in_a_container(folder):
    """Unmounts it here, while a namespace that was made earlier keeps its copy."""
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", "echo; read line"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as container:
        container.stdout.readline()
        command("umount", folder)
        yield


@contextlib.contextmanager
def lazily_unmounted(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    command("umount", "--lazy", folder)
    try:
        yield
    finally:
        os.close(descriptor)


@pytest.fixture
def make(new_array, disks):
    """Returns a synced 2+1 array, and the partition of its data1 that holds a filesystem."""
    def make(filesystem):
        if not shutil.which(f"mkfs.{filesystem}"):
            pytest.skip(f"mkfs.{filesystem} is not installed")
        array = new_array(sizes=(MIB, MIB), parity=1)
        disk, partition = disks.partitioned(SIZE + MIB, MIB)
        command(f"mkfs.{filesystem}", "-q", *OPTIONS[filesystem], partition)
        array.configure(data1=disk, max_change=100)
        return array.protect(), partition

    return make


def mount(disks, device):
    folder = disks.new_folder()
    command("mount", device, folder)
    disks.stack.callback(subprocess.run, ["umount", "--quiet", folder])
    return folder


@pytest.mark.parametrize("filesystem, hidden", [
    ("ext4", lazily_unmounted), *((name, in_a_container) for name in OPTIONS)])
def test_a_sync_waits_for_its_end(make, disks, filesystem, hidden):
    array, partition = make(filesystem)
    array.run("release", "data1")
    folder = mount(disks, partition)
    (folder / "new").write_bytes(b"still in memory")
    with hidden(folder):
        assert "in a container" in array.run("sync", expect=FAILED)["error"]
        assert summary(array, UNSYNCED) == ("unsynced", 0)
        assert array.status()["members"][0]["mounted"]
    array.run("sync")
    array.assert_healthy()


def test_a_scheduled_sync_is_put_off(site, make, disks):
    array, partition = make("xfs")
    array.run("release", "data1")
    with in_a_container(mount(disks, partition)):
        array.configure(sync_every="1s")
        daemon = site.start_daemon()
        wait_until(lambda: "is put off" in daemon.log, "the scheduled sync")
        assert summary(array, UNSYNCED) == ("unsynced", 0)


def test_one_on_a_protected_disk_is_no_obstacle(make, disks):
    array, partition = make("xfs")
    with in_a_container(mount(disks, partition)):
        array.run("sync")
        array.assert_healthy()
        assert is_protected(partition)


@pytest.mark.parametrize("mode", ["ro", "rw"])
def test_a_btrfs_is_seen_on_all_of_its_devices(new_array, disks, mode):
    if not shutil.which("mkfs.btrfs"):
        pytest.skip("mkfs.btrfs is not installed")
    array = new_array(sizes=(MIB, MIB), parity=1)
    one, two = disks.blank(SIZE), disks.blank(SIZE)
    command("mkfs.btrfs", "-q", "--mixed", "-dsingle", "-msingle", one, two)
    array.configure(data1=two)
    array.run("create")
    with disks.mounted(f"-o{mode},device={two}", one) as folder:
        if mode == "ro":
            array.run("sync")
        else:
            assert f"read-write at {folder}" in array.run("sync", expect=FAILED)["error"]
