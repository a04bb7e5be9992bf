"""A job's rate limit and progress count what it reads, and `status` beside it is the array's."""

import pytest

from harness import DEGRADED, MIB, OK, wait_until
from volumes import blank

GIB = 1 << 30


@pytest.mark.parametrize("command", ["scrub", "rebuild"])
def test_space_that_was_never_written_costs_nothing_of_the_rate_limit(new_volume, command):
    """At this limit, the rows around the written ones would take several minutes."""
    volume = new_volume(size=GIB).start()
    volume.run("create")
    export = volume.attach_sparse()
    with export.connect() as client:
        for offset in range(0, client.size - MIB, client.size // 12):
            client.write(offset // 4096 * 4096, b"x" * 4096)
    volume.reload(rate_limit="1M")
    if command == "rebuild":
        blank(volume["disk2"], GIB)
    assert volume.run(command)["read_bytes"] < MIB


def test_progress_is_in_bytes_that_are_read(new_volume):
    volume = new_volume(size=GIB).start()
    volume.run("create")
    with volume.attach_sparse().connect() as client:
        for offset in range(client.size - 6 * MIB, client.size, 2 * MIB):
            client.write(offset, b"x" * 2 * MIB)
    volume.reload(rate_limit="1M")
    volume.run("scrub", "--background")
    job = wait_until(lambda: (job := volume.job())["done_bytes"] and job, "progress")
    assert job["done_bytes"] <= 10 * MIB and job["total_bytes"] < 100 * MIB


@pytest.mark.parametrize("state, outcome", [("healthy", OK), ("degraded", DEGRADED)])
def test_status_beside_a_job_with_no_daemon_exits_as_the_array_is(site, array, state, outcome):
    if state == "degraded":
        array.lose("data2")
    array.configure(rate_limit="16K")
    scrub = site.spawn("gpuraid", "scrub", "a")
    wait_until(lambda: f"FLOCK  ADVISORY  WRITE {scrub.pid} " in open("/proc/locks").read(),
               "the scrub")
    status = array.status(expect=outcome)
    assert status["state"] == state and "in use" in status["advice"]
    assert scrub.running
