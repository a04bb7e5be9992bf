"""Stages each mishap of docs/recovery.md, and runs the page's own commands on it."""

import os
import re
import shutil

import pytest

from arrays import make_ext4, noise
from harness import LOST, MIB, ROOT
from pages import code_blocks, run_line

PAGE = (ROOT / "docs/recovery.md").read_text()
SECTIONS = dict(re.findall(r"^#{2,3} (.+)\n((?:(?!#{2,3} ).*\n)*)", PAGE, re.MULTILINE))


def follow(array, title, saved_id=""):
    """Runs a section's commands, with this array's paths."""
    lines = [line for language, block in code_blocks(SECTIONS[title]) if language == "sh"
             for line in block]
    assert lines, title
    for line in lines:
        line = re.sub(r"/srv/archive/(\w+)", lambda found: str(array[found[1]]), line)
        line = re.sub(r"data\d-\d{8}-\w{8}", saved_id, line)
        run_line(array.site, line.replace("/backup/", f"{array.site.folder}/backup-"))


@pytest.fixture
def archive(new_array):
    array = new_array("archive").protect()
    yield array
    array.assert_healthy()


def lose_two_blocks(array):
    """data1 dies while both other members have edits on rows 3 and 4, which are then synced."""
    array.edit("data2", 3, 4)
    array.edit("data3", 3, 4)
    array.lose("data1")
    array.run("rebuild", expect=LOST)
    array.run("sync", expect=LOST)


@pytest.mark.parametrize("title", ["A data disk died", "A disk is dying"])
def test_a_data_disk_is_replaced(site, archive, title):
    site.start_daemon()
    original = archive["data2"].read_bytes()
    if title == "A disk is dying":
        follow(archive, title)
    archive.lose("data2")
    archive.edit("data1", 3)
    archive.configure(data2=site.folder / "replacement")
    with archive.preserving("data1"):
        follow(archive, "A data disk died")
    assert archive["data2"].read_bytes() == original


def test_the_replacement_is_not_blank(archive):
    with archive.preserving(*archive.data):
        archive.lose("data2")
        make_ext4(archive["data2"], MIB)
        follow(archive, "The replacement is not blank")


def test_a_parity_disk_died(site, archive):
    site.start_daemon()
    archive.lose("parity1")
    archive.configure(parity1=site.folder / "replacement")
    follow(archive, "A parity disk died")


def test_blocks_have_rotted(archive):
    with archive.preserving(*archive.data):
        archive.rot("data1", 2)
        follow(archive, "Blocks have rotted")


def test_a_repair_undid_an_edit(archive):
    archive.edit_unseen("data2", 2)
    with archive.preserving(*archive.data):
        (saved,) = archive.run("scrub", "--repair", "data2")["saved"]
        follow(archive, "A repair undid an edit", saved["id"])


def test_changed_or_damaged(archive):
    archive.edit_unseen("data1", 2)
    with archive.preserving(*archive.data):
        archive.edit_unseen("data2", 2)
        follow(archive, "Changed or damaged")


def test_the_change_is_a_disaster(archive):
    with archive.preserving(*archive.data):
        archive["data2"].write_bytes(noise(MIB))
        follow(archive, "The change is a disaster")


def test_the_change_is_yours(archive):
    os.truncate(archive["data2"], MIB // 2)
    with archive.preserving(*archive.data):
        follow(archive, "The change is yours")


def test_lost_ranges_are_written_anew(site, archive):
    shutil.copy(archive["data1"], site.folder / "backup-data1")
    with archive.preserving("data1"):
        lose_two_blocks(archive)
        line = re.search(r"`(lost: .+?)`", SECTIONS["Writing lost ranges anew"])[1]
        assert line in site.text("status", expect=LOST).stdout
        follow(archive, "Writing lost ranges anew")


def test_a_loss_is_accepted(archive):
    lose_two_blocks(archive)
    follow(archive, "Accepting the loss")


def test_parity_members_disagree(archive):
    old = archive["parity1"].read_bytes()
    archive.edit("data1", 3)
    archive.run("sync")
    archive["parity1"].write_bytes(old)
    with archive.without("parity2"):
        for _ in range(2):
            archive.run("scrub", expect=None)
    archive.refuses("sync", saying=["--wipe"])
    with archive.preserving(*archive.data):
        follow(archive, "Parity members disagree")


def test_lost_ranges_come_back_with_the_disk_that_was_misread(archive):
    with archive.preserving(*archive.data):
        archive.rot("data3", 3)
        archive.lose("data1", "data2")
        archive.run("rebuild", expect=LOST)
        archive.rot("data3", 3)
        follow(archive, "Ranges are lost")


def test_too_many_members_are_missing(site, archive):
    """Their names go, as those of an enclosure's disks do. To move the files would touch them."""
    for member in archive.data:
        (site.folder / member).symlink_to(archive[member])
        archive.swap_out(**{member: site.folder / member})
    with archive.without(*archive.data):
        archive.refuses("rebuild", saying=archive.data)
    follow(archive, "Too many members are missing")


def test_a_partial_copy_of_a_dead_member_helps(archive):
    originals = {member: archive[member].read_bytes() for member in archive.data}
    archive.lose(*archive.data)
    for member, start in (("data1", 0), ("data2", MIB // 2)):
        content = bytearray(originals[member])
        content[start : start + MIB // 4] = bytes(MIB // 4)
        archive[member].write_bytes(content)
    follow(archive, "Using partial copies")
    assert [archive[member].read_bytes() == originals[member] for member in originals] == [True] * 3


def test_all_parity_is_gone(archive):
    archive.lose(*archive.parity)
    follow(archive, "All parity is gone")


def test_the_configuration_is_gone(site, archive):
    site.arrays.clear()
    site.write_config()
    follow(archive, "The configuration is gone")


def test_every_link_within_the_page_has_its_heading():
    anchors = {title.lower().replace(" ", "-") for title in SECTIONS}
    assert set(re.findall(r"\]\(#(.+?)\)", PAGE)) <= anchors
