"""A member's key names a new disk: until `replace`, it stays on the old one where that is safe."""

import os
import shutil

import pytest

from arrays import noise
from disks import command
from harness import DEGRADED, FAILED, MIB, OK, USAGE, digest, digests, patch, unprotected
from harness import wait_until
from volumes import Exported, assert_same, blank


def rekey(array, member, new=None):
    """Points the key at a new path, and returns the old one."""
    old = array[member]
    array.configure(**{member: new or old.with_name(f"{old.name}.new")})
    if getattr(array, "daemon", None):
        array.site.ok("reload")
    return old


def member_of(array, name):
    return next(member for member in array.status()["members"] if member["name"] == name)


def assert_waits(array, member, old):
    status, seen = array.status(expect=OK), member_of(array, member)
    assert (seen["path"], seen["detail"]) == (str(old), f"waits to move to {array[member]}")
    assert f"gpuraid replace {array.name} {member}" in status["advice"]


def test_another_disk_at_the_last_path_is_not_taken(array):
    old = rekey(array, "data1")
    shutil.copy(old, f"{old}.copy")
    os.rename(f"{old}.copy", old)
    array.refuses("replace", "data1", saying=["data1 is out"])


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_copy_of_an_array_never_reaches_the_original(volume, reloaded):
    originals = [volume[name] for name in volume.disks]
    copies = {name: volume.folder / f"copy.{name}" for name in volume.disks}
    volume.stop()
    for name in volume.disks[1:]:
        shutil.copy(volume[name], copies[name])
    blank(copies["disk1"])
    if reloaded:
        volume.start().reload(**copies)
    else:
        volume.configure(**copies)
    before = digests(originals)
    assert "disk1 is out" in volume.run("replace", "disk1", expect=FAILED)["error"]
    if not reloaded:
        volume.start()
    volume.export.scribble()
    volume.stop()
    volume.start().rebuild()
    volume.assert_healthy()
    assert digests(originals) == before


def test_a_copy_that_has_been_written_to_does_not_reach_the_original_either(new_array):
    array = new_array(sizes=(MIB, MIB)).protect()
    originals = {key: array[key] for key in array.data + array.parity}
    array.configure(**{key: path.with_name(f"copy.{key}") for key, path in originals.items()})
    for key in array.parity:
        shutil.copy2(originals[key], array[key])
    array.run("rebuild", "data2", expect=DEGRADED)
    array.refuses("replace", "data1", saying=["data1 is out"])


def test_a_copy_whose_labels_name_an_original_does_not_reach_it(new_array):
    """A data file's last path stays in the labels until its copy has been compared."""
    array = new_array(sizes=(MIB, MIB)).protect()
    originals = {key: array[key] for key in array.data + array.parity}
    array.configure(**{key: path.with_name(f"copy.{key}") for key, path in originals.items()})
    for key in originals:
        shutil.copy2(originals[key], array[key])
    array.run("fail", "parity2")
    array.lose("data1", "data2")
    assert array.unwell().keys() == {"data1", "data2", "parity2"}


def test_a_copy_of_only_the_meta_file_does_not_reach_the_original(new_array, site):
    array = new_array(sizes=(MIB,), parity=1, meta1=site.folder / "meta1").protect()
    shutil.copy(array["meta1"], site.folder / "copy.meta1")
    array.configure(**{key: site.folder / f"copy.{key}" for key in ("data1", "parity1", "meta1")})
    assert array.unwell().keys() == {"data1", "parity1"}


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_volume_stays_on_the_old_disk_across_restarts(volume, reloaded):
    old = volume["disk3"]
    volume.configure(disk3=volume.folder / "new")
    if reloaded:
        volume.site.ok("reload")
    volume.daemon.kill()
    assert_waits(volume.start(), "disk3", old)
    volume.export.scribble(seed=1)
    with volume.stopped():
        blank(volume["disk3"])
    assert_waits(volume, "disk3", old)
    with volume.preserving("disk3"):
        volume.export.scribble(seed=2)
        volume.assert_healthy()
    volume.run("replace", "disk3")
    volume.lose("disk1", "disk2")
    volume.status(expect=DEGRADED)
    volume.export.assert_intact()


