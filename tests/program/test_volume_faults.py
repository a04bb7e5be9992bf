"""What befalls a striped volume in use: rot, bad disks, outages, and the daemon's end."""

import contextlib
import os

import pytest

from arrays import noise, record_events
from disks import command
from harness import DEGRADED, FAILED, KIB, LOST, MIB, patch, wait_until
from volumes import CHUNK, MEMBER_BYTES, assert_same, blank
from wire import EIO, FLUSH, READ, WRITE, Wire, request


def test_a_scrub_marks_rot_and_a_repair_mends_it(site, new_volume):
    events = record_events(site)
    volume = new_volume().serve()
    volume.export.fill()
    volume.rot("disk5", 4)  # parity, in the first stripe
    assert volume.run("scrub", expect=DEGRADED)["damaged_blocks"] == 1
    wait_until(lambda: "damage" in events(), "the event")
    assert volume.unwell() == {"disk5": "damaged"}
    with volume.export.connect() as client:
        volume.export.write(MIB, MIB, client)
    assert volume.run("scrub", "--repair")["repaired_blocks"] == 1
    volume.assert_healthy()


def test_rotten_records_are_mended_from_their_other_copies(volume):
    with volume.stopped():
        records = volume.data_offset("disk1") + volume.export.size // 3
        for member in ("disk1", "disk2"):
            patch(volume[member], records, noise(8 * KIB))
    volume.export.assert_intact()
    volume.run("scrub", "--repair")
    volume.assert_healthy()


def test_a_row_with_too_much_rot_reads_as_an_error_until_it_is_written(volume):
    export = volume.export
    for member in ("disk1", "disk4", "disk5"):
        volume.rot(member, 2)
    with export.connect() as client:
        assert client.command(READ, 8 * KIB + 5, 1) == EIO
        assert_same(client.read(12 * KIB, MIB), export.content[12 * KIB : 12 * KIB + MIB])
        assert [(span["offset"], span["length"]) for span in volume.status(expect=LOST)["lost"]] \
            == [(8 * KIB, 4 * KIB)]
        export.write(8 * KIB, 4 * KIB, client)
    volume.assert_healthy()


def test_an_unreadable_sector_in_a_rebuild_costs_its_row_only_with_no_parity_to_spare(
        new_volume, disks):
    volume = new_volume()
    disk = disks.faulty(volume["disk2"])
    volume.configure(disk2=disk.path)
    volume.serve().export.write(0, 3 * CHUNK)
    sector = volume.data_offset("disk2") + 8 * KIB
    with disk.failing("pread", sector, sector + 512):
        blank(volume["disk1"])
        assert volume.run("rebuild", expect=None)["lost"] == []
        blank(volume["disk1"])
        blank(volume["disk3"])
        lost = volume.run("rebuild", expect=LOST)["lost"]
    assert sorted((span["offset"], span["length"]) for span in lost) == [
        (column * CHUNK + 8 * KIB, 4 * KIB) for column in range(3)]
    volume.run("scrub", "--repair")
    volume.assert_healthy()


def test_a_member_that_hangs_is_dropped_and_its_late_write_harms_nothing(site, new_volume, disks):
    site.write_config(io_timeout="2s")
    volume = new_volume()
    volume.run("create")  # on the image, since a probe of the faulty disk can outlast that timeout
    disk = disks.faulty(volume["disk1"])
    volume.configure(disk1=disk.path)
    export = volume.start().attach().export
    with export.connect() as client, disk.hanging():
        client.send(request(WRITE, 0, CHUNK) + noise(CHUNK))
        disk.wait_until_stuck()
        assert site.ask("status")["arrays"][0]["name"] == "v"
        assert client.reply()[0] == 0
        export.write(0, 3 * CHUNK, client)
        assert volume.unwell() == {"disk1": "failed"}
    export.assert_intact()
    wait_until(lambda: volume.run("rebuild", expect=None).status == 0, "its return")
    volume.assert_healthy()


def test_more_than_m_members_away_gives_errors_until_they_return(volume):
    with volume.export.connect() as client:
        with volume.without("disk1", "disk2", "disk3"):
            status = volume.status(expect=FAILED)
            assert (status["state"], status["exports"]) == ("failed", [])
            assert client.command(READ, 0, 4096) == EIO
            assert client.command(WRITE, 0, 4096, data=bytes(4096)) == EIO
            assert client.command(FLUSH) == EIO
        wait_until(lambda: client.command(FLUSH) == 0, "the volume to start by itself")
        volume.export.assert_intact(client)
        volume.export.scribble(client=client)
    volume.rebuild()
    volume.assert_healthy()


