"""A volume stays inside `memory`, and leaves some of it to the others."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import KIB, MIB, is_sanitized
from volumes import MEMBER_BYTES, blank
from wire import WRITE, Wire, request

TIB = 1 << 40


def block(number):
    return number.to_bytes(2, "big") * (2 * KIB)


def send_writes(client, offsets):
    client.send(b"".join(request(WRITE, offset, 4 * KIB, cookie=n) + block(n + 1)
                         for n, offset in enumerate(offsets)))


def assert_answered(client, offsets):
    assert sorted(client.reply() for _ in offsets) == [(0, n) for n in range(len(offsets))]


def test_scattered_first_writes_to_large_members_stay_inside_memory(site, new_volume):
    site.write_config(memory="32M")
    volume = new_volume(data=2, parity=1, size=20 * TIB).start()
    volume.run("create")
    with Wire(site.nbd).go("v") as client:
        offsets = [n * (client.size // 48 // MIB * MIB) for n in range(48)]
        send_writes(client, offsets)
        assert_answered(client, offsets)
    peaks = []
    for _ in ("the writes", "their recovery"):
        status = Path(f"/proc/{volume.daemon.pid}/status").read_text()
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB)
        volume.daemon.kill()
        volume.start()
        with Wire(site.nbd).go("v") as client:
            for n, offset in enumerate(offsets):
                assert client.read(offset, 4 * KIB) == block(n + 1)
                assert client.read(offset + 8 * MIB, 4 * KIB) == bytes(4 * KIB)
    if is_sanitized() or site.settings["engine"] != "cpu":
        pytest.skip("a sanitizer's or a driver's memory hides the daemon's own")
    assert max(peaks) < (32 + 8) * MIB  # with the program and its libraries


def test_a_rebuild_over_many_empty_records_stays_inside_memory(site, new_volume):
    site.write_config(memory="32M")
    volume = new_volume(data=8, parity=2, size=4 * TIB).start()
    volume.run("create")
    with Wire(site.nbd).go("v") as client:
        offsets = [n * (client.size // 40 // MIB * MIB) for n in range(40)]
        send_writes(client, offsets)
        assert_answered(client, offsets)
    with volume.stopped():
        blank(volume["disk1"], 4 * TIB)
    volume.run("rebuild")
    status = Path(f"/proc/{volume.daemon.pid}/status").read_text()
    if is_sanitized() or site.settings["engine"] != "cpu":
        pytest.skip("a sanitizer's or a driver's memory hides the daemon's own")
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB < (32 + 8) * MIB


def test_connections_that_come_one_by_one_stay_inside_memory(site, new_volume):
    site.write_config(memory="32M")
    new_volume().serve()
    with ExitStack() as stack:
        for _ in range(60):
            client = stack.enter_context(Wire(site.nbd).go("v"))
            client.send(b"".join(request(WRITE, n * 16 * KIB, 16 * KIB, cookie=n) + block(n) * 4
                                 for n in range(40)))
            assert_answered(client, range(40))
        status = Path(f"/proc/{site.daemons[-1].pid}/status").read_text()
    if is_sanitized() or site.settings["engine"] != "cpu":
        pytest.skip("a sanitizer's or a driver's memory hides the daemon's own")
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB < (32 + 8) * MIB


def test_a_hung_member_does_not_hold_up_another_array(site, new_volume, disks):
    site.write_config(memory="32M", io_timeout="600s")
    disk = disks.faulty(disks.image(MEMBER_BYTES))
    hung = new_volume("hung", data=8, parity=2, chunk_size="4K")
    hung.configure(disk1=disk.path)
    other = new_volume().serve()
    hung.run("create")
    clients = [Wire(site.nbd).go("hung") for _ in range(3)]
    offsets = [[(3 * n + c) * 32 * KIB for n in range(30)] for c in range(3)]
    with disk.hanging():
        for client, its_offsets in zip(clients, offsets):
            send_writes(client, its_offsets)
        disk.wait_until_stuck()
        other.export.scribble()
        other.export.assert_intact()
    for client, its_offsets in zip(clients, offsets):
        with client:
            assert_answered(client, its_offsets)
