"""Clients that stop taking their replies, or stop in a write, while they hold the shared buffers.

With a timeout of an hour, nobody is disconnected: whoever waited for that would wait for ever.
"""

import contextlib
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from arrays import noise
from harness import KIB, MIB, is_sanitized
from volumes import assert_same
from wire import EIO, READ, WRITE, request

LARGEST = 4 * MIB  # two of them fill the buffers


@pytest.fixture
def tight(site, new_volume):
    site.write_config(io_timeout="1h", memory="32M")
    volume = new_volume(size=8 * MIB, block_size="16K").serve()
    volume.export.fill()
    return volume


@contextlib.contextmanager
def connected(export, count):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(export.connect()) for _ in range(count)]


def use_all_buffers(export):
    """It waits its turn behind all that has asked before, and needs room that two others held."""
    with export.connect() as client:
        client.read(1, LARGEST)


def test_unread_replies_hold_nobody_up_and_arrive_whole_in_the_end(tight):
    export, dice = tight.export, random.Random(1)
    with connected(export, 20) as deaf:
        asked = [[(dice.randrange(export.size - LARGEST), dice.choice(lengths))
                  for _ in range(count)]
                 for count, lengths in [(2, [LARGEST]), (60, [1, 5000, 30 * KIB, MIB])] * 10]
        for client, ranges in zip(deaf, asked):
            client.send(b"".join(request(READ, *span, cookie=n) for n, span in enumerate(ranges)))
        use_all_buffers(export)
        export.assert_intact()
        for client, ranges in zip(deaf, asked):
            for _ in ranges:
                error, cookie = client.reply()
                offset, length = ranges[cookie]
                assert error == 0
                assert_same(client.take(length), export.content[offset : offset + length])
    status = Path(f"/proc/{tight.daemon.pid}/status").read_text()
    assert is_sanitized() or int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB < 56 * MIB


@pytest.mark.parametrize("stops", [(0, 1, 2), (100, 20 * KIB, 3 * MIB), (MIB + 1, LARGEST - 1)])
def test_unfinished_writes_hold_nobody_up_and_land_whole_in_the_end(tight, stops):
    export, offsets = tight.export, [n * LARGEST + 777 for n in range(3)]
    streams = [request(WRITE, at, LARGEST) + noise(LARGEST, at) for at in offsets]
    cuts = [0, *(len(request(WRITE)) + stop for stop in stops), None]
    with connected(export, 3) as mute, ThreadPoolExecutor(3) as threads:
        for start, end in zip(cuts, cuts[1:]):
            list(threads.map(lambda client, stream: client.send(stream[start:end]), mute, streams))
            use_all_buffers(export)
        assert [client.reply()[0] for client in mute] == [0] * 3
    for at in offsets:
        export.content[at : at + LARGEST] = noise(LARGEST, at)
    tight.assert_healthy()


def test_a_write_that_is_never_finished_leaves_each_block_old_or_new(tight):
    export, data = tight.export, noise(40 * KIB)
    with connected(export, 2) as mute:
        for n, client in enumerate(mute):
            client.send(request(WRITE, n * LARGEST, LARGEST) + data)
        use_all_buffers(export)
    found = export.read()
    for start in (0, LARGEST):
        if found[start : start + 100] == data[:100]:
            export.content[start : start + 32 * KIB] = data[: 32 * KIB]
    assert_same(found, export.content)


def test_a_late_reply_whose_rest_cannot_be_read_ends_in_a_hang_up_not_in_wrong_bytes(tight):
    export = tight.export
    with connected(export, 2) as deaf:
        for client in deaf:  # more than the largest socket buffer holds
            client.send(request(READ, 0, LARGEST) * 4)
        assert [client.reply()[0] for client in deaf] == [0, 0]
        for _ in range(4):
            use_all_buffers(export)
        with tight.without("disk1", "disk2", "disk3"):
            assert tight.status()["state"] == "failed"
            with pytest.raises(ConnectionResetError):
                for client in deaf:
                    assert_same(client.take(LARGEST), export.content[:LARGEST])
                    for _ in range(3):
                        if client.reply()[0] != EIO:
                            assert_same(client.take(LARGEST), export.content[:LARGEST])
