"""Parity keeps copies of the data members' ends, so that headers and superblocks come back."""

import shutil
import struct
import subprocess

import pytest

from arrays import BLOCK, Array, counted, lost_blocks, noise
from disks import command
from harness import DEGRADED, KIB, LOST, MIB, OK, patch, wait_until
from on_disk import COMPATIBLE, END_COPIES, JOB, copy_area, flip, forget_end_copies
from on_disk import label_field, read
from test_direct_edits import go_down, serve
from volumes import Export

BLOCKS = MIB // BLOCK
FAR = 34 * MIB


@pytest.fixture
def copied(new_array):
    """Makes synced arrays whose members are so small that all their blocks have copies."""
    return lambda **shape: new_array(**{"copy_ends": "yes", "parity": 1, **shape}).protect()


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def ends(array):
    return array.status()["ends"]


def assert_all_come_back(array, member="data1", original=None):
    """It dies while every other member differs in every block, so only copies can restore it."""
    others = {array[name]: array[name].read_bytes() for name in array.data if name != member}
    for path, content in others.items():
        patch(path, 0, noise(len(content), "scramble"))
    original = original or array[member].read_bytes()
    array.lose(member)
    assert array.run("rebuild", member, expect=None)["lost"] == []
    assert array[member].read_bytes() == original


def format_luks(image, passphrase="secret"):
    subprocess.run(["cryptsetup", "luksFormat", "-q", "--pbkdf=pbkdf2",
                    "--pbkdf-force-iterations=1000", "--luks2-keyslots-size=1M", image, "-"],
                   input=passphrase.encode(), check=True)


def format_gpt(image):
    subprocess.run(["sfdisk", "-q", image], input=b"label: gpt\n,\n", check=True)


FORMATS = {
    "luks": ("cryptsetup", 48 * MIB, format_luks),
    "gpt": ("sfdisk", 48 * MIB, format_gpt),
    "ext4": ("mkfs.ext4", 48 * MIB, lambda image: command("mkfs.ext4", "-qF", image)),
    "xfs": ("mkfs.xfs", 300 * MIB, lambda image: command("mkfs.xfs", "-q", image)),
}


def formatted(disks, kind):
    program, size, make = FORMATS[kind]
    needs(program)
    image = disks.image(size)
    make(image)
    return image


@pytest.mark.parametrize("kind", FORMATS)
def test_a_header_comes_back_though_the_survivor_was_mounted(site, disks, kind):
    dead, survivor = formatted(disks, kind), formatted(disks, "ext4")
    size = dead.stat().st_size
    array = Array(site, sizes=(), parity=1, data1=disks.loop(dead), data2=disks.loop(survivor),
                  parity1=disks.blank(size + 16 * MIB)).protect()
    assert ends(array)["state"] == "kept"
    with disks.mounted(disks.loop(survivor)) as folder:
        (folder / "new").write_bytes(noise(100 * KIB))
    patch(survivor, survivor.stat().st_size - 4 * KIB, noise(4 * KIB))

    array.swap_out(data1=disks.blank(size))
    array.run("rebuild", expect=None)
    for offset, length in (0, 32 * MIB), (size - MIB, MIB):
        assert read(array["data1"], offset, length) == read(dead, offset, length)
    assert not [span for span in array.status()["lost"] if span["offset"] < 32 * MIB]


def test_a_copy_stands_in_for_a_survivors_edit_and_the_rest_is_lost_as_before(site):
    """The short member's tail lies in the middle of the long one, which has no copies there."""
    array = Array(site, sizes=(36 * MIB, 34 * MIB), parity=1).protect()
    original = array["data1"].read_bytes()
    middle, tail = 32 * BLOCKS + 3, 33 * BLOCKS + 3
    array.edit("data2", 0, middle, tail)
    array.lose("data1")
    assert lost_blocks(array.run("rebuild", expect=LOST)) == {("data1", middle)}
    rebuilt = array["data1"].read_bytes()
    assert rebuilt[: middle * BLOCK] == original[: middle * BLOCK]
    assert rebuilt[(middle + 1) * BLOCK :] == original[(middle + 1) * BLOCK :]


def test_a_repair_restores_more_members_than_parity_covers(copied):
    array = copied()
    with array.preserving(*array.data):
        for member in array.data:
            array.rot(member, 0, 5)
        assert array.run("scrub", expect=DEGRADED)["lost"] == []
        assert array.status()["lost"] == []
        assert array.run("scrub", "--repair")["repaired_blocks"] == 6
    array.assert_healthy()


