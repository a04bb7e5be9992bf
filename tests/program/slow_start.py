"""Outlasts two of the daemon's own time limits, so only `make test-system` runs it."""

from harness import wait_until
from manager import notifications


def test_ready_waits_for_a_slow_volume_and_the_others_do_not(site, disks, new_volume):
    good, slow = new_volume("good"), new_volume("slow")
    disk = disks.faulty(slow["disk1"])
    slow.configure(disk1=disk.path)
    site.write_config(io_timeout="10m")
    site.ok("create", "slow")
    good.serve().export.fill()
    good.stop()
    with notifications(site) as hear:
        with disk.hanging():
            good.start()
            assert "READY=1" not in hear("Waiting for slow members")
            good.export.assert_intact()
            assert slow.exports() == []
        hear("READY=1")
        assert slow.exports() == ["slow"]
        wait_until(lambda: "array slow is healthy" in good.daemon.log, "the log")
        good.stop()
