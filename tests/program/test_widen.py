"""grow, of striped arrays: more disks, more parity and larger disks."""

import os
import re
import shutil

import pytest

from harness import DEGRADED, FAILED, MIB, OK, USAGE, patch, wait_until
from on_disk import INCOMPATIBLE, label_field
from volumes import MEMBER_BYTES, assert_same, blank
from wire import ENOSPC, GO, WRITE, Wire, string


def add(volume, count, parity=None, make=None):
    size = os.path.getsize(volume["disk1"])
    for _ in range(count):
        key = f"disk{len(volume.disks) + 1}"
        volume.disks.append(key)
        volume.configure(**{key: make() if make else blank(volume.folder / key, size)})
    volume.m = parity or volume.m
    volume.configure(parity=volume.m)
    if volume.daemon.running:
        volume.site.ok("reload")


def follow(volume):
    """The volume has got longer, and its new end reads as zeros."""
    export, size = volume.export, volume.status()["size"]
    assert size >= export.size
    export.content += bytes(size - export.size)
    export.size = size


def assert_grown(volume, data):
    follow(volume)
    status = volume.status(expect=OK)
    assert (status["data"], status["parity"], status["waiting"]) == (data, volume.m, [])
    assert label_field(volume["disk2"], INCOMPATIBLE, "<I") & ~1 == 0
    volume.assert_healthy()
    volume.export.scribble()
    with volume.without(*volume.disks[:volume.m]):
        volume.status(expect=DEGRADED)
        volume.export.assert_intact()


def begin(volume):
    volume.reload(rate_limit="2M")
    volume.run("grow", "--background")
    wait_until(lambda: (widening(volume) or {}).get("moved_bytes", 0) > MIB, "data to move")


def widening(volume):
    return volume.site.ok("examine", volume["disk2"])["members"][0]["widening"]


def mounts(volume):
    """The runs of the volume from which a client may keep its cache."""
    with Wire(volume.site.nbd) as wire:
        replies = wire.option(GO, string(volume.name) + b"\0\1\0\2")
    return b"".join(data for _, data in replies if b"mounts=" in data).split(b"=")[1].split(b",")


def test_more_disks_change_nothing_until_grow(volume):
    add(volume, 2, parity=3)
    status = volume.status(expect=OK)
    assert (status["data"], status["parity"], status["tolerates"]) == (3, 2, 2)
    assert [what.split()[0] for what in status["waiting"]] == ["disk6", "disk7", "parity"]
    assert volume.unwell() == {"disk6": "waiting", "disk7": "waiting"}
    with volume.preserving("disk6", "disk7"):
        assert "3+2 to 4+3" in " ".join(volume.run("grow", "--dry-run")["actions"])
        volume.lose("disk1")
        volume.run("rebuild", expect=FAILED)
        assert "disk1 is out" in volume.run("grow", expect=FAILED)["error"]
    volume.export.assert_intact()


def test_the_volume_never_gets_shorter(volume):
    for keys in {"parity": 1}, {"disk5": None}:
        good = dict(volume.section)
        volume.configure(**keys)
        assert "labels say 3 and 2" in volume.site.run("reload", expect=USAGE)["error"]
        volume.configure(**good)
    assert "never gets shorter" in volume.run("retire", "disk5", expect=FAILED)["error"]


@pytest.mark.parametrize("data, parity, disks, to_parity", [(2, 1, 6, 3), (3, 1, 1, 2)])
def test_it_widens_under_a_client(new_volume, data, parity, disks, to_parity):
    volume = new_volume(data=data, parity=parity).serve()
    volume.export.fill()
    add(volume, disks, to_parity)
    known = mounts(volume)[0]
    with volume.export.in_use():
        assert "resize2fs" in volume.run("grow")["warnings"][0]
    assert known in mounts(volume)
    assert_grown(volume, data + parity + disks - to_parity)


def test_a_connection_from_before_reaches_the_new_end(volume):
    lock = f"{volume.site.nbd}.lock"
    with Wire(volume.site.nbd).go(volume.name) as old:
        add(volume, 1)
        os.utime(lock, (0, 0))
        volume.run("grow")
        assert os.stat(lock).st_mtime, "clients that watch the lock file were not told"
        with Wire(volume.site.nbd).go(volume.name) as new:
            assert new.size > old.size
            old.write(new.size - 4, b"last")
            assert new.read(new.size - 4, 4) == b"last"
            assert old.command(WRITE, new.size - 3, 4, data=b"past") == ENOSPC