def test_a_sync_gives_up_no_block_that_has_a_copy(copied):
    array = copied()
    with array.preserving("data2"):
        array.edit("data1", 4)
        array.rot("data2", 4)
        assert array.run("sync", expect=DEGRADED)["lost"] == []
        array.run("scrub", "--repair")


def test_a_sync_rewrites_only_the_copies_that_have_changed(site, copied):
    array = copied()
    site.start_daemon()
    start, length = copy_area(array["parity1"], 3)
    before = read(array["parity1"], start, length)

    def read_and_written():
        members = site.ok("stats")["arrays"][0]["members"]
        return members[3]["read_bytes"] + members[3]["written_bytes"]

    traffic = read_and_written()
    array.run("sync")
    assert read_and_written() - traffic < length

    old = read(array["data2"], 7 * BLOCK, BLOCK)
    array.edit("data2", 7)
    array.run("sync")
    new = read(array["data2"], 7 * BLOCK, BLOCK)
    assert read(array["parity1"], start, length) == before.replace(old, new) != before


def test_zeros_need_no_copy_and_a_stale_one_is_erased(copied):
    array = copied()
    old = read(array["data1"], 0, BLOCK)
    patch(array["data1"], 0, bytes(BLOCK))
    array.run("sync")
    assert ends(array)["kept_bytes"] == 3 * MIB - BLOCK
    assert old not in array["parity1"].read_bytes()


@pytest.mark.parametrize("keys", [{}, {"meta1": "meta"}], ids=["own", "meta"])
def test_copies_that_nothing_could_make_again_outlast_growth(site, copied, keys):
    array = copied(**{key: site.folder / name for key, name in keys.items()})
    original = array["data1"].read_bytes()
    array.edit_unseen("data1", 2)
    for size in 3 * MIB, 4 * MIB, 9 * MIB:
        patch(array["data2"], array["data2"].stat().st_size,
              noise(size - array["data2"].stat().st_size, size))
        array.run("sync", expect=DEGRADED)
        assert ends(array)["state"] == "kept"
    assert_all_come_back(array, original=original)


def test_an_array_without_them_gains_them_by_a_sync_with_nothing_to_take_in(site, copied):
    """An earlier release drops them from the labels, and may then grow over their area."""
    array = copied()
    forget_end_copies(array["parity1"])
    array.configure(copy_ends="no")
    patch(array["data2"], MIB, noise(2 * MIB))
    array.run("sync")
    array.configure(copy_ends=None)
    assert ends(array)["state"] == "none"
    assert "copies of the ends: none; a sync" in site.text("status", expect=OK).stdout
    assert counted(array.run("sync"), "changed") == {}
    assert ends(array) == {"state": "kept", "kept_bytes": 5 * MIB, "wanted_bytes": 5 * MIB,
                           "detail": None}
    assert "copies of the ends" not in site.text("status", expect=OK).stdout
    array.assert_healthy()
    assert_all_come_back(array, "data2")


def test_homes_with_little_room_share_the_load_and_keep_the_outermost(site, new_array, disks):
    array = new_array(sizes=(4 * MIB,) * 3, copy_ends="yes")
    array.configure(parity1=disks.blank(8 * MIB), parity2=disks.blank(8 * MIB))
    array.protect()
    kept = ends(array)
    assert (kept["state"], kept["detail"]) == ("partial", "parity1 has too little room")
    assert kept["kept_bytes"] == sum(copy_area(array[name], 3 + n)[1]
                                     for n, name in enumerate(array.parity))
    assert "copies of the ends: partial, 4" in site.text("status", expect=OK).stdout

    patch(array["data2"], 0, noise(4 * MIB - BLOCK, 2))
    patch(array["data3"], 0, noise(4 * MIB - BLOCK, 3))
    array.lose("data1")
    lost = {block for _, block in lost_blocks(array.run("rebuild", "data1", expect=LOST))}
    assert lost and not lost & {*range(BLOCKS), 4 * BLOCKS - 2, 4 * BLOCKS - 1}


