"""What a catch-up saves of the blocks that clients wrote while an exported member was out."""

import pytest

from arrays import BLOCK
from harness import MIB, wait_until
from test_direct_edits import EDIT, serve, write_to
from test_failed_edits import serve_on
from volumes import assert_same, blank
from wire import ENOSPC, WRITE

SIZE, AT = 40 * MIB, 35 * MIB  # which is clear of both ends


def saved(site):
    return [path.read_bytes() for path in site.state.glob("*/saved/*") if path.is_file()]


def take_out(array):
    array.run("fail", "data1", expect=None)
    array.wait_for_job()


def begin_catch_up(array, rate):
    array.reload(rate_limit=rate)
    array.run("rebuild", "--background")
    wait_until(lambda: array.unwell() == {"data1": "rebuilding"}, "the member to join")


def assert_catches_up(array, edits):
    array.reload(rate_limit=None)
    array.wait_for_job()
    array.rebuild()
    assert_same(array["data1"].read_bytes(), array.export["data1"].content)
    assert [EDIT in contents for contents in saved(array.site)] == [True] * edits


@pytest.mark.parametrize("edited", [True, False])
@pytest.mark.parametrize("writes", ["one", "three", "the same bytes first"])
def test_a_missed_write_explains_only_the_bytes_that_it_replaced(site, disks, writes, edited):
    array = serve_on("device", site, disks, SIZE)
    export = array.export["data1"]
    take_out(array)
    if writes == "the same bytes first":
        with export.connect() as client:
            client.write(AT, bytes(export.content[AT : AT + BLOCK]))
    for _ in range(3 if writes == "three" else 1):
        export.write(AT + 30000, 100)
    with array.stopped():
        if edited:
            write_to(array["data1"], AT, EDIT)
    assert_catches_up(array, edited)


@pytest.mark.parametrize("length", [4096, BLOCK])
def test_a_write_ahead_of_the_catch_up_saves_an_edit_too(site, disks, length):
    array = serve_on("device", site, disks, SIZE)
    take_out(array)
    array.export["data1"].write(AT + 30000, 100)
    with array.stopped():
        write_to(array["data1"], AT, EDIT)
    begin_catch_up(array, "100K")
    array.export["data1"].write(AT, length)
    assert_catches_up(array, 1)


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("restorable", [True, False])
def test_a_whole_block_replaces_an_edit_only_once_that_is_saved(site, disks, restorable, room):
    array = serve_on("device", site, disks, SIZE)
    export = array.export["data1"]
    take_out(array)
    export.write(AT, BLOCK)
    with array.stopped():
        write_to(array["data1"], AT, EDIT)
        if not room:
            site.write_config(state_dir=blank(site.folder / "no folder"))
    if not restorable:
        write_to(array["parity1"], array.data_offset("parity1") + AT, b"rot" * 10)
    begin_catch_up(array, "100K")
    if room:
        export.write(AT, BLOCK)
        assert_catches_up(array, 1)
        return
    with export.connect() as client:
        for _ in range(2):
            assert client.command(WRITE, AT, BLOCK, data=bytes(BLOCK)) == ENOSPC
    assert EDIT in array["data1"].read_bytes()


@pytest.mark.parametrize("first", ["a part of it", "its neighbour", "the catch-up"])
def test_an_edit_that_cannot_be_restored_is_saved_whatever_meets_it_first(site, disks, first):
    array = serve(site, data1=disks.loop(site.image("one", SIZE)), data2=site.image("two", SIZE))
    export = array.export["data1"]
    take_out(array)
    export.write(AT, BLOCK)
    with array.stopped():
        write_to(array["data1"], AT, EDIT)
    write_to(array["parity1"], array.data_offset("parity1") + AT, b"rot" * 10)
    if first == "the catch-up":
        array.run("rebuild", expect=None)
    else:
        begin_catch_up(array, "100K")
        with array.export["data1" if first == "a part of it" else "data2"].connect() as client:
            client.command(WRITE, AT, 4096, data=bytes(4096))
    export.write(AT, BLOCK)
    assert any(EDIT in contents for contents in saved(site))


def test_a_block_that_was_written_just_before_the_member_left_is_not_saved(site, disks):
    array = serve_on("file", site, disks, SIZE)
    array.export["data1"].write(AT, 4 * BLOCK)
    take_out(array)
    array.export["data1"].write(AT, 4 * BLOCK)
    assert_catches_up(array, 0)


@pytest.mark.parametrize("kind", ["file", "device"])
def test_an_undecided_block_that_is_written_while_out_is_saved(site, disks, kind):
    one = site.image("one", SIZE)
    array = serve(site, 2, data1=one if kind == "file" else disks.loop(one),
                  data2=site.image("two", MIB))
    array.daemon.kill()
    array.start().export["data1"].write(AT - MIB, 100)
    write_to(array["data1"], AT, EDIT)
    array.run("scrub", expect=None)
    assert array.unwell() == {"data1": "changed"}
    take_out(array)
    for _ in range(2):
        array.export["data1"].write(AT + 30000, 100)
    array.run("rebuild", expect=None)
    assert any(EDIT in contents for contents in saved(site))


@pytest.mark.parametrize("restored_by", ["a client", "the catch-up"])
def test_a_second_absence_saves_nothing_that_the_first_has_left(site, disks, restored_by):
    array = serve_on("device", site, disks, 2 * SIZE)
    export = array.export["data1"]
    take_out(array)
    export.write(AT, MIB)
    if restored_by == "a client":
        begin_catch_up(array, "100K")
        export.write(AT, MIB)
    else:
        begin_catch_up(array, "40M")
        array.wait_for_progress(0.55)
    array.run("cancel", expect=None)
    array.wait_for_job()
    take_out(array)
    for _ in range(2):
        export.write(AT, MIB)
    assert_catches_up(array, 0)


@pytest.mark.parametrize("kind", ["file", "device"])
def test_nor_does_a_half_built_disk_that_goes_and_returns(site, disks, kind):
    array = serve_on("file", site, disks, SIZE)
    take_out(array)
    disk = disks.blank(SIZE) if kind == "device" else blank(site.folder / "new", SIZE)
    (link := site.folder / "link").symlink_to(disk)
    array.reload(data1=link)
    begin_catch_up(array, "1M")
    array.wait_for_progress(0.02)
    array.export["data1"].write(AT, MIB)
    with array.stopped():
        link.unlink()
    array.export["data1"].write(AT, MIB)
    with array.stopped():
        link.symlink_to(disk)
    assert_catches_up(array, 0)
