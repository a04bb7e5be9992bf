"""What a volume's heals and rebuilds do about bytes that they did not write themselves."""

import os
import re

import pytest

from arrays import BLOCK, noise
from harness import DEGRADED, FAILED, KIB, MIB, OK, patch, wait_until
from volumes import blank

GIB = 1 << 30
EDIT = noise(3000, "somebody's edit")


def read(path, offset, length):
    with open(path, "rb") as file:
        return os.pread(file.fileno(), length, offset)


def saved_sets(array):
    return array.run("saved")["saved"]


def test_a_heal_saves_a_direct_edit_and_it_can_be_put_back(exported):
    export = exported.export["data1"]
    patch(exported["data1"], 3 * BLOCK + 5, EDIT)
    export.assert_intact()
    exported.wait_until_healthy()
    exported.assert_readable_alone()
    [saved] = saved_sets(exported)
    assert saved["path"] in exported.daemon.log
    exported.run("put-back", saved["id"])
    export.content[3 * BLOCK + 5 : 3 * BLOCK + 5 + len(EDIT)] = EDIT
    export.assert_intact()
    exported.assert_healthy()


def test_with_no_room_to_save_it_a_direct_edit_stays(site, exported, disks):
    with exported.stopped():
        folder = disks.small_filesystem("64k")
        site.write_config(state_dir=folder)
        with pytest.raises(OSError, match="No space"):
            (folder / "filler").write_bytes(bytes(MIB))
    patch(exported["data1"], 3 * BLOCK + 5, EDIT)
    with exported.preserving("data1"):
        exported.export["data1"].assert_intact()
        assert "--no-save" in exported.run("scrub", "--repair", expect=FAILED)["error"]
        assert exported.unwell() == {"data1": "damaged"}
    exported.run("scrub", "--repair", "--no-save")
    exported.assert_readable_alone()


def test_a_device_that_was_edited_while_away_has_the_edit_saved(site, exported, disks):
    link = site.folder / "by-id"
    with exported.stopped():
        link.symlink_to(device := disks.loop(exported["data1"]))
        exported.configure(data1=link)
    link.unlink()
    assert exported.unwell() == {"data1": "missing"}
    exported.export["data1"].write(0, BLOCK)
    with open(device, "r+b") as file:
        os.pwrite(file.fileno(), EDIT, 1024)
        os.fsync(file.fileno())
    link.symlink_to(device)
    exported.wait_until_healthy()
    [saved] = saved_sets(exported)
    assert EDIT in open(saved["path"], "rb").read()


def test_a_catch_up_saves_nothing_that_the_export_has_replaced(exported):
    with exported.without("data1"):
        assert exported.unwell() == {"data1": "missing"}
        exported.export["data1"].fill()
    exported.wait_until_healthy()
    assert saved_sets(exported) == []
    exported.assert_readable_alone()


@pytest.mark.parametrize("met_by", ["the rebuild", "a client"])
def test_a_half_built_file_that_is_edited_after_a_kill_is_not_overwritten(exported, met_by):
    export, at = exported.export["data1"], 29 * BLOCK + 100
    exported.lose("data1")
    exported.reload(rate_limit="500K")
    exported.run("rebuild", "--background")
    exported.wait_for_progress(0.1)
    exported.daemon.kill()
    patch(exported["data1"], at, EDIT)
    exported.configure(rate_limit=None if met_by == "the rebuild" else "100K")
    exported.start()
    if met_by == "a client":
        export.write(29 * BLOCK, BLOCK)
    wait_until(lambda: exported.unwell()["data1"] != "rebuilding", "the refusal")
    exported.reload(rate_limit=None)
    exported.wait_for_job()
    assert "--wipe data1" in exported.status(expect=DEGRADED)["advice"]
    assert "--wipe data1" in exported.run("rebuild", expect=FAILED)["error"]
    assert read(exported["data1"], at, len(EDIT)) == EDIT
    exported.run("rebuild", "--wipe", "data1")
    exported.assert_readable_alone()


@pytest.mark.parametrize("size", [64 * MIB, 5 * GIB], ids=["read ahead", "checked on the way"])
def test_a_striped_replacement_with_data_between_the_samples_is_refused(new_volume, disks, size):
    volume = new_volume(data=2, parity=1, size=size).start()
    volume.run("create")
    at = size // 2 // MIB * MIB + 300 * KIB
    share = at - volume.data_offset("disk1")
    with volume.attach_sparse().connect() as client:
        client.write(2 * share // MIB * MIB, noise(2 * MIB))
    patch(image := disks.image(size), at, EDIT)
    volume.lose("disk1")
    volume.reload(disk1=disks.loop(image))
    assert "--wipe disk1" in volume.run("rebuild", expect=FAILED)["error"]
    assert "--wipe disk1" in volume.run("rebuild", expect=FAILED)["error"]
    assert read(image, at, len(EDIT)) == EDIT
    volume.run("rebuild", "--wipe", "disk1")
    assert volume.run("scrub")["damaged_blocks"] == 0


def test_the_advice_after_a_rebuild_onto_a_larger_disk_works(site, exported, disks):
    exported.lose("data3")
    exported.reload(data3=disks.loop(blank(site.folder / "larger", 2 * MIB)))
    advice = exported.run("rebuild")["advice"]
    assert "export = no" in advice
    exported.configure(export="no")
    for command in re.findall(r"run gpuraid ([^,]*)", advice):
        site.ok(*command.split())
    exported.reload(export="yes")
    assert exported.status(expect=OK)["advice"] is None
    with exported.export["data3"].connect() as client:
        assert client.size == 2 * MIB