@pytest.mark.parametrize("member", ["data1", "parity1"])
def test_an_export_stays_on_the_old_disk_across_a_restart(new_array, site, member):
    array = Exported(site, sizes=(), parity=0, **new_array(parity=1, export="yes").section).serve()
    array.run("sync")
    old = rekey(array, member, blank(site.folder / "new", array[member].stat().st_size))
    array.export["data1"].scribble()
    array.daemon.kill()
    assert_waits(array.start(), member, old)
    array.export["data1"].scribble(seed=1)
    array.run("replace", member)
    old.unlink()
    array.lose("data2")
    array.status(expect=DEGRADED)
    array.assert_intact()


def test_an_old_disk_that_is_late_at_a_boot_catches_up(volume):
    old = volume["disk3"]
    with volume.stopped():
        away = old.rename(volume.folder / "away")
        volume.configure(disk3=blank(volume.folder / "new"))
    volume.export.scribble()
    away.rename(old)
    wait_until(lambda: "all members are in again" in volume.daemon.log, "its return, unasked")
    volume.wait_until_healthy()
    assert_waits(volume, "disk3", old)
    volume.assert_healthy()


@pytest.mark.parametrize("cause", ["dead", "failed", "forgotten"])
def test_a_volume_is_rebuilt_after_a_restart_if_the_old_disk_is(volume, site, cause):
    old = volume["disk3"]
    if cause == "failed":
        volume.run("fail", "disk3")
    with volume.stopped():
        volume.configure(disk3=blank(volume.folder / "new"))
        if cause == "dead":
            blank(old)
        elif cause == "forgotten":
            shutil.rmtree(site.state)
        before = digest(old)
    volume.export.scribble()
    volume.rebuild()
    assert (member_of(volume, "disk3")["path"], digest(old)) == (str(volume["disk3"]), before)
    volume.assert_healthy()


def test_a_data_file_that_was_edited_is_rebuilt_as_it_was_synced(array):
    synced = digest(array["data1"])
    array.edit("data1", 3)
    old = rekey(array, "data1")
    edited = digest(old)
    assert "data1" in array.unwell()
    array.run("rebuild")
    assert (digest(array["data1"]), digest(old)) == (synced, edited)


def test_an_exported_file_that_was_edited_is_rebuilt_as_it_was_served(exported):
    array, old = exported, exported["data1"]
    with array.stopped():
        array.edit("data1", 3)
        edited = digest(old)
        array.configure(data1=old.with_name("new"))
    array.rebuild()
    array.assert_intact()
    assert digest(old) == edited


@pytest.mark.parametrize("member", ["data1", "parity2"])
def test_an_old_disk_that_has_been_formatted_is_left_alone(new_array, site, disks, member):
    array = new_array(sizes=(8 * MIB, 8 * MIB), meta2=site.folder / "meta2")
    array.configure(data1=disks.loop(array["data1"]), parity2=disks.blank(8 * MIB))
    old = rekey(array.protect(), member, disks.blank(8 * MIB))
    command("/sbin/blockdev", "--setrw", old)
    command("/sbin/mkfs.ext4", "-qF", "-E", "nodiscard", old)
    formatted = digest(old)
    assert member in array.unwell()
    array.run("rebuild")
    array.assert_healthy()
    assert digest(old) == formatted


def test_a_sync_can_take_in_the_other_data_disk_that_a_key_names(array, site):
    old = rekey(array, "data1", site.image("other", MIB))
    array.run("sync", "--changed", "data1")
    old.unlink()
    array.assert_survives("data1")


