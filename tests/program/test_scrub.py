"""scrub and repair: finding which block is wrong, mending only that, and listing what is lost."""

import os

import pytest

from arrays import BLOCK, counted, lost_blocks, noise, record_events, rot
from harness import DEGRADED, KIB, LOST, MIB, UNSYNCED, patch, wait_until


def test_scrub_reads_all_data_and_all_parity(array):
    assert array.run("scrub")["read_bytes"] >= 5 * MIB


@pytest.mark.parametrize("member", ["data1", "data3", "parity1", "parity2"])
def test_rot_is_blamed_on_its_member_remembered_and_mended(array, member):
    data, parity = array.digests(*array.data), array.parity_bytes()
    array.rot(member, 0, 15)
    with array.preserving(*array.data):
        report = array.run("scrub", expect=DEGRADED)
    assert (counted(report, "damaged"), report["repaired_blocks"]) == ({member: 2}, 0)
    assert "--repair" in report["advice"]
    status = array.status(expect=DEGRADED)
    assert (status["state"], status["tolerates"]) == ("degraded", 1)
    assert array.unwell() == {member: "damaged"}
    assert counted(array.run("scrub", "--repair"), "repaired") == {member: 2}
    assert array.digests(*array.data) == data and array.parity_bytes() == parity
    assert array.unwell() == {}
    array.assert_healthy()


def test_rot_in_a_last_partial_block_is_mended_without_growing_the_file(new_array):
    array = new_array(sizes=(MIB, 3 * BLOCK + 1001)).protect()
    with array.preserving(*array.data):
        array.rot("data2", 3)
        assert array.run("scrub", "--repair")["repaired_blocks"] == 1


def test_rot_after_a_repair_is_still_damage(array):
    with array.preserving(*array.data):
        for block in (2, 8):
            array.rot("data1", block)
            assert counted(array.run("scrub", "--repair"), "repaired") == {"data1": 1}


def test_scattered_damage_on_every_member_is_mended(array):
    members = array.data + array.parity
    data, parity = array.digests(*array.data), array.parity_bytes()
    for row, member in enumerate(members):
        array.rot(member, row, (row + 1) % len(members))
    assert array.run("scrub", expect=DEGRADED)["damaged_blocks"] == 10
    assert array.status(expect=DEGRADED)["tolerates"] == 0
    assert array.run("scrub", "--repair")["repaired_blocks"] == 10
    assert array.digests(*array.data) == data and array.parity_bytes() == parity
    array.assert_healthy()


@pytest.mark.parametrize("rotten", ["data1", "parity2"])
@pytest.mark.parametrize("row", [5, 11], ids=["same-row", "other-row"])
def test_repair_mends_the_rot_and_keeps_the_edit(array, rotten, row):
    array.edit("data2", 5)
    data, parity = array.digests(*array.data), array.parity_bytes()
    array.rot(rotten, row)
    assert counted(array.run("scrub", "--repair", expect=UNSYNCED), "repaired") == {rotten: 1}
    assert array.digests(*array.data) == data and array.parity_bytes() == parity


def test_naming_a_member_does_not_undo_its_edit(array):
    array.edit("data2", 5)
    with array.preserving(*array.data):
        array.run("scrub", "--repair", "data2", expect=UNSYNCED)


def test_an_unknown_difference_is_undone_only_when_named(array):
    with array.preserving("data2"):
        array.edit_unseen("data2", 4)
        with array.preserving("data2"):
            for named in ([], ["data1"]):
                report = array.run("scrub", "--repair", *named, expect=DEGRADED)
                assert counted(report, "unknown") == {"data2": 1}
        assert array.run("scrub", "--repair", "data2")["repaired_blocks"] == 1
    array.assert_healthy()


def test_scrub_checks_the_others_while_a_member_is_missing(array):
    with array.preserving("data2"), array.without("data1"):
        array.rot("data2", 7)
        assert counted(array.run("scrub", "--repair", expect=DEGRADED), "repaired") == {"data2": 1}
        assert not array["data1"].exists()
    array.assert_healthy()


def labels(array, member):
    return array.site.ok("examine", array[member])["members"][0]["labels"]


@pytest.mark.parametrize("copy", [0, 1])
def test_a_damaged_label_is_repaired_from_its_copy(array, copy):
    for member in array.parity:
        patch(array[member], labels(array, member)[copy]["offset"], noise(4 * KIB))
    assert [label["valid"] for label in labels(array, "parity1")] == [copy != 0, copy != 1]
    array.run("scrub", "--repair")
    for member in array.parity:
        assert [label["valid"] for label in labels(array, member)] == [True, True]
    array.assert_healthy()


def records(array, member):
    """The start and end of the bytes in use between a member's parity and its last label."""
    start = array.data_offset(member) + MIB
    area = array[member].read_bytes()[start : labels(array, member)[1]["offset"]]
    return start + len(area) - len(area.lstrip(b"\0")), start + len(area.rstrip(b"\0"))


@pytest.mark.parametrize("harm", ["one-byte", "zeroed"])
def test_damaged_records_are_repaired_from_their_copies(array, harm):
    start, end = records(array, "parity1")
    if harm == "zeroed":
        patch(array["parity1"], start, bytes(end - start))
    else:
        rot(array["parity1"], start)
    array.edit("data2", 9)
    with array.preserving(*array.data):
        assert array.run("scrub", expect=DEGRADED)["lost"] == []
        array.run("scrub", "--repair", expect=UNSYNCED)
    array.run("sync")
    array.assert_healthy()
    array.assert_survives("parity2", "data1")


