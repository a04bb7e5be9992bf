"""After a crash, members that are wrong cost no more than members that are absent."""

import os
import tempfile
from pathlib import Path

import pytest

import on_disk
from harness import KIB, OK, ROOT, patch
from on_disk import LABEL_AREA, PAGE, flip, journal_heads
from test_format_fixtures import Unpacked
from volumes import assert_same

STRIPE = 256 * KIB


def rot_last_head(path, _):
    flip(path, journal_heads(path)[-1] + 100)


def rot_every_head(path, _):
    for at in journal_heads(path):
        flip(path, at + 100)


def rot_every_page(path, _):
    """But for the heads, so that only blocks are wrong."""
    heads = journal_heads(path)
    for at in range(heads[0], heads[-1] + 64 * KIB, PAGE):
        if at not in heads:
            flip(path, at)


def put_back_old_copy(path, old):
    Path(path).write_bytes(old)


def crash_with_wrong_members(volume, members, spoil, write):
    old = {member: volume[member].read_bytes() for member in members}
    write()
    volume.daemon.kill()
    for member in members:
        spoil(volume[member], old[member])
    volume.start()


@pytest.mark.parametrize("spoil", [rot_last_head, put_back_old_copy])
def test_a_first_write_survives_a_wrong_member(new_volume, spoil):
    volume = new_volume(data=4, parity=2).serve()
    crash_with_wrong_members(volume, ["disk3"], spoil, lambda: volume.export.write(0, STRIPE))
    volume.export.assert_intact()
    volume.wait_until_healthy()
    volume.assert_healthy()


@pytest.mark.parametrize("spoil",
                         [rot_last_head, rot_every_head, rot_every_page, put_back_old_copy])
def test_overwrites_survive_m_wrong_members_and_are_protected_again(new_volume, spoil):
    volume = new_volume(data=4, parity=2).serve()
    volume.export.write(0, 2 * STRIPE)
    with volume.stopped():
        pass

    def write():
        """Each of the first rows changes several times, in different columns."""
        for offset, length in ((0, STRIPE), (100, 5000), (64 * KIB, PAGE), (130 * KIB, STRIPE)):
            volume.export.write(offset, length)

    crash_with_wrong_members(volume, ["disk1", "disk5"], spoil, write)
    volume.wait_until_healthy()
    with volume.stopped():
        volume.lose("disk2", "disk3")
    volume.export.assert_intact()


def test_an_exported_member_survives_a_rotten_journal_and_its_own_loss(exported):
    with exported.stopped():
        pass
    exported.export["data1"].write(5000, 100 * KIB)
    exported.daemon.kill()
    rot_every_head(exported["parity1"], None)
    exported.lose("data1")
    exported.start().assert_intact()


def test_a_sync_that_was_cut_short_survives_a_rotten_log_and_a_lost_member(site):
    """The entry is in both logs. Both parities are half written in place, and one log is rotten."""
    with tempfile.TemporaryDirectory(prefix="gpuraid-", dir="/dev/shm") as name:
        folder = Path(name)
        array = Unpacked(site, folder, ROOT / "tests/fixtures/v1-direct-killed.tar.xz")
        for member in ("parity1", "parity2"):
            blocks = LABEL_AREA + on_disk.label_field(folder / member, on_disk.LOG_BYTES)
            patch(folder / member, blocks + PAGE, b"torn")
        flip(folder / "parity1", LABEL_AREA + 100)
        os.unlink(folder / "data3")
        site.run("rebuild", "a", expect=OK)
        for member, content in array.expected.items():
            assert_same((folder / member).read_bytes(), content)
        site.run("sync", "a", expect=OK)
        assert site.run("scrub", "a", expect=OK)["damaged_blocks"] == 0
