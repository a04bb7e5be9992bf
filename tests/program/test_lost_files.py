"""lost-files, on real filesystems. The files that it names are held against their contents."""

import mmap
import os
import shutil
import subprocess

import pytest

from arrays import Array, noise
from disks import command
from harness import DEGRADED, FAILED, KIB, LOST, MIB, OK, patch, unprotected
from volumes import Exported, blank

BLOCK = 4 * KIB
MKFS = {"ext4": ["-b4096", "-O^has_journal", "-Enodiscard"], "xfs": ["-mrmapbt=1"], "btrfs": []}
SIZES = {"ext4": 8 * MIB, "xfs": 300 * MIB, "btrfs": 128 * MIB}
ODD = [b"two\nlines", b"\xff\x1b[2J", b"\\xff\\x1b[2J", "it's; \"né\" $(x)".encode()]
NAMES = [b"whole", b"plain", b"sub/folder/deep", *ODD]


def content(name):
    return noise(5 * BLOCK, name)


def fill(disks, device, kind="ext4"):
    if not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"mkfs.{kind} is not installed")
    command(f"mkfs.{kind}", "-q", *MKFS[kind], device)
    with disks.mounted(device) as folder:
        (folder / "sub/folder").mkdir(parents=True)
        for name in NAMES:
            (folder / os.fsdecode(name)).write_bytes(content(name))


