"""Never the wrong disk: swapped, foreign and stale members, mistaken files, and two owners."""

import os
import shutil

import pytest

from arrays import BLOCK, lost_blocks, make_ext4, noise, swap
from harness import DEGRADED, FAILED, LOST, MIB, OK, USAGE, patch


def test_a_blank_does_not_pass_for_a_member_that_has_no_good_block_to_sample(new_array):
    array = new_array(sizes=[MIB, 1000]).protect()
    array.rot("data2", 0)
    array.run("scrub", expect=DEGRADED)
    array.lose("data2")
    array["data2"].write_bytes(bytes(1000))
    assert array.unwell() == {"data2": "foreign"}
    array.run("rebuild")
    array.assert_healthy()


ISLAND = 995  # a block of a 200 MiB image that no sample for blankness falls on


def with_island(new_array):
    array = new_array(sizes=[MIB, 0], parity=2)
    os.truncate(array["data2"], 200 * MIB)
    patch(array["data2"], ISLAND * BLOCK, noise(1000))
    return array.protect()


def holds_edit(array, block):
    with open(array["data2"], "rb") as image:
        return os.pread(image.fileno(), 4, block * BLOCK) == b"edit"


def test_an_edit_to_a_nearly_empty_image_outlives_rebuilds(new_array):
    array = with_island(new_array)
    patch(array["data2"], ISLAND * BLOCK, b"edit")
    array.run("rebuild", expect=FAILED)
    assert holds_edit(array, ISLAND)
    with array.preserving("data1"):
        array.lose("data1")
        array.run("rebuild")
    assert holds_edit(array, ISLAND)


def test_a_nearly_empty_image_with_only_a_rotten_block_to_sample_is_not_blank(new_array):
    array = with_island(new_array)
    array.rot("data2", ISLAND)
    array.run("scrub", expect=DEGRADED)
    patch(array["data2"], (ISLAND + 1) * BLOCK, b"edit")
    assert array.unwell() == {"data2": "damaged"}
    array.run("rebuild", expect=DEGRADED)
    assert holds_edit(array, ISLAND + 1)


@pytest.mark.parametrize("block", [ISLAND + 1, 4200], ids=["early", "past-the-first-step"])
def test_an_image_is_overwritten_unasked_only_if_every_byte_is_zero(new_array, block):
    array = with_island(new_array)
    os.truncate(array["data2"], 0)
    os.truncate(array["data2"], 300 * MIB)
    patch(array["data2"], block * BLOCK, b"edit")
    assert "--wipe data2" in array.run("rebuild", expect=FAILED).json["error"]
    assert holds_edit(array, block)
    patch(array["data2"], block * BLOCK, bytes(4))
    array.run("rebuild")
    array.run("scrub")


def test_swapped_parity_members_are_found_by_their_labels(array):
    swap(array["parity1"], array["parity2"])
    paths = {member["name"]: member["path"] for member in array.status(expect=OK)["members"]}
    assert paths["parity1"] == str(array["parity2"])
    array.edit("data1", 3)
    array.run("sync")
    array.assert_survives("data1", "data2")
    swap(array["parity1"], array["parity2"])
    array.assert_healthy()


@pytest.mark.parametrize("words", [["sync"], ["rebuild"], ["scrub", "--repair"],
                                   ["sync", "--changed", "data1"]], ids=" ".join)
def test_swapped_data_members_are_refused_and_told_apart(array, words):
    swap(array["data1"], array["data3"])
    array.refuses(*words, saying=["data1", "data3", str(array["data1"]), "(?i)swap|exchange"])
    swap(array["data1"], array["data3"])
    array.assert_healthy()


def test_data_members_that_moved_in_a_ring_are_refused(array):
    swap(array["data1"], array["data2"])
    swap(array["data2"], array["data3"])
    array.refuses("sync", saying=["data1", "data2"])
    array.configure(data1=array["data3"], data2=array["data1"], data3=array["data2"])
    array.assert_healthy()


