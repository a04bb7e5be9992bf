"""What a volume's heals and rebuilds do about bytes that they did not write themselves."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from arrays import BLOCK, noise
from harness import DEGRADED, FAILED, KIB, MIB, OK, patch, unprotected, wait_until
from volumes import CHUNK, Exported, blank
from wire import EIO, ENOSPC, WRITE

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
    assert saved["id"] in exported.status()["members"][0]["detail"]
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
        assert str(folder) in exported.status()["advice"]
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
    with open(unprotected(device), "r+b") as file:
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


def test_a_write_that_is_under_way_as_a_replacement_joins_is_checked_too(new_volume, disks):
    volume = new_volume(data=2, parity=1, size=5 * GIB).start()
    volume.run("create")
    at = 2560 * MIB + 300 * KIB
    stripe = 2 * ((at - volume.data_offset("disk1")) // CHUNK * CHUNK)
    export, done = volume.attach_sparse(), threading.Event()

    def write_there():
        with export.connect() as client:
            while not done.is_set():
                client.write(stripe, data)

    data = noise(2 * CHUNK)
    with export.connect() as client:
        client.write(stripe, data)
    patch(image := disks.image(5 * GIB), at, EDIT)
    volume.lose("disk1")
    volume.reload(disk1=disks.loop(image))
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write_there) for _ in range(4)]
        rebuild = volume.run("rebuild", expect=None)
        done.set()
    assert [writer.exception() for writer in writers] == [None] * 4
    assert read(image, at, len(EDIT)) == EDIT and "--wipe disk1" in rebuild["error"]


def test_the_advice_after_a_rebuild_onto_a_larger_disk_works(site, exported, disks):
    exported.lose("data3")
    exported.reload(data3=disks.loop(blank(site.folder / "larger", 2 * MIB)))
    advice = exported.run("rebuild")["advice"]
    assert "gpuraid grow" in advice
    for command in re.findall(r"run gpuraid ([^,;]*)", advice):
        site.ok(*command.split())
    assert exported.status(expect=OK)["advice"] is None
    with exported.export["data3"].connect() as client:
        assert client.size == 2 * MIB


MIDDLE = 33 * MIB


@pytest.fixture
def long(site):
    """An export with rows between its ends, where an edit does not keep it from starting."""
    array = Exported(site, sizes=(), parity=1, export="yes",
                     data1=blank(site.folder / "long", 35 * MIB)).serve()
    array.run("sync")
    return array


def test_a_replay_saves_an_edit_and_none_of_its_own_writes(long):
    exported, export = long, long.export["data1"]
    export.scribble()
    exported.daemon.kill()
    assert saved_sets(exported.start()) == []
    export.write(MIDDLE, 512)
    exported.daemon.kill()
    patch(exported["data1"], MIDDLE + 20000, EDIT)
    exported.start()
    export.assert_intact()
    [saved] = saved_sets(exported)
    assert EDIT in open(saved["path"], "rb").read()


def test_with_nowhere_to_save_an_edit_neither_a_replay_nor_a_write_takes_it(site, long):
    exported, export = long, long.export["data1"]
    export.write(MIDDLE, 512)
    exported.daemon.kill()
    site.write_config(state_dir=blank(site.folder / "no folder"))
    patch(exported["data1"], MIDDLE + 20000, EDIT)
    with exported.preserving("data1"), exported.start().export["data1"].connect() as client:
        assert client.command(WRITE, MIDDLE, 1, data=b"x") == EIO
        assert exported.status()["state"] != "healthy"
    exported.run("scrub", "--repair", "data1", "--no-save")
    export.assert_intact()
    patch(exported["data1"], 20000, EDIT)
    with exported.preserving("data1"), export.connect() as client:
        assert client.command(WRITE, 0, 1, data=b"x") == ENOSPC
        assert client.command(WRITE, 0, BLOCK, data=bytes(BLOCK)) == ENOSPC
        export.assert_intact(client)


def test_a_catch_up_that_cannot_save_waits_for_the_operator(site, exported, disks):
    with exported.stopped():
        exported.configure(data1=disks.loop(exported["data1"]))
        site.write_config(state_dir=blank(site.folder / "no folder"))
    exported.run("fail", "data1")
    exported.export["data1"].write(0, BLOCK)
    assert "--no-save" in exported.run("rebuild", expect=FAILED)["error"]
    assert exported.unwell() == {"data1": "failed"}
    exported.run("rebuild", "--no-save")
    exported.assert_healthy()


@pytest.fixture
def large(disks):
    """A device that is too large to read through, with EDIT at `at`, and the image under it."""
    def make(at):
        patch(image := disks.image(5 * GIB), at, EDIT)
        return disks.loop(image), image

    return make


AT = 140 * MIB + 4 * KIB


def write_across(volume, client):
    """Writes the stripes of a 2+1 volume that lie at AT on its members. Returns the error."""
    offset = 2 * (AT - volume.data_offset("disk2")) // MIB * MIB
    return client.command(WRITE, offset, 2 * MIB, data=noise(2 * MIB))


def test_a_first_write_takes_out_a_sampled_member_that_holds_something(new_volume, large):
    volume = new_volume(data=2, parity=1, size=5 * GIB)
    (first, first_image), (second, second_image) = large(AT), large(AT + MIB // 2)
    volume.configure(disk1=first, disk3=second)
    volume.start().run("create")
    with volume.attach_sparse().connect() as client:
        assert write_across(volume, client) == EIO
        assert read(first_image, AT, len(EDIT)) == EDIT
        assert read(second_image, AT + MIB // 2, len(EDIT)) == EDIT
        assert re.search("--wipe disk[13]", volume.status(expect=DEGRADED)["advice"])
        volume.run("rebuild", "--wipe", "disk1", "--wipe", "disk3")
        assert write_across(volume, client) == 0
    assert volume.run("scrub")["damaged_blocks"] == 0


@pytest.mark.parametrize("how", ["move", "takeover"])
def test_a_sampled_spare_that_holds_something_is_not_overwritten(new_volume, large, how):
    volume = new_volume(data=2, parity=1, size=160 * MIB)
    spare, image = large(AT)
    volume.configure(spare1=spare)
    volume.start().run("create")
    with volume.attach_sparse().connect() as client:
        assert write_across(volume, client) == 0
    if how == "takeover":
        volume.lose("disk1")
    words = ["disk1"] if how == "move" else []
    error = volume.run("rebuild", *words, "spare1", expect=FAILED)["error"]
    assert read(image, AT, len(EDIT)) == EDIT
    volume.site.ok(*error.rsplit("run gpuraid ", 1)[1].split())
    assert volume.run("scrub")["damaged_blocks"] == 0


def test_the_sync_of_an_export_stops_at_data_on_its_sampled_parity(site, large):
    parity, image = large(AT)
    data = blank(site.folder / "data", 150 * MIB)
    array = Exported(site, sizes=(), parity=0, data1=data, parity1=parity, export="yes")
    array.start().run("create")
    error = array.run("sync", expect=FAILED)["error"]
    assert read(image, AT, len(EDIT)) == EDIT
    site.run(*error.rsplit("run gpuraid ", 1)[1].split())
    array.run("sync")
