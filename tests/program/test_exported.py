"""Inplace arrays with `export = yes`: live parity for members that stay plain disks."""

import os

import pytest

from arrays import BLOCK, noise, record_events, swap
from harness import DEGRADED, FAILED, LOST, MIB, UNSYNCED, patch, wait_until
from volumes import Exported, assert_same, tool
from wire import EIO, READ


def scribble(array, seed=0):
    for export in array.export.values():
        export.scribble(8, seed=seed)


def test_members_stay_readable_alone_and_need_no_sync(exported):
    assert exported.exports() == ["a/data1", "a/data2", "a/data3"]
    scribble(exported)
    exported.export["data2"].write(exported.export["data2"].size - 3, 3)
    exported.assert_readable_alone()
    exported.assert_healthy()
    exported.stop()
    exported.assert_healthy()
    exported.assert_survives("data1", "data2")
    exported.assert_readable_alone()


def test_dead_members_are_read_and_written_from_the_others_and_rebuilt_in_use(exported):
    with exported.export["data1"].in_use():
        exported.lose("data1", "data2")
        assert set(exported.unwell()) == {"data1", "data2"}
    scribble(exported)
    exported.daemon.kill()
    exported.start().assert_intact()
    with exported.export["data2"].in_use():
        assert exported.run("rebuild")["lost"] == []
    exported.assert_readable_alone()
    exported.assert_healthy()


def test_a_data_member_that_returns_catches_up(exported):
    with exported.without("data2"):
        assert list(exported.unwell()) == ["data2"]
        exported.export["data2"].write(3 * BLOCK + 5, 100)
        exported.stop()
    assert exported.unwell() == {"data2": "stale"}
    assert exported.run("rebuild")["written_bytes"] == BLOCK
    exported.assert_readable_alone()
    exported.assert_healthy()


def test_a_written_row_is_protected_before_the_first_sync_and_the_rest_is_never_zeros(unsynced):
    export = unsynced.export["data1"]
    unsynced.assert_intact()
    export.write(3 * BLOCK + 5, 100)
    unsynced.status(expect=UNSYNCED)
    unsynced.lose("data1")
    assert list(unsynced.unwell()) == ["data1"]
    with export.connect() as client:
        assert_same(client.read(3 * BLOCK, BLOCK), export.content[3 * BLOCK : 4 * BLOCK])
        assert client.command(READ, MIB, 1) == EIO


def test_writes_during_the_first_sync_leave_parity_right(unsynced):
    unsynced.reload(rate_limit="8M")
    with unsynced.export["data1"].in_use(), unsynced.export["data3"].in_use():
        unsynced.run("sync")
    unsynced.reload(rate_limit=None)
    unsynced.assert_healthy()
    unsynced.lose("data1", "data3")
    assert len(unsynced.unwell()) == 2
    unsynced.assert_intact()


def test_a_read_heals_rot_and_a_write_beside_it_does_not_take_it_in(exported):
    exported.rot("data1", 2)
    exported.rot("data2", 5)
    exported.export["data3"].write(5 * BLOCK, 100)
    exported.assert_intact()
    exported.assert_readable_alone()
    exported.assert_healthy()


def test_sync_does_not_pretend_to_take_in_a_direct_edit_of_a_served_member(exported):
    assert "export = no" in exported.run("sync", "--changed", "data1", expect=FAILED)["error"]


def test_swapped_data_members_are_not_served(exported):
    with exported.stopped():
        swap(exported["data1"], exported["data3"])
    assert exported.exports() == []
    exported.refuses("sync", saying=["data1", "data3"])
    swap(exported["data1"], exported["data3"])
    assert len(exported.exports()) == 3
    exported.assert_intact()


def test_an_edit_made_while_stopped_stays_and_the_exports_wait_for_a_sync(exported):
    with exported.stopped():
        patch(exported["data2"], 100, b"edit")
        exported.export["data2"].content[100:104] = b"edit"
    assert exported.exports() == []
    assert "sync" in exported.status(expect=UNSYNCED)["advice"]
    exported.run("sync")
    exported.assert_intact()
    exported.assert_healthy()


def test_the_description_vouches_for_the_last_run_unless_an_edit_was_kept(exported):
    def mounts():
        said = tool("nbdinfo", "--no-content", exported.export["data2"].uri).decode()
        return said.split(" mounts=")[1].split()[0].split(",")

    first = mounts()[0]
    exported.stop()
    exported.start()
    second, *earlier = mounts()
    assert earlier == [first]
    with exported.stopped():
        patch(exported["data2"], 100, b"edit")
    exported.run("sync", "--changed", "data2")
    assert not {first, second} & set(mounts())


@pytest.mark.parametrize("offset", [100, 2 * MIB], ids=["edited", "grown"])
def test_a_file_that_was_written_to_while_away_is_not_caught_up_unasked(exported, offset):
    exported.stop()
    patch(exported["data1"], offset, b"edit")
    with exported.preserving("data1"):
        with exported.without("data1"):
            exported.start()
        assert exported.unwell() == {"data1": "foreign"}
        assert "--wipe data1" in exported.run("rebuild", expect=FAILED)["error"]
        with exported.stopped():
            assert exported.unwell() == {"data1": "foreign"}
    exported.run("rebuild", "--wipe", "data1")
    exported.assert_readable_alone()


