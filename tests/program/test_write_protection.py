"""A data disk that parity covers is read-only to everyone else, until it is released."""

import os
import subprocess

import pytest

from arrays import BLOCK, counted, make_ext4, noise, record_events
from disks import command
from harness import DEGRADED, FAILED, MIB, OK, UNSYNCED, USAGE, patch, unprotected, wait_until
from test_helpers import helper
from test_unprotected import metric, summary
from volumes import Export


def is_protected(device):
    return command("blockdev", "--getro", device) == "1"


def is_writable(folder):
    return not os.statvfs(folder).f_flag & os.ST_RDONLY


def write_protect(site, word, links=""):
    assert helper(site, "write-protect", word, env={"DEVLINKS": links}).wait().status == OK


@pytest.fixture
def array(site, new_array, disks):
    """A 2+1 array that is not yet created. data1 holds an ext4, and data2 noise."""
    array = new_array(sizes=(MIB, 2 * MIB), parity=1)
    array.images = {"data1": make_ext4(site.folder / "ext4", 2 * MIB), "data2": array["data2"]}
    patch(array.images["data1"], MIB, noise(MIB))  # in free space, to stay within max_change
    array.configure(**{name: disks.loop(image) for name, image in array.images.items()})
    return array


def test_a_plain_mount_changes_nothing(site, array, disks):
    assert "gpuraid release a" in site.text("create", "a").stdout
    assert not is_protected(array["data1"])
    assert "gpuraid release a" in site.text("sync", "a").stdout
    assert "gpuraid release a" in site.text("status").stdout
    assert metric(site, "member_write_protected", "data1") == [1]
    with array.preserving(), disks.mounted(array["data1"]) as folder:
        assert not is_writable(folder)
        assert subprocess.run(["mount", "-o", "remount,rw", folder], capture_output=True).returncode
        assert summary(array, OK) == ("healthy", 1)
    with pytest.raises(PermissionError), open(array["data2"], "r+b", buffering=0) as device:
        device.write(b"x")


def test_it_covers_partitions(new_array, disks):
    array = new_array(sizes=(MIB, MIB), parity=1)
    whole, *parts = disks.partitioned(3 * MIB, MIB, 2 * MIB)
    other, member, neighbour = disks.partitioned(3 * MIB, MIB, 2 * MIB)
    patch(member, 0, noise(MIB))
    array.configure(data1=whole, data2=member)
    array.protect()
    assert all(map(is_protected, [whole, *parts, member]))
    assert not any(map(is_protected, [other, neighbour]))


def test_release_lasts_until_the_next_sync(site, array, disks):
    array.protect()
    events = record_events(site, "$1:$3")
    assert "one loss" in array.run("release", "data1")["warnings"][0]
    assert "unprotected:data1" in events()
    assert summary(array, UNSYNCED) == ("unsynced", 0)
    assert metric(site, "member_released", "data1") == [1]
    write_protect(site, "all")
    assert (is_protected(array["data1"]), is_protected(array["data2"])) == (False, True)
    with disks.mounted(array["data1"]) as folder:
        (folder / "new").write_bytes(b"new")
        array.run("sync", expect=FAILED)
        assert not is_protected(array["data1"])
        assert "--changed" not in array.status()["advice"]
    assert counted(array.run("sync"), "changed").keys() == {"data1"}
    assert is_protected(array["data1"])
    array.assert_healthy()
    array.swap_out(data1=disks.blank(2 * MIB))
    array.run("rebuild")
    with disks.mounted(array["data1"]) as folder:
        assert (folder / "new").read_bytes() == b"new" and not is_writable(folder)


def test_a_scheduled_sync_ends_a_release(site, array):
    array.protect().run("release", "data2")
    patch(array["data2"], BLOCK, b"edit")
    array.configure(sync_every="1s")
    site.start_daemon()
    wait_until(lambda: array.status()["state"] == "healthy", "the sync")
    assert is_protected(array["data2"])
    assert array["data2"].read_bytes()[BLOCK:][:4] == b"edit"