def test_a_row_with_no_record_left_is_never_passed_as_good(new_array):
    array = new_array(parity=1).protect()
    start, end = records(array, "parity1")
    patch(array["parity1"], start, bytes(end - start))
    assert array.run("scrub", expect=None).status in (DEGRADED, LOST)
    array.lose("data1")
    assert array.run("rebuild", expect=LOST)["lost"] == [
        {"member": "data1", "offset": 0, "length": MIB}]


@pytest.fixture
def beyond_repair(new_array):
    """A 3+1 array in which rows 3 and 4 each have two rotten blocks."""
    array = new_array(parity=1).protect()
    array.rot("data1", 3, 4)
    array.rot("data2", 3, 4)
    return array


def test_what_is_lost_is_listed_and_left_and_the_other_rows_are_mended(site, beyond_repair):
    array, events = beyond_repair, record_events(site)
    with array.preserving(*array.data):
        array.rot("data1", 9)
        report = array.run("scrub", "--repair", expect=LOST)
    lost = [{"member": member, "offset": 3 * BLOCK, "length": 2 * BLOCK}
            for member in ("data1", "data2")]
    assert (report["lost"], report["repaired_blocks"]) == (lost, 1)
    assert array.status(expect=LOST)["lost"] == lost
    assert array.run("sync", expect=LOST)["lost"] == lost
    assert str(3 * BLOCK) in site.text("status", expect=LOST).stdout
    wait_until(lambda: "data-lost" in events(), "the event")


def test_a_lost_range_is_cleared_once_it_reads_well(beyond_repair):
    array = beyond_repair
    array.run("scrub", expect=LOST)
    array.rot("data1", 3)
    report = array.run("scrub", "--repair", expect=LOST)
    assert lost_blocks(report) == {("data1", 4), ("data2", 4)}
    array.rot("data1", 4)
    array.rot("data2", 4)
    array.assert_healthy()


def test_a_lost_range_is_cleared_once_it_is_written_anew(beyond_repair):
    array = beyond_repair
    array.run("scrub", expect=LOST)
    patch(array["data1"], 3 * BLOCK, noise(2 * BLOCK))
    assert lost_blocks(array.run("sync", expect=LOST)) == {("data2", 3), ("data2", 4)}
    patch(array["data2"], 3 * BLOCK, noise(2 * BLOCK, "other"))
    array.run("sync")
    array.assert_healthy()
    array.assert_survives("data2")


def test_a_lost_range_outlasts_a_touch_of_its_member(beyond_repair):
    array = beyond_repair
    lost = array.run("scrub", expect=LOST)["lost"]
    os.utime(array["data1"])
    assert array.run("sync", expect=LOST)["lost"] == lost


def test_a_lost_range_whose_right_content_is_zeros_is_cleared_by_accepting_it(new_array):
    array = new_array(parity=1)
    backup = noise(MIB // 2) + bytes(MIB // 2)
    array["data1"].write_bytes(backup)
    array.run("create")
    array.lose("data1")
    array.run("rebuild", expect=LOST)
    array["data1"].write_bytes(backup)
    report = array.run("sync", "--changed", "data1", expect=LOST)
    assert report["lost"] == [{"member": "data1", "offset": MIB // 2, "length": MIB // 2}]
    assert "--accept-lost" in report["advice"]
    array.run("sync", "--changed", "data1", "--accept-lost")
    array.assert_healthy()
    array.assert_survives("data1")


def test_following_the_advice_about_known_damage_keeps_a_later_edit(new_array):
    array = new_array(parity=1).protect()
    array.rot("data1", 0)
    array.run("scrub", expect=DEGRADED)
    array.edit_unseen("data1", 9)
    edited = array["data1"].read_bytes()[BLOCK:]
    assert "--repair data1" not in array.status(expect=DEGRADED)["advice"]
    array.run("scrub", "--repair", expect=DEGRADED)
    assert array["data1"].read_bytes()[BLOCK:] == edited


def test_a_member_that_is_both_damaged_and_edited_is_one_loss(new_array):
    array = new_array(parity=3).protect()
    array.rot("data1", 2)
    array.rot("data2", 2)
    array.run("scrub", expect=DEGRADED)
    for edited, tolerates in ("data1", 1), ("data2", 1), ("data3", 0):
        array.edit(edited, 9)
        assert array.status()["tolerates"] == tolerates


def test_an_edit_is_one_more_loss_to_a_row_with_damage_on_another_member(new_array):
    array = new_array(parity=3).protect()
    array.rot("data1", 2)
    array.rot("data2", 3)
    array.rot("parity1", 4)
    array.run("scrub", expect=DEGRADED)
    array.edit("data1", 9)
    assert array.status()["tolerates"] == 1


@pytest.mark.parametrize("size, added, edits, blocks", [
    (MIB, 300000, [], 5), (2 * MIB, 300000, [], 5), (MIB + 2000, 10, [], 1),
    (MIB + 2000, BLOCK, [3, 16], 3)])
def test_scrub_and_diff_count_what_was_appended(new_array, size, added, edits, blocks):
    array = new_array(sizes=(size, 2 * MIB)).protect()
    patch(array["data1"], size, noise(added))
    array.edit("data1", *edits)
    for command in ["diff"], ["scrub"], ["scrub", "--repair"]:
        report = array.run(*command, expect=UNSYNCED)
        assert (counted(report, "changed"), report["unsynced_bytes"]) == ({"data1": blocks}, added)
    assert array.run("sync")["unsynced_bytes"] == 0


def test_one_block_is_in_the_singular(site, array):
    array.rot("data1", 2)
    array.edit_unseen("data2", 5)
    said = site.text("scrub", "a", "--repair").stderr + site.text("status").stdout
    for words in "1 damaged block, of which 1 is", "1 block that differs", "1 block differs":
        assert words in said
