"""An exported data member that is failed, and then written to directly."""

import pytest

from arrays import noise
from harness import FAILED, MIB
from on_disk import MISSED_AFTER, entry_offset, label_field, set_label_field
from test_direct_edits import EDIT, serve, write_to
from volumes import Export, Exported, assert_same


def serve_on(kind, site, disks, size=MIB):
    one = site.image("one", size)
    return serve(site, data1=one if kind == "file" else disks.loop(one),
                 data2=site.image("two", MIB))


@pytest.mark.parametrize("missed_writes", [True, False])
def test_a_member_that_was_out_and_is_overwritten_keeps_no_export_off(site, disks, missed_writes):
    array = serve_on("device", site, disks)
    if missed_writes:
        array.run("fail", "data1", expect=None)
        array.export["data1"].write(0, 512)
    with array.stopped():
        if not missed_writes:
            array.run("fail", "data1", expect=None)
        write_to(array["data1"], 0, other := noise(array.export["data1"].size, "other"))
    array.assert_intact()
    assert array.unwell() == {"data1": "foreign"}
    array.run("sync", "--changed", "data1", expect=FAILED)
    array.run("rebuild", expect=FAILED)
    assert array["data1"].read_bytes() == other
    array.run("rebuild", "--wipe", "data1")
    array.assert_readable_alone()


def test_an_untouched_file_that_was_failed_with_no_daemon_needs_no_wipe(site):
    array = serve(site, data1=site.image("one", MIB), data2=site.image("two", MIB))
    with array.stopped():
        array.run("fail", "data1", expect=None)
    array.export["data1"].fill()
    array.run("rebuild", "data1")
    array.assert_readable_alone()


@pytest.mark.parametrize("kind", ["file", "device"])
def test_an_untouched_member_that_was_failed_with_no_daemon_needs_no_wipe(site, disks, kind):
    array = serve_on(kind, site, disks)
    with array.stopped():
        array.run("fail", "data1", expect=None)
    array.export["data1"].fill()
    array.run("rebuild", "data1")
    array.assert_readable_alone()


@pytest.mark.parametrize("kind", ["file", "device"])
@pytest.mark.parametrize("failed", ["served", "with no daemon", "at an unknown time"])
def test_an_edit_far_from_the_ends_of_a_failed_member_is_not_destroyed(site, disks, kind, failed):
    array = serve_on(kind, site, disks, 40 * MIB)
    if failed == "served":
        array.run("fail", "data1", expect=None)
    with array.stopped():
        if failed != "served":
            array.run("fail", "data1", expect=None)
        if failed == "at an unknown time":
            set_label_field(array["parity1"], entry_offset(array["parity1"], 0) + MISSED_AFTER, 0)
        write_to(array["data1"], 35 * MIB, EDIT)
    array.run("rebuild", expect=None)
    saved = [path.read_bytes() for path in site.state.rglob("*") if path.is_file()]
    assert any(EDIT in kept for kept in (array["data1"].read_bytes(), *saved))
    assert EDIT in array["data1"].read_bytes() or failed != "with no daemon"
    array.assert_intact()


@pytest.mark.parametrize("kind", ["file", "device"])
@pytest.mark.parametrize("out", ["absent", "failed"])
def test_a_member_that_is_out_at_the_first_export_catches_up_unsaved(site, disks, kind, out):
    one = site.image("one", 40 * MIB)
    (link := site.folder / "link").symlink_to(disk := one if kind == "file" else disks.loop(one))
    array = Exported(site, sizes=(), parity=0, data1=link, parity1=site.folder / "parity").protect()
    export = Export(site, "a/data1", link.read_bytes())
    array.run("fail", "data1", expect=None) if out == "failed" else link.unlink()
    array.configure(export="yes")
    array.start().stop()
    array.start()
    export.write(35 * MIB, MIB)
    if out == "absent":
        link.symlink_to(disk)
    array.rebuild()
    assert_same(link.read_bytes(), export.content)
    assert not list(site.state.glob("*/saved/*"))


@pytest.mark.parametrize("out", ["absent", "failed"])
@pytest.mark.parametrize("last_job", ["first sync", "grow"])
def test_rows_that_an_offline_job_has_recorded_are_no_missed_writes(site, disks, out, last_job):
    (link := site.folder / "link").symlink_to(disk := disks.loop(site.image("one", 40 * MIB)))
    array = Exported(site, sizes=(), parity=0, data1=link, data2=site.image("two", MIB),
                     parity1=site.folder / "parity").protect()
    if last_job == "grow":
        write_to(array["data2"], 0, b"new")
        array.run("sync")
        array.configure(parity2=site.folder / "parity2")
        array.run("grow")
    array.run("fail", "data1", expect=None) if out == "failed" else link.unlink()
    array.configure(export="yes")
    array.start()
    write_to(disk, 35 * MIB, EDIT)
    if out == "absent":
        link.symlink_to(disk)
    array.run("rebuild", expect=None)
    array.wait_for_job()
    assert array.unwell() == {"data1": "changed"} and EDIT in disk.read_bytes()


def test_the_label_promises_no_transaction_of_a_half_built_disk(exported):
    """Or 0.1.0 would resume the rebuild as a catch-up."""
    exported.export["data1"].write(0, 512)
    exported.lose("data1")
    exported.reload(rate_limit="100K")
    exported.run("rebuild", "--background")
    exported.wait_for_progress(0.01)
    exported.stop()
    parity = exported["parity1"]
    assert label_field(parity, entry_offset(parity, 0) + MISSED_AFTER) == 0
