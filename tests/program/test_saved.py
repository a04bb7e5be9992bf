"""What a repair or a rebuild overwrites is saved first, and can be put back."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from arrays import BLOCK, counted, noise
from harness import BUILD, DEGRADED, FAILED, MIB, OK, UNSYNCED, USAGE, patch
from volumes import assert_same

NOBODY = 65534


def repair(array, *members):
    """Returns the one set that a repair saves."""
    (saved,) = array.run("scrub", "--repair", *members)["saved"]
    return saved


def listed(site, *array):
    return [each["id"] for each in site.ok("saved", *array)["saved"]]


def test_a_write_through_a_mapping_that_a_repair_undoes_is_on_disk_in_the_state_folder(site, array):
    array.rot("data2", 3)
    edited = array["data2"].read_bytes()[3 * BLOCK : 4 * BLOCK]
    output = site.text("scrub", "a", "--repair", expect=OK).stdout
    files = [path for path in site.state.glob("*/saved/*") if path.is_file()]
    assert [edited in path.read_bytes() for path in files] == [True]
    assert str(files[0]) in output and files[0].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("daemon", [False, True])
def test_an_undone_edit_is_put_back_and_then_synced(site, new_array, daemon):
    array = new_array(sizes=(MIB, MIB - 1234, MIB)).protect()
    if daemon:
        site.start_daemon()
    original = array["data2"].read_bytes()
    before = array["data2"].stat()
    patch(array["data2"], 2 * BLOCK, bytes(BLOCK))
    os.utime(array["data2"], ns=(before.st_atime_ns, before.st_mtime_ns))
    array.edit_unseen("data2", 4, 15)
    edited = array["data2"].read_bytes()

    saved = repair(array, "data2")
    assert array["data2"].read_bytes() == original
    assert (saved["member"], saved["bytes"]) == ("data2", 3 * BLOCK - 1234)
    assert site.ok("saved", "a")["saved"] == [saved]
    assert saved["id"] in site.text("saved").stdout

    (replaced,) = array.run("put-back", saved["id"])["saved"]
    assert array["data2"].read_bytes() == edited
    array.status(expect=UNSYNCED)
    array.run("sync")
    array.assert_survives("data1", "data2")
    array.run("put-back", replaced["id"])
    assert array["data2"].read_bytes() == original


def test_a_block_device_is_not_healthy_after_bytes_are_put_back(new_array, disks):
    array = new_array()
    array.configure(data1=disks.loop(array["data1"]))
    array.protect().edit("data1", 5)
    edited = array["data1"].read_bytes()
    array.run("put-back", repair(array, "data1")["id"])
    assert array["data1"].read_bytes() == edited
    assert "--changed data1" in array.status(expect=DEGRADED)["advice"]
    array.run("sync", "--changed", "data1")
    array.assert_healthy()


def test_a_rebuild_over_the_member_itself_saves_its_edits_and_what_it_cuts_off(array):
    original = array["data1"].read_bytes()
    array.edit("data1", 2)
    patch(array["data1"], MIB, noise(5 * MIB + 7))
    edited = array["data1"].read_bytes()
    (saved,) = array.run("rebuild", "--wipe", "data1")["saved"]
    assert array["data1"].read_bytes() == original
    assert saved["bytes"] == BLOCK + 5 * MIB + 7
    array.run("put-back", saved["id"])
    assert array["data1"].read_bytes() == edited


def test_parity_and_a_wiped_stranger_are_not_saved(site, array):
    array.rot("parity1", 3)
    assert array.run("scrub", "--repair")["saved"] == []
    array.configure(data1=site.image("stranger", MIB))
    assert array.run("rebuild", "--wipe", "data1")["saved"] == []
    assert not list(site.state.glob("*/saved"))


def test_bytes_are_put_back_through_the_export_so_that_parity_follows(site, exported):
    export = exported.export["data1"]
    exported.stop()
    exported.configure(export="no")
    exported.edit_unseen("data1", 5)
    edited = exported["data1"].read_bytes()
    saved = repair(exported, "data1")
    exported.configure(export="yes")
    exported.start()
    with export.connect():
        assert "clients" in exported.run("put-back", saved["id"], expect=FAILED)["error"]
    export.assert_intact()
    exported.run("put-back", saved["id"])
    assert_same(export.read(), edited)
    exported.assert_healthy()
    exported.lose("data1")
    assert exported.unwell() and export.read() == edited


def test_a_full_filesystem_stops_the_repair_of_data_but_not_of_parity(site, array, disks):
    folder = disks.small_filesystem(BLOCK)
    site.env["STATE_DIRECTORY"] = str(folder)
    array.rot("data1", 3, 4)
    array.rot("parity1", 5)
    with array.preserving("data1"):
        report = array.run("scrub", "--repair", expect=DEGRADED)
    assert counted(report, "repaired") == {"parity1": 1}
    assert str(folder) in report["warnings"][0] and "--no-save" in report["warnings"][0]
    assert array.run("scrub", "--repair", "--no-save")["saved"] == []
    array.assert_healthy()


def test_with_no_room_a_rebuild_changes_nothing_and_the_edits_can_still_be_synced(site, new_array):
    array = new_array(sizes=(32 * MIB,), parity=1).protect()
    site.write_config(saved_limit="3M")
    array.edit("data1", *range(0, 512, 8))
    array.refuses("rebuild", "--wipe", "data1", saying=["data1", "saved_limit", "--no-save"])
    assert listed(site) == []
    with array.preserving("data1"):
        array.run("sync")
    array.edit("data1", *range(1, 512, 8))
    array.run("rebuild", "--wipe", "data1", "--no-save")
    array.assert_healthy()


def test_only_old_sets_are_removed_to_make_room(site, array):
    site.write_config(saved_limit="1M")
    array.rot("data1", *range(7))
    first = repair(array)
    array.rot("data2", *range(7))
    second = repair(array)
    array.rot("data3", *range(7))
    with array.preserving("data3"):
        array.run("scrub", "--repair", expect=DEGRADED)
    assert set(listed(site)) == {first["id"], second["id"]}
    for saved, days in ((first, 32), (second, 31)):
        os.utime(saved["path"], (time.time() - days * 86400,) * 2)
    third = repair(array)
    assert set(listed(site)) == {second["id"], third["id"]}


def test_a_set_that_is_damaged_absent_or_another_arrays_is_refused(site, array, new_array):
    other = new_array("b").protect()
    array.rot("data1", 3, 9)
    saved = repair(array)
    assert listed(site, "b") == []
    other.refuses("put-back", saved["id"], saying=["another array"])
    array.refuses("put-back", "data1-1", saying=["gpuraid saved"])
    array.refuses("put-back", f"../saved/{saved['id']}", saying=["not an ID"], expect=USAGE)
    patch(saved["path"], BLOCK + 5000, b"rot")
    array.refuses("put-back", saved["id"], saying=["damaged"])
    assert listed(site) == [saved["id"]]


def test_two_configuration_files_keep_their_sets_apart(site, array):
    array.rot("data1", 3)
    saved = repair(array)
    first, link = site.config, site.folder / "link.conf"
    link.symlink_to(first)
    site.config = link
    assert listed(site) == [saved["id"]]
    site.config = Path(shutil.copy(first, site.folder / "second.conf"))
    assert listed(site) == []


def test_an_array_needs_no_state_folder(site, new_array):
    site.write_config(state_dir=site.image("not-a-folder", 1))
    site.start_daemon()
    array = new_array()
    site.ok("reload")
    array.protect().assert_survives("data1", "data2")
    site.run("saved", expect=FAILED)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_user_who_is_not_root_needs_no_setting(site, array):
    array.rot("data1", 3)
    program = shutil.copy(BUILD / "gpuraid", site.folder)
    members = [array[key] for key in array.data + array.parity]
    for path in (site.folder, array["data1"].parent, *members):
        os.chown(path, NOBODY, NOBODY)
    result = subprocess.run([program, "-c", site.config, "scrub", "a", "--repair", "data1"],
                            user=NOBODY, group=NOBODY, env={"HOME": str(site.folder)},
                            capture_output=True, text=True)
    assert result.returncode == OK, result
    (saved,) = (site.folder / ".local/state/gpuraid").glob("*/saved/*")
    assert str(saved) in result.stdout


@pytest.mark.parametrize("job", [["scrub", "--repair"], ["rebuild", "--wipe"]], ids=" ".join)
def test_an_edit_on_a_disk_that_fails_some_reads_is_saved_whole(new_array, disks, job):
    """A burst of errors begins at each of the job's reads in turn."""
    array = new_array(sizes=(2 * BLOCK,) * 2)
    image = array["data2"]
    disk = disks.faulty(image)
    array.configure(data2=disk.path)
    array.protect()
    for good in range(5):
        edit = noise(BLOCK, good)
        patch(image, BLOCK, edit)
        disk.answer_reads(BLOCK + 5000, "." * good + "xxxx")
        report = array.run(*job, "data2", expect=None).json
        saved = b"".join(Path(each["path"]).read_bytes() for each in report["saved"])
        assert edit[4096:8192] in saved + image.read_bytes()


