"""One parity can have two meta files, so that its checksums outlive the disk of either."""

import os
import shutil

import pytest

from arrays import noise, record_events
from disks import command
from harness import DEGRADED, FAILED, MIB, OK, USAGE, patch, wait_until
from household import freeze
from on_disk import COMPATIBLE, LABEL_AREA, flip, label_field
from volumes import Exported

FILES = ["meta1", "meta_copy1"]


def other(name):
    return FILES[name == FILES[0]]


@pytest.fixture
def new_pair(site, new_array):
    return lambda **keys: new_array(**{"sizes": (MIB, MIB), "parity": 1, **keys},
                                    **{name: site.folder / name for name in FILES})


@pytest.fixture
def pair(new_pair):
    return new_pair().protect()


@pytest.fixture
def served(site, new_pair):
    array = Exported(site, sizes=(), parity=0, **new_pair(export="yes").section).serve()
    array.run("sync")
    return array


def assert_amiss(array, name, saying):
    status = array.status(expect=DEGRADED)
    assert f"{array[name]} {saying}" in status["members"][2]["detail"]
    assert status["advice"].endswith("run gpuraid rebuild a")
    assert status["tolerates"] == 1


def assert_is_enough(array, name):
    array.assert_healthy()
    array.lose(other(name))
    original = array["data1"].read_bytes()
    array.lose("data1")
    assert array.run("rebuild", expect=None)["lost"] == []
    assert array["data1"].read_bytes() == original
    array.run("scrub")
    array.assert_healthy()


def leave_behind(array, name):
    with array.without(name):
        array.edit("data1", 3)
        array.run("sync", expect=DEGRADED)


@pytest.mark.parametrize("name", FILES)
def test_either_file_is_enough_and_the_other_is_made_anew(site, new_pair, name):
    array = new_pair(copy_ends="yes").protect()
    array.edit("data1", 3)
    patch(array["data2"], MIB, noise(4 * MIB))
    array.run("sync")
    array.lose(name)
    shutil.rmtree(site.state)
    events = record_events(site)
    assert_amiss(array, name, "is absent")
    assert events() == ["degraded"]
    assert array.run("rebuild", expect=DEGRADED)["warnings"] == [
        f"the meta file {array[name]} has been made anew"]
    array.run("scrub")
    assert_is_enough(array, name)


def test_one_is_added_to_an_array_and_taken_away_again(site, new_array):
    array = new_array(sizes=(MIB, MIB), parity=1, meta1=site.folder / "meta1").protect()
    site.start_daemon()
    (site.folder / "empty").mkdir()
    array.configure(meta_copy1=site.folder / "empty" / "second")
    site.ok("reload")
    assert_amiss(array, "meta_copy1", "is absent")
    array.run("rebuild")
    assert label_field(array["meta1"], COMPATIBLE, "<I") == 16
    assert_is_enough(array, "meta_copy1")

    array.configure(meta_copy1=None)
    site.ok("reload")
    array.assert_healthy()
    assert label_field(array["meta1"], COMPATIBLE, "<I") == 0


@pytest.mark.parametrize("name", FILES)
def test_a_stale_file_loses_and_the_next_sync_renews_it(pair, name):
    leave_behind(pair, name)
    assert_amiss(pair, name, "is out of date")
    assert pair.unwell() == {"parity1": "damaged"}
    pair.run("sync")
    assert_is_enough(pair, name)


def test_a_stale_file_alone_waits_for_the_other(pair):
    leave_behind(pair, "meta_copy1")
    with pair.without("meta1"):
        assert "may be out of date" in pair.status(expect=FAILED)["advice"]
        pair.refuses("scrub", "--repair", saying=["may be out of date"])
    pair.run("rebuild")
    pair.assert_healthy()


@pytest.mark.parametrize("keeps_key", [True, False])
def test_a_lone_file_is_not_called_healthy_before_a_scrub(site, pair, keeps_key):
    """It is the outdated one, and nothing is left that could say so."""
    leave_behind(pair, "meta_copy1")
    pair.lose("meta1")
    shutil.rmtree(site.state)
    if not keeps_key:
        pair.configure(meta1=pair["meta_copy1"], meta_copy1=None)
    pair.run("rebuild", expect=None)
    pair.run("sync", expect=None)
    assert "scrub" in pair.status(expect=DEGRADED)["advice"]
    pair.run("scrub", "--repair")
    pair.assert_healthy()


def test_files_that_were_each_used_alone_wait_for_a_choice(site, pair):
    leave_behind(pair, "meta_copy1")
    shutil.rmtree(site.state)
    with pair.without("meta1"):
        for _ in range(3):
            pair.run("scrub", expect=None)
    pair.refuses("rebuild", saying=["each been used without the other"])
    pair.lose("meta_copy1")
    pair.run("rebuild", expect=None)
    pair.run("scrub")
    assert_is_enough(pair, "meta_copy1")


@pytest.mark.parametrize("name", FILES)
def test_records_that_have_rotted_in_one_file_are_mended_from_the_other(site, pair, name):
    for offset in site.ok("examine", pair[name])["members"][0]["record_offsets"]:
        flip(pair[name], offset + 20)
    pair.run("scrub", expect=DEGRADED)
    assert "scrub a --repair" in pair.status(expect=DEGRADED)["advice"]
    pair.run("scrub", "--repair")
    assert_is_enough(pair, name)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm, saying", [
    (lambda path: flip(path, 200), "has a damaged label"),
    (lambda path: os.truncate(path, MIB), "is out of date"),
    (lambda path: os.truncate(path, 0), "is blank")], ids=["label", "short", "emptied"])
