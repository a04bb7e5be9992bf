"""create, examine and destroy: an array's beginning, its description and its end."""

import os

import pytest

from arrays import make_ext4, noise, record_events
from harness import FAILED, MIB, OK, UNSYNCED, USAGE, patch


def test_an_array_goes_from_new_through_unsynced_to_healthy(new_array):
    array = new_array()
    with array.preserving():
        assert array.status()["state"] == "new"
    array.run("create")
    status = array.status(expect=UNSYNCED)
    assert (status["state"], status["tolerates"], status["last_sync"]) == ("unsynced", 0, None)
    array.run("sync")
    status = array.status(expect=OK)
    assert (status["data"], status["parity"], status["layout"]) == (3, 2, "inplace")
    assert status["last_sync"] and status["last_scrub"] is None
    array.assert_healthy()
    assert array.status()["last_scrub"] >= status["last_sync"]


@pytest.mark.parametrize("command", ["sync", "scrub", "diff", "rebuild"])
def test_jobs_on_a_new_array_point_to_create(new_array, command):
    new_array().refuses(command, saying=["create"])


def test_create_reserves_the_space_for_parity(new_array):
    array = new_array(sizes=(4 * MIB, MIB))
    array.run("create")
    assert os.stat(array["parity1"]).st_blocks * 512 >= 4 * MIB


def test_create_warns_of_members_on_one_device(new_array):
    assert "device" in " ".join(new_array().run("create")["warnings"])


def test_dry_run_says_what_it_would_do_and_does_nothing(site, new_array):
    array = new_array(meta2=site.folder / "meta2")
    array["parity1"].write_bytes(noise(MIB))
    array.refuses("create", "--dry-run", saying=["parity1", "--wipe parity1"])
    with array.preserving():
        actions = " ".join(array.run("create", "--dry-run", "--wipe", "parity1")["actions"])
    assert "parity1" in actions and "parity2" in actions and "meta2" in actions
    assert array.status()["state"] == "new"


def test_create_refuses_an_existing_array(array):
    array.refuses("create", saying=["parity1", array.status()["uuid"], "destroy|--wipe"])
    array.assert_healthy()


def test_create_refuses_an_existing_array_that_lacks_a_member(array):
    array.lose("parity1")
    array.refuses("create", saying=["parity2", "rebuild"])


def test_create_refuses_a_filesystem_until_that_member_is_named(new_array):
    array = new_array()
    make_ext4(array["parity2"], 4 * MIB)
    array.refuses("create", saying=["parity2", "ext4", "--wipe parity2"])
    array.refuses("create", "--wipe", "parity1", saying=["parity2"])
    array.run("create", "--wipe", "parity2")
    array.run("sync")
    array.assert_survives("data1", "data2")


def test_create_refuses_a_member_of_another_array(array, new_array):
    uuid = array.status()["uuid"]
    other = new_array("b")
    other["parity1"].write_bytes(array["parity1"].read_bytes())
    other.refuses("create", saying=["parity1", uuid, "--wipe parity1"])


@pytest.mark.parametrize("key", ["parity1", "meta1"])
@pytest.mark.parametrize("offset", [0, 8 * MIB + 2])
def test_one_byte_at_either_end_is_not_blank(site, new_array, key, offset):
    array = new_array(meta1=site.folder / "meta1")
    array[key].write_bytes(bytes(8 * MIB + 3))
    patch(array[key], offset, b"x")
    array.refuses("create", saying=[key, "--wipe"])
    patch(array[key], offset, b"\0")
    array.protect().assert_healthy()


def test_create_refuses_an_absent_data_member(new_array):
    array = new_array()
    array.lose("data2")
    array.refuses("create", saying=["data2", str(array["data2"])])


def test_create_never_wipes_a_data_member(new_array):
    array = new_array()
    with array.preserving():
        assert array.run("create", "--wipe", "data1", expect=None).status in (FAILED, USAGE)


def test_a_create_that_cannot_finish_leaves_nothing_behind(site, new_array):
    array = new_array()
    array.configure(parity2=site.folder / "no-such-folder" / "q")
    array.refuses("create", saying=["parity2", "no-such-folder"])


def test_parity_that_looks_like_ext4_is_still_ours(site, new_array):
    array = new_array(parity=1, meta1=site.folder / "meta1")
    for member in array.data:
        make_ext4(array[member], 2 * MIB)
    array.protect()
    assert array["parity1"].read_bytes()[1080:1082] == b"\x53\xef"
    array.assert_healthy()
    array.assert_survives("data2")


@pytest.mark.parametrize("source", ["parity1", "meta2"])
def test_examine_gives_a_section_that_opens_the_array(site, new_array, source):
    array = new_array("photos", block_size="16K", meta2=site.folder / "meta2").protect()
    uuid = array.status()["uuid"]
    site.arrays.clear()
    site.write_config()
    with array.preserving():
        text = site.text("examine", array[source], expect=OK).stdout
    assert uuid in text
    with open(site.config, "a") as config:
        config.write(text[text.index("[array photos]"):])
    site.ok("check-config")
    assert array.status(expect=OK)["uuid"] == uuid
    array.assert_survives("data1", "data3")


def test_examine_says_that_a_data_member_has_no_label(site, array):
    result = site.text("examine", array["data1"], expect=FAILED)
    assert "label" in result.stderr + result.stdout


def test_destroy_needs_the_right_uuid(array):
    with array.preserving():
        array.run("destroy", expect=USAGE)
    array.refuses("destroy", "--uuid", "00000000-0000-4000-8000-000000000000", saying=["(?i)uuid"])


def test_destroy_erases_labels_and_meta_files_and_the_array_can_be_made_anew(site, new_array):
    array = new_array(meta1=site.folder / "meta1").protect()
    uuid = array.status()["uuid"]
    with array.preserving(*array.data):
        array.run("destroy", "--uuid", uuid)
    assert not array["meta1"].exists()
    assert array.status()["state"] == "new"
    site.run("examine", array["parity2"], expect=FAILED)
    array.run("create", "--wipe", "parity1", "--wipe", "parity2")
    array.run("sync")
    assert array.status()["uuid"] != uuid
    array.assert_survives("data1", "data2")


def test_destroy_spares_a_foreign_member(array):
    uuid = array.status()["uuid"]
    make_ext4(array["parity2"], 4 * MIB)
    with array.preserving("parity2", *array.data):
        array.run("destroy", "--uuid", uuid, expect=None)


def test_a_dry_run_warns_of_files_that_are_yet_to_be_made(site, new_array):
    array = new_array(meta2=site.folder / "meta", meta_copy2=site.folder / "copy")
    warnings = array.run("create", "--dry-run")["warnings"]
    assert "data3, parity1, parity2" in warnings[0] and "meta2, meta_copy2" in warnings[-1]
    assert warnings == array.run("create")["warnings"]


def test_create_counts_the_bytes_that_await_a_sync(new_array):
    array = new_array(sizes=(4 * MIB, MIB + 123))
    assert array.run("create")["unsynced_bytes"] == 5 * MIB + 123
    assert array.run("sync")["unsynced_bytes"] == 0


def test_a_create_that_is_refused_is_no_failed_job(site, array, new_array):
    events = record_events(site)
    for words in [], ["--dry-run"]:
        array.refuses("create", *words, saying=["already belongs"])
    assert events() == []
    unmakeable = new_array("b", parity2=site.folder / "no folder" / "parity")
    assert site.text("create", unmakeable.name, expect=FAILED).stderr.count("cannot make") == 1
    assert events() == ["job-failed"]