def test_a_file_that_was_renamed_over_the_member_is_saved(array):
    new = array["data1"].with_name("new")
    new.write_bytes(noise(MIB))
    new.rename(array["data1"])
    array.refuses("sync", saying=["rebuild a --wipe data1"])
    (saved,) = array.run("rebuild", "--wipe", "data1")["saved"]
    array.run("put-back", saved["id"])
    assert array["data1"].read_bytes() == noise(MIB)


def test_put_back_refuses_a_file_that_is_open_for_writing(array):
    array.rot("data1", 3)
    saved = repair(array)
    with open(array["data1"], "r+b"):
        array.refuses("put-back", saved["id"], saying=["data1", "close"])


def test_put_back_does_not_make_room_by_removing_its_own_set(site, array):
    site.write_config(saved_limit="1M")
    array.edit_unseen("data1", *range(10))
    edited = array["data1"].read_bytes()
    saved = repair(array, "data1")
    os.utime(saved["path"], (1e9, 1e9))
    assert array.run("put-back", saved["id"])["saved"] == []
    assert array["data1"].read_bytes() == edited and listed(site) == [saved["id"]]
    array.edit("data1", 9, seed="later")
    array.refuses("put-back", saved["id"], saying=["saved_limit", "--no-save"])


def test_a_repair_with_room_for_a_part_of_an_edit_undoes_none_of_it(site, new_array, disks):
    array = new_array(sizes=(32 * MIB,) * 2, parity=1)
    array.configure(data1=disks.loop(array["data1"]), rate_limit="200M")
    site.write_config(saved_limit="20M")
    array.protect().edit("data1", *range(100, 512))
    with array.preserving("data1"):
        report = array.run("scrub", "--repair", "data1", expect=DEGRADED)
    assert "saved_limit" in report["advice"] and listed(site) == []
    site.write_config(saved_limit="30M")
    saved = repair(array, "data1")
    assert array.run("put-back", saved["id"])["advice"] == "run gpuraid sync a --changed data1"
    array.run("sync", "--changed", "data1")


