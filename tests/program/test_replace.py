"""replace: a member moves to a new disk, and the old one serves until the copy is whole."""

import os
import shutil

import pytest

from arrays import BLOCK, counted, noise
from disks import command
from harness import DEGRADED, FAILED, KIB, MIB, OK, UNSYNCED, digest, patch, wait_until
from test_changed_keys import assert_waits, member_of, rekey
from volumes import CHUNK, Exported, Volume, assert_same, blank

SLOW = "300K"


def begin(array, *words):
    """Leaves the daemon in the middle of the copy."""
    array.configure(rate_limit=SLOW)
    array.site.ok("reload")
    array.run("replace", *words, "--background")
    array.wait_for_progress(0.1)


def speed_up(array):
    array.configure(rate_limit=None)
    array.site.ok("reload")
    array.wait_for_job()


@pytest.mark.parametrize("member, parity, meta", [
    ("data2", 2, False), ("parity2", 2, False), ("parity1", 1, False), ("parity1", 1, True)])
def test_without_a_daemon(new_array, site, member, parity, meta):
    keys = {"meta1": site.folder / "meta1"} if meta else {}
    array = new_array(sizes=(MIB, MIB + 123, MIB), parity=parity, **keys).protect()
    array.refuses("replace", member, saying=["is on the disk that its key names"])
    old = rekey(array, member)
    if parity == 1 and not meta:
        assert member in array.unwell()  # what is absent may have newer labels
        array[member].touch()
    assert_waits(array, member, old)
    array.edit("data1", 3)
    with array.preserving(member):
        array.run("sync")

    with array.preserving("data1", "data3"):
        array.run("replace", member)
    if member == "data2":
        assert digest(array[member]) == digest(old)
    elif not meta:
        site.run("examine", old, expect=FAILED)
    old.unlink()
    array.assert_healthy()
    array.assert_survives(*["data2", "data1"][:parity])


def test_damage_is_restored_and_what_may_be_an_edit_is_kept(array):
    content = array["data1"].read_bytes()
    array.rot("data1", 2, 9)
    old = rekey(array, "data1")
    before = digest(old)
    assert counted(array.run("replace", "data1"), "damaged") == {"data1": 2}
    assert (array["data1"].read_bytes(), digest(old)) == (content, before)
    array.assert_healthy()

    array.edit_unseen("data2", 4)
    old = rekey(array, "data2")
    array.run("replace", "data2", expect=DEGRADED)
    array.run("scrub", "--repair", expect=DEGRADED)
    assert digest(array["data2"]) == digest(old)