def test_a_reload_that_leaves_clients_no_member_is_refused(new_volume, site):
    volume = new_volume(data=2, parity=1).serve()
    volume.export.fill()
    old = {key: volume[key] for key in volume.disks}
    new = {key: blank(volume.folder / f"larger.{key}", 7 * MIB) for key in old}
    with volume.export.in_use():
        volume.configure(**new)
        assert "one at a time" in site.run("reload", expect=USAGE)["error"]
        for key, path in old.items():
            new[key].unlink()
            new[key].symlink_to(path)
        site.ok("reload")
    volume.assert_healthy()


@pytest.mark.parametrize("served", ["no", "yes"])
def test_the_only_parity_moves_after_a_retire(new_array, site, served):
    array = new_array(parity=1, export=served).protect()
    array.run("retire", "data1")
    array.data.remove("data1")
    array.configure(data1=None)
    array.daemon = site.start_daemon()
    old = rekey(array, "parity1", blank(site.folder / "larger", 8 * MIB))
    array.daemon.stop()
    array.daemon = site.start_daemon()
    assert_waits(array, "parity1", old)
    array.run("replace", "parity1")
    array.daemon.stop()
    array.assert_survives("data2")


def test_a_spare_that_took_over_moves_while_the_dead_disk_is_absent(new_volume):
    volume = new_volume(spares=1, spare_delay="0s").serve()
    volume.export.fill()
    volume.lose("disk1")
    volume.wait_until_healthy()
    old = rekey(volume, "spare1", blank(volume.folder / "larger", 7 * MIB))
    assert member_of(volume, "spare1")["path"] == str(old)
    volume.run("replace", "spare1")
    old.unlink()
    volume.lose("disk2", "disk3")
    volume.export.assert_intact()


def test_a_sync_that_names_a_member_takes_the_disk_at_its_key(array, site):
    old = rekey(array, "data2", blank(site.folder / "empty", array["data2"].stat().st_size))
    assert_waits(array, "data2", old)
    array.run("sync", "--changed", "data2")
    assert member_of(array, "data2")["path"] == str(array["data2"])
    array.assert_survives("data2")


def test_after_a_crash_a_former_parity_beside_a_meta_file_is_left_alone(new_array, site):
    array = new_array(parity=2, export="yes", meta1=site.folder / "meta1")
    array = Exported(site, sizes=(), parity=0, **array.section).serve()
    array.run("sync")
    old = rekey(array, "parity1")
    array.export["data1"].scribble()
    array.daemon.kill()
    patch(old, 0, other := noise(old.stat().st_size, "reformatted"))
    array.start().export["data1"].scribble(seed=1)
    array.assert_intact()
    assert_same(old.read_bytes(), other)


def test_with_the_only_parity_and_a_data_key_changed_the_old_path_is_advised(new_array, site):
    array = new_array(parity=1).protect()
    old = rekey(array, "parity1", blank(site.folder / "larger", 8 * MIB))
    rekey(array, "data1")
    assert "old paths back" in array.status(expect=FAILED)["advice"]
    array.refuses("rebuild", saying=["old path back"])
    rekey(array, "parity1", old)
    array.run("rebuild")
    array.assert_healthy()


@pytest.mark.parametrize("member", ["data1", "parity1"])
@pytest.mark.parametrize("when", ["served", "reloaded", "cancelled"])
def test_a_late_old_disk_with_no_label_is_left_alone(site, disks, member, when):
    devices = {key: disks.loop(site.image(key, 8 * MIB)) for key in ("data1", "data2")}
    devices["parity1"] = disks.blank(8 * MIB)
    old, link = devices[member], site.folder / "by-id"
    link.symlink_to(old)
    array = Exported(site, sizes=(), parity=0, export="yes", meta1=site.folder / "meta1",
                     parity2=site.folder / "parity2", **{**devices, member: link})
    array.serve().run("sync")
    rekey(array, member, disks.blank(8 * MIB))
    if when == "cancelled":
        array.reload(rate_limit="1M")
        array.run("replace", member, "--background")
        array.wait_for_progress(0.1)
        array.run("cancel")
        array.reload(rate_limit=None)
    with array.stopped():
        link.unlink()
    array.export["data1"].scribble()
    command("/sbin/mkfs.ext4", "-qF", "-O", "^has_journal", "-E", "nodiscard", unprotected(old))
    formatted = digest(old)
    link.symlink_to(old)
    if when == "reloaded":
        rekey(array, member, disks.blank(8 * MIB))
    assert member_of(array, member)["path"] == str(array[member])
    if when == "cancelled":
        array.run("rebuild", "--wipe", member)
    array.rebuild()
    array.assert_intact()
    assert digest(old) == formatted


