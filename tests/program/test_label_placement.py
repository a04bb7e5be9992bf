"""A label counts only on the device that it was written to, from start to end."""

import os
import shutil

import pytest

from arrays import noise
from disks import command
from harness import DEGRADED, FAILED, KIB, MIB, USAGE, digest, patch
from test_format_fixtures import FIXTURES, Unpacked, folder  # noqa: F401


def erase_first_label(path):
    patch(path, 0, bytes(512 * KIB))


def test_the_whole_disk_is_not_taken_for_its_last_partition(site, new_array, disks):
    whole, first, last = disks.partitioned(12 * MIB, MIB, 4 * MIB)
    patch(first, 0, noise(3 * MIB))
    array = new_array()
    array.configure(parity1=last)
    array.protect().configure(parity1=whole)
    with array.preserving():
        for words in (["check-config"], ["examine", whole]):
            reply = site.run(*words)
            assert reply.status and str(whole) in reply["error"] and "partition" in reply["error"]
        assert site.spawn("gpuraidd").wait().status == USAGE
    with array.preserving("parity1"):
        assert "--wipe" not in array.status(expect=DEGRADED)["advice"]
        array.run("scrub", "--repair", expect=DEGRADED)
        assert "--wipe" not in array.run("rebuild", expect=FAILED)["error"]
    array.configure(parity1=last)
    array.run("rebuild")
    array.assert_healthy()


@pytest.mark.parametrize("member", ["disk2", "spare1"])
def test_a_volume_leaves_alone_a_file_that_ends_with_its_member(new_volume, member):
    volume = new_volume(spares=1).serve()
    volume.export.fill()
    with volume.stopped():
        volume[member].write_bytes(noise(MIB) + volume[member].read_bytes())
        before = digest(volume[member])
        volume.site.add_array("other")  # or the daemon would have nothing to serve
    volume.export.scribble()
    assert volume.unwell()[member] == "foreign"
    volume.export.assert_intact()
    assert digest(volume[member]) == before


def test_a_member_that_was_formatted_anew_is_not_taken_back(array):
    command("/sbin/mkfs.ext4", "-qF", "-O^has_journal", "-Enodiscard", array["parity1"], "1M")
    with array.preserving("parity1"):
        assert array.unwell() == {"parity1": "foreign"}
        array.run("scrub", "--repair", expect=DEGRADED)
    array.refuses("rebuild", saying=["parity1", "--wipe"])


def test_a_member_that_grew_is_known_by_either_label(array):
    os.truncate(array["parity1"], array["parity1"].stat().st_size + 3 * MIB + 512)
    assert array.unwell() == {}
    array.run("scrub", "--repair")
    erase_first_label(array["parity1"])
    assert array.unwell() == {}
    array.run("scrub", "--repair")
    array.assert_healthy()


def test_a_member_copied_over_a_larger_one_is_not_taken_for_that_one(array):
    older = array["parity1"].read_bytes()
    os.truncate(array["parity2"], len(older) + MIB)
    array.run("scrub")
    patch(array["parity2"], 0, older)
    assert array.site.ok("examine", array["parity2"])["members"][0]["member"] == "parity1"


@pytest.mark.parametrize("name, member", [("v1-direct", "parity1"), ("v1-striped", "disk1")])
@pytest.mark.parametrize("change, known", [
    (lambda content: bytes(512 * KIB) + content[512 * KIB :], True),
    (lambda content: content + bytes(3 * MIB), True),
    (lambda content: bytes(MIB) + content, False),
], ids=["first-label-erased", "on-a-larger-disk", "in-a-last-partition"])
def test_labels_that_do_not_say_where_they_lie(site, folder,  # noqa: F811
                                               name, member, change, known):
    archive = next(path for path in FIXTURES if path.name == f"{name}.tar.xz")
    Unpacked(site, folder, archive, 0)
    shutil.unpack_archive(archive, folder)
    (folder / member).write_bytes(change((folder / member).read_bytes()))
    assert (site.run("examine", folder / member).status == 0) == known
