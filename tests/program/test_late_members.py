"""Members that answer only some of the time, or come a little after the start."""

import os
import shutil

import pytest

from arrays import noise
from harness import MIB
from volumes import Exported, assert_same


@pytest.mark.parametrize("again", ["start", "reload"])
def test_a_member_that_begins_to_answer_at_any_moment_stops_no_export(new_volume, disks, again):
    volume = new_volume()
    flaky = disks.faulty(volume["disk1"])
    volume.configure(disk1=flaky.path)
    volume.serve().export.write(0, MIB)
    volume.run("fail", "disk1")
    for errors in range(2, 10, 2):
        if again == "start":
            with volume.stopped():
                flaky.fail_next(errors)
        else:
            flaky.fail_next(errors)
            volume.reload(spare1=volume.folder / f"absent{errors}")
        assert "array v is failed" not in volume.daemon.log
        assert "coming and going" not in volume.daemon.log
        assert volume.exports()
    volume.export.assert_intact()


@pytest.mark.parametrize("history", ["created", "synced", "copied"])
def test_a_data_member_that_is_late_for_the_first_serving_is_taken_back(site, new_array, history):
    """No checksum tells it from another disk: it has none yet, or they are all of zeros."""
    array = Exported(site, sizes=(), parity=0, **new_array(export="yes").section)
    if history != "created":
        array["data2"].write_bytes(bytes(MIB))
    array.run("create")
    if history == "copied":
        array.start().run("sync")
        array.stop()
        os.replace(shutil.copy(array["data2"], f"{array['data2']}.copy"), array["data2"])
    if history != "created":
        array.run("sync", "--changed", "data2")
    content = array["data2"].read_bytes()
    with array.without("data2"):
        assert array.start().exports()
    assert array.unwell().get("data2") != "foreign"
    array.run("rebuild", expect=None)
    array.wait_for_job()
    array.run("sync")
    array.assert_healthy()
    assert_same(array["data2"].read_bytes(), content)


def test_another_file_at_the_path_of_a_late_member_is_left_alone(site, new_array):
    array = Exported(site, sizes=(), parity=0, **new_array(export="yes").section)
    array.run("create")
    with array.without("data2"):
        array.start()
        array["data2"].write_bytes(noise(MIB))
        with array.preserving("data2"):
            assert array.unwell() == {"data2": "foreign"}
            assert array.run("rebuild", expect=None).status
