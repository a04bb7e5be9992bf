"""rebuild and fail: members that die, vanish and come back, and the exit statuses on the way."""

import os
import re

import pytest

from arrays import BLOCK, lost_blocks, noise
from harness import DEGRADED, FAILED, LOST, MIB, OK, UNSYNCED, USAGE, patch


def differing_blocks(member, path, original):
    now = path.read_bytes()
    assert len(now) == len(original)
    return {(member, start // BLOCK) for start in range(0, len(now), BLOCK)
            if now[start : start + BLOCK] != original[start : start + BLOCK]}


def test_each_loss_costs_one_of_the_tolerance(array):
    for member, tolerates in (("data2", 1), ("parity1", 0)):
        array.lose(member)
        status = array.status(expect=DEGRADED)
        assert (status["state"], status["tolerates"], status["lost"]) == ("degraded", tolerates, [])
        assert "rebuild" in status["advice"]
    assert array.unwell() == {"data2": "missing", "parity1": "missing"}


def test_only_the_named_members_are_rebuilt(array):
    with array.preserving(*array.data):
        array.lose("data1", "data2")
        array.run("rebuild", "data2", expect=DEGRADED)
        assert array.unwell() == {"data1": "missing"}
        assert not array["data1"].exists()
        array.run("rebuild")
    array.assert_healthy()


@pytest.mark.parametrize("member, size", [("data2", 0), ("data2", MIB), ("parity1", 0),
                                          ("parity1", 4 * MIB)])
def test_a_blank_file_is_filled_without_wipe(array, member, size):
    with array.preserving(*array.data):
        array.lose(member)
        array[member].write_bytes(bytes(size))
        array.run("rebuild", member)
    array.assert_healthy()


@pytest.mark.parametrize("member", ["data2", "parity1"])
def test_a_blank_image_that_is_too_small_is_refused_with_the_size_needed(array, member):
    array.lose(member)
    array[member].write_bytes(bytes(MIB // 2))
    text = array.refuses("rebuild", member, saying=[member, r"needs \d+"])
    os.truncate(array[member], int(re.search(r"needs (\d+)", text)[1]))
    array.run("rebuild", member)


def test_a_tiny_member_that_is_wholly_edited_does_not_hold_up_a_rebuild(new_array):
    array = new_array(sizes=(MIB, 30000), parity=1).protect()
    original = array["data1"].read_bytes()
    patch(array["data2"], 29000, noise(2000))
    array.lose("data1")
    with array.preserving("data2"):
        assert lost_blocks(array.run("rebuild", expect=LOST)) == {("data1", 0)}
    assert differing_blocks("data1", array["data1"], original) == {("data1", 0)}


def test_the_only_parity_still_serves_with_its_end_cut_off(new_array):
    array = new_array(parity=1).protect()
    first_records = array.site.ok("examine", array["parity1"])["members"][0]["record_offsets"][0]
    os.truncate(array["parity1"], first_records + BLOCK)
    with array.preserving("data1"):
        array.lose("data1")
        assert array.run("rebuild", "data1", expect=None)["lost"] == []


def test_bare_parity_that_was_cut_short_is_not_healthy(site, new_array):
    array = new_array(meta1=site.folder / "meta1").protect()
    os.truncate(array["parity1"], 100_000)
    assert array.status(expect=DEGRADED)["tolerates"] == 1
    array.lose("parity1")
    array.run("rebuild")
    array.assert_survives("data1", "data2")


def test_a_member_is_rebuilt_at_a_new_path(site, array):
    original = array["data1"].read_bytes()
    array.lose("data1")
    array.configure(data1=site.folder / "replacement")
    array.run("rebuild")
    assert array["data1"].read_bytes() == original
    array.assert_healthy()


def test_rebuild_undoes_an_edit_only_when_told_to_wipe(array):
    with array.preserving("data2"):
        array.edit("data2", 3)
        with array.preserving("data2"):
            array.run("rebuild")
        array.refuses("rebuild", "data2", saying=["data2", "--wipe data2"])
        array.run("rebuild", "data2", "--wipe", "data2")
    array.assert_healthy()


def test_an_unsynced_edit_survives_the_rebuild_of_another_member(array):
    array.edit("data2", 3, 4, 12)
    array.assert_survives("data1")
    assert array.unwell() == {"data2": "changed"}
    array.run("sync")
    array.assert_healthy()


def test_with_one_parity_an_unsynced_edit_costs_just_its_rows(new_array):
    array = new_array(parity=1).protect()
    original = array["data1"].read_bytes()
    array.edit("data2", 3, 4, 12)
    array.lose("data1")
    with array.preserving("data2"):
        report = array.run("rebuild", expect=LOST)
    assert report["lost"] == [{"member": "data1", "offset": 3 * BLOCK, "length": 2 * BLOCK},
                              {"member": "data1", "offset": 12 * BLOCK, "length": BLOCK}]
    assert differing_blocks("data1", array["data1"], original) == lost_blocks(report)
    assert array.status(expect=LOST)["lost"] == report["lost"]
    assert array.run("sync", expect=LOST)["lost"] == report["lost"]


def test_undoing_the_edit_brings_the_lost_rows_back(new_array):
    array = new_array(parity=1).protect()
    unedited = array["data2"].read_bytes()
    with array.preserving("data1"):
        array.edit("data2", 3)
        array.lose("data1")
        array.run("rebuild", expect=LOST)
        array["data2"].write_bytes(unedited)
        assert array.run("scrub", "--repair", expect=None)["lost"] == []
    array.run("sync")
    array.assert_healthy()


@pytest.mark.parametrize("rotten", ["data3", "parity1"])
def test_rot_on_a_survivor_costs_nothing_with_parity_to_spare(array, rotten):
    array.rot(rotten, 6)
    with array.preserving("data1"):
        array.lose("data1")
        assert array.run("rebuild", expect=None)["lost"] == []


def test_rot_on_a_survivor_costs_one_row_with_none_to_spare(array):
    originals = {member: array[member].read_bytes() for member in array.data}
    array.rot("data3", 6)
    array.lose("data1", "data2")
    assert lost_blocks(array.run("rebuild", expect=LOST)) == {(name, 6) for name in array.data}
    for member, original in originals.items():
        assert differing_blocks(member, array[member], original) == {(member, 6)}


def test_a_member_that_was_never_synced_is_listed_as_lost_not_made_of_zeros(new_array):
    array = new_array()
    array.run("create")
    array.lose("data1")
    assert array.run("rebuild", expect=LOST)["lost"] == [
        {"member": "data1", "offset": 0, "length": MIB}]


@pytest.mark.parametrize("daemon", [False, True], ids=["alone", "daemon"])
@pytest.mark.parametrize("away", [("data1", "data2", "data3"), ("data1", "data2", "parity1"),
                                  ("data1", "parity1", "parity2")], ids="+".join)
def test_more_than_m_members_go_away_and_come_back(site, array, away, daemon):
    if daemon:
        site.start_daemon()
        array.status(expect=OK)
    with array.preserving(*array.data), array.without(*away):
        if "parity2" not in away or daemon:
            assert array.status(expect=FAILED)["state"] == "failed"
        for command in ("sync", "scrub", "rebuild"):
            array.refuses(command, saying=[away[-1]])
    array.assert_healthy()
    array.assert_survives("data1", "data2")


def test_a_daemon_notices_a_member_that_vanishes_and_returns(site, array):
    site.start_daemon()
    array.status(expect=OK)
    for member in ("data1", "parity2"):
        with array.without(member):
            assert array.unwell() == {member: "missing"}
        array.assert_healthy()


def test_with_all_parity_gone_the_array_is_created_anew(array):
    array.lose(*array.parity)
    array.refuses("rebuild", saying=["create"])
    array.protect().assert_survives("data1", "data2")


@pytest.mark.parametrize("member", ["data2", "parity1"])
def test_a_failed_member_stays_out_until_it_is_rebuilt(array, member):
    with array.preserving(*array.data):
        array.run("fail", member)
        assert array.unwell() == {member: "failed"}
        assert array.status(expect=DEGRADED)["tolerates"] == 1
        array.run("rebuild")
    array.assert_healthy()
    array.assert_survives("data1", "data3")


def test_a_failed_data_member_is_readmitted_with_its_edits(array):
    array.run("fail", "data2")
    array.edit("data2", 3)
    with array.preserving(*array.data):
        array.run("rebuild")
    assert array.unwell() == {"data2": "changed"}


def test_a_failed_member_that_was_rewritten_is_taken_in_when_named(array):
    array.run("fail", "data1")
    array["data1"].write_bytes(noise(MIB))
    array.run("sync", "--changed", "data1")
    array.assert_healthy()
    array.assert_survives("data1")


def test_fail_refuses_to_take_out_one_member_too_many(array):
    array.run("fail", "data1")
    array.lose("parity2")
    array.refuses("fail", "data2", saying=["data2", "rebuild"])


def test_fail_counts_known_damage(new_array):
    array = new_array(parity=1).protect()
    array.rot("data1", 2)
    array.run("scrub", expect=DEGRADED)
    array.refuses("fail", "data2", saying=["data2", "repair"])


@pytest.mark.parametrize("edited", ["data1", "data2"])
def test_fail_counts_unsynced_edits(new_array, edited):
    array = new_array(parity=1).protect()
    array.edit(edited, 2)
    array.refuses("fail", "data2", saying=["data2", "sync"])


@pytest.mark.parametrize("edited", ["data1", "data2"])
def test_fail_reads_a_member_that_may_have_been_edited(new_array, edited):
    array = new_array(parity=1).protect()
    array.edit_unseen(edited, 2)
    array.refuses("fail", "data2", saying=["data2", "sync"])
    array.run("sync", "--changed", edited)
    array[edited].chmod(0o640)
    array.run("fail", "data2")


@pytest.mark.parametrize("words", [["rebuild", "data9"], ["fail", "parity3"], ["fail"],
                                   ["sync", "--changed", "disk1"]], ids=" ".join)
def test_a_member_that_does_not_exist_is_bad_usage(array, words):
    array.refuses(*words, saying=[words[-1]], expect=USAGE)


def test_the_status_of_several_arrays_is_the_gravest(site, new_array):
    first, second, third = (new_array(name, parity=1).protect() for name in "abc")
    site.run("status", expect=OK)
    with open(third["data1"], "ab") as file:
        file.write(noise(10))
    site.run("status", expect=UNSYNCED)
    os.unlink(first["data1"])
    site.run("status", expect=DEGRADED)
    second.rot("data1", 0)
    second.rot("data2", 0)
    second.run("scrub", expect=LOST)
    site.run("status", expect=LOST)
