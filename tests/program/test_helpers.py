"""The programs that the units and udev's rules run."""

import pytest

from harness import FAILED, MIB, OK, USAGE, patch, wait_until
from volumes import blank

BY_ID = "/dev/disk/by-id/gpuraid-test"


def helper(site, program, *words, **options):
    folder = "udev" if program in ("claim-member", "write-protect") else "systemd"
    (site.folder / f"logs/{len(site.processes)}-{folder}").mkdir()
    return site.spawn(f"{folder}/{program}", *words, **options)


def claim(site, device, links=""):
    return helper(site, "claim-member", device, env={"DEVLINKS": links}).wait()


def test_a_label_claims_a_disk_until_it_is_formatted_anew(site):
    section = site.add_array()
    site.ok("create", "a")
    site.config.write_text("oops")
    result = claim(site, section["parity1"], f"/dev/disk/by-uuid/1 {BY_ID} /dev/disk/by-label/x")
    assert (result.status, result.stdout) == (OK, "GPURAID_LINKS=disk/by-id/gpuraid-test \n")
    patch(section["parity1"], 1024, b"a superblock")
    for device in (section["parity1"], section["data1"], site.image("tiny", 9), site.folder / "no"):
        assert claim(site, device).status == FAILED


@pytest.mark.parametrize("keys, status", [
    ({"parity1": BY_ID, "meta1": "meta"}, OK),
    ({"data1": BY_ID, "export": "yes"}, OK),
    ({"parity1": BY_ID}, FAILED),
    ({"data1": BY_ID}, FAILED),
    ({"parity1": "/dev/disk/by-uuid/1", "meta1": "meta"}, FAILED),
])
def test_the_file_claims_only_members_that_can_have_no_label(site, keys, status):
    site.add_array(sizes=[1], **keys)
    assert claim(site, site.image("disk", MIB), f"/dev/disk/by-uuid/1 {BY_ID}").status == status


def test_a_kernel_s_name_claims_nothing(site):
    section = site.add_array(sizes=[1], meta1="meta")
    assert claim(site, section["parity1"], BY_ID).status == FAILED


def test_the_wait_for_disks_ends_when_a_volume_s_last_one_comes(site, new_volume):
    site.add_array("direct", sizes=[1])
    volume = new_volume()
    volume["disk2"].unlink()
    waiter = helper(site, "await-disks", "1h")
    wait_until(lambda: "waiting for disk2 of v" in waiter.log, "the wait")
    assert waiter.running
    blank(volume["disk2"])
    assert waiter.wait().status == OK and "direct" not in waiter.log


def test_the_wait_for_disks_gives_up(site, new_volume):
    new_volume()["disk2"].unlink()
    result = helper(site, "await-disks", "1s").wait()
    assert result.status == OK and "going on without" in result.stderr
    assert helper(site, "await-disks", "soon").wait().status == USAGE


def test_the_wait_for_an_export_says_why_and_ends_when_it_is_there(site, new_volume):
    volume = new_volume()
    volume.start()
    waiter = helper(site, "await-export", "v")
    wait_until(lambda: "create v" in waiter.log, "the advice")
    volume.run("create")
    assert waiter.wait().status == OK


def test_an_export_that_can_never_come_is_refused(site, unsynced):
    site.add_array("direct", sizes=[1])
    site.ok("reload")
    assert helper(site, "await-export", "a/data3").wait().status == OK
    for name in ("a", "A/data1", "a/data4", "b", "direct/data1"):
        result = helper(site, "await-export", name).wait()
        assert result.status == USAGE and f'no export "{name}"' in result.stderr


@pytest.mark.parametrize("name, value", [
    ("GPURAID_CONNECTIONS", "17"), ("GPURAID_DAEMON_WAIT", "0"), ("GPURAID_SECTOR_SIZE", "big"),
])
def test_a_bad_setting_attaches_nothing(site, name, value):
    result = helper(site, "attach", "v", env={name: value}).wait()
    assert result.status == USAGE and f"{name} must be from" in result.stderr
