"""What a client's request asks of the members, counted and never timed."""

import collections
import random

import pytest

from arrays import noise, record_events
from drivers import preload
from harness import KIB, MIB, is_sanitized, wait_until
from on_disk import INCOMPATIBLE, label_field
from volumes import CHUNK, assert_same
from wire import WRITE, request

BLOCK = 4 * KIB


def flushes(site):
    members = site.ask(["stats"])["arrays"][0]["members"]
    return sum(member["latency"]["flush"]["count"] for member in members)


def written_bytes(site):
    return sum(member["written_bytes"] for member in site.ask(["stats"])["arrays"][0]["members"])


class Kernel:
    """The other side of tests/driver/members.c."""

    def __init__(self, site):
        self.log, self.slow, self.hold = (site.folder / name
                                          for name in ("transfers", "slow", "hold"))
        preload(site, "members")
        site.write_config(shards=0)  # they rely on tmpfs never to keep them waiting
        site.env["MEMBERS_FOLDER"] = str(site.folder)

    def transfers(self, action=lambda: None):
        """By kind and file name: those made during the action, or with none since the last."""
        action()
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return collections.Counter(tuple(line.split()) for line in lines)

    def least(self, kind, action):
        """Of several tries, since a checkpoint may fall in one: the most that a member gets."""
        self.transfers()
        return min(max(count for (each, _), count in self.transfers(action).items() if each == kind)
                   for _ in range(12))


@pytest.mark.parametrize("data, parity", [(3, 1), (8, 2)])
def test_a_small_write_flushes_m_plus_one_members(site, new_volume, data, parity):
    volume = new_volume(data=data, parity=parity).serve()
    volume.export.write(0, MIB)
    costs = []
    for offset in range(0, 5 * CHUNK, CHUNK):
        before = flushes(site)
        volume.export.write(offset, BLOCK)
        costs.append(flushes(site) - before)
    assert min(costs) == parity + 1


def test_neighbouring_requests_are_merged(site, new_volume):
    kernel = Kernel(site)
    export = new_volume(data=4, parity=2, size=256 * MIB).start()
    export.run("create")
    with export.attach_sparse().connect() as client:
        client.write(0, noise(MIB, 1))
        # Each member has four chunks of it. They go to its journal, and then in place.
        assert kernel.least("w", lambda: client.write(0, noise(MIB, 2))) <= 4
        assert kernel.least("r", lambda: client.read(0, MIB)) <= 2
        assert_same(client.read(0, MIB), noise(MIB, 2))


def test_reads_do_not_wait_behind_flushes(site, new_volume):
    kernel = Kernel(site)
    export = new_volume(data=2, parity=1).serve().export.fill()
    with export.connect() as writer, export.connect() as reader:
        kernel.transfers()
        kernel.hold.touch()
        try:
            for n in range(4):
                writer.socket.sendall(request(WRITE, MIB + 2 * n * CHUNK, BLOCK) + bytes(BLOCK))
            wait_until(lambda: kernel.log.read_text().count("held") >= 3, "the flushes")
            for offset in range(0, MIB, CHUNK):
                assert_same(reader.read(offset, CHUNK), export.content[offset : offset + CHUNK])
        finally:
            kernel.hold.unlink()


def test_reads_go_round_a_slow_member_until_it_is_quick(site, new_volume):
    kernel = Kernel(site)
    volume = new_volume()
    events = record_events(site, "$1:$2:$3")
    export = volume.serve().export.fill()

    def slow_members():
        export.assert_intact()
        return [m["name"] for m in site.ask(["status", "v"])["arrays"][0]["members"] if m["slow"]]

    kernel.slow.write_text("v.disk2")
    assert wait_until(slow_members, "the slow member") == ["disk2"]
    assert 'gpuraid_member_slow{array="v",member="disk2"} 1' in site.text("metrics").stdout
    assert volume.status()["state"] == "healthy"
    kernel.transfers()
    assert min(kernel.transfers(export.assert_intact)["r", "v.disk2"] for _ in range(20)) == 0
    wait_until(lambda: "member-slow:v:disk2" in events(), "the event")

    kernel.slow.unlink()
    wait_until(lambda: not slow_members(), "the member to be quick")
    kernel.transfers()
    assert kernel.transfers(export.assert_intact)["r", "v.disk2"]


def test_a_first_write_to_members_of_20_tb_is_cheap_and_lasts(site, new_volume):
    volume = new_volume(data=4, parity=2, size=20 * 10**12).start()
    volume.run("create")
    assert label_field(volume["disk1"], INCOMPATIBLE, "<I") == 0
    export, before = volume.attach_sparse(), written_bytes(site)
    with export.connect() as client:
        offsets = random.Random(1).sample(range(0, client.size - 4 * MIB, BLOCK), 64)
        for offset in offsets:
            client.write(offset, noise(BLOCK, offset))
    volume.run("fail", "disk1", expect=None)
    assert written_bytes(site) - before < 64 * BLOCK * 64
    volume.daemon.kill()
    volume["disk2"].unlink()
    volume.start()
    assert label_field(volume["disk3"], INCOMPATIBLE, "<I") == 1
    with export.connect() as client:
        for offset in offsets:
            assert_same(client.read(offset, BLOCK), noise(BLOCK, offset))
            assert_same(client.read(offset + 2 * MIB, BLOCK), bytes(BLOCK))


@pytest.mark.parametrize("shards", [0, 2])
def test_requests_allocate_nothing_once_the_load_has_peaked(site, new_volume, shards):
    if is_sanitized():
        pytest.skip("a sanitizer has its own allocator")
    count = site.folder / "count"
    count.write_bytes(bytes(8))
    preload(site, "heap")
    site.write_config(shards=shards)
    site.env["HEAP_COUNT"] = str(count)
    export = new_volume(size=256 * MIB).start()
    export.run("create")

    def allocations(client):
        before = int.from_bytes(count.read_bytes(), "little")
        for offset, length in (0, MIB), (CHUNK, BLOCK), (100, 5000):
            client.write(offset, bytes([1]) * length)
            client.read(offset, length)
        return int.from_bytes(count.read_bytes(), "little") - before

    with export.attach_sparse().connect() as client:
        assert allocations(client) > 0
        assert min(allocations(client) for _ in range(10)) == 0
