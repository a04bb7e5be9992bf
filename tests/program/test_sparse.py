"""Rows that are holes in every member are not read, and are protected all the same."""

import ctypes
import os

import pytest

from arrays import BLOCK, counted, noise
from harness import DEGRADED, MIB, patch

SIZE = 512 * BLOCK
ISLANDS = {"data1": [0, 100], "data2": [100, 301], "data3": [511]}
ROWS = 4


@pytest.fixture
def sparse(new_array):
    array = new_array(sizes=[0, 0, 0])
    for member, blocks in ISLANDS.items():
        os.truncate(array[member], SIZE)
        array.edit(member, *blocks)
    array.run("create")
    return array


def punch(path, offset, length):
    keep_size_and_punch = 3
    with open(path, "r+b") as file:
        assert not ctypes.CDLL(None).fallocate(
            file.fileno(), keep_size_and_punch, ctypes.c_long(offset), ctypes.c_long(length))


def test_no_job_reads_the_holes(sparse):
    sync = sparse.run("sync")
    assert (sync["read_bytes"], sync["written_bytes"]) == (3 * ROWS * BLOCK, 2 * ROWS * BLOCK)
    assert sparse.run("scrub")["read_bytes"] == 5 * ROWS * BLOCK
    assert sparse.run("diff")["read_bytes"] == 3 * ROWS * BLOCK
    with sparse.preserving(*sparse.data):
        sparse.lose("data1", "data2")
        assert sparse.run("rebuild")["read_bytes"] <= 5 * ROWS * BLOCK
    sparse.assert_healthy()


def test_parity_is_rebuilt_without_reading_the_holes(sparse):
    sparse.run("sync")
    parity = sparse.parity_bytes()
    sparse.lose("parity1")
    assert sparse.run("rebuild")["written_bytes"] == ROWS * BLOCK
    assert sparse.parity_bytes() == parity
    sparse.assert_healthy()


def test_a_hole_that_is_filled_or_punched_is_a_change(sparse):
    sparse.run("sync")
    sparse.edit("data2", 7)
    punch(sparse["data2"], 301 * BLOCK, BLOCK)
    assert counted(sparse.run("sync"), "changed") == {"data2": 2}
    sparse.assert_healthy()
    sparse.assert_survives("data2", "data3")


def test_old_bytes_in_parity_are_not_taken_for_a_hole(sparse):
    patch(sparse["parity2"], sparse.data_offset("parity2") + 200 * BLOCK, noise(MIB))
    sparse.run("sync")
    sparse.assert_healthy()
    sparse.assert_survives("data1", "data2")


def test_bytes_that_appear_in_a_hole_of_parity_are_damage(sparse):
    sparse.run("sync")
    patch(sparse["parity1"], sparse.data_offset("parity1") + 50 * BLOCK, b"x")
    assert counted(sparse.run("scrub", expect=DEGRADED), "damaged") == {"parity1": 1}