def test_a_release_does_not_lift_max_change(array):
    array.protect().run("release", "data2")
    patch(array["data2"], 0, noise(2 * MIB - BLOCK, "other"))
    array.refuses("sync", saying=["max_change"])
    assert not is_protected(array["data2"])
    array.run("rebuild", "--wipe", "data2")
    assert is_protected(array["data2"])
    array.assert_healthy()


def test_a_release_speaks_only_for_its_member(array):
    array.protect().run("release", "data1")
    patch(array["data2"], 20 * BLOCK, b"rot")
    assert counted(array.run("sync", expect=DEGRADED), "unknown") == {"data2": 1}


def test_a_repair_writes_and_protects_again(array):
    array.protect()
    with array.preserving("data2"):
        patch(array.images["data2"], 20 * BLOCK, b"rot")
        assert array.run("scrub", "--repair", "data2")["repaired_blocks"] == 1
    assert is_protected(array["data2"])


def test_the_flag_is_never_set_under_a_writer(site, array, disks):
    array.protect()
    with disks.mounted(unprotected(array["data1"])) as folder:
        write_protect(site, "all")
        assert "data1 is not write-protected" in " ".join(array.status()["notes"])
        assert not is_protected(array["data1"])
        command("mount", "-o", "remount,ro", folder)
        array.status()
        assert is_protected(array["data1"])
    claim = os.open(unprotected(array["data2"]), os.O_RDWR | os.O_EXCL)
    array.status()
    os.close(claim)
    assert not is_protected(array["data2"])


def test_it_comes_back_after_a_boot(site, array, disks):
    link = site.folder / "by-id"
    link.symlink_to(array["data1"])
    array.configure(data1=link)
    array.run("create")
    write_protect(site, "all")
    assert not is_protected(link)
    array.run("sync")
    stranger = disks.blank(2 * MIB)
    for config in (site.config.read_text(), "a mistake"):
        site.config.write_text(config)
        write_protect(site, unprotected(link).resolve(), links=f"/dev/other {link}")
        write_protect(site, stranger)
        assert is_protected(link) and not is_protected(stranger)
    # A name such as /dev/sdb may be another disk's by now.
    write_protect(site, unprotected(array["data2"]))
    assert not is_protected(array["data2"])
    site.write_config()
    with array.without("parity1"):
        site.start_daemon()
        wait_until(lambda: is_protected(array["data2"]), "the daemon to protect it")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_exported_disk_has_it_while_it_is_not_served(site, array, end):
    array.configure(export="yes")
    array.run("create")
    daemon = site.start_daemon()
    array.run("sync")
    assert "export = no" in array.run("release", "data2", expect=FAILED)["error"]
    write_protect(site, "all")
    export = Export(site, "a/data2", bytearray(array.images["data2"].read_bytes()))
    export.scribble()
    export.assert_intact()
    getattr(daemon, end)()
    if end == "kill":
        write_protect(site, "all")
    assert is_protected(array["data1"]) and is_protected(array["data2"])
    array.configure(export=None)
    array.run("release", "data2")
    assert array["data2"].read_bytes() == export.content and not is_protected(array["data2"])
    array.configure(export="yes")
    site.start_daemon()
    assert array.status()["exports"] == []
    array.run("sync")
    export.assert_intact()


def test_destroy_and_removal_lift_it(site, array):
    array.protect()
    write_protect(site, "none")
    assert not is_protected(array["data1"]) and not is_protected(array["data2"])
    array.run("destroy", "--uuid", array.status()["uuid"])
    write_protect(site, "all")
    array.status()
    assert not is_protected(array["data1"]) and not is_protected(array["data2"])


def test_destroy_lifts_it_from_disks_that_are_being_served(site, array):
    array.configure(export="yes")
    daemon = site.start_daemon()
    array.protect().run("destroy", "--uuid", array.status()["uuid"])
    daemon.stop()
    assert not is_protected(array["data1"]) and not is_protected(array["data2"])


def test_disks_can_be_released_when_the_parity_is_gone(site, array):
    array.protect().lose("parity1")
    array.run("release", "data1")
    array.status()
    write_protect(site, "all")
    assert (is_protected(array["data1"]), is_protected(array["data2"])) == (False, True)


