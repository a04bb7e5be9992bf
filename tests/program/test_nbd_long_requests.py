"""Zeroings and trims of gigabytes, which Linux sends and then will not wait for."""

import contextlib
import signal
import struct
import time

import pytest

from harness import MIB, OK
from volumes import CHUNK, Exported, assert_same
from wire import ACK, FLUSH, GO, NO_HOLE, STRUCTURED, TRIM, WRITE_ZEROES, Wire, request, string

SEND_TRIM, SEND_WRITE_ZEROES, SEND_FAST_ZERO = 1 << 5, 1 << 6, 1 << 11
ESHUTDOWN = 108


def offered(site, name, structured):
    with Wire(site.nbd) as client:
        assert not structured or client.option(STRUCTURED) == [(ACK, b"")]
        flags = struct.unpack(">HQH", client.option(GO, string(name) + b"\0\0")[0][1])[2]
    return flags & (SEND_TRIM | SEND_WRITE_ZEROES | SEND_FAST_ZERO)


def test_a_client_like_linux_is_not_offered_zeroing_of_a_large_export(site, new_volume):
    archive = Exported(site, "archive", sizes=(MIB, MIB), export="yes")
    with open(archive["data1"], "r+b") as image:
        image.truncate(8 << 30)
    new_volume(size=8 << 30).start().run("create")
    archive.run("create")
    for name in ("v", "archive/data1"):
        assert offered(site, name, structured=False) == SEND_TRIM
        assert offered(site, name, True) == SEND_TRIM | SEND_WRITE_ZEROES | SEND_FAST_ZERO


@pytest.fixture
def slowed(site, new_volume, disks):
    """A full volume, and a block within which one of its disks holds each request up for 2 s."""
    site.write_config(io_timeout="5s")
    volume = new_volume(size=12 * MIB).serve()
    volume.export.fill()
    disk = disks.faulty(volume["disk1"])
    with volume.stopped():
        volume.configure(disk1=disk.path)

    @contextlib.contextmanager
    def delaying():
        with disk.hanging():
            yield
            disk.wait_until_stuck()
            time.sleep(2)  # more than a third of the timeout

    return volume, delaying


def test_a_trim_that_takes_long_is_left_unfinished_only_for_a_client_like_linux(slowed):
    volume, delaying = slowed
    export = volume.export
    half = export.size // (6 * CHUNK) * 3 * CHUNK
    with export.connect() as linux, Wire(volume.site.nbd) as qemu:
        assert qemu.option(STRUCTURED) == [(ACK, b"")]
        qemu.go(export.name)
        with delaying():
            linux.send(request(TRIM, 0, half))
            qemu.send(request(TRIM, half, half))
        assert linux.reply()[0] == qemu.reply()[0] == 0
    found = export.read()
    done = next((at for at in range(0, half, CHUNK) if any(found[at : at + CHUNK])), half)
    assert 0 < done < half
    export.content[:done] = bytes(done)
    export.content[half : 2 * half] = bytes(half)
    assert_same(found, export.content)


def test_a_stop_cuts_a_long_zeroing_short_and_gives_a_client_like_linux_no_error(slowed):
    volume, delaying = slowed
    half = volume.export.size // 2
    with volume.export.connect() as linux, Wire(volume.site.nbd) as qemu:
        assert qemu.option(STRUCTURED) == [(ACK, b"")]
        qemu.go(volume.export.name)
        with delaying():
            for client, offset in (linux, 0), (qemu, half):
                client.send(request(WRITE_ZEROES, offset, half, NO_HOLE) + request(FLUSH))
                assert client.reply()[0] == 0
            volume.daemon.signal(signal.SIGTERM)
        assert linux.is_closed()
        assert qemu.reply()[0] == ESHUTDOWN
    assert volume.daemon.wait().status == OK
