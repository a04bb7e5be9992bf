"""sync and diff: reading only what is needed, and never turning a mishap into parity."""

import os

import pytest

from arrays import BLOCK, counted, lost_blocks, noise, record_events
from harness import DEGRADED, FAILED, LOST, MIB, UNSYNCED, patch, wait_until

# Labels, records, the log, and the samples that identify members.
OVERHEAD = MIB // 2


def test_a_sync_with_nothing_to_do_reads_no_member(new_array):
    array = new_array(sizes=[4 * MIB] * 3, block_size="4K").protect()
    assert array.run("sync")["read_bytes"] < OVERHEAD


def test_reads_the_changed_member_and_the_others_only_on_changed_rows(site, new_array):
    array = new_array(sizes=[4 * MIB] * 4, block_size="4K").protect()
    array.edit("data2", 0, 31, 63)
    site.start_daemon()
    report = array.run("sync")
    assert counted(report, "changed") == {"data2": 3}
    assert report["written_bytes"] < OVERHEAD
    read = {m["name"]: m["read_bytes"] for m in site.ok("stats")["arrays"][0]["members"]}
    # The guard against mass change must see the whole member before anything is written.
    assert 4 * MIB <= read["data2"] <= 4 * MIB + OVERHEAD
    assert max(read["data1"], read["data3"], read["data4"]) <= OVERHEAD
    array.assert_survives("data2", "data4")


def test_a_touched_member_is_read_once_and_then_trusted(new_array):
    array = new_array(sizes=[4 * MIB] * 3, block_size="4K").protect()
    os.utime(array["data1"])
    assert array.unwell() == {"data1": "changed"}
    assert counted(array.run("sync"), "changed") == {}
    assert array.run("sync")["read_bytes"] < OVERHEAD
    array.assert_healthy()


def test_an_edit_is_unsynced_until_the_next_sync(array):
    array.edit("data3", 2, 9)
    assert array.status(expect=UNSYNCED)["state"] == "unsynced"
    assert array.unwell() == {"data3": "changed"}
    assert counted(array.run("diff", expect=UNSYNCED), "changed") == {"data3": 2}
    assert array.run("scrub", expect=UNSYNCED)["damaged_blocks"] == 0
    array.run("sync")
    array.run("diff")
    array.assert_healthy()


def test_diff_tells_change_damage_and_unknown_apart_and_writes_nothing(array):
    array.edit("data1", 1)
    array.rot("data2", 2, 3)
    array.edit_unseen("data3", 4, 5, 6)
    with array.preserving():
        report = array.run("diff", expect=DEGRADED)
    assert counted(report, "changed") == {"data1": 1}
    assert counted(report, "damaged") == {"data2": 2}
    assert counted(report, "unknown") == {"data3": 3}


def test_an_unknown_difference_is_taken_in_only_when_named(array):
    before = array.parity_bytes()
    array.edit_unseen("data2", 4)
    for _ in range(2):
        report = array.run("sync", expect=DEGRADED)
        assert counted(report, "unknown") == {"data2": 1}
        assert "--changed data2" in report["advice"]
    assert array.parity_bytes() == before
    array.run("sync", "--changed", "data2")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


def test_a_new_inode_with_the_old_times_is_unknown(array):
    old, content = array["data1"].stat(), array["data1"].read_bytes()
    copy = array["data1"].with_name("copy")
    copy.write_bytes(b"other" + content[5:])
    os.utime(copy, ns=(old.st_atime_ns, old.st_mtime_ns))
    copy.rename(array["data1"])
    assert counted(array.run("diff", expect=DEGRADED), "unknown") == {"data1": 1}


def test_a_change_of_mode_does_not_turn_rot_into_a_change(array):
    with array.preserving("data1"):
        array.rot("data1", 4)
        array["data1"].chmod(0o600)
        array.run("sync", expect=DEGRADED)
        array.run("scrub", "--repair", "data1")


@pytest.mark.parametrize("rotten", ["data1", "parity1"])
@pytest.mark.parametrize("row", [5, 11], ids=["same-row", "other-row"])
def test_rot_is_not_taken_in_beside_an_edit(array, rotten, row):
    array.edit("data2", 5)
    with array.preserving(*array.data):
        array.rot(rotten, row)
        assert array.run("sync", expect=None)["lost"] == []
        array.run("scrub", "--repair")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