def test_a_disk_that_holds_something_needs_wipe(volume):
    add(volume, 1)
    patch(volume["disk6"], 2 * MIB + 5000, b"something")
    with volume.preserving("disk6"):
        assert "--wipe disk6" in volume.run("grow", expect=FAILED)["error"]
    volume.stop()
    volume.run("grow", "--wipe", "disk6")
    assert_grown(volume.start(), 4)


def test_full_devices_with_no_slack_take_one_more(new_volume, disks):
    """The wider records do not fit in the slack, so they need the work areas."""
    volume = new_volume(data=2, parity=1, size=160 * MIB)
    volume.configure(**{key: disks.loop(volume[key]) for key in volume.disks})
    volume.serve()
    for offset in range(280 * MIB, volume.export.size, 2 * MIB):
        volume.export.write(offset, min(2 * MIB, volume.export.size - offset))

    def make():
        return disks.loop(blank(volume.folder / f"new{len(volume.disks)}", 157 * MIB - MIB // 4))

    add(volume, 1, parity=2, make=make)
    assert "add one more disk" in volume.run("grow", expect=FAILED)["error"]
    volume.m = 1
    volume.reload(parity=1)
    volume.run("grow")
    follow(volume)
    assert volume.export.size > 440 * MIB
    assert volume.run("scrub")["damaged_blocks"] == 0
    volume.run("fail", "disk2")
    with volume.export.connect() as client:
        for offset in range(280 * MIB, 320 * MIB, 2 * MIB):
            assert_same(client.read(offset, 2 * MIB), volume.export.content[offset:][:2 * MIB])


def test_larger_disks_give_room_once_all_are_larger(volume):
    size = volume.export.size
    for key in volume.disks:
        nothing, *small = volume.run("grow")["warnings"]
        assert "nothing waits" in nothing
        assert [re.search(r"disk\d", words)[0] for words in small] == (
            volume.disks[volume.disks.index(key):] if key != "disk1" else [])
        volume.reload(**{key: blank(volume.folder / f"{key}.larger", 8 * MIB)})
        volume.run("replace", key)
    assert volume.status(expect=OK)["waiting"] == ["the room on its larger disks"]
    with volume.export.in_use():
        assert volume.run("grow")["read_bytes"] < MIB
    for key in volume.disks:
        os.truncate(volume[key], 9 * MIB)
    volume.run("grow")
    assert_grown(volume, 3)
    assert volume.export.size > size + 11 * MIB


def test_disks_that_were_enlarged_while_it_was_stopped_are_not_damaged(volume):
    size = volume.export.size
    assert volume.daemon.stop().status == OK
    for key in volume.disks:
        os.truncate(volume[key], os.path.getsize(volume[key]) + 2 * MIB)
    assert volume.status(expect=OK)["waiting"] == ["the room on its larger disks"]
    assert volume.run("scrub")["damaged_blocks"] == 0
    volume.run("grow")
    assert volume.status(expect=OK)["size"] > size


def test_it_goes_on_after_a_kill_and_the_loss_of_an_old_and_a_new_disk(volume):
    add(volume, 2, parity=3)
    begin(volume)
    volume.daemon.kill()
    assert 0 < widening(volume)["moved_bytes"] < volume.export.size
    volume.lose("disk1", "disk7")
    volume.configure(rate_limit=None)
    status = volume.start().status(expect=DEGRADED)
    assert (status["tolerates"], status["size"]) == (0, volume.export.size)
    volume.export.scribble()
    volume.export.assert_intact()
    blank(volume["disk1"])
    blank(volume["disk7"])
    volume.run("rebuild")
    wait_until(lambda: not widening(volume) and not volume.job(), "the widening's end")
    assert_grown(volume, 4)


def test_cancel_leaves_a_volume_that_works(volume):
    add(volume, 1)
    begin(volume)
    volume.run("cancel")
    volume.reload(rate_limit=None)
    assert "gpuraid grow v" in volume.status(expect=OK)["advice"]
    volume.export.scribble()
    volume.assert_healthy()
    volume.reload(spare1=blank(volume.folder / "spare"))
    volume.run("replace", "disk6", "spare1", expect=None)
    volume.wait_for_job()
    volume.run("grow")
    follow(volume)
    volume.assert_healthy()


def test_only_used_space_is_moved(new_volume):
    volume = new_volume(data=2, parity=1, size=4 * MIB * MIB).start()
    volume.run("create")
    size = volume.status()["size"]
    places = {offset: bytes([n + 1]) * 5000 for n, offset in enumerate((0, size // 3, size - 5000))}
    with volume.attach_sparse().connect() as client:
        for offset, data in places.items():
            client.write(offset, data)
    add(volume, 1)
    report = volume.run("grow")
    assert report["read_bytes"] + report["written_bytes"] < 4 * MIB
    with volume.attach_sparse().connect() as client:
        assert client.size > 1.49 * size
        assert {offset: client.read(offset, 5000) for offset in places} == places
    assert volume.run("scrub")["damaged_blocks"] == 0


def test_files_that_are_extended_stay_sparse(new_volume):
    volume = new_volume(data=2, parity=1, size=16384 * MIB).start()
    volume.run("create")
    add(volume, 1, parity=2)
    volume.run("grow")
    for key in volume.disks:
        assert os.path.getsize(volume[key]) > (16384 + 64) * MIB
        assert os.stat(volume[key]).st_blocks * 512 < 8 * MIB


def test_an_old_disk_that_was_only_sampled_is_read_first(new_volume, disks):
    volume = new_volume(data=2, parity=1, size=4100 * MIB)
    image = volume["disk1"]
    volume.configure(disk1=disks.loop(image))
    volume.start().run("create")
    patch(image, volume.data_offset("disk1") + 200 * MIB + 12345, b"precious")
    with volume.attach_sparse().connect() as client:
        client.write(0, b"x" * MIB)
    volume.reload(disk4=blank(volume.folder / "disk4", 4100 * MIB))
    assert "unused part of disk1" in " ".join(volume.run("grow", "--dry-run")["actions"])
    assert "disk1" in volume.run("grow", expect=FAILED)["error"]
    assert (volume.unwell(), volume.status()["data"]) == ({"disk4": "waiting"}, 2)
    volume.run("grow", "--wipe", "disk1")
    with volume.attach_sparse().connect() as client:
        assert client.read(0, MIB) == b"x" * MIB


def half_widen(volume, count=1, parity=None):
    add(volume, count, parity)
    begin(volume)
    volume.run("cancel")
    volume.reload(rate_limit=None)


def test_a_disk_rebuilt_on_half_way_is_read_before_the_widening_goes_on(new_volume, disks):
    volume = new_volume(data=2, parity=1, size=4100 * MIB).start()
    volume.run("create")
    with volume.attach_sparse().connect() as client:
        for offset in range(0, 8 * MIB, MIB):
            client.write(offset, b"x" * MIB)
    half_widen(volume)
    image = blank(volume.folder / "new", os.path.getsize(volume["disk1"]))
    place = volume.data_offset("disk1") + 200 * MIB + 12345
    patch(image, place, b"precious")
    volume.run("fail", "disk1")
    volume.reload(disk1=disks.loop(image))
    volume.run("rebuild", expect=None)
    volume.wait_for_job()
    assert "disk1" in volume.run("grow", expect=FAILED)["error"]
    volume.run("grow", "--wipe", "disk1")


def test_a_new_parity_disk_can_move_half_way(new_volume):
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    half_widen(volume, 2, 3)
    volume.run("replace", "disk6", "spare1")
    volume.run("grow")
    follow(volume)
    volume.assert_healthy()


def test_a_disk_that_is_listed_half_way_waits_for_another_grow(volume):
    half_widen(volume)
    add(volume, 1)
    volume.run("grow")
    assert volume.status()["data"] == 4 and "disk7" in volume.status()["waiting"][0]


def test_a_spare_that_has_become_too_small_is_passed_over(new_volume, disks):
    volume = new_volume(data=2, parity=1, spares=2)
    volume.configure(spare1=disks.loop(volume["spare1"]))
    volume.serve().export.fill()
    for key in volume.disks:
        os.truncate(volume[key], 9 * MIB)
    assert "spare1 is too small" in " ".join(volume.run("grow")["warnings"])
    assert "too small" in volume.site.text("status").stdout
    volume.lose("disk1")
    volume.rebuild()
    follow(volume)
    volume.export.assert_intact()
    assert volume.status()["tolerates"] == 1


@pytest.mark.parametrize("data, parity, size", [(2, 1, 20 * 10**12), (10, 2, 3000 * MIB)])
def test_devices_have_room_for_one_disk_at_a_time(new_volume, disks, data, parity, size):
    volume = new_volume(data=data, parity=parity, size=size)
    volume.configure(**{key: disks.loop(volume[key]) for key in volume.disks})
    volume.start().run("create", *(f"--wipe={key}" for key in volume.disks))
    before = volume.status()["size"]
    assert before > 0.94 * data * size and volume.status()["waiting"] == []
    with volume.attach_sparse().connect() as client:
        client.write(before - MIB, b"x" * MIB)
    for more in (0, 1):
        new = disks.loop(blank(volume.folder / f"new{more}", size))
        add(volume, 1, parity + more, make=lambda: new)
        volume.run("grow", "--wipe", volume.disks[-1])
        status = volume.status(expect=OK)
        assert (status["data"], status["parity"], status["waiting"]) == (data + 1, volume.m, [])
    with volume.attach_sparse().connect() as client:
        assert client.read(before - MIB, MIB) == b"x" * MIB


def test_more_parity_needs_more_disks(volume):
    volume.configure(parity=3)
    assert "parity = 3 needs 6 disks" in volume.site.run("reload", expect=USAGE)["error"]


def test_it_finishes_by_itself_on_a_spare(new_volume):
    volume = new_volume(spares=1, spare_delay="1s").serve()
    volume.export.fill()
    add(volume, 1)
    begin(volume)
    volume.reload(rate_limit="100K")
    with volume.export.in_use():
        os.truncate(volume["disk1"], 0)
        volume.lose("disk1")
        wait_until(lambda: "disk1" in volume.unwell(), "the loss")
        assert widening(volume)
        volume.reload(rate_limit=None)
        wait_until(lambda: volume.status()["size"] > volume.export.size, "the widening's end")
        volume.wait_for_job()
    assert volume.unwell() == {"disk1": "replaced"}
    volume.disks[0] = "spare1"
    assert_grown(volume, 4)


@pytest.mark.parametrize("words", [(), ("--dry-run",)])
def test_it_does_not_begin_on_a_filesystem_that_it_could_fill(volume, disks, words):
    folder = disks.small_filesystem(MIB)
    add(volume, 1, make=lambda: blank(folder / "new"))
    assert f"has {MIB} bytes free" in volume.run("grow", *words, expect=FAILED)["error"]
    assert volume.status(expect=OK)["data"] == 3 and not os.stat(volume["disk6"]).st_blocks


@pytest.mark.parametrize("parity", [2, 3])
def test_it_stops_before_it_fills_a_filesystem(volume, disks, parity):
    folder, names = disks.small_filesystem(16 * MIB), iter("ab")
    add(volume, 2, parity, make=lambda: blank(folder / next(names)))
    begin(volume)
    volume.run("pause")
    (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free - 4 * MIB))
    volume.run("resume")
    volume.wait_for_job()
    assert widening(volume) and "could fill it" in volume.daemon.log
    volume.export.fill().scribble()
    volume.export.assert_intact()
    assert volume.status(expect=OK)["tolerates"] == 2
    (folder / "filler").unlink()
    volume.reload(rate_limit=None)
    volume.run("grow")
    assert_grown(volume, 7 - parity)


def test_members_that_are_allocated_need_no_free_room(volume, disks):
    new = disks.small_filesystem(MEMBER_BYTES) / "new"
    new.write_bytes(bytes(MEMBER_BYTES))
    add(volume, 1, make=lambda: new)
    volume.run("grow")
    assert_grown(volume, 4)
