"""NBD's commands: through libnbd, and on a bare socket where libnbd would not send them."""

import contextlib
import errno
import random

import pytest

from arrays import noise
from harness import KIB, MIB, PATIENCE, is_sanitized, wait_until
from volumes import CHUNK, assert_same
from wire import (BLOCK_STATUS, CACHE, DF, DISC, EINVAL, ENOSPC, ENOTSUP, FAST_ZERO, FLUSH, FUA,
                  NO_HOLE, READ, REQ_ONE, TRIM, WRITE, WRITE_ZEROES, request)

nbd = pytest.importorskip("nbd", reason="libnbd's Python binding is not installed")

DATA, HOLE = 0, nbd.STATE_HOLE | nbd.STATE_ZERO


def attach(export, structured=True):
    handle = nbd.NBD()
    handle.set_request_structured_replies(structured)
    handle.add_meta_context("base:allocation")
    handle.connect_uri(export.uri)
    assert handle.get_structured_replies_negotiated() == structured
    return handle


def extents(handle, offset, length, flags=0):
    found = []
    handle.block_status(length, offset, lambda _, at, entries, error: found.extend(entries), flags)
    return list(zip(found[::2], found[1::2]))


@pytest.mark.parametrize("layout", ["striped", "inplace"])
def test_any_offset_and_length_works(request, layout):
    striped = layout == "striped"
    array = request.getfixturevalue("empty" if striped else "exported")
    export = array.export if striped else array.export["data2"]
    handles = attach(export), attach(export, structured=False)
    edges = [0, 4096, CHUNK, 3 * CHUNK, MIB, export.size]
    points = sorted({min(max(edge + by, 0), export.size) for edge in edges for by in (-1, 0, 1)})
    dice = random.Random(1)
    for turn in range(45):
        start, end = sorted(dice.sample(points, 2))
        handle, flags, data = dice.choice(handles), dice.choice((0, FUA)), bytes(end - start)
        if turn % 3 == 0:
            handle.pwrite(data := noise(end - start, turn), start, flags)
        elif turn % 3 == 1:
            handle.zero(end - start, start, flags | dice.choice((0, NO_HOLE)))
        else:
            handle.trim(end - start, start, flags)
            data = data if striped else export.content[start:end]
        export.content[start:end] = data
        start, end = sorted(dice.sample(points, 2))
        assert_same(dice.choice(handles).pread(end - start, start), export.content[start:end])
    handles[0].flush()
    array.assert_healthy()
    export.assert_intact()


def test_a_structured_read_is_one_chunk_and_its_error_is_structured(volume):
    handle, chunks = attach(volume.export), []
    handle.pread_structured(MIB, 77, lambda data, *where: chunks.append((bytes(data), *where[:2])),
                            DF)
    assert chunks == [(volume.export.content[77 : 77 + MIB], 77, nbd.READ_DATA)]
    handle.set_strict_mode(0)
    with pytest.raises(nbd.Error) as caught:
        handle.pread(2, volume.export.size - 1)
    assert caught.value.errnum == errno.EINVAL
    assert handle.pread(3, 0) == volume.export.content[:3]


def test_allocation_follows_writes_trims_and_zeroes(empty):
    handle, size = attach(empty.export), empty.export.size
    assert extents(handle, 0, size) == [(size, HOLE)]
    handle.pwrite(noise(MIB), 8 * KIB)
    handle.trim(8 * KIB + 1, 16 * KIB)
    handle.zero(4 * KIB, 32 * KIB, FAST_ZERO)
    handle.zero(4 * KIB, 40 * KIB, NO_HOLE)
    handle.zero(2 * MIB, 2 * MIB + 4 * KIB, NO_HOLE)
    assert extents(handle, 0, 3 * MIB) == [
        (8 * KIB, HOLE), (8 * KIB, DATA), (8 * KIB, HOLE), (8 * KIB, DATA), (4 * KIB, HOLE),
        (MIB - 28 * KIB, DATA), (MIB - 4 * KIB, HOLE), (MIB - 4 * KIB, DATA)]
    assert extents(handle, 100, MIB, REQ_ONE) == [(8 * KIB - 100, HOLE)]
    assert extents(handle, 9000, 5, REQ_ONE) == [(5, DATA)]


def test_an_inplace_export_has_no_holes(exported):
    export = exported.export["data2"]
    assert extents(attach(export), 0, export.size) == [(export.size, DATA)]
    with export.connect() as client:
        assert client.command(WRITE_ZEROES, 0, MIB, FAST_ZERO) == ENOTSUP
        export.assert_intact(client)


def test_connections_with_many_requests_in_flight_see_each_others_writes(empty):
    """Neighbours in one block come from different connections, more of them than are taken in."""
    export, length = empty.export, 1000
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(export.connect()) for _ in range(4)]
        for n in range(400):
            export.content[n * length : (n + 1) * length] = data = noise(length, n)
            clients[n % 4].send(request(WRITE, n * length, length, cookie=n) + data)
        for first, client in enumerate(clients):
            replies = sorted(client.reply() for _ in range(100))
            assert replies == [(0, n) for n in range(first, 400, 4)]
        assert clients[0].command(FLUSH) == 0
        for client in clients:
            export.assert_intact(client)
    empty.assert_healthy()


