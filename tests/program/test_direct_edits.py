"""An exported member that is written to directly while the daemon is down."""

import contextlib
import os
import re

import pytest

from arrays import BLOCK, noise
from disks import Disks, command
from harness import KIB, MIB, OK, patch
from volumes import Exported, blank, tool

EDIT = noise(3000, "somebody's edit")
PHOTO = noise(200 * KIB, "photo")


def write_to(path, offset, data):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), data, offset)
        os.fsync(file.fileno())


def serve(site, parity=1, **members):
    parities = {f"parity{n + 1}": site.folder / f"parity{n + 1}" for n in range(parity)}
    array = Exported(site, sizes=(), parity=0, **members, **parities, export="yes").serve()
    array.run("sync")
    return array


def go_down(array, how):
    array.stop() if how == "stop" else array.daemon.kill()


def decide(array, choice):
    """Runs the first or the second of the commands that status gives."""
    status = array.status()
    assert status["exports"] == [] and status["state"] != "healthy"
    keep, undo = re.findall(r"run gpuraid ([^;]*)", status["advice"])
    array.site.run(*{"keep": keep, "undo": undo}[choice].split(), expect=None)


@pytest.fixture
def on_devices(site, disks):
    images = [site.folder / name for name in ("one", "two")]
    for image in images:
        image.write_bytes(noise(MIB, image.name))
    return serve(site, data1=disks.loop(images[0]), data2=disks.loop(images[1]))


@pytest.mark.parametrize("kind, how, choice", [
    ("device", "stop", "keep"), ("device", "kill", "keep"), ("device", "kill", "undo"),
    ("file", "stop", "undo"), ("file", "kill", "keep"), ("file", "kill", "undo")])
def test_a_file_added_from_a_rescue_system_waits_for_the_operator(site, disks, kind, how, choice):
    image = blank(site.folder / "ext4", 8 * MIB)
    command("/sbin/mkfs.ext4", "-qF", image)
    member = disks.loop(image) if kind == "device" else image
    array = serve(site, data1=member, data2=blank(site.folder / "other", MIB))
    export = array.export["data1"]
    # Every block that the mount changes is then in the journal too.
    with export.connect() as client:
        client.write(0, bytes(export.content[: 2 * MIB]))
    go_down(array, how)
    with contextlib.ExitStack() as stack:
        own = Disks(stack)
        with own.mounted(member if kind == "device" else own.loop(image)) as folder:
            (folder / "photo").write_bytes(PHOTO)
    edited = member.read_bytes()
    assert array.start().unwell() == {"data1": "changed"}
    assert member.read_bytes() == edited
    decide(array, choice)
    if choice == "keep":
        export.content[:] = edited
        assert tool("/sbin/debugfs", "-R", "cat photo", member) == PHOTO
    assert array.status(expect=OK)["tolerates"] == 1
    array.assert_readable_alone()
    array.run("fail", "data1")
    export.assert_intact()


@pytest.mark.parametrize("at", [32 * MIB - len(EDIT), 39 * MIB], ids=["head", "tail"])
def test_both_ends_are_compared_and_the_middle_is_not_read(site, disks, at):
    patch(image := disks.image(40 * MIB), 0, noise(MIB))
    array = serve(site, data1=(device := disks.loop(image)))

    def sectors_read():
        return int(open(f"/sys/block/{device.name}/stat").read().split()[2])

    before = sectors_read()
    with array.stopped():
        pass
    assert array.exports() and (sectors_read() - before) * 512 < 38 * MIB
    with array.stopped():
        write_to(device, at, EDIT)
    assert array.exports() == []


def test_the_wait_outlasts_restarts_and_jobs_that_name_no_member(on_devices):
    with on_devices.stopped():
        write_to(on_devices["data1"], 5000, EDIT)
    with on_devices.preserving("data1"):
        on_devices.run("sync", expect=None)
        on_devices.run("scrub", "--repair", expect=None)
        on_devices.daemon.kill()
        on_devices.start()
    decide(on_devices, "undo")
    on_devices.assert_readable_alone()
    [saved] = on_devices.run("saved")["saved"]
    assert EDIT in open(saved["path"], "rb").read()


def test_edits_to_one_row_of_more_members_than_parity_covers_are_kept(on_devices):
    for export in on_devices.export.values():
        export.write(0, 512)
    on_devices.daemon.kill()
    for name, export in on_devices.export.items():
        write_to(on_devices[name], 5000, EDIT)
        export.content[5000 : 5000 + len(EDIT)] = EDIT
    on_devices.start()
    decide(on_devices, "keep")
    on_devices.status(expect=OK)
    on_devices.assert_intact()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_rot_at_an_end_is_mended_unasked(on_devices, how):
    export = on_devices.export["data1"]
    export.write(0, 512)
    go_down(on_devices, how)
    for at in (777, 5 * BLOCK):
        write_to(on_devices["data1"], at, bytes([export.content[at] ^ 0x55]))
    assert on_devices.start().exports()
    on_devices.wait_until_healthy()
    on_devices.assert_readable_alone()


def test_a_write_that_a_power_cut_tore_is_no_edit(on_devices):
    export, at = on_devices.export["data1"], on_devices.data_offset("parity1")
    data, parity = bytes(export.content[:BLOCK]), on_devices["parity1"].read_bytes()[at:][:BLOCK]
    export.write(0, BLOCK)
    on_devices.daemon.kill()
    write_to(on_devices["data1"], 0, data[: BLOCK // 2])
    write_to(on_devices["parity1"], at, parity)
    on_devices.start().status(expect=OK)
    on_devices.assert_readable_alone()


def test_a_write_that_the_disk_dropped_is_no_edit(on_devices):
    export = on_devices.export["data1"]
    old = bytes(export.content[:BLOCK])
    export.write(0, BLOCK)
    with on_devices.stopped():
        write_to(on_devices["data1"], 0, old)
    assert on_devices.exports()
    on_devices.wait_until_healthy()
    on_devices.assert_readable_alone()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_member_that_is_late_meanwhile_needs_no_rebuild(site, on_devices, how):
    link, device = site.folder / "by-id", on_devices["data2"]
    with on_devices.stopped():
        link.symlink_to(device)
        on_devices.configure(data2=link)
    go_down(on_devices, how)
    link.unlink()
    write_to(on_devices["data1"], 5000, EDIT)
    assert on_devices.start().unwell() == {"data1": "changed", "data2": "missing"}
    link.symlink_to(device)
    decide(on_devices, "undo")
    on_devices.status(expect=OK)
    on_devices.assert_readable_alone()
