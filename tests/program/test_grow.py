"""grow and retire, of inplace arrays, and a file that lists more or less than the labels."""

import os
import re
from contextlib import ExitStack

import pytest

from arrays import BLOCK, noise
from disks import command
from harness import DEGRADED, FAILED, KIB, LOST, MIB, OK, UNSYNCED, USAGE, digest, patch, wait_until
from on_disk import INCOMPATIBLE, label_field
from test_direct_edits import write_to
from volumes import Export, Exported, assert_same, blank

SLOW = "400K"


def add(array, **sizes):
    """Lists new members: data of these sizes, and parity for None."""
    folder = array["data1"].parent
    for key, size in sizes.items():
        path = folder / f"{array.name}.{key}"
        if size is not None:
            path.write_bytes(noise(size, key))
        array.configure(**{key: path})
        (array.parity if size is None else array.data).append(key)
    if getattr(array, "daemon", None):
        array.site.ok("reload")


def attach(array, *members):
    for key in members:
        array.export[key] = Export(array.site, f"{array.name}/{key}", array[key].read_bytes())


def begin(array, *words):
    array.configure(rate_limit=SLOW)
    array.site.ok("reload")
    array.run(words[0], *words[1:], "--background")
    wait_until(lambda: array.job()["done_bytes"] > 300 * KIB, "some of the member to be read")


def features(array):
    return label_field(array["parity1"], INCOMPATIBLE, "<I")


def test_more_keys_change_nothing_until_grow(array):
    add(array, data4=MIB, parity3=None)
    status = array.status(expect=OK)
    assert (status["data"], status["parity"], status["tolerates"]) == (3, 2, 2)
    assert [what.split()[0] for what in status["waiting"]] == ["data4", "parity3"]
    assert "gpuraid grow a" in status["advice"]
    assert "waits for grow: data4" in array.site.text("status").stdout
    array.edit("data2", 3)
    array.refuses("grow", saying=["data2 differs", "sync"])
    array.run("sync")
    array.refuses("rebuild", "parity3", saying=["parity3 is listed, but"], expect=USAGE)
    array.run("fail", "parity2")
    array.run("rebuild", "parity2")

    with array.preserving():
        actions = " ".join(array.run("grow", "--dry-run")["actions"])
    assert "parity3" in actions and f"take in {MIB} bytes of data4" in actions
    assert not array["parity3"].exists()


@pytest.mark.parametrize("meta", [False, True])
def test_data_and_parity_are_added(new_array, site, meta):
    keys = {"meta1": site.folder / "meta1", "meta_copy1": site.folder / "copy1"} if meta else {}
    array = new_array(sizes=(MIB, MIB + 123), parity=1, copy_ends="yes", **keys).protect()
    add(array, data3=3 * MIB + 77, data4=0, data5=BLOCK, parity2=None)
    if meta:
        array.configure(meta2=site.folder / "meta2", meta_copy2=site.folder / "copy2")
    with array.preserving(*array.data):
        array.run("grow")
    status = array.status(expect=OK)
    assert (status["data"], status["waiting"], status["ends"]["state"]) == (5, [], "kept")
    assert "data5" in site.ok("examine", array["meta1" if meta else "parity1"])["sections"][0]
    assert meta or features(array) == 0
    array.configure(copy_ends="no")
    array.assert_healthy()
    array.assert_survives("data1", "data3")
    array.assert_survives("data2", "parity1")
    assert "nothing waits" in array.run("grow")["warnings"][0]


def test_a_new_data_member_costs_no_read_of_the_others(new_array, site):
    array = new_array(sizes=(4 * MIB,) * 3, parity=1).protect()
    site.start_daemon()
    add(array, data4=4 * MIB)
    site.ok("reload")

    def reads():
        members = site.ok("stats")["arrays"][0]["members"]
        return [member["read_bytes"] for member in members[:3]]

    before = reads()
    assert 8 * MIB <= array.run("grow")["read_bytes"] < 9 * MIB
    assert reads() == before
    array.assert_survives("data4")