def test_old_sets_are_removed_only_for_a_rebuild_that_goes_ahead(site, new_array):
    array = new_array(sizes=(4 * MIB,) * 2).protect()
    site.write_config(saved_limit="1M")
    array.edit_unseen("data1", *range(10))
    old = repair(array, "data1")
    os.utime(old["path"], (1e9, 1e9))
    original = array["data1"].read_bytes()
    array.edit("data1", *range(40))
    array.refuses("rebuild", "--wipe", "data1", saying=["saved_limit"])
    assert listed(site) == [old["id"]]
    patch(array["data1"], 10 * BLOCK, original[10 * BLOCK :])
    (new,) = array.run("rebuild", "--wipe", "data1")["saved"]
    assert listed(site) == [new["id"]]


@pytest.mark.parametrize("size", [MIB // 2 + 77, MIB + 77], ids=["shrunk", "grown"])
def test_put_back_gives_a_file_its_size_again(array, size):
    original = array["data1"].read_bytes()
    os.truncate(array["data1"], size)
    array.edit("data1", 1)
    edited = array["data1"].read_bytes()
    (saved,) = array.run("rebuild", "--wipe", "data1")["saved"]
    (replaced,) = array.run("put-back", saved["id"])["saved"]
    assert array["data1"].read_bytes() == edited
    array.run("put-back", replaced["id"])
    assert array["data1"].read_bytes() == original
