"""Edits that a file's stamp does not show, or shows wrongly, are not taken for damage."""

import contextlib
import mmap
import os
import shutil
import threading

import pytest

from arrays import BLOCK, counted, lost_blocks, noise
from disks import command
from harness import DEGRADED, LOST, MIB, UNSYNCED, unprotected


@contextlib.contextmanager
def mapped(path):
    """Its pages have been written to already, so more writes move no timestamp."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = memory[:]
        yield memory


def assert_edit_is_kept(array, member):
    with array.preserving(member):
        array.run("sync", expect=None)
        array.run("scrub", "--repair", expect=None)
        array.run("sync", "--changed", member)
        array.assert_healthy()
        array.assert_survives(member)


def test_a_write_that_outlasts_a_sync_is_not_undone(site, array, disks):
    """The write has moved the file's times, and then waits for its own buffer."""
    source = disks.faulty(site.image("source", MIB))
    with (open(source.path, "rb") as device, open(array["data1"], "r+b") as file,
          mmap.mmap(device.fileno(), 2 * BLOCK, prot=mmap.PROT_READ) as buffer):
        writer = threading.Thread(target=os.pwrite, args=(file.fileno(), buffer, 3 * BLOCK))
        with source.hanging():
            writer.start()
            source.wait_until_stuck()
            array.run("sync")
        writer.join()
    assert_edit_is_kept(array, "data1")


@pytest.mark.parametrize("job", [["sync"], ["scrub"], ["scrub", "--repair"]], ids=" ".join)
def test_a_write_through_a_mapping_that_a_job_saw_open_is_not_undone(array, job):
    array.rot("data1", 9)
    array.run("scrub", expect=DEGRADED)
    with mapped(array["data1"]) as memory:
        array.run(*job, expect=None)
        memory[3 * BLOCK : 3 * BLOCK + 100] = noise(100)
    for words in (["sync"], ["scrub", "--repair"]):
        array.run(*words, expect=DEGRADED)
    assert array["data1"].read_bytes()[3 * BLOCK :][:100] == noise(100)


def test_a_mapping_that_is_still_open_makes_a_difference_unknown(array):
    with mapped(array["data1"]) as memory:
        memory[3 * BLOCK] ^= 1
        assert counted(array.run("diff", expect=DEGRADED), "unknown") == {"data1": 1}
        with array.preserving("data1"):
            array.run("scrub", "--repair", expect=DEGRADED)
    assert_edit_is_kept(array, "data1")


def test_a_file_that_is_open_for_writing_is_not_written_to(array):
    array.rot("data1", 3)
    array.run("scrub", expect=DEGRADED)
    with open(array["data1"], "r+b"), array.preserving("data1"):
        assert "close" in array.run("scrub", "--repair", "data1", expect=DEGRADED)["warnings"][0]
        array.refuses("rebuild", "--wipe", "data1", saying=["data1", "close"])
    array.run("scrub", "--repair")


def test_a_file_is_trusted_again_once_it_is_synced_with_no_writer(array):
    with open(array["data1"], "r+b"):
        assert "open for writing" in array.run("sync")["warnings"][0]
        array.status(expect=UNSYNCED)
        array.run("scrub")
    assert "data1 open for writing" in array.status(expect=UNSYNCED)["advice"]
    with open(array["data1"], "rb"), array.preserving("data1"):
        assert array.run("sync")["warnings"] == []
        array.rot("data1", 3)
        array.run("scrub", "--repair")


def test_a_repair_that_writes_nothing_passes_no_verdict(new_array, disks):
    array = new_array(sizes=(4 * MIB,) * 2, block_size="4K")
    array.configure(data1=disks.blank(4 * MIB))
    command("/sbin/mkfs.ext4", "-qF", "-O", "^has_journal", array["data1"])
    array.protect()
    with disks.mounted(unprotected(array["data1"])) as folder:
        (folder / "file").write_bytes(noise(BLOCK))
        command("sync", "--file-system", folder)
        assert "mounted" in array.run("scrub", "--repair", "data1", expect=DEGRADED)["warnings"][0]
    with array.preserving("data1"):
        array.run("sync", "--changed", "data1")
        array.run("scrub", "--repair")
    array.assert_healthy()