def test_a_file_that_lists_less_or_shifts_keys_is_refused(array, site):
    good = dict(array.section)
    new = site.image("new", MIB)
    for keys, saying in (({"data2": None}, "data2 is not; leave no gap"),
                         ({"data1": new, "data4": good["data1"]}, "data4 .* is data1 by the"),
                         ({"parity1": new, "parity3": good["parity1"]}, "is parity1 by the")):
        array.configure(**keys)
        array.refuses("grow", saying=[saying], expect=USAGE)
        array.section.clear()
        array.configure(**good)
    array.assert_healthy()


def test_a_reload_with_swapped_keys_leaves_the_exports_alone(exported):
    exported.configure(data1=exported["data2"], data2=exported["data1"])
    assert "keeps its key" in exported.site.run("reload", expect=USAGE)["error"]
    exported.assert_intact()


@pytest.mark.parametrize("served", ["no", "yes"])
def test_the_only_parity_moves_while_a_new_member_waits(new_array, site, served):
    array = new_array(parity=1, export=served).protect()
    array.daemon = site.start_daemon()
    add(array, data4=MIB)
    array.configure(parity1=array["parity1"].with_name("larger"))
    site.ok("reload")
    if served == "yes":
        Export(site, "a/data1", array["data1"].read_bytes()).scribble()
    array.run("replace", "parity1")
    array.run("grow")
    array.daemon.stop()
    array.assert_survives("data4")


def test_create_refuses_a_gap(new_array):
    array = new_array()
    array.configure(data2=None)
    array.refuses("create", saying=["data2 is not; leave no gap"], expect=USAGE)


def test_a_new_parity_that_holds_something_needs_wipe(array, site):
    array.configure(parity3=site.image("stranger", MIB))
    array.parity.append("parity3")
    array.refuses("grow", saying=["not blank", "--wipe parity3"])
    add(array, data4=MIB)
    array.refuses("grow", "--wipe", "data4", saying=["data4"], expect=USAGE)
    array.run("grow", "--wipe", "parity3")
    array.assert_healthy()
    array.assert_survives("data1", "data2", "data4")


def test_wipe_does_not_pass_to_another_disk_at_the_same_path(new_array, site):
    array = new_array(sizes=(64 * MIB,) * 2, parity=1).protect()
    path = site.image("stranger", MIB)
    array.configure(parity2=path, rate_limit="8K")
    site.start_daemon()
    array.run("grow", "--wipe", "parity2", "--background")
    array.run("pause")
    assert array.status()["parity"] == 1
    path.rename(path.with_name("checked"))
    path.write_bytes(noise(MIB, "precious"))
    array.configure(rate_limit=None)
    site.ok("reload")
    array.run("resume")
    array.wait_for_job()
    assert path.read_bytes() == noise(MIB, "precious")


def test_two_new_parities_can_be_taken_back(new_array, site):
    array = new_array(parity=1).protect()
    site.start_daemon()
    add(array, parity2=None, parity3=None)
    begin(array, "grow")
    array.run("cancel")
    array.run("retire", "parity3", expect=DEGRADED)
    array.run("retire", "parity2")
    assert array.status(expect=OK)["parity"] == 1


def test_a_parity_device_with_no_room_is_in_the_way(new_array, disks):
    array = new_array(parity=0, parity1=disks.blank(6 * MIB)).protect()
    add(array, data4=8 * MIB)
    array.refuses("grow", "--dry-run", saying=["parity1 .* has 6291456 bytes and needs"])
    os.truncate(array["data4"], 2 * MIB)
    array.run("grow")
    array.assert_healthy()
    array.assert_survives("data4")


