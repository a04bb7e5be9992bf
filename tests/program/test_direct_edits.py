"""An exported member that is written to directly while the daemon is down."""

import contextlib
import os
import re

import pytest

from arrays import BLOCK, noise
from disks import Disks, command
from harness import FAILED, KIB, MIB, OK, patch, unprotected, wait_until
from on_disk import journal_heads
from volumes import Exported, blank, tool
from wire import EIO, READ, WRITE

EDIT = noise(3000, "somebody's edit")
PHOTO = noise(200 * KIB, "photo")


def write_to(path, offset, data):
    with open(unprotected(path), "r+b") as file:
        os.pwrite(file.fileno(), data, offset)
        os.fsync(file.fileno())


def serve(site, parity=1, **members):
    parities = {f"parity{n + 1}": site.folder / f"parity{n + 1}" for n in range(parity)}
    array = Exported(site, sizes=(), parity=0, **members, **parities, export="yes").serve()
    array.run("sync")
    return array


def go_down(array, how):
    array.stop() if how == "stop" else array.daemon.kill()


def decide(array, choice, serving=False):
    """Runs the first or the second of the commands that status gives."""
    status = wait_until(lambda: not (now := array.status())["job"] and
                        "--changed" in (now["advice"] or "") and now, "the two commands")
    assert bool(status["exports"]) == serving and status["state"] != "healthy"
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
        with own.mounted(unprotected(member) if kind == "device" else own.loop(image)) as folder:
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


def flip(array, member, at):
    write_to(array[member], at, bytes([array.export[member].content[at] ^ 0x55]))


@contextlib.contextmanager
def late(array, member):
    """The array is stopped on entry. It starts without that member, which returns on exit."""
    link, device = array.site.folder / "by-id", array[member]
    array.swap_out(**{member: link})
    yield array.start()
    link.symlink_to(device)


def test_with_no_parity_to_spare_one_rotten_block_holds_no_export(on_devices):
    at = 5 * BLOCK
    on_devices.stop()
    flip(on_devices, "data1", at)
    with late(on_devices, "data2"):
        for export in on_devices.export.values():
            export.write(0, BLOCK)
            with export.connect() as client:
                assert client.read(0, at) == export.content[:at]
                assert client.command(READ, at, BLOCK) == EIO
    on_devices.wait_until_healthy()
    on_devices.assert_readable_alone()


@pytest.mark.parametrize("restart", [False, True])
def test_an_edit_that_passed_for_such_rot_waits_once_it_can_be_told(on_devices, restart):
    at, export = 5 * BLOCK, on_devices.export["data1"]
    on_devices.stop()
    write_to(on_devices["data1"], at, EDIT)
    with late(on_devices, "data2"):
        with export.connect() as client:
            assert client.command(READ, at, BLOCK) == EIO
        if restart:
            on_devices.daemon.kill()
            on_devices.start()
    decide(on_devices, "keep", serving=True)
    export.content[at : at + len(EDIT)] = EDIT
    on_devices.wait_until_healthy()
    on_devices.assert_intact()


def test_with_no_parity_to_spare_two_differing_blocks_are_an_edit(on_devices):
    on_devices.stop()
    for at in (5 * BLOCK, 7 * BLOCK):
        write_to(on_devices["data1"], at, EDIT)
    with late(on_devices, "data2"):
        assert on_devices.exports() == []


def test_a_power_cut_that_kept_only_the_parity_of_two_writes_is_no_edit(site, disks):
    """Release 0.1.0 did not flush data before its parity, and so could leave this."""
    patch(image := disks.image(MIB), 0, noise(MIB))
    array = serve(site, data1=disks.loop(image), block_size="4K")
    export = array.export["data1"]
    array.stop()
    while True:  # until no checkpoint falls between the writes and the kill
        assert array.start().exports()
        old = bytes(export.content[: 4 * KIB])
        export.write(0, 4 * KIB)
        export.write(0, 4 * KIB)
        array.daemon.kill()
        if len(journal_heads(array["parity1"])) == 2:
            break
    write_to(array["data1"], 0, old)
    assert array.start().exports()
    array.assert_intact()


FAR = 34 * MIB
TABLES = {
    "mbr": f"start=2048, size=2048\nstart={FAR // 512}",
    "logical": f"start=2048, type=5\nstart=4096, size=2048\nstart={FAR // 512}",
    "gpt": f"label: gpt\nstart=2048, size=2048\nstart={FAR // 512}",
}


def far_filesystem(disks, table=None):
    """An image whose ext4 touches neither end."""
    image = disks.image(FAR + 6 * MIB)
    if table:
        tool("/sbin/sfdisk", image, input=TABLES[table].encode())
    command("/sbin/mkfs.ext4", "-qF", "-b4096", "-O^has_journal", f"-Eoffset={FAR}", image, "1024")
    patch(image, 3 * MIB, noise(BLOCK))
    return image


def add_photo(member):
    with contextlib.ExitStack() as stack:
        own = Disks(stack)
        with own.mounted(own.loop(unprotected(member), f"--offset={FAR}")) as folder:
            (folder / "photo").write_bytes(PHOTO)
    return member.read_bytes()