def test_parity_takes_the_room_of_the_copies_when_it_needs_it(new_array, disks):
    array = new_array(parity=1, copy_ends="yes")
    array.configure(parity1=disks.blank(12 * MIB))
    assert ends(array.protect())["state"] == "kept"
    patch(array["data1"], MIB, noise(7 * MIB))
    array.run("sync")
    assert ends(array)["state"] == "partial"
    array.assert_healthy()
    array.assert_survives("data1")


def test_a_full_filesystem_costs_copies_and_not_the_sync(new_array, disks):
    array = new_array(parity=1, copy_ends="yes")
    array.configure(parity1=disks.small_filesystem(5 * MIB) / "parity")
    assert ends(array.protect())["detail"] == "parity1 has too little room"
    array.assert_healthy()


def test_a_strangers_bytes_on_a_huge_disk_are_not_overwritten_for_them(new_array, disks):
    twin = new_array("twin", parity=1, copy_ends="yes", sizes=(MIB,))
    twin.configure(parity1=disks.blank(5 << 30))
    start, _ = copy_area(twin.protect()["parity1"], 1)
    image = disks.image(5 << 30)
    patch(image, start, b"treasure")
    array = new_array(parity=1, copy_ends="yes", sizes=(MIB,))
    array.configure(parity1=disks.loop(image))
    assert "holds something else" in ends(array.protect())["detail"]
    array.run("destroy", "--uuid", array.status()["uuid"])
    assert read(image, start, 8) == b"treasure"


def test_a_rebuilt_parity_gets_them_from_the_other(copied):
    array = copied(parity=2)
    array.edit("data1", 3)
    array.lose("parity1")
    array.run("rebuild", expect=None)
    assert ends(array)["state"] == "kept"
    start, length = copy_area(array["parity1"], 3)
    assert noise(MIB, "a.data1")[3 * BLOCK :][:BLOCK] in read(array["parity1"], start, length)


def test_a_scrub_mends_a_rotten_copy(copied):
    array = copied()
    flip(array["parity1"], copy_area(array["parity1"], 3)[0] + 9)
    report = array.run("scrub")
    assert counted(report, "damaged") == counted(report, "repaired") == {"parity1": 1}
    array.assert_healthy()
    assert_all_come_back(array)


def test_a_rotten_copy_is_never_used(copied):
    array = copied()
    flip(array["parity1"], copy_area(array["parity1"], 3)[0] + 9)
    with array.preserving("data1"):
        array.edit("data2", 0)
        array.lose("data1")
        assert array.run("rebuild", expect=None)["lost"] == []


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_an_interrupted_sync_still_ends_in_copies(site, copied, how):
    array = copied()
    array.edit("data1", *range(0, BLOCKS, 3))
    array.configure(rate_limit="1M")
    daemon = site.start_daemon()
    array.run("sync", "--background")
    wait_until(lambda: label_field(array["parity1"], JOB, "<I"), "the sync's first write")
    if how == "cancel":
        array.run("cancel", expect=None)
    else:
        daemon.kill()
        array.configure(rate_limit=None)
        assert ends(array)["state"] == "outdated"
        site.start_daemon()
    wait_until(lambda: ends(array)["state"] == "kept", "the copies")


def test_an_export_keeps_them_and_a_job_renews_them(site, copied):
    array = copied()
    array.configure(export="yes")
    daemon = site.start_daemon()
    wait_until(lambda: site.status()["exports"], "the exports")
    export = Export(site, "a/data1", array["data1"].read_bytes())
    for job in "sync", "scrub":
        old = read(array["data1"], 0, BLOCK)
        export.write(0, BLOCK)
        array.run(job)
        area = read(array["parity1"], *copy_area(array["parity1"], 3))
        assert read(array["data1"], 0, BLOCK) in area and old not in area
    assert (ends(array)["state"], ends(array)["kept_bytes"]) == ("exported", 3 * MIB)
    array.assert_healthy()
    array.configure(copy_ends="no")
    site.ok("reload")
    array.run("scrub")
    assert not label_field(array["parity1"], COMPATIBLE, "<I") & END_COPIES
    daemon.stop()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_dead_exported_disk_gets_its_header_back_after_a_rescue_mount(site, disks, how):
    dead, survivor = formatted(disks, "luks"), formatted(disks, "ext4")
    (link := site.folder / "link").symlink_to(disks.loop(dead))
    array = serve(site, data1=disks.loop(survivor), data2=link)
    link.unlink()
    array.status()
    go_down(array, how)
    with disks.mounted(disks.loop(survivor)):
        pass
    array.start()
    array.reload(data2=disks.blank(dead.stat().st_size))
    array.run("rebuild", expect=None)
    assert read(array["data2"], 0, 2 * MIB) == read(dead, 0, 2 * MIB)


