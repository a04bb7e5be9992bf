"""`healthy`, and the date of the last sync, say only what is true."""

import time

from harness import DEGRADED


def test_a_sync_that_leaves_differences_behind_does_not_count(site, array):
    before = array.status()["last_sync"]
    array.edit_unseen("data1", 3)
    time.sleep(max(0, before + 1.05 - time.time()))
    array.run("sync", expect=DEGRADED)
    assert array.status()["last_sync"] == before
    array.run("sync", "--changed", "data1")
    assert array.status()["last_sync"] > before