def test_a_sync_that_meets_rot_says_so_and_leaves_the_member_alone(array):
    array.edit("data2", 5)
    array.rot("data1", 5)
    with array.preserving(*array.data):
        assert counted(array.run("sync", expect=DEGRADED), "damaged") == {"data1": 1}
    assert array.unwell() == {"data1": "damaged"}


def test_rot_that_cannot_be_reconstructed_beside_an_edit_is_listed_as_lost(new_array):
    array = new_array(parity=1).protect()
    array.edit("data2", 5)
    array.rot("data1", 5)
    assert lost_blocks(array.run("sync", expect=LOST)) == {("data1", 5)}
    assert lost_blocks(array.run("scrub", expect=LOST)) == {("data1", 5)}


def test_known_rot_is_not_taken_in_when_its_member_is_edited_elsewhere(array):
    good = array["data1"].read_bytes()[4 * BLOCK : 5 * BLOCK]
    array.rot("data1", 4)
    array.run("scrub", expect=DEGRADED)
    array.edit("data1", 9)
    array.run("sync", expect=DEGRADED)
    array.run("scrub", "--repair", "data1")
    assert array["data1"].read_bytes()[4 * BLOCK : 5 * BLOCK] == good


DISASTERS = {
    "zeroed": lambda path: patch(path, 0, bytes(MIB)),
    "emptied": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, MIB - 1),
    "encrypted": lambda path: patch(path, 0, noise(MIB)),
    "encrypted-and-grown": lambda path: patch(path, 0, noise(4 * MIB)),
}


@pytest.mark.parametrize("disaster", DISASTERS)
def test_a_ruined_member_is_refused_three_nights_running_then_rebuilt(site, array, disaster):
    events = record_events(site)
    array.edit("data1", 0)
    with array.preserving(*array.data):
        DISASTERS[disaster](array["data2"])
        for night in range(3):
            if night == 1:
                site.start_daemon()
            array.refuses("sync", saying=["data2", "rebuild", "--changed data2"])
        wait_until(lambda: events().count("sync-refused") == 3, "three events")
        blank = disaster in ("zeroed", "emptied")
        array.run("rebuild", "data2", *([] if blank else ["--wipe", "data2"]))
    array.run("sync")
    array.assert_healthy()


@pytest.mark.parametrize("disaster", DISASTERS)
def test_a_mass_change_is_taken_in_when_that_member_is_named(array, disaster):
    DISASTERS[disaster](array["data2"])
    array.refuses("sync", "--changed", "data1", saying=["data2"])
    array.run("sync", "--changed", "data2")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


@pytest.mark.parametrize("limit, blocks", [(None, 8), ("25%", 4)])
def test_max_change_is_the_most_that_passes(new_array, limit, blocks):
    array = new_array(**({"max_change": limit} if limit else {})).protect()
    array.edit("data1", *range(blocks))
    array.run("sync")
    array.edit("data1", *range(blocks + 1), seed="again")
    array.refuses("sync", saying=["data1", "max_change"])


def test_only_blocks_that_held_something_count_towards_max_change(new_array):
    array = new_array()
    patch(array["data1"], 4 * BLOCK, bytes(12 * BLOCK))
    array.protect().edit("data1", 0, 1, 2)
    array.refuses("sync", saying=["data1", "max_change"])
    array.run("sync", "--changed", "data1")
    array.edit("data1", *range(4, 16))
    array.run("sync")


@pytest.mark.parametrize("member", ["data2", "parity1"])
def test_sync_refuses_while_a_member_is_missing(array, member):
    array.edit("data1", 3)
    with array.without(member):
        array.refuses("sync", saying=[member, "rebuild"])
        array.refuses("sync", "--changed", "data2", saying=[member])
    array.run("sync")
    array.assert_healthy()


@pytest.mark.parametrize("meta", [False, True], ids=["labelled", "bare"])
def test_parity_grows_with_the_longest_member(site, new_array, meta):
    keys = {"meta1": site.folder / "meta1"} if meta else {}
    array = new_array(sizes=(MIB + 5, MIB), block_size="4K", **keys).protect()
    for growth in (100, 6 * MIB):
        with open(array["data1"], "ab") as file:
            file.write(noise(growth))
        array.status(expect=UNSYNCED)
        array.run("sync")
        array.assert_healthy()
        array.assert_survives("data1", "data2")


def test_a_refusal_is_printed_once(site, array):
    array.edit("data1", *range(16))
    assert site.text("sync", "a", expect=FAILED).stderr.count("--changed data1") == 1
