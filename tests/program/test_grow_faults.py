"""grow and retire, of inplace arrays, where they meet blocks that cannot be read or restored."""

import pytest

from harness import LOST, MIB
from test_grow import add, begin


@pytest.mark.parametrize("served", ["no", "yes"])
def test_a_row_that_a_new_parity_had_to_skip_gets_it_from_a_repair(new_array, site, served):
    array = new_array(sizes=(2 * MIB,) * 3, parity=1, export=served, copy_ends="no").protect()
    daemon = site.start_daemon()
    add(array, parity2=None)
    begin(array, "grow")
    array.run("cancel")
    daemon.stop()
    array.configure(rate_limit=None)
    array.rot("data2", 30)
    with array.without("data1"):
        if served == "yes":
            daemon = site.start_daemon()
        array.run("rebuild", "parity2", expect=LOST)
        assert array.unwell()["parity2"] == "damaged"
        daemon.stop()
    if served == "yes":
        daemon = site.start_daemon()
        array.run("rebuild", expect=None)
        array.wait_for_job()
    array.run("scrub", "--repair", expect=None)  # offline, this one restores only the data
    array.run("scrub", "--repair")
    array.assert_healthy()
    daemon.stop()
    array.assert_survives("data1", "data3")


def test_a_new_members_block_that_can_be_read_again_is_taken_in(array, site, disks):
    disk = disks.faulty(site.image("new", MIB))
    array.configure(data4=disk.path)
    with disk.failing("pread", MIB // 2, MIB // 2 + 1):
        array.run("grow", expect=LOST)
    array.run("sync")
    array.assert_healthy()
    array.assert_survives("data1", "data2")