def test_a_data_member_swapped_with_parity_is_not_overwritten(array):
    swap(array["data2"], array["parity1"])
    with array.preserving("parity1", "data1", "data3"):
        for words in (["sync"], ["rebuild"], ["scrub", "--repair"]):
            array.run(*words, expect=None)
    swap(array["data2"], array["parity1"])
    array.assert_healthy()


def test_swapped_bare_parity_members_are_refused_and_told_apart(site, new_array):
    array = new_array(meta1=site.folder / "meta1", meta2=site.folder / "meta2").protect()
    swap(array["parity1"], array["parity2"])
    array.edit("data1", 3)
    array.refuses("sync", saying=["parity1", "parity2"])
    swap(array["parity1"], array["parity2"])
    array.run("sync")
    array.assert_survives("data1", "data2")


@pytest.mark.parametrize("place", [shutil.copy, os.symlink], ids=["copy", "link"])
def test_a_data_member_at_a_bare_parity_path_is_never_written(site, new_array, place):
    """Where data1 is the longer, XOR parity is data1, so samples alone would be fooled."""
    array = new_array(sizes=(MIB, 3 * MIB // 4), parity=1, meta1=site.folder / "meta1").protect()
    site.start_daemon()
    array.lose("parity1")
    place(array["data1"], array["parity1"])
    array.edit("data2", 0)
    array.refuses("sync", saying=["parity1"])


@pytest.fixture
def clones(new_array):
    """Two images of one origin, which differ in too few blocks for samples to find."""
    array = new_array(sizes=(8 * MIB, 8 * MIB), parity=1, block_size="4K")
    shutil.copy(array["data1"], array["data2"])
    array.edit("data1", 45)
    array.edit("data2", 107)
    return array.protect()


def test_swapped_clones_are_refused(clones):
    swap(clones["data1"], clones["data2"])
    clones.refuses("sync", saying=["data1", "data2"])
    clones.lose("data2")
    clones.refuses("rebuild", saying=["data1", "data2"])


def test_a_copy_of_one_clone_in_the_place_of_the_other_is_refused(clones):
    shutil.copy(clones["data2"], clones.site.folder / "copy")
    clones.configure(data1=clones.site.folder / "copy")
    clones.refuses("sync", saying=["data1", "data2"])


def test_members_copied_elsewhere_are_the_same_array(site, array):
    array.configure(**{member: site.folder / shutil.copy(array[member], site.folder)
                       for member in array.data + array.parity})
    array.run("sync")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


@pytest.mark.parametrize("bare", [False, True], ids=["labelled", "bare"])
@pytest.mark.parametrize("stranger", ["ext4", "noise", "other-array"])
def test_a_stranger_at_a_parity_path_is_foreign_and_never_written(site, new_array, stranger, bare):
    array = new_array(**({"meta2": site.folder / "meta2"} if bare else {})).protect()
    array.lose("parity2")
    if stranger == "ext4":
        make_ext4(array["parity2"], 4 * MIB)
    elif stranger == "noise":
        array["parity2"].write_bytes(noise(4 * MIB))
    else:
        shutil.copy(new_array("b").protect()["parity2"], array["parity2"])
    assert array.unwell() == {"parity2": "foreign"}
    array.status(expect=DEGRADED)
    array.refuses("sync", saying=["parity2", "rebuild"])
    array.refuses("rebuild", saying=["parity2", "--wipe parity2"])
    with array.preserving("parity2"):
        assert array.run("scrub", "--repair", expect=None).status in (FAILED, DEGRADED)
    array.run("rebuild", "--wipe", "parity2")
    array.assert_survives("data1", "data2")


def test_a_stranger_at_a_data_path_is_neither_taken_in_nor_overwritten(array):
    with array.preserving("data2"):
        array.lose("data2")
        make_ext4(array["data2"], MIB)
        array.refuses("sync", saying=["data2", "rebuild"])
        array.refuses("rebuild", "data2", saying=["data2", "--wipe data2"])
        array.run("rebuild", "data2", "--wipe", "data2")
    array.assert_healthy()


def put_back_old_parity(array):
    """Leaves parity1 as it was before data1's block 3 was edited and synced."""
    old = array["parity1"].read_bytes()
    array.edit("data1", 3)
    array.run("sync")
    array["parity1"].write_bytes(old)


def test_an_old_copy_of_parity_is_stale_until_it_is_rebuilt(array):
    put_back_old_parity(array)
    assert array.unwell() == {"parity1": "stale"}
    assert array.status(expect=DEGRADED)["tolerates"] == 1
    array.run("rebuild")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


def test_an_old_copy_of_parity_does_not_bring_back_old_data(array):
    put_back_old_parity(array)
    array.assert_survives("data1")
    array.assert_healthy()


def test_an_old_copy_of_bare_parity_does_not_bring_back_old_data(site, new_array):
    array = new_array(meta1=site.folder / "meta1").protect()
    put_back_old_parity(array)
    array.assert_survives("data1")
    array.run("scrub", "--repair", "parity1")
    array.assert_survives("data1", "data2")


def test_an_old_copy_of_data_is_not_used_as_current(new_array):
    array = new_array(parity=1).protect()
    old = shutil.copy2(array["data2"], f"{array['data2']}.old")
    array.edit("data2", 5)
    array.run("sync")
    os.rename(old, array["data2"])
    assert list(array.unwell()) == ["data2"]
    array.lose("data1")
    assert ("data1", 5) in lost_blocks(array.run("rebuild", expect=LOST))


def test_an_old_parity_that_was_used_alone_does_not_outrank_the_newer(array):
    put_back_old_parity(array)
    with array.without("parity2"):
        for _ in range(2):
            array.run("scrub", expect=None)
    with array.preserving(*array.data):
        array.lose("data1")
        array.refuses("rebuild", saying=["parity1", "parity2", "--wipe"])
        array.run("rebuild", "--wipe", "parity1")
        array.run("rebuild")
    array.run("sync")
    array.assert_healthy()


def test_parity_members_that_went_on_apart_are_never_merged(array):
    with array.without("parity2"):
        array.run("fail", "parity2", expect=None)
        array.edit("data1", 1)
        array.run("sync", expect=None)
    with array.without("parity1"):
        array.run("fail", "parity1", expect=None)
        array.edit("data2", 1, 2)
        array.run("sync", expect=None)
    assert array.status()["state"] != "healthy"
    with array.preserving(*array.data):
        array.run("rebuild", expect=None)
        array.run("sync")
    array.assert_healthy()
    array.assert_survives("data1", "data2")


MISTAKES = {
    "data-dropped": lambda site: {"data3": None},
    "parity-dropped": lambda site: {"parity2": None},
    "block_size-changed": lambda site: {"block_size": "128K"},
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_file_that_contradicts_the_labels_is_refused(site, array, mistake):
    array.configure(**MISTAKES[mistake](site))
    for command in ("sync", "rebuild"):
        array.refuses(command, saying=[mistake.split("-")[0], "label"], expect=USAGE)
    site.run("check-config", expect=USAGE)


def test_a_daemon_keeps_its_configuration_when_the_file_contradicts_the_labels(site, array):
    site.start_daemon()
    good = dict(array.section)
    for name, mistake in MISTAKES.items():
        array.configure(**mistake(site))
        assert name.split("-")[0] in site.ask("reload")["error"]
        assert site.ask("scrub a")["exit"] == OK
        array.section.clear()
        array.configure(**good)
    array.assert_healthy()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_one_process_owns_an_array_until_it_dies(site, new_site, array, link):
    rival = new_site()
    rival.arrays["a"] = {"layout": "inplace"}
    for member in array.data + array.parity:
        rival.arrays["a"][member] = array[member].with_name(f"link-{member}")
        link(array[member], rival.arrays["a"][member])
    rival.write_config()
    daemon = site.start_daemon()
    uuid = array.status()["uuid"]
    with array.preserving():
        for words in (["sync"], ["scrub", "--repair"], ["rebuild"], ["destroy", "--uuid", uuid],
                      ["create", "--wipe", "parity1", "--wipe", "parity2"]):
            error = rival.run(words[0], "a", *words[1:], expect=FAILED)["error"]
            assert "parity1" in error and "process" in error
    daemon.kill()
    rival.ok("sync", "a")
