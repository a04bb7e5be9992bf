"""Data disks that nothing concerns get no request, by the kernel's own count."""

from pathlib import Path

import pytest

from arrays import BLOCK, noise
from disks import command
from harness import DEGRADED, MIB, OK, unprotected, wait_until
from volumes import Exported


def requests(*devices):
    """Reads, writes, discards and flushes."""
    stats = [Path(f"/sys/block/{device.name}/stat").read_text().split() for device in devices]
    return [[int(stat[field]) for field in (0, 4, 11, 15)] for stat in stats]


@pytest.fixture
def array(site, disks):
    members = {}
    for name in ("data1", "data2", "data3"):
        (image := site.folder / name).write_bytes(noise(MIB, name))
        members[name] = disks.loop(image)
    array = Exported(site, sizes=(), parity=0, **members, parity1=site.folder / "parity1",
                     parity2=site.folder / "parity2", export="yes").serve()
    array.run("sync")
    return array


def ask(array):
    array.status(expect=OK)
    array.site.ok("metrics")


def test_status_metrics_and_writes_to_another_member_leave_a_disk_alone(array):
    def label():
        with open(array["parity1"], "rb") as file:
            return file.read(4096)

    before = requests(array["data2"], array["data3"])
    array.export["data1"].scribble()
    array.export["data1"].write(0, 4 * BLOCK)
    written = label()
    array.export["data1"].write(MIB - 1, 1)
    wait_until(lambda: label() != written, "the watcher's checkpoint")
    own = requests(array["data1"])[0][0]
    ask(array)
    assert requests(array["data2"], array["data3"]) == before
    assert requests(array["data1"])[0][0] == own
    array.run("fail", "data1")
    array.assert_intact()


def test_a_device_that_is_discarded_in_service_is_noticed(array):
    command("/sbin/blkdiscard", "--force", array["data2"])
    assert array.status(expect=DEGRADED)["tolerates"] == 1
    array.wait_until_healthy()
    array.assert_readable_alone()


def test_disks_that_are_not_exported_are_read_only_after_a_write(array):
    array.reload(export="no")
    ask(array)
    devices = [array[name] for name in array.data]
    before = requests(*devices)
    ask(array)
    assert requests(*devices) == before
    unprotected(array["data2"]).write_bytes(noise(MIB, "something else"))
    assert list(array.unwell()) == ["data2"]
