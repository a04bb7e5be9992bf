"""The evidence by which an exported member's differences are told apart: edits stay, and damage
disturbs no client."""

import contextlib
import os

import pytest

from arrays import BLOCK, noise
from disks import Disks, command
from harness import MIB, OK, patch, unprotected, wait_until
from household import freeze
from test_direct_edits import (EDIT, FAR, PHOTO, add_photo, decide, far_filesystem, go_down, late,
                               serve, write_to)

GARBAGE = noise(512, "garbage")


def image_of_noise(disks, size=MIB, seed="other"):
    patch(image := disks.image(size), 0, noise(MIB, seed))
    return image


def ext4(disks, size):
    command("/sbin/mkfs.ext4", "-qF", image := disks.image(size))
    return image


def assert_serves(array):
    for export in array.export.values():
        export.assert_intact()
        export.write(FAR if len(export.content) > FAR else 0, 512)


def test_a_garbage_sector_under_a_known_filesystem_is_mended(site, disks):
    image = ext4(disks, 36 * MIB)
    array = serve(site, data1=disks.loop(image), data2=disks.loop(image_of_noise(disks)))
    with array.stopped():
        pass
    patch(image, FAR, GARBAGE)  # under the device, so the kernel counts no write
    assert_serves(array)
    array.wait_until_healthy()
    array.assert_readable_alone()


@pytest.mark.parametrize("make, at", [(image_of_noise, FAR + BLOCK), (ext4, 20 * MIB)])
def test_garbage_that_may_be_an_edit_is_left_and_read_from_parity(site, disks, make, at):
    image = make(disks, 36 * MIB)
    array = serve(site, data1=disks.loop(image), data2=disks.loop(image_of_noise(disks)))
    with array.stopped():
        patch(image, at, GARBAGE)
    assert_serves(array)
    array.run("scrub", "--repair", expect=None)
    assert array.unwell() == {"data1": "changed"} and GARBAGE in image.read_bytes()
    array.export["data1"].write(at + 1024, 512)
    array.wait_until_healthy()
    array.assert_readable_alone()
    [saved] = array.run("saved")["saved"]
    assert GARBAGE in open(saved["path"], "rb").read()


@pytest.mark.parametrize("choice, edited, length", [
    ("keep", ["data1"], 1), ("undo", ["data1"], 3000), ("keep", ["data1", "data2"], 3000)])
def test_a_direct_write_to_a_served_disk_waits_while_clients_go_on(site, disks, choice, edited,
                                                                   length):
    array = serve(site, **{name: disks.loop(image_of_noise(disks, seed=name))
                           for name in ("data1", "data2")})
    at, other = 5 * BLOCK + 7, array.export["data2"]
    with other.connect() as client:
        for name in edited:
            write_to(array[name], at, EDIT[:length])
        assert array.status()["state"] != "healthy"
        array.run("scrub", "--repair", expect=None)
        if len(edited) == 1:
            other.write(at, BLOCK, client)
            array.export["data1"].assert_intact()
        assert all(array[name].read_bytes()[at:][:length] == EDIT[:length] for name in edited)
        decide(array, choice, serving=True)
        for name in edited if choice == "keep" else []:
            array.export[name].content[at : at + length] = EDIT[:length]
        other.assert_intact(client)
    array.status(expect=OK)
    array.assert_readable_alone()
    array.run("fail", "data1")
    array.assert_intact()


@pytest.mark.parametrize("how, choice", [("stop", "undo"), ("kill", "keep")])
def test_a_mount_that_was_seen_is_remembered(site, disks, how, choice):
    array = serve(site, data1=disks.loop(far_filesystem(disks)))
    go_down(array, how)
    with contextlib.ExitStack() as stack:
        own = Disks(stack)
        with own.mounted(own.loop(unprotected(array["data1"]), f"--offset={FAR}")) as folder:
            (folder / "photo").write_bytes(PHOTO)
            assert array.start().exports() == []
    if choice == "keep":
        array.export["data1"].content[:] = array["data1"].read_bytes()
    decide(array, choice)
    array.status(expect=OK)
    array.assert_intact()


def test_a_direct_write_just_before_a_stop_is_remembered(site, disks):
    array = serve(site, data1=disks.loop(ext4(disks, 36 * MIB)))
    write_to(array["data1"], FAR, EDIT)
    array.stop()
    assert array.start().exports() == []


def test_one_changed_byte_of_a_superblock_is_no_rot(site, disks):
    array = serve(site, data1=disks.loop(ext4(disks, 2 * MIB)))
    with array.stopped():
        write_to(array["data1"], 1024 + 52, b"\7")  # the count of mounts
    assert array.exports() == []


def test_a_mount_of_xfs_that_wrote_only_its_log_is_noticed(site, disks):
    image = disks.image(70 * MIB)
    command("mkfs.xfs", "-q", "--unsupported", "-dagcount=2", image)
    with disks.mounted(device := disks.loop(image)) as folder:
        (folder / "old").write_bytes(PHOTO)
    array = serve(site, data1=device)
    array.stop()
    with open(image, "rb") as file:
        head = file.read(32 * MIB)
    with disks.mounted(unprotected(device)) as folder:
        (folder / "empty").touch()
        os.fsync(descriptor := os.open(folder, os.O_RDONLY))
        os.close(descriptor)
        freeze(folder)
    with open(image, "rb") as file:
        assert bool(file.read(32 * MIB) == head)
    array.configure(export="no")
    assert array.status()["state"] != "healthy"
    array.configure(export="yes")
    assert array.start().exports() == []


def test_a_returning_disk_is_not_excused_by_writes_to_another(site, disks):
    array = serve(site, **{name: disks.loop(image_of_noise(disks, seed=name))
                           for name in ("data1", "data2")})
    array.stop()
    write_to(device := array["data1"], 5000, EDIT)
    with late(array, "data1"):
        for _ in range(2):
            array.export["data2"].fill()
    wait_until(lambda: "--wipe data1" in (array.status()["advice"] or ""), "the refusal")
    assert EDIT in device.read_bytes()


def test_a_catch_up_leaves_an_edit_between_the_ends_undecided(site, disks):
    array = serve(site, data1=disks.loop(far_filesystem(disks)))
    export = array.export["data1"]
    array.stop()
    edited = add_photo(array["data1"])
    with late(array, "data1"):
        export.write(0, BLOCK)
    export.content[FAR:] = edited[FAR:]
    decide(array, "keep", serving=True)
    array.status(expect=OK)
    array.assert_readable_alone()