def test_a_late_disk_under_a_new_name_is_found_beside_a_blank_spare(volume):
    with volume.stopped():
        volume.configure(spare1=blank(volume.folder / "spare"), **{
            name: volume[name].rename(volume.folder / f"by-id.{name}") for name in volume.disks})
        away = volume["disk2"].rename(volume.folder / "away")
    away.rename(volume["disk2"])
    wait_until(lambda: "all members are in again" in volume.daemon.log, "its return, unasked")
    volume.export.assert_intact()


def test_an_old_disk_that_drops_out_is_not_rebuilt_without_a_word(exported, site):
    old = rekey(exported, "data1", blank(site.folder / "new", 2 * MIB))
    away = old.rename(old.with_name("away"))
    wait_until(lambda: "data1" in exported.unwell(), "it to be out")
    away.rename(old)
    assert "put its path back" in exported.status()["advice"]
    rekey(exported, "data1", old)
    exported.wait_until_healthy()


def test_a_disk_that_has_been_replaced_is_not_advised_when_the_new_one_goes(exported):
    rekey(exported, "data1", new := blank(exported.site.folder / "new", 2 * MIB))
    exported.run("replace", "data1")
    new.unlink()
    wait_until(lambda: "data1" in exported.unwell(), "the loss")
    advice = exported.status()["advice"]
    assert "data1" in advice and "old disk" not in advice


def test_an_outdated_copy_on_a_device_counts_as_a_loss_until_scrubbed(new_array, site, disks):
    array = new_array(sizes=(40 * MIB, MIB), parity=1, export="yes")
    copy = disks.loop(shutil.copy(array["data1"], site.folder / "copy"))
    array.configure(data1=disks.loop(array["data1"]))
    array = Exported(site, sizes=(), parity=0, **array.section).serve()
    array.run("sync")
    array.export["data1"].write(35 * MIB, 200000)
    array.reload(rate_limit="100K", data1=copy)
    assert array.status()["tolerates"] == 0
    array.reload(rate_limit=None)
    wait_until(lambda: array.status()["tolerates"] == 1, "the scrub")
    array.assert_readable_alone()


@pytest.mark.parametrize("kind", ["file", "device"])
def test_so_does_a_replaced_disk_that_is_listed_again_after_a_crash(new_array, site, disks, kind):
    array = new_array(sizes=(40 * MIB, MIB), parity=1, export="yes")
    if kind == "device":
        array.configure(data1=disks.loop(array["data1"]))
    array = Exported(site, sizes=(), parity=0, **array.section).serve()
    array.run("sync")
    old = array["data1"]
    array.run("fail", "data1", expect=None)
    array.reload(data1=disks.blank(40 * MIB) if kind == "device" else site.folder / "new")
    array.run("rebuild")
    array.export["data1"].write(35 * MIB, 200000)
    array.run("scrub")  # which retires the write
    array.daemon.kill()
    array.configure(rate_limit="100K", data1=old)
    assert array.start().status()["tolerates"] == 0
    array.reload(rate_limit=None)
    wait_until(lambda: array.status()["tolerates"] == 1, "the scrub")
    array.assert_readable_alone()
