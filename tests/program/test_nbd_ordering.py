"""Requests that race: those of a closed connection with later ones, and readers with each other."""

import contextlib
import os
import signal
import socket

import pytest

from arrays import noise
from harness import KIB, MIB, wait_until
from volumes import CHUNK, assert_same
from wire import EIO, FLUSH, NO_HOLE, READ, TRIM, WRITE, WRITE_ZEROES, request

BLOCK = 4 * KIB
STATE_LOST = 3


@contextlib.contextmanager
def frozen(daemon):
    """All that is sent within the block is still unread at its end."""
    daemon.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.signal(signal.SIGCONT)


@contextlib.contextmanager
def closing(daemon, export):
    """A connection for the block to close. Afterwards the daemon has finished with it."""
    with export.connect() as client:
        assert client.command(FLUSH) == 0
        threads = set(os.listdir(f"/proc/{daemon.pid}/task"))
        yield client
    wait_until(lambda: threads - set(os.listdir(f"/proc/{daemon.pid}/task")), "its threads to end")


@pytest.mark.parametrize("command, flags", [(WRITE_ZEROES, NO_HOLE), (WRITE_ZEROES, 0), (TRIM, 0)])
def test_a_long_zeroing_of_a_closed_connection_spares_a_later_write(new_volume, command, flags):
    volume = new_volume(size=24 * MIB).serve()
    export, data = volume.export.fill(), noise(BLOCK)
    last = export.size - BLOCK
    with export.connect() as new:
        with closing(volume.daemon, export) as old:
            old.send(request(READ, 0, 1) + request(command, 0, export.size, flags) * 8)
            old.reply()
            old.close()
            new.write(last, data)
        assert_same(new.read(last, BLOCK), data)


@pytest.mark.parametrize("layout", ["striped", "inplace"])
@pytest.mark.parametrize("length", [100, 20 * KIB])
def test_writes_left_unread_in_a_closed_socket_spare_a_later_write(request, layout, length):
    array = request.getfixturevalue("empty" if layout == "striped" else "exported")
    export = array.export if layout == "striped" else array.export["data1"]
    race_unread_writes(array.daemon, export, length)


def race_unread_writes(daemon, export, length):
    stale, data = request(WRITE, 0, length) + noise(length, "stale"), noise(100)
    with export.connect() as new:
        with closing(daemon, export) as old:
            with frozen(daemon):
                old.send(stale * (100 * KIB // len(stale)))
                old.close()
                new.send(request(WRITE, 0, len(data)) + data)
            assert new.reply()[0] == 0
        assert_same(new.read(0, len(data)), data)


def test_a_trim_of_fresh_space_is_ordered_behind_a_write_that_is_landing_there(new_volume, disks):
    volume = new_volume()
    disk = disks.faulty(volume["disk1"])
    volume.configure(disk1=disk.path)
    export = volume.serve().export
    with export.connect() as new:
        with closing(volume.daemon, export) as old:
            with disk.hanging():
                old.send(request(WRITE, 0, BLOCK) + noise(BLOCK))
                disk.wait_until_stuck()
                old.close()
                new.send(request(TRIM, 0, BLOCK, cookie=1) + request(FLUSH, cookie=2))
                replies = [new.reply()]
            replies.append(new.reply())
        assert sorted(replies) == [(0, 1), (0, 2)]
        assert_same(new.read(0, BLOCK), bytes(BLOCK))


def test_a_client_that_only_ends_its_input_gets_its_writes_done(empty):
    empty.export.content[:BLOCK] = data = noise(BLOCK)
    with empty.export.connect() as client:
        with frozen(empty.daemon):
            client.send(request(WRITE, 0, BLOCK) + data)
            client.socket.shutdown(socket.SHUT_WR)
        assert client.reply()[0] == 0
    empty.export.assert_intact()


def test_two_readers_of_one_row_keep_each_others_marks(volume):
    """Each finds its own block lost. Only the record shows it: docs/format.md has the bytes."""
    volume.rot("disk4", 0)
    volume.lose("disk1", "disk2")
    assert {"disk1", "disk2"} <= set(volume.unwell())
    third_copy = volume.data_offset("disk3") + volume.export.size // 3 + 2 * BLOCK
    with volume.export.connect() as client:
        with frozen(volume.daemon):
            client.send(request(READ, 0, BLOCK) + request(READ, CHUNK, BLOCK))
        assert [client.reply()[0] for _ in range(2)] == [EIO, EIO]
    volume.stop()
    record = volume["disk3"].read_bytes()[third_copy:]
    assert [record[27 + 12 * column] >> 4 for column in (0, 1)] == [STATE_LOST, STATE_LOST]