def test_a_harmed_file_is_shown_and_renewed(pair, name, harm, saying):
    harm(pair[name])
    assert_amiss(pair, name, saying)
    pair.run("rebuild", expect=DEGRADED if saying == "is blank" else OK)
    pair.run("scrub")
    assert_is_enough(pair, name)


def test_a_strangers_file_is_never_overwritten(site, new_pair):
    array = new_pair()
    site.image("meta_copy1", MIB)
    array.refuses("create", saying=["meta_copy1", "--wipe parity1"])
    array.run("create", "--wipe", "parity1")
    array.run("sync")
    array.lose("meta_copy1")
    site.image("meta_copy1", MIB)
    with array.preserving("meta_copy1"):
        assert "move it away" in array.run("rebuild", expect=DEGRADED)["advice"]
        array.run("destroy", "--uuid", array.status()["uuid"])


def test_nothing_is_made_where_its_filesystem_is_missing(new_pair, disks):
    array = new_pair()
    with disks.mounted("-t", "tmpfs", "tmpfs") as folder:
        array.configure(meta_copy1=folder / "meta")
        array.protect()
    assert "mount its filesystem" in array.run("rebuild", expect=DEGRADED)["advice"]
    assert not array["meta_copy1"].exists()


def test_a_read_only_file_gives_way_to_the_other(new_pair, disks):
    array, folder = new_pair(), disks.small_filesystem(8 * MIB)
    array.configure(meta1=folder / "meta")
    array.protect()
    command("mount", "-o", "remount,ro", folder)
    assert_amiss(array, "meta1", "cannot be written to")
    array.edit("data1", 3)
    assert "error" not in array.run("sync", expect=DEGRADED).json
    assert array.unwell() == {"parity1": "damaged"}


def test_the_key_needs_a_meta_file_and_a_path_of_its_own(site, new_pair):
    array = new_pair()
    for path in array["meta1"], array["data1"]:
        array.configure(meta_copy1=path)
        assert "meta_copy1" in site.run("check-config", expect=USAGE)["error"]
    array.configure(meta1=None)
    assert "but meta1 is not" in site.run("check-config", expect=USAGE)["error"]


def test_examine_of_either_file_gives_both_keys_and_destroy_removes_both(site, pair):
    leave_behind(pair, "meta1")
    for name in FILES:
        section = site.text("examine", pair[name], expect=OK).stdout
        assert all(f"\n{key} = {pair[key]}\n" in section for key in FILES)
    pair.run("destroy", "--uuid", pair.status()["uuid"])
    assert not any(pair[name].exists() for name in FILES)


@pytest.mark.parametrize("name", FILES)
def test_an_export_goes_on_when_a_file_dies_and_it_is_made_anew_in_use(served, name):
    served.export["data1"].scribble()
    served.lose(name)
    wait_until(lambda: served.status()["exports"] and served.unwell(), "the loss")
    assert_amiss(served, name, "is absent")
    with served.export["data1"].in_use():
        served.run("rebuild")
    served.assert_healthy()

    served.daemon.kill()
    served.lose(other(name), "data1")
    served.start()
    served.run("rebuild", expect=None)
    served.assert_intact()


@pytest.mark.parametrize("name", FILES)
def test_a_client_does_not_notice_when_the_disk_of_a_file_gives_errors(site, new_pair, disks, name):
    image = disks.image(200 * MIB)
    command("mkfs.ext4", "-qF", image)
    with disks.mounted(disks.loop(image)) as folder:
        section = {**new_pair(export="yes").section, name: folder / "meta"}
        array = Exported(site, sizes=(), parity=0, **section).serve()
        try:
            array.run("sync")
            export = array.export["data1"]
            with export.connect() as client:
                export.write(0, 4096, client)
                freeze(folder)
                export.write(8192, 4096, client)
                export.assert_intact(client)
            assert str(array[name]) in array.status(expect=DEGRADED)["advice"]
        finally:
            array.daemon.kill()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", ["zeroed", "emptied", "deleted"])
def test_a_file_that_is_harmed_in_service_costs_nothing(served, name, harm):
    served.export["data2"].scribble()
    served.stop()
    served.start()
    export = served.export["data1"]
    with export.connect() as client:
        if harm == "zeroed":
            command("fallocate", "-p", f"-l{served[name].stat().st_size}", served[name])
        elif harm == "emptied":
            os.truncate(served[name], 0)
        else:
            served.lose(name)
        export.write(0, 4096, client)
        served.status()
        export.write(8192, 4096, client)
    served.stop()
    served.lose("data2")
    served.start()
    assert served.run("rebuild", expect=None)["lost"] == []
    served.assert_intact()


def test_an_old_journal_is_not_replayed_unasked(site, served):
    """The file that is here alone was left behind while the volume ran."""
    served.export["data1"].write(0, 4096)
    with served.without("meta_copy1"):
        assert served.unwell()
        served.export["data1"].write(0, 4096)
        served.daemon.kill()
    shutil.rmtree(site.state)
    with served.without("meta1"), served.preserving("data1"):
        served.start()
        status = served.status(expect=FAILED)
        assert "may be out of date" in status["advice"] and not status["exports"]
    wait_until(served.exports, "the exports")
    served.assert_intact()


def test_a_scrub_of_an_export_mends_the_second_file(served):
    flip(served["meta_copy1"], 2 * LABEL_AREA - 1)
    assert served.run("scrub")["repaired_blocks"] == 1
    served.assert_healthy()