def test_a_repair_that_cannot_restore_a_block_passes_no_verdict(new_array):
    array = new_array(parity=1).protect()
    array.edit_unseen("data1", 3)
    array.edit("data2", 3)
    with array.preserving(*array.data):
        report = array.run("scrub", "--repair", "data1", expect=LOST)
        assert lost_blocks(report) == {("data1", 3)}
        array.run("sync", "--changed", "data1")
    array.assert_healthy()


@pytest.mark.parametrize("scrubbed", [False, True])
def test_changed_takes_in_what_passed_for_damage(array, scrubbed):
    array.rot("data1", 3)
    if scrubbed:
        array.run("scrub", expect=DEGRADED)
    assert "taken in as an edit" in assert_changed_keeps(array)["warnings"][0]


def assert_changed_keeps(array):
    with array.preserving("data1"):
        report = array.run("sync", "--changed", "data1")
        array.run("scrub", "--repair")
        array.assert_survives("data1")
    return report


def write_zeros_unseen(array):
    with open(array["data1"], "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        assert any(memory[3 * BLOCK : 4 * BLOCK])
        memory[3 * BLOCK : 4 * BLOCK] = bytes(BLOCK)
    assert counted(array.run("scrub", expect=DEGRADED), "damaged") == {"data1": 1}


def test_changed_takes_in_zeros_that_passed_for_damage(array):
    write_zeros_unseen(array)
    assert_changed_keeps(array)


@pytest.mark.parametrize("scrubbed", [False, True])
@pytest.mark.parametrize("edited", [False, True])
def test_changed_for_every_member_leaves_rot_out(array, scrubbed, edited):
    if edited:
        array.edit("data2", 3)
    with array.preserving(*array.data):
        array.rot("data1", 3)
        if scrubbed:
            array.run("scrub", expect=DEGRADED)
        every = [word for member in array.data for word in ("--changed", member)]
        assert "not taken in" in array.run("sync", *every, expect=DEGRADED)["warnings"][0]
        array.run("scrub", "--repair")
    array.assert_healthy()


def test_changed_leaves_known_damage_out_while_there_are_other_edits(array):
    array.rot("data1", 3)
    array.run("scrub", expect=DEGRADED)
    array.edit("data1", 8)
    report = array.run("sync", "--changed", "data1", expect=DEGRADED)
    assert "again" in report["warnings"][0] and counted(report, "damaged") == {"data1": 1}
    assert_changed_keeps(array)


def test_changed_does_not_take_in_the_gaps_of_a_rebuild(array):
    with array.preserving(*array.data):
        array.rot("data3", 3)
        array.lose("data1", "data2")
        array.run("rebuild", expect=LOST)
        array.rot("data3", 3)
        array.run("scrub", expect=DEGRADED)
        array.run("sync", "--changed", "data1", expect=DEGRADED)
        array.run("scrub", "--repair")
    write_zeros_unseen(array)
    assert_changed_keeps(array)


def test_an_older_copy_that_is_put_in_place_is_not_synced_unasked(site, array):
    older = shutil.copy2(array["data1"], site.folder)
    array.edit("data1", 3)
    array.run("sync")
    with array.preserving("data1"):
        shutil.copy2(older, array["data1"])
        array.refuses("sync", saying=["data1", "old copy", "--changed data1"])
        array.run("rebuild", "--wipe", "data1")
    shutil.copy2(older, array["data1"])
    assert_changed_keeps(array)


@pytest.mark.parametrize("decision", [["scrub", "--repair"], ["sync", "--changed"]], ids=" ".join)
def test_an_unknown_difference_is_not_explained_by_a_later_edit(array, decision):
    sound = array["data1"].read_bytes()[3 * BLOCK :][:BLOCK]
    array.rot("data1", 3)
    with open(array["data1"], "r+b"):
        array.run("scrub", expect=DEGRADED)
    array.edit("data1", 9)
    report = array.run("sync", expect=DEGRADED)
    assert counted(report, "changed") == counted(report, "unknown") == {"data1": 1}
    array.run(*decision, "data1", expect=None)
    array.run("sync")
    assert (array["data1"].read_bytes()[3 * BLOCK :][:BLOCK] == sound) == ("scrub" in decision)
    array.assert_survives("data1")