def partitioned_pair(site):
    """Each member has an MBR, and bytes at the start of a second partition."""
    array = Array(site, sizes=(0, 0), parity=1)
    for name in array.data:
        patch(array[name], 446, struct.pack("<4xB3xII4xB3xII", 0x83, 2048, 2048,
                                            0x83, FAR // 512, 3 * 2048))
        patch(array[name], 510, b"\x55\xaa")
        patch(array[name], 0, name.encode())
        patch(array[name], FAR, noise(3 * MIB, name))
    return array.protect()


@pytest.mark.parametrize("harm", ["absent", "wiped"])
def test_the_start_of_every_partition_comes_back_though_its_table_is_gone_too(site, harm):
    array = partitioned_pair(site)
    original = array["data1"].read_bytes()
    if harm == "absent":
        array.lose("data1")
    else:
        patch(array["data1"], 0, bytes(512))
    array.run("scrub", expect=None)
    array["data1"].unlink(missing_ok=True)
    patch(array["data2"], 0, b"edit")
    patch(array["data2"], FAR, b"edit")
    assert array.run("rebuild", "data1", expect=None)["lost"] == []
    assert array["data1"].read_bytes() == original


def test_destroy_leaves_no_header_of_a_partition(site):
    array = partitioned_pair(site)
    header = read(array["data1"], FAR, BLOCK)
    patch(array["data2"], FAR, bytes(BLOCK))
    array.run("sync")
    array.run("destroy", "--uuid", array.status()["uuid"])
    assert header not in array["parity1"].read_bytes()


def test_after_an_export_they_are_not_said_to_be_kept(site, copied):
    array = copied()
    array.configure(export="yes")
    daemon = site.start_daemon()
    wait_until(lambda: site.status()["exports"], "the exports")
    daemon.stop()
    array.configure(export=None)
    assert ends(array)["state"] == "outdated"


@pytest.mark.parametrize("forgotten", [False, True])
def test_destroy_leaves_no_luks_header(site, forgotten):
    """Beside a member of zeros, parity and the log hold the header too."""
    needs("cryptsetup")
    array = Array(site, sizes=(4 * MIB, 0), parity=1)
    format_luks(array["data1"], "old")
    array.protect()
    format_luks(array["data1"], "new")
    array.run("sync", "--changed", "data1")
    key_slot = read(array["data1"], 200 * KIB, 512)
    assert array["parity1"].read_bytes().count(key_slot) >= 2
    if forgotten:
        forget_end_copies(array["parity1"])
    array.run("destroy", "--uuid", array.status()["uuid"])
    assert key_slot not in array["parity1"].read_bytes()


@pytest.mark.parametrize("parity, size", [(1, 36), (1, 48), (2, 50), (2, 72)])
def test_files_leave_as_much_free_as_their_copies_take(new_array, disks, parity, size):
    array = new_array(parity=parity, copy_ends="no", sizes=(10 * MIB,) * 3)
    folder = disks.small_filesystem(size * MIB)
    array.configure(**{name: folder / name for name in array.parity})
    array.protect()
    before = shutil.disk_usage(folder).free
    array.configure(copy_ends="yes")
    array.run("sync")
    after = shutil.disk_usage(folder).free
    assert ends(array)["kept_bytes"] > before / 3 and after > before / 2 - 2 * MIB
    array.edit("data1", 0)
    array.run("sync")
    assert shutil.disk_usage(folder).free == after
    array.assert_healthy()


@pytest.mark.parametrize("block, blamed", [(0, False), (33 * MIB // BLOCK, True)])
def test_a_loss_is_blamed_only_on_a_member_that_differs_in_its_rows(new_array, block, blamed):
    array = new_array(parity=1, copy_ends="yes", sizes=(36 * MIB,) * 3).protect()
    array.edit_unseen("data1", *range(block, block + 16))
    array.lose("data2", "data3")
    report = array.run("rebuild", "data2", "data3", "--wipe=data2", "--wipe=data3", expect=LOST)
    assert counted(report, "unknown") == {"data1": 16}
    assert ("data1 differs in rows that data2 needs" in report["advice"]) == blamed