def test_a_striped_member_is_read_in_long_requests_and_restored_in_any_column(new_volume, site):
    def reads():
        return site.ok("stats")["arrays"][0]["members"][1]["latency"]["read"]["count"]

    volume = new_volume(data=2, parity=1, size=24 * MIB).serve()
    volume.export.fill()
    volume.rot("disk2", *(chunk * CHUNK // (4 * KIB) + 3 for chunk in range(4)))
    rekey(volume, "disk2", blank(volume.folder / "new", 24 * MIB))
    before = reads()
    volume.run("replace", "disk2")
    assert reads() - before < volume.export.size // 2 // CHUNK, "a request for each chunk"
    volume.assert_healthy()


def test_holes_are_not_copied(new_array):
    array = new_array()
    os.truncate(array["data1"], 64 * MIB)
    array.protect()
    old = rekey(array, "data1")
    report = array.run("replace", "data1")
    assert report["read_bytes"] == report["written_bytes"] == MIB
    assert digest(array["data1"]) == digest(old)


def test_refusals_write_nothing(array, site):
    stranger = site.image("stranger", MIB)
    old = rekey(array, "data1", stranger)
    array.refuses("replace", "data1", saying=["not blank", "--wipe data1"])
    array.refuses("replace", "data1", "data2", saying=["name one member"])
    with array.without("parity2"):
        array.refuses("replace", "data1", "--wipe", "data1", saying=["parity2 is out"])
    rekey(array, "data1", blank(site.folder / "small", 100 * KIB))
    array.refuses("replace", "data1", saying=["needs 1048576"])
    rekey(array, "data1", stranger)
    patch(old, 5, b"an edit")
    array.refuses("replace", "data1", "--wipe", "data1", saying=["differs from the last sync"])
    rekey(array, "data1", old)
    array.run("sync")

    before = digest(rekey(array, "data1", stranger))
    array.run("replace", "data1", "--wipe", "data1")
    assert digest(stranger) == digest(old) == before


def test_a_resume_does_not_take_a_partition_table_for_its_torn_label(volume):
    new = blank(volume.folder / "new", 1024 * MIB)
    rekey(volume, "disk3", new)
    begin(volume, "disk3")
    volume.daemon.kill()
    patch(blank(new, 1024 * MIB), 446, b"a partition table")
    patch(new, 2 * MIB, b"somebody's only copy")
    volume.configure(rate_limit=None)
    assert "--wipe disk3" in volume.run("replace", "disk3", expect=FAILED)["error"]


def test_a_half_copy_that_was_unlisted_is_compared_in_every_row(new_array, site):
    array = new_array().protect()
    array.daemon = site.start_daemon()
    old, new = rekey(array, "data1"), array["data1"]
    begin(array, "data1")
    array.run("cancel")
    array.configure(rate_limit=None)
    rekey(array, "data1", old)
    patch(new, 13 * BLOCK, b"somebody's only copy")
    array.edit("data2", 13)
    array.run("sync")
    rekey(array, "data1", new)
    with array.preserving("data1"):
        assert "--wipe data1" in array.run("replace", "data1", expect=FAILED)["error"]


def test_a_large_disk_is_read_where_the_member_has_no_blocks_too(new_volume, disks):
    volume = new_volume(data=2, parity=1, size=4100 * MIB).start()
    volume.run("create")
    image = blank(volume.folder / "new", 4100 * MIB)
    patch(image, 200 * MIB + 12345, b"somebody's only copy")
    rekey(volume, "disk1", disks.loop(image))
    assert "passed for blank" in volume.run("replace", "disk1", expect=FAILED)["error"]


@pytest.mark.parametrize("member", ["data1", "parity1"])
def test_a_new_disk_that_was_given_other_contents_is_not_resumed_on(new_array, site, member):
    array = new_array(meta1=site.folder / "meta1").protect()
    daemon = site.start_daemon()
    rekey(array, member)
    begin(array, member)
    daemon.kill()
    patch(array[member], 13 * BLOCK, b"somebody's only copy")
    array.configure(rate_limit=None)
    with array.preserving(member):
        daemon = site.start_daemon()
        array.wait_for_job()
        assert "holds more than the copy" in daemon.log
        assert f"--wipe {member}" in array.run("replace", member, expect=FAILED)["error"]
    array.run("replace", member, "--wipe", member)
    array.assert_healthy()


def test_a_half_copy_never_passes_for_the_member(array, site):
    content = array["data1"].read_bytes()
    site.start_daemon()
    old = rekey(array, "data1")
    begin(array, "data1")
    array.run("cancel")
    assert array["data1"].read_bytes()[:BLOCK] == content[:BLOCK]
    assert_waits(array, "data1", old)

    old.unlink()
    assert "replace did not finish" in member_of(array, "data1")["detail"]
    speed_up(array)
    array.run("rebuild", "--wipe", "data1")
    assert array["data1"].read_bytes() == content
    array.assert_healthy()


def test_the_only_data_disk_dies_midway(new_array, site):
    array = new_array(sizes=(MIB,), parity=1).protect()
    daemon = site.start_daemon()
    old = rekey(array, "data1")
    begin(array, "data1")
    daemon.kill()
    original = digest(old)
    old.unlink()
    array.configure(rate_limit=None)
    array.run("rebuild", "--wipe", "data1")
    assert digest(array["data1"]) == original


@pytest.mark.parametrize("member", ["data1", "parity1"])
def test_it_starts_again_after_a_kill_with_no_state_folder(new_array, site, member):
    array = new_array(parity=1).protect()
    daemon = site.start_daemon()
    old = rekey(array, member)
    begin(array, member)
    daemon.kill()
    shutil.rmtree(site.state)
    array.configure(rate_limit=None)
    daemon = site.start_daemon()
    array.wait_for_job()
    assert "resuming the replace" in daemon.log
    old.unlink()
    array.assert_healthy()
    array.assert_survives("data2")


def test_a_volume_moves_to_a_spare_across_a_kill(new_volume):
    volume = new_volume(spares=2).serve()
    volume.export.fill()
    begin(volume, "disk2", "spare2")
    volume.daemon.kill()
    volume.configure(rate_limit=None)
    volume.start().wait_for_job()
    assert [member_of(volume, name)["role"] for name in ("disk2", "spare1", "spare2")] == [
        "none", "spare", "disk"]
    volume.lose("disk2", "disk1", "disk3", "spare1")
    volume.export.assert_intact()


@pytest.mark.parametrize("pulled", [("disk1", "disk2"), ("disk1", "disk3"), ()])
def test_a_volume_survives_m_losses_during_and_after(volume, pulled):
    paths = [volume[name] for name in pulled]
    old = rekey(volume, "disk3", blank(volume.folder / "larger", 7 * MIB))
    assert_waits(volume, "disk3", old)
    with volume.export.in_use():
        begin(volume, "disk3")
        for path in paths:
            path.unlink()
        if pulled:
            volume.wait_for_job()
        speed_up(volume)
    volume.export.assert_intact()

    for path in paths:
        if path != old:
            blank(path)
    if pulled:
        volume.rebuild()
    if "disk2" in pulled:
        volume.run("replace", "disk3")
    assert member_of(volume, "disk3")["path"] == str(volume["disk3"])
    volume.assert_healthy()
    volume.lose("disk4", "disk5")
    volume.status(expect=DEGRADED)
    volume.export.assert_intact()


@pytest.mark.parametrize("member, synced", [("data1", True), ("data2", False), ("parity1", True)])
def test_an_export_is_written_to_meanwhile(unsynced, member, synced):
    array = unsynced
    if synced:
        array.run("sync")
    old = rekey(array, member)
    with array.export["data1"].in_use(), array.export["data2"].in_use():
        begin(array, member)
        speed_up(array)
    old.unlink()
    array.status(expect=OK if synced else UNSYNCED)
    array.run("sync")
    array.assert_healthy()
    array.assert_readable_alone()
    array.lose("data3", "parity2")
    array.status(expect=DEGRADED)
    array.assert_intact()


def test_the_only_parity_of_an_export_moves(new_array, site):
    array = Exported(site, sizes=(), parity=0, **new_array(parity=1, export="yes").section).serve()
    array.run("sync")
    with array.export["data1"].in_use():
        old = rekey(array, "parity1")
        assert_waits(array, "parity1", old)
        array.run("rebuild")
    old.unlink()
    array.lose("data1")
    array.status(expect=DEGRADED)
    array.assert_intact()


def test_between_local_disks_and_servers(new_volume, shelve):
    volume = new_volume(data=2, parity=1, spares=1, lease="3s")
    image = volume["spare1"]
    shelve(volume, ["spare1"])
    uri = volume["spare1"]
    volume.configure(spare1=None)
    volume.serve().export.fill()
    for new in uri, blank(volume.folder / "local"):
        rekey(volume, "disk2", new)
        with volume.export.in_use():
            volume.run("replace", "disk2")
        wait_until(lambda: image.read_bytes()[508 * KIB :].startswith(b"GPURAIDH"), "a heartbeat")
        volume.assert_healthy()
    assert not any(image.read_bytes()[:4096])


def test_a_new_disk_that_fills_up_costs_nothing(array, disks):
    folder = disks.small_filesystem(512 * KIB)
    old = rekey(array, "data1", folder / "new")
    assert "No space left" in array.run("replace", "data1", expect=FAILED)["error"]
    assert_waits(array, "data1", old)
    command("mount", "-o", "remount,size=2M", folder)
    array.run("replace", "data1")
    assert digest(array["data1"]) == digest(old)


def test_devices_that_overlap_or_are_mounted_are_refused(new_array, site, disks):
    image = site.image("image", 2 * MIB)
    array = new_array(data1=disks.loop(image, f"--sizelimit={MIB}")).protect()
    old = rekey(array, "data1", disks.loop(image, "--offset=512"))
    array.refuses("replace", "data1", "--wipe", "data1", saying=[f"overlaps {old}"])
    rekey(array, "data1", old)
    device = disks.blank(4 * MIB)
    command("/sbin/mkfs.ext4", "-qF", "-O", "^has_journal", device)
    rekey(array, "data2", device)
    with disks.mounted(device):
        error = array.run("replace", "data2", "--wipe", "data2", expect=FAILED)["error"]
    assert "is mounted" in error


def test_unreadable_blocks_come_from_parity(new_array, site, disks):
    array = new_array()
    content = array["data1"].read_bytes()
    failing = disks.faulty(array["data1"])
    array.configure(data1=failing.path)
    array.protect()
    rekey(array, "data1", site.folder / "new")
    with failing.failing("pread", 5 * BLOCK, 7 * BLOCK):
        array.run("replace", "data1")
    assert array["data1"].read_bytes() == content
    array.assert_healthy()


def test_under_a_mounted_filesystem(new_array, site, disks):
    old, new = disks.blank(8 * MIB), disks.blank(9 * MIB)
    command("/sbin/mkfs.ext4", "-qF", old)
    array = new_array(sizes=(MIB, MIB, MIB), export="yes", data1=old)
    array = Exported(site, sizes=(), parity=0, **array.section).serve()
    array.run("sync")
    files = {}

    def write(folder, name):
        files[name] = noise(300 * KIB, name)
        with open(folder / name, "wb") as file:
            file.write(files[name])
            file.flush()
            os.fsync(file.fileno())

    def assert_files(folder):
        for name, content in files.items():
            assert_same((folder / name).read_bytes(), content)

    with disks.attached(array.export["data1"].uri) as device:
        with disks.mounted(device) as folder:
            write(folder, "before")
            rekey(array, "data1", new)
            write(folder, "waiting")
            begin(array, "data1")
            with array.without("data2", "parity1"):
                write(folder, "degraded")
                array.wait_for_job()
                array.export["data2"].assert_intact()
            speed_up(array)
            array.rebuild()
            begin(array, "data1", "--wipe", "data1")
            write(folder, "during")
            speed_up(array)
            write(folder, "after")
    assert [command("/sbin/blockdev", "--getro", disk) for disk in (old, new)] == ["0", "0"]
    array.assert_healthy()
    with array.without("data2", "data3"):
        array.status(expect=DEGRADED)
        array.export["data2"].assert_intact()
        array.export["data3"].assert_intact()
    array.stop()
    assert [command("/sbin/blockdev", "--getro", disk) for disk in (old, new)] == ["0", "1"]
    with disks.mounted("-oro", new) as folder:
        assert_files(folder)
    del files["after"]
    with disks.mounted(old) as folder:
        assert_files(folder)
        write(folder, "free")


def test_a_move_reads_the_records_ahead(new_volume, site):
    def reads():
        return site.ok("stats")["arrays"][0]["members"][0]["latency"]["read"]["count"]

    site.write_config(memory="128M")
    volume = new_volume(data=2, parity=1, size=96 * MIB).start()
    volume.run("create")
    with volume.attach_sparse().connect() as client:
        for offset in range(0, 160 * MIB, 256 * KIB):
            client.write(offset, b"x" * 4096)
    rekey(volume, "disk2", blank(volume.folder / "new", 96 * MIB))
    before = reads()
    volume.run("replace", "disk2")
    assert reads() - before < 80, "a request for each step of the move"


def test_it_does_not_fill_the_filesystem_of_sparse_members(site, disks):
    folder = disks.small_filesystem(40 * MIB)
    volume = Volume(site, folder, data=2, parity=1, size=16 * MIB).serve()
    for offset in range(0, 12 * MIB, 2 * MIB):
        volume.export.write(offset, 2 * MIB)
    (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free - 4 * MIB))
    volume.reload(disk1=blank(folder / "new", 16 * MIB))
    assert "could fill it" in volume.run("replace", "disk1", expect=FAILED)["error"]
    volume.export.write(0, 100000)
    volume.reload(disk1=blank(site.folder / "elsewhere", 16 * MIB))
    volume.run("replace", "disk1")
    volume.assert_healthy()
    volume.stop()