def test_exports_are_written_to_throughout(exported):
    array = exported
    add(array, data4=3 * MIB, parity3=None)
    assert "a/data4" not in array.exports()
    with array.export["data1"].in_use(), array.export["data3"].in_use():
        array.run("grow")
    attach(array, "data4")
    array.export["data4"].scribble()
    array.assert_healthy()
    array.lose("data1", "data4", "parity1")
    array.status(expect=DEGRADED)
    array.assert_intact()


@pytest.mark.parametrize("mishap", ["emptied", "halved", "enlarged", "opened"])
def test_clients_outlast_what_befalls_a_member_at_the_switch(exported, mishap):
    array = exported
    add(array, parity3=None)
    array.reload(rate_limit="1K")
    size = array["data3"].stat().st_size
    with array.export["data1"].in_use(), array.export["data3"].in_use(), ExitStack() as stack:
        array.run("grow", "--background")
        member = stack.enter_context(array["data3"].open("r+b"))
        if mishap != "opened":
            member.truncate({"emptied": 0, "halved": size // 2, "enlarged": 2 * size}[mishap])
            member.close()
        array.reload(rate_limit=None)
        array.wait_for_job()
    assert not array.status()["exports_off"]
    array.assert_intact()


def test_a_new_member_that_comes_into_use_before_the_switch_stays_out(exported):
    array = exported
    add(array, data4=MIB)
    array.reload(rate_limit="1K")
    array.run("grow", "--background")
    with array["data4"].open("r+b"):
        array.reload(rate_limit=None)
        array.wait_for_job()
        assert len(array.exports()) == 3
    array.run("grow")
    attach(array, "data4")
    array.assert_intact()


def test_clients_outlast_the_loss_of_half_of_the_labels_at_the_switch(exported):
    array = exported
    add(array, data4=MIB)
    array.reload(rate_limit="1K")
    with array.export["data1"].in_use():
        array.run("grow", "--background")
        array.lose("parity1")
        array.reload(rate_limit=None)
        array.wait_for_job()
    assert not array.status()["exports_off"]
    array.export["data1"].assert_intact()


def test_a_direct_write_holds_up_the_switch_and_not_the_clients(new_array, site, disks):
    device = disks.blank(MIB)
    array = new_array(export="yes", data2=device)
    array = Exported(site, sizes=(), parity=0, **array.section).serve()
    array.run("sync")
    array.export["data2"].fill()
    add(array, parity3=None)
    array.reload(rate_limit="1K")
    with array.export["data1"].in_use():
        array.run("grow", "--background")
        write_to(device, 0, noise(BLOCK, "edit"))
        array.reload(rate_limit=None)
        array.wait_for_job()
    status = array.status()
    assert (status["parity"], status["exports_off"]) == (2, False)
    array.assert_intact()


def test_a_larger_disk_gives_a_larger_export(exported):
    array = exported
    array.reload(data3=blank(array["data3"].with_name("larger"), 3 * MIB))
    array.run("replace", "data3")
    os.truncate(array["data3"], 3 * MIB)
    with array.export["data3"].in_use():
        assert "resize2fs" in array.run("grow")["warnings"][0]
    attach(array, "data3")
    array.export["data3"].fill()
    array.assert_healthy()
    array.lose("data3", "data1")
    array.status(expect=DEGRADED)
    array.assert_intact()


@pytest.mark.parametrize("served", [False, True])
def test_a_half_added_member_is_finished_after_a_kill(new_array, site, served):
    array = new_array(parity=1, export="yes" if served else "no", copy_ends="no").protect()
    daemon = site.start_daemon()
    add(array, data4=2 * MIB)
    before = array.digests(*array.data)
    begin(array, "grow")
    daemon.kill()
    assert features(array) == 4
    array.configure(rate_limit=None)
    # Half way, the old members are as safe as ever.
    array.lose("data2")
    array.run("rebuild", expect=None)
    assert "gpuraid grow" in array.status(expect=UNSYNCED)["advice"]
    assert array.run("scrub", expect=UNSYNCED)["damaged_blocks"] == 0
    daemon = site.start_daemon()
    array.wait_for_job()
    assert "resuming the grow" in daemon.log
    daemon.stop()
    assert array.digests(*array.data) == before
    array.assert_healthy()
    array.assert_survives("data4")


def test_a_new_member_that_dies_half_way_can_be_retired_or_rebuilt(array, site):
    site.start_daemon()
    add(array, data4=MIB, data5=MIB)
    begin(array, "grow")
    array.run("cancel")
    array.configure(rate_limit=None)
    site.ok("reload")
    array.lose("data4")
    assert "data4 is out" in array.run("grow", expect=FAILED)["error"]
    array.run("retire", "data4")
    array.lose("data5")
    lost = array.run("rebuild", expect=LOST)["lost"]
    assert lost == [{"member": "data5", "offset": 0, "length": MIB}]
    assert array.run("grow", expect=LOST)["lost"] == lost
    array.run("sync", "--changed", "data5", "--accept-lost")
    array.data.remove("data4")
    array.assert_survives("data1", "data2")


@pytest.mark.parametrize("served", ["no", "yes"])
def test_what_a_half_added_member_has_lost_stays_listed(new_array, site, served):
    array = new_array(export=served, copy_ends="no").protect()
    daemon = site.start_daemon()
    add(array, data4=2 * MIB)
    content = array["data4"].read_bytes()
    begin(array, "grow")
    daemon.kill()
    array.configure(rate_limit=None)
    array.lose("data4")
    site.start_daemon()
    array.run("rebuild", expect=LOST)
    wait_until(lambda: features(array) == 0, "the grow to end")
    [lost] = array.status(expect=LOST)["lost"]
    assert (lost["member"], lost["offset"] + lost["length"]) == ("data4", 2 * MIB)
    assert_same(array["data4"].read_bytes()[: lost["offset"]], content[: lost["offset"]])


def test_a_data_member_retires_and_the_others_keep_their_numbers(array, site):
    old, content = array["data2"], digest(array["data2"])
    with array.preserving():
        assert "data2" in array.run("retire", "data2", "--dry-run")["actions"][0]
    array.run("retire", "data2")
    assert digest(old) == content and features(array) == 4
    patch(old, 0, b"it is a plain disk")
    assert array.unwell() == {"data2": "retired"} and array.status(expect=OK)["waiting"] == []
    array.configure(data2=None)
    array.data.remove("data2")
    assert re.search(r"retired +-\n  data3", site.text("status").stdout)
    assert "data2" not in site.ok("examine", array["parity1"])["sections"][0]
    array.edit("data3", 1)
    array.run("sync")
    assert array.run("scrub")["damaged_blocks"] == 0
    array.assert_survives("data1", "data3")

    array.run("retire", "data3")
    array.configure(data3=None)
    array.data.remove("data3")
    array.refuses("retire", "data1", saying=["the last data member"])
    array.run("fail", "parity2")
    assert array.unwell()["parity2"] == "failed"
    array.run("rebuild", "parity2")
    add(array, data2=2 * MIB)
    array.run("grow")
    array.assert_survives("data1", "data2")


def test_a_member_that_only_parity_could_repair_does_not_retire(array):
    array.rot("data2", 3)
    array.run("scrub", expect=DEGRADED)
    array.refuses("retire", "data2", saying=["data2 is damaged"])
    array.run("scrub", "--repair")
    with array.without("data2"):
        array.refuses("retire", "data2", saying=["data2 is out"])


def test_damage_that_a_retire_meets_can_still_be_repaired(array):
    content = digest(array["data2"])
    array.rot("data2", 3)
    assert "data2 is damaged" in array.run("retire", "data2", expect=FAILED)["error"]
    array.run("scrub", "--repair", expect=UNSYNCED)
    array.run("retire", "data2")
    assert digest(array["data2"]) == content
    array.data.remove("data2")
    array.assert_survives("data1", "data3")


def test_no_member_retires_while_exported_rows_lack_parity(new_array, site):
    array = new_array(export="yes")
    array = Exported(site, sizes=(), parity=0, **array.section).serve()
    assert "no parity yet" in array.run("retire", "data2", expect=FAILED)["error"]


@pytest.mark.parametrize("given_up", [False, True])
def test_a_retiring_member_that_dies_is_not_given_up_unasked(new_array, site, given_up):
    array = new_array(sizes=(4 * MIB,) * 3).protect()
    content = array["data2"].read_bytes()
    daemon = site.start_daemon()
    begin(array, "retire", "data2")
    daemon.kill()
    array.lose("data2")
    array.configure(rate_limit=None)
    site.start_daemon()
    assert "--accept-lost" in array.run("retire", "data2", expect=FAILED)["error"]
    if given_up:
        array.run("retire", "data2", "--accept-lost")
    else:
        array.run("rebuild", expect=None)
        assert_same(array["data2"].read_bytes()[-MIB:], content[-MIB:])
    wait_until(lambda: array.unwell() == {"data2": "retired"} and not array.job(), "its end")
    assert array.run("scrub")["damaged_blocks"] == 0


def test_a_key_is_not_reused_while_saved_bytes_name_it(array, site):
    array.rot("data2", 3)
    array.run("scrub", "--repair")
    saved = re.search(r"data2-[\w-]+", site.text("saved").stdout)[0]
    array.run("retire", "data2")
    array.configure(data2=site.image("new", MIB))
    array.refuses("grow", saying=[saved])


def test_a_retired_key_does_not_make_a_strangers_disks_the_array(array, site):
    array.run("retire", "data2")
    array.configure(data2=None)
    array.run("sync")
    array.configure(**{f"data{n}": site.image(f"other{n}", MIB) for n in (1, 2, 3)})
    assert array.status()["uuid"] is None


def test_the_last_parity_retires_and_another_is_added(array, site):
    array.refuses("retire", "parity1", saying=["only the last parity"])
    array.run("retire", "parity2")
    site.run("examine", array["parity2"], expect=FAILED)
    array.lose("parity2")
    array.configure(parity2=None)
    array.parity.remove("parity2")
    array.refuses("retire", "parity1", saying=["the only parity"])
    array.edit("data1", 2)
    array.run("sync")
    array.assert_healthy()
    array.assert_survives("data1")
    assert features(array) == 8
    add(array, parity2=None)
    array.run("grow")
    assert features(array) == 0
    array.assert_survives("data1", "data2")


def test_an_exported_device_retires_as_a_writable_disk(new_array, site, disks):
    device = disks.blank(MIB)
    patch(device, 0, noise(300 * KIB))
    array = new_array(export="yes", data2=device)
    array = Exported(site, sizes=(), parity=0, **array.section).serve()
    array.run("sync")
    leaving = array.export.pop("data2")
    with leaving.connect():
        assert "has clients" in array.run("retire", "data2", expect=FAILED)["error"]
    leaving.scribble()
    with array.export["data3"].in_use():
        array.run("retire", "data2")
    assert array.exports() == ["a/data1", "a/data3"]
    assert command("/sbin/blockdev", "--getro", device) == "0"
    assert_same(device.read_bytes(), leaving.content)
    array.reload(data2=None)
    array.lose("data1", "data3")
    array.status(expect=DEGRADED)
    array.assert_intact()


def test_no_loss_is_promised_while_a_new_device_is_partly_protected(array, site, disks):
    patch(device := disks.blank(MIB), 0, noise(MIB))
    array.configure(data4=device)
    add(array, parity3=None)
    array.daemon = site.start_daemon()
    begin(array, "grow")
    array.run("cancel")
    assert array.status()["tolerates"] == 0
    array.configure(rate_limit=None)
    site.ok("reload")
    array.run("grow")
    assert array.status(expect=OK)["tolerates"] == 3


def test_a_retire_does_not_advise_the_grow_that_would_undo_it(array):
    assert "grow" not in (array.run("retire", "parity2")["advice"] or "")