def block_of(image, name):
    """Where the second block of a file is in an image."""
    with open(image, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
        start = 0
        while True:
            start = os.lseek(file.fileno(), start, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            if (at := memory.find(content(name)[BLOCK:][:64], start, end)) >= 0:
                return at // BLOCK
            start = end


def protect(site, disks, member, size, **keys):
    return Array(site, sizes=(), parity=1, data1=member, data2=disks.image(size), block_size="4K",
                 copy_ends="no", **keys).protect()


def lose(array, *blocks):
    """data1 dies while data2 has edits in these rows. A block of zeros is never lost or needed."""
    for block in blocks:
        patch(array["data2"], block * BLOCK, b"old")
        with open(array["data1"], "rb") as file:
            if not any(os.pread(file.fileno(), BLOCK, block * BLOCK)):
                patch(array["data1"], block * BLOCK, b"deleted")
    array.run("sync", "--changed", "data1", "--changed", "data2")
    for block in blocks:
        patch(array["data2"], block * BLOCK, b"edit")
    array.lose("data1")
    return array.site.text("rebuild", "a", expect=LOST).stdout


def unquote(words):
    script = "printf '%s\\0' " + " ".join(words)
    output = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return sorted(output.split(b"\0")[:-1])


def read(folder, name):
    """As much as can be read."""
    return subprocess.run(["cat", folder / os.fsdecode(name)], capture_output=True).stdout


def named(reply):
    return unquote(file["quoted"] for file in reply["files"]) if reply["files"] else []


def paths(folder, *names):
    return sorted(os.fsencode(folder) + b"/" + name for name in names)


def holdings(reply):
    return {(part["offset"] + at) // BLOCK: part["holds"]
            for part in reply["ranges"] for at in range(0, part["length"], BLOCK)}


def on_image(site, disks, kind="ext4"):
    image = disks.image(SIZES[kind])
    fill(disks, image, kind)
    return protect(site, disks, image, SIZES[kind])


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_the_files_that_are_named_are_those_that_differ(site, disks, kind):
    array = on_image(site, disks, kind)
    hit = [block_of(array["data1"], name) for name in NAMES[1:]]
    free = SIZES[kind] // BLOCK - 9
    for text in (lose(array, *hit, free), site.text("status").stdout):
        assert "gpuraid lost-files a FOLDER" in text
    with disks.mounted("-oro", array["data1"]) as folder:
        differing = [name for name in NAMES if read(folder, name) != content(name)]
        reply = array.run("lost-files", folder, expect=LOST)
        assert named(reply) == paths(folder, *differing) and differing == NAMES[1:]
        assert {file["lost_bytes"] for file in reply["files"]} == {BLOCK} and reply["complete"]
        assert holdings(reply) == {**dict.fromkeys(hit, "file"), free: "free"}
        assert f"{folder}/two\nlines" in [file["path"] for file in reply["files"]]

        lines = site.text("lost-files", "a", folder, expect=LOST).stdout.splitlines()
        assert len(lines) == len(hit) + 2 and lines[-1].endswith(": free space")
        assert unquote(line.split(": ", 1)[1] for line in lines[1:-1]) == named(reply)
        assert all(line.isprintable() for line in lines)

        below = array.run("lost-files", folder / "sub", expect=LOST)
        assert named(below) == paths(folder, b"sub/folder/deep") and not below["complete"]
        assert holdings(below)[hit[0]] == "unknown"


def test_the_last_of_many_extents_is_found_under_each_of_its_names(site, disks):
    image = disks.image(SIZES["ext4"])
    fill(disks, image)
    with disks.mounted(image) as folder, open(folder / "holes", "wb") as file:
        for number in range(600):
            os.pwrite(file.fileno(), b"x", 2 * number * BLOCK)
        os.pwrite(file.fileno(), content(b"holes"), 1200 * BLOCK)
        os.link(folder / "holes", folder / "sub/link")
    array = protect(site, disks, image, SIZES["ext4"])
    lose(array, block_of(image, b"holes"))
    with disks.mounted("-oro", image) as folder:
        reply = array.run("lost-files", folder, expect=LOST)
    assert named(reply) == paths(folder, b"holes", b"sub/link") and reply["complete"]


def test_no_file_is_hit_only_if_that_is_known(site, disks):
    array = on_image(site, disks)
    with disks.mounted("-oro", array["data1"]) as folder:
        assert array.run("lost-files", folder)["ranges"] == []
    lose(array, 2000)
    with disks.mounted("-oro", array["data1"]) as folder:
        assert "no file is in" in site.text("lost-files", "a", folder, expect=OK).stdout
        command("mount", "-t", "tmpfs", "tmpfs", folder / "sub")
        reply = array.run("lost-files", folder, expect=DEGRADED)
        assert [each["path"] for each in reply["unsearched"]] == [f"{folder}/sub"]
        command("umount", folder / "sub")
        with array.without("data2", "parity1"):
            array.refuses("lost-files", folder, saying=["nothing is known"])


def test_a_lost_inode_is_metadata_and_its_file_is_not_passed_over(site, disks):
    array = on_image(site, disks)
    place = command("debugfs", "-R", "imap sub/folder/deep", array["data1"])
    with disks.mounted(array["data1"]) as folder:
        for number in range(16):
            (folder / f"late{number}").touch()
    table = int(place.split("located at block ")[1].split(",")[0])
    lose(array, table + 1)
    with disks.mounted("-oro", array["data1"]) as folder:
        reply = array.run("lost-files", folder, expect=LOST)
        assert holdings(reply) == {table + 1: "metadata"} and not reply["complete"]
        assert reply["unsearched"] and not reply["files"]
        assert "cannot tell" in site.text("lost-files", "a", folder).stdout.splitlines()[0]


def test_btrfs_on_a_partition_with_a_snapshot_and_compression(site, disks):
    disk, _, second = disks.partitioned(SIZES["btrfs"], MIB, 2 * MIB)
    image = command("losetup", "-nO", "BACK-FILE", disk)
    fill(disks, second, "btrfs")
    with disks.mounted("-ocompress-force=zlib,nodiscard", second) as folder:
        (folder / "packed").write_bytes(content(b"packed") + bytes(20 * BLOCK))
        (folder / "gone").write_bytes(content(b"gone"))
        command("btrfs", "filesystem", "sync", folder)
        (folder / "gone").unlink()
        command("btrfs", "subvolume", "snapshot", folder, folder / "old")
    array = protect(site, disks, disk, SIZES["btrfs"])
    packed, gone = block_of(image, b"packed"), block_of(image, b"gone")
    superblock = (2 + 64) * MIB // BLOCK
    for block in (packed, gone, superblock):
        patch(image, block * BLOCK + 600, b"rot")
    array.run("scrub", expect=DEGRADED)
    with disks.mounted("-oro", second) as folder:
        reply = array.run("lost-files", folder, expect=DEGRADED)
        assert read(folder, b"packed")[: 5 * BLOCK] != content(b"packed")
    assert named(reply) == paths(folder, b"packed", b"old/packed")
    assert holdings(reply) == {packed: "file", gone: "free", superblock: "metadata"}


def test_a_btrfs_of_two_devices_cannot_be_mapped_and_says_so(site, disks):
    image, other = disks.image(SIZES["btrfs"]), disks.blank(256 * MIB)
    fill(disks, image, "btrfs")
    with disks.mounted(image) as folder:
        command("btrfs", "device", "add", other, folder)
    array = protect(site, disks, image, SIZES["btrfs"])
    block = block_of(image, b"plain")
    lose(array, block)
    with disks.mounted("-oro", f"-odevice={other}", image) as folder:
        reply = array.run("lost-files", folder, expect=LOST)
    assert holdings(reply) == {block: "unknown"} and not reply["complete"]
    assert "btrfs scrub" in reply["notes"][-1]


def test_undecided_ranges_of_a_partitioned_disk(site, disks):
    disk, first, second = disks.partitioned(10 * MIB, MIB, 2 * MIB + 512)
    fill(disks, second)
    array = protect(site, disks, disk, 10 * MIB)
    start = disk.read_bytes().index(content(b"plain")) // BLOCK + 2
    with open(unprotected(disk), "r+b") as file:
        for block in (300, start):
            os.pwrite(file.fileno(), b"rot", block * BLOCK + 600)
        os.fsync(file.fileno())
    site.start_daemon()
    array.run("scrub", expect=DEGRADED)
    assert array.status()["undecided"] == [
        {"member": "data1", "offset": block * BLOCK, "length": BLOCK} for block in (300, start)]
    with disks.mounted("-oro", second) as folder, array.preserving():
        reply = array.run("lost-files", folder, expect=DEGRADED)
        assert named(reply) == paths(folder, b"plain") and reply["complete"]
        assert reply["files"][0]["undecided_bytes"] == BLOCK
        assert holdings(reply) == {300: "outside", start: "file"}
        assert "run `gpuraid lost-files`" in site.ask(["lost-files", "a", str(folder)])["error"]


def test_a_folder_that_is_elsewhere_is_refused(site, disks):
    array = on_image(site, disks)
    copy = shutil.copy(array["data1"], disks.new_folder())
    with disks.mounted("-oro", copy) as folder:
        array.refuses("lost-files", folder, saying=["not on a data member"])
        array.refuses("lost-files", folder / "plain", saying=["Not a directory"])


def test_no_access_time_moves(site, disks):
    array = on_image(site, disks)
    lose(array, 2000)
    with disks.mounted("-ostrictatime", array["data1"]) as folder:
        watched = [folder, folder / "sub/folder", folder / "plain"]
        for path in watched:
            os.utime(path, (1, 1))
        array.run("lost-files", folder, expect=None)
        assert [path.stat().st_atime for path in watched] == [1, 1, 1]


def test_a_filesystem_on_a_striped_volume(site, disks, new_volume):
    volume = new_volume(data=2, parity=1).serve()
    with disks.attached(volume.export.uri) as device:
        fill(disks, device)
    with volume.stopped():
        holder = next(disk for disk in volume.disks
                      if content(b"plain")[BLOCK:][:64] in volume[disk].read_bytes())
        at = block_of(volume[holder], b"plain") * BLOCK
        for disk in volume.disks:
            patch(volume[disk], at, b"rot")
    volume.run("scrub", "--repair", expect=LOST)
    with disks.attached(volume.export.uri) as device, disks.mounted("-oro", device) as folder:
        reply = volume.run("lost-files", folder, expect=LOST)
        failing = [name for name in NAMES if read(folder, name) != content(name)]
    assert named(reply) == paths(folder, *failing) and b"plain" in failing


def test_exports_of_one_size_are_told_apart(site, disks):
    members = {key: blank(site.folder / key, 8 * MIB) for key in ("data1", "data2")}
    for member in members.values():
        fill(disks, member)
    patch(members["data1"], block_of(members["data2"], b"plain") * BLOCK, b"other")
    array = Exported(site, sizes=(), parity=1, block_size="4K", export="yes", **members).serve()
    array.run("sync")
    at = block_of(array["data2"], b"plain") * BLOCK
    patch(array["data2"], at, b"rot")
    patch(array["parity1"], array.data_offset("parity1") + at, b"bad")
    array.run("scrub", "--repair", expect=LOST)
    for member, expect, names in (("data1", OK, []), ("data2", LOST, [b"plain"])):
        with disks.attached(array.export[member].uri) as device:
            with disks.mounted("-oro", device) as folder:
                reply = array.run("lost-files", folder, expect=expect)
        assert (reply["member"], named(reply)) == (member, paths(folder, *names))

    # With no URI on its command line, nothing says which export nbdfuse has.
    fuse, pidfile = disks.new_folder(), disks.folder / "relay.pid"
    disks.start("nbdfuse", "-P", pidfile, "-r", fuse / "disk", "--command", "nbdkit", "-s", "nbd",
                f"socket={site.nbd}", "export=a/data2", pidfile=pidfile)
    disks.stack.callback(command, "umount", "--lazy", fuse)
    with disks.mounted("-oro", fuse / "disk") as folder:
        assert "--export" in array.run("lost-files", folder, expect=FAILED)["error"]
        array.run("lost-files", folder, "--export", "a/data3", expect=FAILED)
        reply = array.run("lost-files", folder, "--export", "a/data2", expect=LOST)
        assert named(reply) == paths(folder, b"plain")
