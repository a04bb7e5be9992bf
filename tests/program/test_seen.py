"""An array that has been seen is never new, and a filesystem that is missing is not a dead disk."""

import shutil

import pytest

from arrays import record_events
from disks import command
from harness import DEGRADED, FAILED, MIB, wait_until


def move_to(array, member, folder):
    if member in array.data:
        shutil.move(array[member], folder / member)
    array.configure(**{member: folder / member})


@pytest.mark.parametrize("member, remembered", [
    ("data1", True), ("parity1", True), ("meta2", True), ("data1", False)])
def test_nothing_is_made_where_a_filesystem_is_missing(site, new_array, disks, member, remembered):
    array = new_array()
    with disks.mounted("-t", "tmpfs", "tmpfs") as folder:
        move_to(array, member, folder)
        array.protect()
    if remembered:
        (folder / "left-under-the-mount").touch()
    else:
        shutil.rmtree(site.state, ignore_errors=True)
    advice = array.status(expect=DEGRADED)["advice"]
    assert f"not mounted at {folder}" in advice and "rebuild" not in advice
    assert f"not mounted at {folder}" in array.run("rebuild", expect=FAILED)["error"]
    assert not array[member].exists()

    command("mount", "-t", "tmpfs", "tmpfs", folder)
    disks.stack.callback(command, "umount", "--lazy", folder)
    array.run("rebuild")
    array.assert_healthy()


@pytest.mark.parametrize("goes", ["before the start", "in service"])
def test_nor_for_an_array_that_is_exported(site, new_array, disks, goes):
    array = new_array(export="yes")
    with disks.mounted("-t", "tmpfs", "tmpfs") as folder:
        move_to(array, "data1", folder)
        array.protect()
        if goes == "in service":
            site.start_daemon()
            wait_until(lambda: array.status()["exports"], "the exports")
    if goes == "before the start":
        site.start_daemon()
    wait_until(lambda: array.unwell(), "the loss")
    assert f"not mounted at {folder}" in array.status(expect=DEGRADED)["advice"]
    assert f"not mounted at {folder}" in array.run("rebuild", expect=FAILED)["error"]
    assert not array["data1"].exists()


def test_an_array_whose_parity_files_are_gone_is_not_new(site, array):
    events = record_events(site)
    array.lose("parity1", "parity2")
    assert array.status(expect=FAILED)["state"] == "failed"
    assert events() == ["degraded"]
    array.protect().assert_healthy()


def test_nor_is_one_whose_meta_file_died_with_the_state_folder(site, new_array):
    array = new_array(sizes=(MIB, MIB), parity=1, meta1=site.folder / "meta").protect()
    array.lose("meta1")
    shutil.rmtree(site.state, ignore_errors=True)
    status = array.status(expect=FAILED)
    assert status["state"] == "failed" and "create a --wipe parity1" in status["advice"]
    array.run("create", "--wipe", "parity1")


def test_damaged_notes_are_ignored_and_written_anew(site, array):
    [notes] = site.state.glob("*/seen/*")
    sound = notes.read_bytes()
    notes.write_bytes(b"x" * len(sound))
    array.assert_healthy()
    assert notes.read_bytes() == sound
