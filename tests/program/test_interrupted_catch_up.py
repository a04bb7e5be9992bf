"""Edits to an exported member whose catch-up has begun, and not ended."""

import contextlib

import pytest

from arrays import BLOCK
from disks import Disks, command
from harness import FAILED, MIB, unprotected, wait_until
from test_direct_edits import EDIT, serve, write_to
from test_failed_edits import serve_on
from test_missed_writes import AT, SIZE, assert_catches_up, begin_catch_up, saved, take_out
from volumes import assert_same, blank


def catch_up_past_the_edit(array):
    """Of a member of twice the usual size."""
    begin_catch_up(array, "40M")
    array.wait_for_progress(0.55)
    array.run("cancel", expect=None)
    array.wait_for_job()


@pytest.mark.parametrize("kind", ["file", "device"])
def test_an_edit_to_a_block_that_it_has_yet_to_reach_is_saved(site, disks, kind):
    array = serve_on(kind, site, disks, SIZE)
    take_out(array)
    array.export["data1"].write(AT + 30000, 100)
    begin_catch_up(array, "100K")
    array.daemon.kill()
    write_to(array["data1"], AT, EDIT)
    array.start()
    assert_catches_up(array, 1)


@pytest.mark.parametrize("kind, how, at", [("device", "stop", 1024), ("file", "kill", 1024),
                                           ("file", "stop", AT)])
def test_an_edit_to_a_block_that_it_has_passed_keeps_the_member_out(site, disks, kind, how, at):
    array = serve_on(kind, site, disks, 2 * SIZE)
    take_out(array)
    catch_up_past_the_edit(array)
    array.stop() if how == "stop" else array.daemon.kill()
    write_to(array["data1"], at, EDIT)
    write_to(array["data1"], at + 5 * BLOCK, EDIT)
    with array.preserving("data1"):
        array.start()
        array.reload(rate_limit=None)
        array.wait_for_job()
        array.run("rebuild", expect=FAILED)
        assert array.unwell()["data1"] in ("failed", "foreign")
        assert "--wipe data1" in str(array.status()["advice"])
        array.export["data1"].write(at, BLOCK)
    array.run("rebuild", "--wipe", "data1")
    assert_same(array["data1"].read_bytes(), array.export["data1"].content)


def test_so_does_an_edit_at_its_ends_before_it_has_got_anywhere(site, disks):
    array = serve_on("device", site, disks, SIZE)
    take_out(array)
    array.export["data1"].write(0, BLOCK)
    begin_catch_up(array, "100K")
    array.daemon.kill()
    write_to(array["data1"], 20 * MIB, EDIT)
    write_to(array["data1"], 21 * MIB, EDIT)
    with array.preserving("data1"):
        assert array.start().unwell() == {"data1": "failed"}
        array.wait_for_job()
        assert "copy what you want" in array.run("rebuild", expect=FAILED).json["error"]
    array.run("rebuild", "--background", "--wipe", "data1")
    wait_until(lambda: array.unwell() == {"data1": "rebuilding"}, "the member to join")
    array.daemon.kill()
    array.start()
    array.reload(rate_limit=None)
    array.wait_for_job()
    array.rebuild()
    assert_same(array["data1"].read_bytes(), array.export["data1"].content)
    assert any(EDIT in contents for contents in saved(site))


@pytest.mark.parametrize("restart", [False, True])
def test_a_write_to_the_device_while_it_is_cancelled_is_not_forgotten(site, disks, restart):
    array = serve_on("device", site, disks, 2 * SIZE)
    take_out(array)
    catch_up_past_the_edit(array)
    write_to(array["data1"], AT, EDIT)
    if restart:
        array.stop()
        array.start()
    array.reload(rate_limit=None)
    array.run("rebuild", expect=None)
    wait_until(lambda: saved(site) or array.unwell() == {"data1": "changed"},
               "a scrub to find the edit")