@pytest.mark.parametrize("table, how", [("mbr", "stop"), ("logical", "kill"), ("gpt", "kill")])
def test_a_mount_of_a_partition_far_from_the_ends_is_noticed(site, disks, table, how):
    array = serve(site, data1=disks.loop(far_filesystem(disks, table)))
    go_down(array, how)
    array.export["data1"].content[:] = add_photo(array["data1"])
    array.start()
    decide(array, "keep")
    array.status(expect=OK)
    array.assert_intact()


@pytest.mark.parametrize("how, choice", [("stop", "keep"), ("kill", "keep"), ("kill", "undo")])
def test_a_filesystem_that_no_table_shows_is_noticed_when_it_is_read(site, disks, how, choice):
    """As one in a logical volume is."""
    array = serve(site, data1=disks.loop(far_filesystem(disks)))
    export = array.export["data1"]
    go_down(array, how)
    edited = add_photo(array["data1"])
    with array.start().export["data1"].connect() as client:
        assert client.read(FAR, BLOCK) == export.content[FAR:][:BLOCK]
        assert client.command(WRITE, FAR, BLOCK, data=bytes(BLOCK)) == EIO
    array.run("scrub", "--repair", expect=None)
    assert array.unwell() == {"data1": "changed"} and array["data1"].read_bytes() == edited
    decide(array, choice, serving=True)
    if choice == "keep":
        export.content[:] = edited
    array.status(expect=OK)
    array.assert_intact()


def test_rot_far_from_the_ends_is_mended_when_it_is_read(site, disks):
    array = serve(site, data1=disks.loop(far_filesystem(disks)))
    with array.stopped():
        flip(array, "data1", FAR + KIB)
    array.assert_intact()
    array.assert_readable_alone()


def test_a_partition_that_is_made_through_the_export_is_an_end_at_once(site, disks):
    """Or a write that its disk dropped would pass for an edit at the next start."""
    array = serve(site, data1=disks.loop(far_filesystem(disks)))
    export = array.export["data1"]
    export.content[:512] = far_filesystem(disks, "mbr").read_bytes()[:512]
    old = bytes(export.content[FAR:][:BLOCK])
    with export.connect() as client:
        client.write(0, bytes(export.content[:512]))
    export.write(FAR, BLOCK)
    with array.stopped():
        write_to(array["data1"], FAR, old)
    array.assert_intact()


def test_a_device_with_no_serial_number_that_was_rewritten_after_a_crash_waits(on_devices):
    export = on_devices.export["data1"]
    export.write(0, 512)
    on_devices.daemon.kill()
    export.content[:] = noise(MIB, "another filesystem")
    write_to(on_devices["data1"], 0, export.content)
    on_devices.start()
    decide(on_devices, "keep")
    on_devices.status(expect=OK)
    on_devices.assert_intact()


def test_an_edited_device_that_is_late_is_not_caught_up_unasked(on_devices):
    on_devices.stop()
    write_to(device := on_devices["data1"], 5000, EDIT)
    with late(on_devices, "data1"):
        assert on_devices.exports()
    wait_until(lambda: "--wipe data1" in (on_devices.status()["advice"] or ""), "the refusal")
    on_devices.run("rebuild", expect=FAILED)
    assert EDIT in device.read_bytes()
    on_devices.run("rebuild", "--wipe", "data1")
    on_devices.assert_readable_alone()
    [saved] = on_devices.run("saved")["saved"]
    assert EDIT in open(saved["path"], "rb").read()


def test_an_edit_that_a_replay_has_split_is_kept_whole(site, disks, on_devices):
    array = on_devices
    survivor = array["data2"].read_bytes()
    array.export["data1"].write(0, BLOCK)
    array.daemon.kill()
    for block in (0, 5):
        write_to(array["data1"], block * BLOCK + 100, EDIT)
    edited = array["data1"].read_bytes()
    array.swap_out(data2=disks.blank(MIB))
    array.start()
    array.stop()
    array.run("rebuild", expect=None)
    assert array["data2"].read_bytes()[:BLOCK] == survivor[:BLOCK]
    assert "put-back" in array.run("sync", "--changed", "data1", expect=FAILED)["error"]
    for advised in re.findall(r"run gpuraid ([^;,]*)", array.status()["advice"])[:2]:
        assert "error" not in site.run(*advised.split()).json
    assert array["data1"].read_bytes() == edited and not array.status()["undecided"]


def test_an_edited_member_is_one_loss_though_only_some_of_its_blocks_are_marked(site, disks):
    device = disks.loop(site.image("two", 16 * MIB))
    array = serve(site, parity=2, data1=site.image("one", 16 * MIB), data2=device)
    with array.stopped():
        write_to(device, 0, noise(80 * BLOCK))
    status = array.status()
    assert status["undecided"] and status["tolerates"] == 1
    array.stop()
    with array.without("parity2"):
        assert array.status()["tolerates"] == 0
