"""Small requests on several threads, and what sends them back to the main one."""

import json
import os
import threading
import time
from pathlib import Path

import pytest

from harness import KIB, MIB, wait_until
from volumes import Volume, tool

SPAN = 12 * MIB  # at 3+2, more than one unit of rows


def stats(site):
    return site.ask(["stats"])["arrays"][0]


def on_shards(site):
    return stats(site)["clients"]["requests_on_shards"]


def fio(site, volume, *options):
    """Four clients write every block of the span, and read it back."""
    report = tool(
        "fio", "--output-format=json", "--name=verify", "--ioengine=nbd", "--numjobs=4",
        f"--uri={volume.export.uri}", "--iodepth=16", f"--size={SPAN // 4}",
        f"--offset_increment={SPAN // 4}", "--rw=randwrite", "--bssplit=4k/80:12k/20",
        "--verify=crc32c", *options, cwd=site.folder)
    jobs = json.loads(report[report.index(b"{"):])["jobs"]
    assert [job["read"]["io_bytes"] for job in jobs] == [SPAN // 4] * 4
    return sum(job[kind]["total_ios"] for job in jobs for kind in ("read", "write"))


def shard_threads(daemon):
    rows = map(str.split, tool("ps", "-L", "-otid=,comm=", str(daemon.pid), text=True).splitlines())
    return [Path(f"/proc/{daemon.pid}/task/{row[0]}") for row in rows if row[1] == "shard"]


@pytest.fixture
def sharded(site, new_volume):
    site.write_config(shards=3, memory="160M")
    return new_volume(size=9 * MIB)


@pytest.mark.parametrize("kind", ["tmpfs", "files", "devices"])
def test_what_shards_write_is_read_back_after_a_kill_and_two_losses(site, sharded, request, kind):
    volume = sharded if kind == "tmpfs" else Volume(site, site.folder, size=9 * MIB)
    if kind == "devices":
        disks = request.getfixturevalue("disks")
        volume.configure(**{key: disks.loop(volume[key]) for key in volume.disks})
    volume.serve()
    requests = fio(site, volume)
    assert on_shards(site) > requests * 0.9
    assert stats(site)["written_bytes"] > 3 * SPAN
    volume.daemon.kill()
    volume.start()
    assert volume.run("scrub")["damaged_blocks"] == 0
    volume.run("fail", "disk1", expect=None)
    volume.run("fail", "disk4", expect=None)
    assert len(volume.unwell()) == 2
    fio(site, volume, "--verify_only")


def test_a_member_that_dies_under_load_costs_no_request(site, sharded):
    def pull():
        wait_until(lambda: on_shards(site) > 300, "some requests")
        os.truncate(sharded["disk2"], 0)

    sharded.serve()
    puller = threading.Thread(target=pull)
    puller.start()
    fio(site, sharded)
    puller.join()
    sharded.rebuild()
    assert sharded.run("scrub")["damaged_blocks"] == 0
    fio(site, sharded, "--verify_only")


def test_rot_that_a_shard_meets_is_repaired(site, sharded):
    export = sharded.serve().export.fill()
    sharded.rot("disk1", 0)
    with export.connect() as client:
        assert client.read(0, 4 * KIB) == export.content[: 4 * KIB]
    assert (on_shards(site), stats(site)["repaired_blocks"]) == (1, 1)


def test_large_reads_go_to_shards_up_to_a_share_of_the_buffers(site, sharded):
    export = sharded.serve().export.fill()
    sharded.rot("disk1", 0)
    with export.connect() as client:
        assert client.read(100, 10 * MIB) == export.content[100 : 10 * MIB + 100]
        assert (on_shards(site), stats(site)["repaired_blocks"]) == (1, 1)
        assert client.read(0, 11 * MIB) == export.content[: 11 * MIB]
    assert on_shards(site) == 1


@pytest.fixture
def faulty(site, disks):
    """A volume, and the disk with its first block. Both are slow, so reads go round neither."""
    volume = Volume(site, site.folder, data=1, parity=1)
    volume.run("create")
    first, second = (disks.faulty(volume[key]) for key in volume.disks)
    site.write_config(shards=1, io_timeout="3s")
    volume.configure(disk1=first.path, disk2=second.path)
    volume.start().attach().export.write(0, 4 * KIB)
    return volume, first


def test_a_member_that_hangs_under_a_shard_is_given_up(site, faulty):
    volume, disk = faulty
    with volume.export.connect() as client, disk.hanging():
        assert client.read(0, 4 * KIB) == volume.export.content[: 4 * KIB]
        assert (on_shards(site), list(volume.unwell())) == (2, ["disk1"])


def test_an_error_that_a_shard_meets_once_is_counted(site, faulty):
    volume, disk = faulty
    disk.answer_reads(volume.data_offset("disk1"), "x")
    with volume.export.connect() as client:
        assert client.read(0, 4 * KIB) == volume.export.content[: 4 * KIB]
    assert (on_shards(site), stats(site)["members"][0]["errors"]) == (2, 1)


def test_idle_shards_are_never_woken(site, sharded):
    def wakings():
        return [(task / "status").read_text().partition("voluntary_ctxt")[2] for task in threads]

    def stays_asleep():
        before = wakings()
        time.sleep(1.2)
        return wakings() == before

    sharded.serve().export.write(0, 4 * KIB)
    threads = shard_threads(sharded.daemon)
    assert len(threads) == 3
    wait_until(stays_asleep, "the shards to stay asleep")


@pytest.mark.parametrize("shards, memory, threads", [(0, "512M", 0), (16, "96M", 2), (2, "32M", 0)])
def test_shards_stay_within_the_setting_and_the_memory(site, new_volume, shards, memory, threads):
    site.write_config(shards=shards, memory=memory)
    volume = new_volume().serve()
    volume.export.write(0, 4 * KIB)
    assert len(shard_threads(volume.daemon)) == threads
    assert on_shards(site) == min(threads, 1)
    assert (f"{threads} of the {shards} shards run" in volume.daemon.log) == (threads < shards)


def test_by_default_a_light_load_stays_in_the_main_thread(site, new_volume):
    site.write_config(shards="auto", memory="512M")
    volume = new_volume().serve()
    volume.export.scribble()
    cores = len(os.sched_getaffinity(0))
    assert len(shard_threads(volume.daemon)) == (0 if cores < 4 else min(cores * 5 // 8, 10))
    assert on_shards(site) == 0