def test_a_file_that_grew_while_it_was_served_waits_for_a_sync(exported):
    patch(exported["data1"], 2 * MIB, b"tail")
    exported.stop()
    assert exported.unwell() == {"data1": "changed"}
    exported.run("sync")
    exported.assert_survives("data1")


def test_an_edit_made_while_stopped_outlasts_the_death_of_another_member(exported):
    with exported.stopped():
        patch(exported["data2"], 100, b"edit")
        exported.export["data2"].content[100:104] = b"edit"
        exported.lose("data1")
    assert exported.run("rebuild", expect=None)["lost"] == []
    exported.run("sync")
    exported.assert_intact()
    exported.assert_readable_alone()


def test_a_row_written_before_the_first_sync_outlasts_an_edit_and_an_offline_rebuild(unsynced):
    export = unsynced.export["data2"]
    export.write(3 * BLOCK, BLOCK)
    with unsynced.stopped():
        unsynced.edit("data1", 3)
        unsynced.lose("data2")
        rebuild = unsynced.run("rebuild", expect=LOST)
        unsynced.run("sync", "--changed", "data1", "--changed", "data2", "--accept-lost")
    with export.connect() as client:
        assert_same(client.read(3 * BLOCK, BLOCK), export.content[3 * BLOCK : 4 * BLOCK])
    assert [(lost["offset"], lost["length"]) for lost in rebuild["lost"]] == [
        (0, 3 * BLOCK), (4 * BLOCK, export.size - 4 * BLOCK)]


def test_an_encrypted_member_is_never_taken_in(site, exported):
    events = record_events(site)
    scribble(exported)
    with exported.stopped():
        exported["data1"].write_bytes(noise(2 * MIB, "ransom"))
    for _ in range(3):
        exported.refuses("sync", saying=["data1"])
    wait_until(lambda: events().count("sync-refused") == 3, "the events")
    exported.run("rebuild", "--wipe", "data1")
    exported.assert_readable_alone()
    exported.assert_intact()


def test_a_member_that_is_zeroed_while_it_is_served_is_repaired(exported):
    patch(exported["data1"], 0, bytes(2 * MIB))
    exported.run("sync", expect=DEGRADED)
    exported.run("scrub", "--repair")  # unless the daemon's own comes first
    assert exported.run("scrub")["damaged_blocks"] == 0
    exported.assert_readable_alone()


def test_one_of_two_parity_members_waits_for_the_other_to_be_failed(exported):
    with exported.stopped():
        exported.lose("parity2")
    assert exported.exports() == []
    assert "gpuraid fail a parity2" in exported.status()["advice"]
    exported.run("fail", "parity2", expect=None)
    scribble(exported)
    exported.run("rebuild")
    exported.assert_healthy()


def test_with_all_parity_gone_the_exports_stop_until_it_is_created_anew(exported):
    scribble(exported)
    exported.lose("parity1", "parity2")
    assert exported.status(expect=FAILED)["exports"] == []
    exported.assert_readable_alone()
    exported.run("create")
    exported.run("sync")
    exported.assert_intact()


def test_a_reload_turns_the_exports_off_and_on(exported):
    with exported.export["data1"].connect() as client:
        exported.export["data1"].scribble(client=client)
        exported.reload(export="no")
        assert client.is_closed()
    assert exported.exports() == []
    exported.assert_healthy()
    exported.reload(export="yes")
    exported.assert_intact()


def test_a_block_device_is_held_exclusively_while_it_is_exported(site, disks):
    array = Exported(site, export="yes")
    array.configure(data1=disks.loop(array["data1"], sector=4096))
    array.serve().run("sync")
    with pytest.raises(OSError, match="busy"):
        os.open(array["data1"], os.O_EXCL)
    scribble(array)
    array.assert_healthy()
    array.stop()
    array.assert_readable_alone()


def test_a_scrub_with_too_many_members_out_does_not_keep_the_volume_from_starting(exported):
    for member in ("data1", "data2"):
        exported.run("fail", member)
    exported.export["data1"].scribble()
    exported.stop()
    with exported.without("parity1"):
        exported.run("scrub", expect=None)
    exported.start().assert_intact()


def test_the_first_offline_sync_does_not_take_in_rot_in_what_clients_wrote(unsynced):
    export = unsynced.export["data2"]
    export.write(3 * BLOCK, BLOCK)
    with unsynced.stopped():
        unsynced.edit("data1", 7)
        unsynced.rot("data2", 3)
        unsynced.run("sync")
        assert unsynced.run("scrub", "--repair")["repaired_blocks"] == 1
    with export.connect() as client:
        assert_same(client.read(3 * BLOCK, BLOCK), export.content[3 * BLOCK : 4 * BLOCK])
