"""A data file at a new path is a copy, and copying can misread a block."""

import shutil

import pytest

from arrays import BLOCK, counted
from harness import DEGRADED, MIB, patch


def copy_member(array, how=shutil.copyfile):
    copy = array["data1"].with_name("copy")
    how(array["data1"], copy)
    array.configure(data1=copy)
    return copy


@pytest.mark.parametrize("first", ["sync", "scrub"])
def test_a_misread_block_is_not_taken_in(array, first):
    original = array["data1"].read_bytes()
    copy = copy_member(array)
    patch(copy, 3 * BLOCK, b"misread")
    for job in (first, "sync"):
        assert counted(array.run(job, expect=DEGRADED), "unknown") == {"data1": 1}
    array.run("scrub", "--repair", "data1")
    assert copy.read_bytes() == original
    array.assert_healthy()


def test_a_copy_that_has_been_compared_is_the_member(array):
    copy_member(array)
    array.run("sync")
    array.edit("data1", 3)
    assert counted(array.run("sync"), "changed") == {"data1": 1}
    array.assert_survives("data1", "data2")


def test_a_file_that_was_only_renamed_is_no_copy(array):
    copy_member(array, shutil.move)
    array.edit("data1", 3)
    assert counted(array.run("sync"), "changed") == {"data1": 1}


def test_a_larger_copy_waits_for_a_decision(array):
    patch(copy_member(array), MIB, b"more")
    array.refuses("sync", saying=["data1", "--changed data1"])
    assert "--changed data1" in array.status(expect=DEGRADED)["advice"]
    array.run("sync", "--changed", "data1")
    array.assert_survives("data1", "data2")


def test_a_copy_that_may_be_edited_is_not_served(site, array):
    patch(copy_member(array), 3 * BLOCK, b"misread, or edited")
    array.configure(export="yes")
    with array.preserving():
        site.start_daemon()
        assert array.status()["exports_off"]
