"""Striped volumes: their shapes, their creation, and who may be a member."""

import os
import re
import shutil
from pathlib import Path

import pytest

from arrays import make_ext4, swap
from harness import DEGRADED, FAILED, KIB, MIB, OK, USAGE, is_sanitized
from volumes import MEMBER_BYTES, blank
from wire import GO, TRIM, UNKNOWN, Wire, string


def assert_not_served(site, name="v"):
    with Wire(site.nbd) as client:
        assert client.option(GO, string(name) + b"\0\0")[0][0] == UNKNOWN


@pytest.mark.parametrize("data, parity, keys", [
    (1, 1, {}),
    (2, 5, {"chunk_size": "4K"}),
    (7, 3, {"block_size": "32K", "chunk_size": "256K"}),
])
def test_any_shape_is_read_and_written_without_m_members(new_volume, data, parity, keys):
    volume = new_volume(data=data, parity=parity, **keys).serve()
    volume.export.scribble()
    volume.assert_healthy()
    volume.lose(*volume.disks[:parity])
    if parity > data:  # most homes went at once, so it waits until the rest are a majority
        for member in volume.disks[:parity - data + 1]:
            assert volume.status(expect=FAILED)["exports"] == []
            volume.run("fail", member, expect=None)
    assert volume.status(expect=DEGRADED)["tolerates"] == 0
    volume.export.scribble(seed=1)
    volume.export.assert_intact()
    for member in volume.disks[:parity]:
        blank(volume[member])
    volume.run("rebuild")
    volume.assert_healthy()


def test_a_wiped_members_old_bytes_never_show(new_volume):
    volume = new_volume()
    volume["disk2"].write_bytes(b"\xff" * MEMBER_BYTES)
    volume.refuses("create", saying=["disk2", "--wipe"])
    volume.run("create", "--wipe", "disk2")
    volume.start()
    with Wire(volume.site.nbd).go("v") as client:
        client.write(70000, b"x")
        assert client.read(0, MIB) == bytes(70000) + b"x" + bytes(MIB - 70001)
    assert volume.run("scrub")["damaged_blocks"] == 0


def test_scrub_and_rebuild_skip_unwritten_and_trimmed_space(new_volume):
    volume = new_volume(size=8 * MIB).serve()
    volume.export.write(0, 6 * MIB)
    full = volume.run("scrub")["read_bytes"]
    with volume.export.connect() as client:
        assert client.command(TRIM, 0, 6 * MIB - 192 * KIB) == 0
    assert (full, volume.run("scrub")["read_bytes"]) == (10 * MIB, 320 * KIB)
    blank(volume["disk1"], 8 * MIB)
    assert volume.run("rebuild")["written_bytes"] == 64 * KIB


def test_members_of_a_tebibyte_stay_sparse_and_inside_memory(site, new_volume):
    site.write_config(memory="32M")
    volume = new_volume(data=8, size=1 << 40).start()
    volume.run("create")
    assert sum(volume[disk].stat().st_blocks * 512 for disk in volume.disks) < 256 * MIB
    with Wire(site.nbd).go("v") as client:
        assert client.size > 7.9 * (1 << 40)
        offsets = [n * (client.size - MIB) // 19 for n in range(20)]
        for n, offset in enumerate(offsets):
            client.write(offset, bytes([n + 1]) * MIB)
    with volume.stopped():
        volume.lose("disk3", "disk10")
    with Wire(site.nbd).go("v") as client:
        for n, offset in enumerate(offsets):
            assert client.read(offset, MIB) == bytes([n + 1]) * MIB
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{volume.daemon.pid}/status").read_text())
    if is_sanitized() or site.settings["engine"] != "cpu":
        pytest.skip("a sanitizer's or a driver's memory hides the daemon's own")
    assert int(peak[1]) * KIB < (32 + 8) * MIB  # with the program and its libraries


def test_create_refuses_an_array_a_filesystem_and_an_absent_disk(new_volume):
    volume = new_volume(spares=1)
    make_ext4(volume["spare1"], MEMBER_BYTES)
    volume.refuses("create", saying=["spare1", "ext4", "--wipe spare1"])
    volume.lose("spare1")
    volume.refuses("create", saying=["spare1", "must exist"])
    blank(volume["spare1"], MIB)
    volume.refuses("create", saying=["spare1", r"needs \d+"])
    blank(volume["spare1"])
    volume.run("create")
    volume.refuses("create", saying=["already"])


def test_a_volume_with_clients_is_neither_created_again_nor_destroyed(site, volume):
    uuid = volume.status()["uuid"]
    with volume.export.in_use():
        for words in (["create", "--wipe", "disk1"], ["destroy", "--uuid", uuid]):
            assert "clients" in volume.run(*words, expect=FAILED)["error"]
    volume.export.assert_intact()
    with volume.stopped():
        volume.run("destroy", "--uuid", uuid)
    assert_not_served(site)
    assert volume.status()["state"] == "new"


def test_swapped_members_are_found_by_their_labels(new_volume):
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    with volume.stopped():
        swap(volume["disk1"], volume["disk4"])
        swap(volume["disk2"], volume["spare1"])
    volume.export.scribble()
    volume.assert_healthy()
    assert [m["name"] for m in volume.status()["members"] if m["state"] == "spare"] == ["disk2"]


def test_foreign_disks_are_never_written(site, new_volume):
    other = new_volume("other")
    other.run("create")
    del site.arrays["other"]
    volume = new_volume(spares=1, spare_delay=0).serve()
    volume.export.fill()
    with volume.stopped():
        make_ext4(volume["spare1"], MEMBER_BYTES)
        shutil.copy(other["disk2"], volume["disk2"])
        before = volume.digests("disk2", "spare1")
    assert volume.unwell() == {"disk2": "foreign", "spare1": "foreign"}
    assert "array other" in volume.run("rebuild", expect=FAILED)["error"]
    assert "ext4" in volume.run("add-spare", "spare1", expect=FAILED)["error"]
    volume.export.scribble()
    volume.export.assert_intact()
    volume.stop()
    assert volume.digests("disk2", "spare1") == before


def test_a_geometry_changed_by_mistake_is_refused_and_clients_go_on(site, volume):
    with volume.export.in_use():
        for key, value in (("disk5", None), ("chunk_size", "128K"), ("block_size", "8K"),
                           ("parity", 1)):
            old = volume.section.get(key)
            volume.configure(**{key: value})
            assert "gpuraid.conf:" in site.run("reload", expect=USAGE)["error"]
            volume.configure(**{key: old})
    volume.assert_healthy()


def test_a_second_process_is_locked_out_until_the_first_dies(volume, new_site):
    rival = new_site()
    rival.arrays["v"] = dict(volume.section)
    for disk in volume.disks:
        rival.arrays["v"][disk] = rival.folder / disk
        os.symlink(volume[disk], rival.folder / disk)
    rival.write_config()
    with volume.export.in_use():
        assert "in use" in rival.run("scrub", "v", expect=FAILED)["error"]
        rival.start_daemon()
        assert_not_served(rival)
    volume.daemon.kill()
    rival.run("status", "v", expect=OK)
    with Wire(rival.nbd).go("v") as client:
        volume.export.assert_intact(client)


def test_examine_gives_back_the_configuration(site, new_volume):
    volume = new_volume(chunk_size="16K").serve()
    volume.export.scribble()
    with volume.stopped():
        site.arrays.clear()
        site.write_config()
        section = site.text("examine", volume["disk4"], expect=OK).stdout
        site.config.write_text(site.config.read_text() + section)
    volume.assert_healthy()