@pytest.mark.parametrize("kind, how", [("file", "stop"), ("device", "kill")])
def test_with_no_edit_it_goes_on(site, disks, kind, how):
    array = serve_on(kind, site, disks, 2 * SIZE)
    take_out(array)
    array.export["data1"].write(AT, MIB)
    catch_up_past_the_edit(array)
    array.export["data1"].write(1024, 2 * MIB)
    array.stop() if how == "stop" else array.daemon.kill()
    assert array.start().unwell() == {"data1": "rebuilding"}
    assert_catches_up(array, 0)


def test_release_warns_of_a_member_that_is_behind(site, disks):
    array = serve_on("device", site, disks)
    take_out(array)
    array.stop()
    array.configure(export="no")
    assert "data1 is not up to date" in str(array.run("release", "data1").json["warnings"])
    assert not any("up to date" in each for each in
                   array.run("release", "data2", expect=None).json.get("warnings", []))


def test_a_torn_write_at_its_ends_is_no_edit(site, disks):
    """Its data is not flushed ahead of parity there, if the partition table came too late."""
    array = serve_on("file", site, disks, 2 * SIZE)
    take_out(array)
    catch_up_past_the_edit(array)
    export = array.export["data1"]
    old = bytes(export.content[:BLOCK])
    export.write(0, BLOCK)
    array.daemon.kill()
    write_to(array["data1"], BLOCK // 2, old[BLOCK // 2:])
    assert array.start().unwell() == {"data1": "rebuilding"}


def test_a_client_saves_a_block_that_it_has_left_undecided(site, disks):
    array = serve_on("device", site, disks, 2 * SIZE)
    take_out(array)
    with array.stopped():
        write_to(array["data1"], AT, EDIT)
    array.export["data1"].write(AT + MIB, 100)
    catch_up_past_the_edit(array)
    assert EDIT in array["data1"].read_bytes() and not saved(site)
    array.export["data1"].write(AT, BLOCK)
    assert_catches_up(array, 1)


def test_a_write_to_another_member_hides_no_edit_in_the_same_rows(site, disks):
    array = serve(site, data1=disks.loop(site.image("one", SIZE)), data2=site.image("two", SIZE))
    take_out(array)
    begin_catch_up(array, "100K")
    array.export["data2"].write(20 * MIB, 2 * MIB)
    array.stop()
    write_to(array["data1"], 20 * MIB, EDIT)
    write_to(array["data1"], 21 * MIB, EDIT)
    assert array.start().unwell() == {"data1": "failed"}


def test_a_mount_that_was_seen_counts_though_the_ends_do_not_show_it(site, disks):
    image = site.image("one", 2 * SIZE)
    command("/sbin/mkfs.ext4", "-qF", "-E", f"offset={34 * MIB}", image, "4M")
    array = serve(site, data1=disks.loop(image), data2=site.image("two", MIB))
    take_out(array)
    catch_up_past_the_edit(array)
    array.stop()
    with contextlib.ExitStack() as stack:
        own = Disks(stack)
        inner = own.loop(unprotected(array["data1"]), f"--offset={34 * MIB}", "--sizelimit=4M")
        with own.mounted(inner) as folder:
            (folder / "photo").write_bytes(EDIT)
            array.start()
            array.stop()
    with array.preserving("data1"):
        assert array.start().unwell() == {"data1": "failed"}
    array.reload(rate_limit=None)
    array.wait_for_job()
    array.run("rebuild", "--wipe", "data1")
    assert_same(array["data1"].read_bytes(), array.export["data1"].content)


def test_a_client_saves_an_edit_to_a_half_built_disk_that_has_been_away(site, disks):
    array = serve_on("file", site, disks, SIZE)
    take_out(array)
    disk = disks.blank(SIZE)
    (link := site.folder / "link").symlink_to(disk)
    array.reload(data1=link)
    begin_catch_up(array, "4M")
    array.wait_for_progress(0.02)
    with array.stopped():
        link.unlink()
    with array.stopped():
        write_to(disk, AT, EDIT)
        link.symlink_to(disk)
    begin_catch_up(array, "100K")
    array.export["data1"].write(AT, BLOCK)
    assert any(EDIT in contents for contents in saved(site))


def begin_wipe_of_a_file(site, disks):
    array = serve_on("file", site, disks, SIZE)
    take_out(array)
    array.reload(data1=site.image("new", SIZE), rate_limit="4M")
    array.run("rebuild", "--background", "--wipe", "data1")
    array.wait_for_progress(0.02)
    return array


def test_a_wipe_of_a_file_goes_on_after_a_stop(site, disks):
    array = begin_wipe_of_a_file(site, disks)
    array.stop()
    array.start()
    assert_catches_up(array, 0)


def test_a_needless_wipe_goes_on_after_a_kill(site, disks):
    array = serve_on("file", site, disks, SIZE)
    take_out(array)
    array.reload(data1=blank(site.folder / "new", SIZE), rate_limit="4M")
    array.run("rebuild", "--background", "--wipe", "data1")
    array.wait_for_progress(0.02)
    array.daemon.kill()
    array.start()
    assert_catches_up(array, 0)


@pytest.mark.parametrize("how", ["running", "cancelled", "away"])
def test_another_must_be_asked_for_again(site, disks, how):
    array = begin_wipe_of_a_file(site, disks)
    if how == "cancelled":
        array.run("cancel", expect=None)
        array.wait_for_job()
    array.daemon.kill()
    if how == "away":
        hidden = array["data1"].rename(site.folder / "hidden")
        array.start()
        array.stop()
        hidden.rename(array["data1"])
    write_to(array["data1"], AT, EDIT)
    array.start()
    array.reload(rate_limit=None)
    array.wait_for_job()
    assert array.unwell() == {"data1": "failed"}
    assert "--wipe data1" in array.run("rebuild", expect=FAILED).json["error"]
    array.export["data1"].write(AT, BLOCK)
    assert EDIT in array["data1"].read_bytes()
    array.run("rebuild", "--wipe", "data1")
    assert_catches_up(array, 0)


def begin_and_cancel_a_rebuild(array, target):
    take_out(array)
    array.reload(data1=target)
    begin_catch_up(array, "100K")
    array.run("cancel", expect=None)
    array.wait_for_job()


@pytest.mark.parametrize("kind", ["file", "device"])
def test_wipe_saves_an_edit_to_a_half_built_disk(site, disks, kind):
    array = serve_on("file", site, disks, SIZE)
    begin_and_cancel_a_rebuild(
        array, blank(site.folder / "new", SIZE) if kind == "file" else disks.blank(SIZE))
    with array.stopped():
        write_to(array["data1"], AT, EDIT)
    array.reload(rate_limit=None)
    array.run("rebuild", "--wipe", "data1", expect=None)
    assert_catches_up(array, 1)


def test_a_rebuild_that_is_refused_lifts_no_guard(site, disks):
    array = serve(site, 2, data1=site.image("one", SIZE), data2=site.image("two", MIB))
    begin_and_cancel_a_rebuild(array, disks.blank(SIZE))
    array.run("fail", "data2", expect=None)
    array.reload(data2=site.image("stranger", MIB))
    write_to(array["data1"], AT, EDIT)
    array.run("rebuild", "data2", "--wipe", "data1", expect=FAILED)
    array.export["data1"].write(AT, BLOCK)
    assert EDIT in array["data1"].read_bytes()


def test_no_save_spares_the_clients_too(site, disks):
    array = serve_on("file", site, disks, SIZE)
    begin_and_cancel_a_rebuild(array, disks.blank(SIZE))
    with array.stopped():
        write_to(array["data1"], AT, EDIT)
    array.run("rebuild", "--background", "--wipe", "data1", "--no-save")
    array.export["data1"].write(AT, BLOCK)
    assert_catches_up(array, 0)