def test_the_largest_request_works_and_one_byte_more_is_refused(new_volume):
    volume = new_volume(size=8 * MIB).serve()
    largest = attach(volume.export).get_block_size(nbd.SIZE_MAXIMUM)
    with volume.export.connect() as client:
        volume.export.write(1, largest, client)
        assert client.command(WRITE, 0, largest + 1, data=bytes(largest + 1)) == EINVAL
        assert client.command(READ, 0, largest + 1) == EINVAL
        assert_same(client.read(1, largest), volume.export.content[1 : largest + 1])


def test_a_bad_request_gets_its_error_and_changes_nothing(volume):
    size = volume.export.size
    with volume.export.connect() as client:
        for command, offset, length, flags, error in [
            (READ, size, 1, 0, EINVAL),
            (READ, 0, 0xFFFFFFFF, 0, EINVAL),
            (READ, (1 << 64) - 1, 2, 0, EINVAL),
            (READ, 0, 0, 0, EINVAL),
            (READ, 0, 1, DF, EINVAL),
            (WRITE, size - 1, 2, 0, ENOSPC),
            (WRITE, (1 << 64) - 4096, MIB, 0, ENOSPC),
            (WRITE, 0, 100000, 0x8000, EINVAL),
            (WRITE, 0, 0, 0, EINVAL),
            (TRIM, 1, size, 0, EINVAL),
            (TRIM, 0, 4096, NO_HOLE, EINVAL),
            (WRITE_ZEROES, 1, size, 0, ENOSPC),
            (WRITE_ZEROES, 0, 4096, NO_HOLE | FAST_ZERO, ENOTSUP),
            (FLUSH, 0, 1, 0, EINVAL),
            (BLOCK_STATUS, 0, 4096, 0, EINVAL),
            (CACHE, 0, 4096, 0, EINVAL),
            (0xFFFF, 0, 4096, 0, EINVAL),
        ]:
            data = bytes(length if command == WRITE else 0)
            assert client.command(command, offset, length, flags, data) == error, (command, offset)
        volume.export.assert_intact(client)


def test_a_broken_stream_ends_only_that_connection(volume):
    export = volume.export
    with export.connect() as bystander:
        for stream in (b"x" * 28, request(WRITE, 0, 0xFFFFFFFF)):
            with export.connect() as client:
                client.send(stream)
                assert client.is_closed()
        for stream in (request(READ, 0, 1)[:9], request(WRITE, 0, 4096) + bytes(4095),
                       request(WRITE, 0, MIB) + bytes(MIB - 1), request(READ, 0, MIB) * 200):
            with export.connect() as client:
                client.send(stream)
        export.assert_intact(bystander)
    volume.assert_healthy()


def test_a_disconnect_first_answers_what_is_in_flight(empty):
    empty.export.content[:4096] = data = noise(4096)
    with empty.export.connect() as client:
        client.send(request(WRITE, 0, 4096, cookie=7) + data + request(DISC))
        assert client.reply() == (0, 7) and client.is_closed()
    empty.export.assert_intact()


def test_stalled_clients_hold_nobody_up_and_are_cut_off(site, new_volume):
    site.write_config(io_timeout="5s")
    volume = new_volume().serve()
    export = volume.export
    with export.connect() as deaf, export.connect() as mute, export.connect() as idle:
        deaf.send(request(READ, 0, MIB) * 200)
        mute.send(request(WRITE, 0, MIB) + bytes(100))
        export.fill().assert_intact()
        wait_until(lambda: volume.daemon.log.count("disconnected a client") == 2, "both cuts")
        assert mute.is_closed()
        export.assert_intact(idle)


def test_a_flood_of_large_zeroings_takes_few_fibers(new_volume):
    volume = new_volume(size=16 * MIB).serve()
    export = volume.export.fill()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(export.connect()) for _ in range(40)]
        for client in clients:
            client.send(request(WRITE_ZEROES, 0, 8 * MIB) * 64)
        for client in clients * 64:
            assert client.reply()[0] == 0
    export.content[: 8 * MIB] = bytes(8 * MIB)
    export.assert_intact()
    with open(f"/proc/{volume.daemon.pid}/maps") as maps:
        assert is_sanitized() or len(maps.readlines()) < 8000  # two for each fiber


def test_stalled_clients_do_not_each_hold_the_buffers_for_a_timeout(site, new_volume):
    site.write_config(io_timeout="5s")
    volume = new_volume(size=8 * MIB).serve()
    with contextlib.ExitStack() as stack:
        # Two at a time fill the room. At a timeout for each pair, wait_until would give up.
        for _ in range(2 * (PATIENCE // 5 + 1)):
            stack.enter_context(volume.export.connect()).send(request(WRITE, 0, 8 * MIB))
        wait_until(lambda: volume.daemon.log.count("disconnected") == 2 * (PATIENCE // 5 + 1),
                   "every cut")
    volume.export.assert_intact()