def test_what_release_refuses(site, array):
    array.protect()
    array.refuses("release", "parity1", saying=["data members"], expect=USAGE)
    site.text("release", "a", expect=USAGE)
    array.swap_out(data2=site.folder / "dead")
    array.refuses("release", "data1", saying=["cost data2 its data", "gpuraid rebuild a"])
    assert is_protected(array["data1"])


def test_known_damage_is_repaired_before_a_release(new_array):
    array = new_array(parity=1)
    array.protect().rot("data2", 3)
    array.run("scrub", expect=DEGRADED)
    array.refuses("release", "data1", saying=["cost data2 its data", "gpuraid scrub a --repair"])


def test_a_release_is_suspended_while_another_disk_is_dead(array):
    array.configure(data2=array.images["data2"])
    array.protect().run("release", "data1")
    with array.without("data2"):
        assert "must not be changed" in array.status()["members"][0]["detail"]
        assert is_protected(array["data1"])
        array.run("release", "data1", expect=FAILED)
    array.status()
    assert not is_protected(array["data1"])


def test_a_strangers_flag_is_left_as_it_is(site, array, disks):
    (link := site.folder / "sdb").symlink_to(array["data2"])
    array.configure(data2=link)
    array.protect()
    link.unlink()
    link.symlink_to(disks.loop(site.image("stranger", 2 * MIB)))
    array.run("sync", expect=FAILED)
    assert not is_protected(link)
    array.configure(data2=disks.blank(3 * MIB))
    command("blockdev", "--setro", array["data2"])
    array.refuses("rebuild", saying=["Read-only"])


def test_a_read_only_partition_does_not_hide_a_writer_on_another(array, disks):
    disk, first, second = disks.partitioned(5 * MIB, MIB, 3 * MIB)
    command("/sbin/mkfs.ext4", "-qF", "-O", "^has_journal", first)
    array.configure(data1=disk)
    with disks.mounted("-oro", first):
        claim = os.open(second, os.O_RDWR | os.O_EXCL)
        array.protect()
        os.close(claim)
        assert not is_protected(disk)
        array.status()
        assert is_protected(disk)


def test_a_scheduled_sync_does_not_cut_off_a_writer(site, array):
    array.protect().run("release", "data2")
    events = record_events(site)
    array.configure(sync_every="1s")
    with open(array["data2"], "r+b", buffering=0) as disk:
        daemon = site.start_daemon()
        wait_until(lambda: os.pwrite(disk.fileno(), b"x", 0) and "is put off" in daemon.log,
                   "the scheduled sync")
    assert not array.status()["sync_blocked"] and set(events()) <= {"unprotected", "job-finished"}


def test_a_daemon_that_may_not_lift_the_flag_says_so(site, array):
    array.configure(export="yes")
    array.protect()
    site.start_daemon(wrapper=["setpriv", "--bounding-set=-sys_admin"])
    assert "CAP_SYS_ADMIN" in array.status(expect=FAILED)["error"]


def test_a_disk_that_is_served_is_not_called_protected(site, array):
    def said():
        status = array.status()
        notes = [note.split(":")[0] for note in status["notes"]]
        return status["members"][0]["write_protected"], notes

    array.configure(export="yes")
    daemon = site.start_daemon()
    assert "except while served" in array.run("create")["notes"][0]
    assert array.run("sync")["notes"][0].startswith("not write-protected while served")
    assert not is_protected(array["data1"])
    assert said() == (False, ["not write-protected while served"])
    assert metric(site, "member_write_protected", "data1") == [0]
    daemon.stop()
    assert is_protected(array["data1"]) and said() == (True, ["write-protected"])


def test_a_disk_is_not_called_protected_during_its_rebuild(site, array):
    array.protect().configure(rate_limit="64K")
    site.start_daemon()
    array.run("rebuild", "--wipe", "data2", "--no-save", "--background")
    wait_until(lambda: not is_protected(array["data2"]), "the rebuild to open its target")
    array.wait_for_progress(0.01)
    assert [m["write_protected"] for m in array.status()["members"]] == [True, False, False]
