"""A filesystem under the members of a served array runs out of room."""

import os
import shutil

import pytest

from arrays import noise
from harness import DEGRADED, FAILED, MIB, OK, patch, wait_until
from volumes import Exported, Volume, blank, tool
from wire import EIO, ENOSPC, WRITE


def leave(folder, free):
    (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free - free))


def test_a_full_filesystem_under_a_sparse_member_gives_errors_and_loses_nothing(empty, disks):
    volume, folder = empty, disks.small_filesystem("4m")
    volume.export.write(0, MIB)
    with volume.stopped():
        tool("cp", "--sparse=always", volume["disk3"], folder)
        volume.configure(disk3=folder / volume["disk3"].name)
        with pytest.raises(OSError, match="No space"):
            (folder / "filler").write_bytes(bytes(4 * MIB))
    with volume.export.connect() as client:
        assert client.command(WRITE, MIB, MIB, data=bytes(MIB)) in (EIO, ENOSPC)
        volume.status()
        assert "No space" in volume.daemon.log
        (folder / "filler").unlink()
        volume.assert_healthy()
        volume.export.write(MIB, MIB, client)


@pytest.mark.parametrize("kind, key", [("volume", "disk1"), ("exported", "data1")])
def test_a_rebuild_that_runs_out_of_room_costs_clients_nothing(request, disks, kind, key):
    array, folder = request.getfixturevalue(kind), disks.small_filesystem(16 * MIB)
    export = array.export if kind == "volume" else array.export[key]
    leave(folder, MIB // 4)
    array.run("fail", key, expect=None)
    array.reload(**{key: blank(folder / "new") if kind == "volume" else folder / "new"})
    assert "No space" in array.run("rebuild", expect=FAILED)["error"]
    export.scribble()
    export.assert_intact()
    assert "has stopped" not in array.daemon.log
    assert array.status(expect=DEGRADED)["tolerates"] == 1
    (folder / "filler").unlink()
    words = () if kind == "volume" else ("--wipe", key)  # nothing on a data member shows it is ours
    wait_until(lambda: array.run("rebuild", *words, expect=None).status == 0, "the rebuild")
    array.assert_healthy()


def test_a_rebuild_waits_for_room_beside_sparse_members(site, disks):
    folder = disks.small_filesystem(80 * MIB)
    volume = Volume(site, folder, data=2, parity=1, size=16 * MIB).serve()
    for offset in range(0, 12 * MIB, 2 * MIB):
        volume.export.write(offset, 2 * MIB)
    leave(folder, 4 * MIB)
    volume.run("fail", "disk1", expect=None)
    volume.reload(disk1=blank(folder / "new", 16 * MIB))
    assert "could fill it" in volume.run("rebuild", expect=FAILED)["error"]
    volume.export.write(0, 100000)
    assert "has stopped" not in volume.daemon.log
    (folder / "filler").unlink()
    wait_until(lambda: volume.status()["state"] == "healthy", "the rebuild to go on by itself")
    volume.assert_healthy()
    volume.stop()


def test_a_replace_allows_for_its_own_writes_in_flight(site, disks):
    del site.settings["memory"]
    folder = disks.small_filesystem(256 * MIB)
    volume = Volume(site, folder, data=2, parity=1, size=48 * MIB).serve()
    volume.export.fill()
    leave(folder, sum(48 * MIB - 512 * volume[key].stat().st_blocks for key in volume.disks) + MIB)
    volume.reload(disk1=blank(folder / "new", 48 * MIB))
    assert "could fill it" in volume.run("replace", "disk1", expect=FAILED)["error"]
    volume.export.scribble()
    volume.stop()


def test_a_replace_leaves_room_for_sparse_exported_members(site, disks):
    folder = disks.small_filesystem(32 * MIB)
    patch(one := blank(folder / "one", 8 * MIB), 0, noise(6 * MIB))
    array = Exported(site, sizes=(), parity=0, data1=one, data2=blank(folder / "two", 8 * MIB),
                     parity1=site.folder / "parity", export="yes").serve()
    array.run("sync")
    leave(folder, 4 * MIB)
    array.reload(data1=folder / "new")
    assert "could fill it" in array.run("replace", "data1", expect=FAILED)["error"]
    array.export["data2"].write(0, MIB)
    array.stop()


def test_a_replace_that_plainly_fits_needs_no_more_room(site, disks):
    folder = disks.small_filesystem(256 * MIB)
    volume = Volume(site, folder, data=2, parity=1, spares=1, size=1024 * MIB).start()
    volume.run("create")
    with volume.attach_sparse().connect() as client:
        client.write(0, noise(MIB))
    volume.run("replace", "disk1", "spare1")
    assert volume.status(expect=OK)["tolerates"] == 1
    volume.stop()


@pytest.mark.parametrize("metas", [(), ("meta1", "meta2", "meta3")])
def test_a_sync_that_one_parity_has_no_room_for_grows_no_other(site, new_array, disks, metas):
    def sizes():
        return [array[name].stat().st_size for name in array.parity]

    array = new_array(parity=3, **{name: site.folder / name for name in metas})
    array.configure(parity2=disks.small_filesystem(20 * MIB) / "parity")
    array.protect()
    data_bytes, before = array["data1"].stat().st_size, sizes()
    os.truncate(array["data1"], 100 * MIB)
    assert "cannot grow parity2" in array.run("sync", expect=FAILED)["error"]
    assert sizes() == before
    os.truncate(array["data1"], data_bytes)
    array.run("sync", "--changed", "data1")
    array.assert_healthy()
    array.assert_survives("data1", "data2")
