"""With default settings, a fault of a device or its driver reaches no member, and is reported."""

import ctypes
import os
import tempfile

import pytest

from arrays import Array, record_events
from drivers import Driver, preload
from harness import MIB, Site, wait_until

OWN, ECC, SHARED = "own-memory unprotected", "own-memory ecc", "shared-memory unprotected"
MEMFD_SECRET = 447


def assert_reported(site, daemon, driver, events):
    device = site.ok("stats")["engines"][1]
    assert (device["state"], device["errors"] > 0) == ("dropped", True)
    assert "miscalculated" in device["cause"] and device["cause"] in daemon.log
    assert any(line.startswith('gpuraid_engine_up{') and device["id"] in line and line[-2:] == " 0"
               for line in site.text("metrics").stdout.splitlines())
    wait_until(lambda: "device-dropped" in events(), "the event")
    daemon.stop()
    assert driver.flipped


@pytest.mark.parametrize("claims, stage", [(OWN, "upload"), (ECC, "upload"), (ECC, "download"),
                                           (SHARED, "input")])
def test_a_wrong_bit_in_a_sync_is_not_repaired_into_the_data(site, new_array, claims, stage):
    driver, events = Driver(site, claims), record_events(site)
    first, array = new_array("first"), new_array(sizes=[4 * MIB] * 3)
    daemon = site.start_daemon()
    first.protect()  # the CPU checks all of a device's first batch
    array.run("create")
    with array.preserving(*array.data):
        driver.flip(stage)
        array.run("sync")
        assert array.run("scrub", "--repair")["damaged_blocks"] == 0
    array.assert_survives("data1", "data3")
    assert_reported(site, daemon, driver, events)


@pytest.mark.parametrize("stage", ["upload", "download"])
def test_a_wrong_bit_in_a_rebuild_is_not_written(site, new_array, stage):
    driver, events = Driver(site, ECC), record_events(site)
    array = new_array()
    daemon = site.start_daemon()
    array.protect()
    driver.flip(stage)
    array.assert_survives("data1", "data3")
    assert_reported(site, daemon, driver, events)


@pytest.mark.parametrize("stage", ["upload", "product", "checksum", "download"])
def test_a_wrong_bit_in_a_clients_write_is_not_written(site, new_volume, stage):
    driver, events = Driver(site, OWN), record_events(site)
    volume = new_volume(data=4).serve()
    volume.export.write(0, MIB)
    driver.flip(stage)
    volume.export.write(MIB, MIB)
    volume.assert_healthy()
    assert_reported(site, volume.daemon, driver, events)


def test_the_cpu_does_not_redo_a_volumes_work(site, new_volume):
    Driver(site, OWN)
    volume = new_volume(data=4).serve()
    volume.export.write(0, MIB)
    before = site.ok("stats")["engines"][1]
    volume.export.write(MIB, 2 * MIB)
    after = site.ok("stats")["engines"][1]
    done, redone = (after[key] - before[key] for key in ("bytes", "checked_bytes"))
    assert done > 16 * redone


@pytest.fixture
def on_disk(site):
    """An array whose members take real direct I/O, which those on tmpfs do not."""
    with tempfile.TemporaryDirectory(prefix="gpuraid-", dir="/var/tmp") as folder:
        section = Site(folder).add_array(sizes=(MIB, MIB + 12345, MIB))
        yield Array(site, sizes=(), parity=0, **section)
        site.close()


@pytest.mark.parametrize("libraries", [["preload"], ["preload", "stingy_kernel"]], ids=" ".join)
def test_pinned_memory_that_takes_no_direct_io_is_not_blamed_on_members(site, on_disk, libraries):
    """Without vmsplice(), the probe is blind, and each transfer finds out for itself."""
    if (secret := ctypes.CDLL(None).syscall(MEMFD_SECRET, 0)) < 0:
        pytest.skip("this kernel has no memfd_secret")
    os.close(secret)
    Driver(site, OWN)
    preload(site, *libraries)
    site.env["DRIVER_SECRETS"] = "yes"
    daemon = site.start_daemon()
    on_disk.protect().assert_healthy()
    on_disk.assert_survives("data2", "parity1")
    device = site.ok("stats")["engines"][1]
    assert device["state"] == "ok" and device["bytes"]
    assert ("cannot take direct I/O" in daemon.log) == (len(libraries) == 1)


def test_a_kernel_that_is_short_of_memory_is_not_blamed_on_members(site, array):
    preload(site, "stingy_kernel")
    array.assert_healthy()
    array.assert_survives("data1", "parity2")


@pytest.mark.parametrize("stage", ["upload", "product", "checksum", "download"])
def test_a_degraded_read_is_decoded_on_the_device_and_survives_a_wrong_bit(site, new_volume, stage):
    driver = Driver(site, OWN)
    volume = new_volume(data=4).serve()
    volume.export.fill()
    volume.lose("disk1", "disk2")
    assert len(volume.unwell()) == 2
    before = site.ok("stats")["engines"][1]
    volume.export.assert_intact()
    after = site.ok("stats")["engines"][1]
    done, redone = (after[key] - before[key] for key in ("bytes", "checked_bytes"))
    assert done > max(volume.export.size // 3, 16 * redone)
    driver.flip(stage)
    volume.export.assert_intact()
    assert driver.flipped and site.ok("stats")["engines"][1]["state"] == "dropped"