def test_two_halves_that_ran_alone_are_never_merged(new_volume):
    volume = new_volume(data=2).serve()
    volume.export.fill()
    volume.stop()
    for away in (["disk1", "disk2"], ["disk3", "disk4"]):
        with volume.without(*away):
            assert volume.start().exports() == []
            assert f"gpuraid fail v {away[0]}" in volume.status(expect=FAILED)["advice"]
            for member in away:
                volume.run("fail", member, expect=None)
            volume.export.write(0, MIB)
            volume.stop()
    assert volume.start().exports() == []
    volume.refuses("scrub", "--repair", saying=["--wipe"])
    volume.run("rebuild", "--wipe", "disk3", "--wipe", "disk4")
    volume.assert_healthy()


@pytest.mark.parametrize("end, before, after", [
    ("stop", [], []),
    ("kill", [], ["disk1", "disk3"]),
    ("kill", ["disk2"], ["disk5"]),
])
def test_answered_writes_outlast_the_daemon_and_others_are_old_or_new(volume, end, before, after):
    export, length = volume.export, 20 * KIB
    volume.lose(*before)
    assert list(volume.unwell()) == before
    old, new, answered = bytes(export.content), noise(export.size, "new"), []
    with export.connect() as client:
        client.send(b"".join(request(WRITE, at, length, cookie=at) + new[at : at + length]
                             for at in range(0, 100 * 2 * length, 2 * length)))
        answered.append(client.reply())
        assert getattr(volume.daemon, end)().status == (0 if end == "stop" else -9)
        with contextlib.suppress(ConnectionResetError):
            while True:
                answered.append(client.reply())
    volume.lose(*after)
    volume.start()
    found = export.read()
    assert {error for error, _ in answered} == {0}
    for _, at in answered:
        assert_same(found[at : at + length], new[at : at + length])
    for at in range(0, export.size, 4096):
        allowed = [old] if at % (2 * length) >= length else [old, new]
        assert found[at : at + 4096] in [side[at : at + 4096] for side in allowed], at
    export.content[:] = found
    for member in before + after:
        blank(volume[member], MEMBER_BYTES)
    volume.rebuild()
    volume.assert_healthy()


def test_a_client_that_takes_no_replies_does_not_keep_the_daemon_from_stopping(site, volume):
    site.write_config(io_timeout="1h")
    volume.stop()
    with volume.start().export.connect() as deaf, volume.export.connect() as idle:
        deaf.send(request(READ, 0, MIB) * 100)
        deaf.reply()
        volume.stop()
        assert idle.is_closed()


def test_a_reload_disconnects_only_the_clients_of_an_array_that_it_removes(site, volume,
                                                                           new_volume):
    with volume.export.in_use():
        other = new_volume("other")
        volume.reload(rate_limit="1G")
        other.run("create")
        with Wire(site.nbd).go("other") as client:
            client.write(0, b"x")
            del site.arrays["other"]
            volume.reload()
            assert client.is_closed()
    volume.assert_healthy()


def test_clients_wait_out_a_reload_that_gives_a_member_a_new_path(volume):
    volume.lose("disk2")
    with volume.export.in_use(), volume.export.connect() as client:
        for turn in range(5):
            volume.reload(disk2=blank(volume.folder / f"new{turn}"))
        volume.run("rebuild")
        assert client.command(FLUSH) == 0
    volume.assert_healthy()


def test_a_client_never_reaches_another_volume_that_takes_its_name(site, volume, new_volume):
    other = new_volume("other")
    volume.reload()
    other.run("create")
    with volume.export.connect() as client:
        site.arrays["v"] = site.arrays.pop("other")
        volume.reload()
        assert client.command(WRITE, 0, 1, data=b"x") == EIO
    volume.attach().export.assert_intact()


def test_the_first_served_array_needs_a_restart(site, array, new_volume):
    site.start_daemon()
    new_volume()
    assert "restart" in site.run("reload", expect=FAILED)["error"]
    assert not os.path.exists(site.nbd)


def test_an_absent_device_is_dropped_and_the_volume_is_served(site, new_volume):
    events = record_events(site)
    site.write_config(engine="opencl:99.0")
    volume = new_volume().serve()
    volume.export.fill()
    volume.assert_healthy()
    wait_until(lambda: "device-dropped" in events(), "the event")


def test_an_unplugged_device_is_no_full_disk(new_volume, disks):
    """The kernel sets its size to 0, and answers writes with ENOSPC."""
    volume = new_volume()
    image = volume["disk2"]
    volume.configure(disk2=disks.loop(image))
    volume.serve().export.fill()
    os.truncate(image, 0)
    command("losetup", "--set-capacity", volume["disk2"])
    volume.export.fill()
    assert list(volume.unwell()) == ["disk2"] and "has stopped" not in volume.daemon.log
