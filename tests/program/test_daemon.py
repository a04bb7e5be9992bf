"""gpuraidd: several arrays, systemd's protocol, reloading, and the event hook."""

import fcntl
import json
import os
import signal
import sys

import pytest

from harness import FAILED, KIB, MIB, OK, USAGE, wait_until
from manager import notifications


def names(site):
    return [array["name"] for array in site.ask("status")["arrays"]]


def start_slow_sync(site):
    """Starts a daemon, and a sync that would take minutes."""
    section = site.add_array(sizes=[8 * MIB] * 2, rate_limit="16K")
    daemon = site.start_daemon()
    site.ok("create", "a")
    site.ok("sync", "a", "--background")
    return daemon, section


def test_broken_arrays_do_not_keep_a_good_one_down(site):
    for name in ("contradicted", "gone", "good"):
        site.add_array(name, sizes=[KIB])
        site.ok("create", name)
    site.arrays["contradicted"]["block_size"] = "4K"
    site.arrays["gone"]["parity1"].write_bytes(b"junk")
    site.arrays["gone"]["data1"] = site.folder / "no/such/folder"
    site.write_config()
    daemon = site.start_daemon()
    assert "block_size" in daemon.log
    site.ok("sync", "good")
    site.run("sync", "contradicted", expect=USAGE)
    site.run("sync", "gone", expect=FAILED)
    assert names(site) == ["contradicted", "gone", "good"]


def test_systemd_hears_of_readiness_progress_and_the_stop(site):
    with notifications(site) as hear:
        daemon, _ = start_slow_sync(site)
        assert hear("READY=1") == ["READY=1"]
        hear("STATUS=Serving 1 array; a: sync running")
        hear("WATCHDOG=1")
        hear("WATCHDOG=1")
        daemon.signal(signal.SIGTERM)
        hear("STOPPING=1")
    assert daemon.wait().status == OK


def test_sighup_adds_an_array(site):
    site.add_array("a")
    daemon = site.start_daemon()
    site.add_array("b")
    assert "reload" in site.run("create", "b", expect=USAGE).stderr
    daemon.signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log, "the reload")
    assert names(site) == ["a", "b"]
    assert "reload" not in site.ok("create", "b").stderr


def test_locks_follow_an_array_that_is_moved_and_then_removed(site, new_site):
    section = site.add_array()
    site.start_daemon()
    site.ok("create", "a")
    for member in ("parity1", "parity2"):
        section[member] = section[member].rename(site.folder / f"moved-{member}")
    site.write_config()
    site.ok("reload")
    rival = new_site()
    rival.arrays["a"] = section
    rival.write_config()
    rival.run("sync", "a", expect=FAILED)
    site.arrays.clear()
    site.write_config()
    site.ok("reload")
    assert names(site) == []
    rival.ok("sync", "a")


def test_a_device_is_kept_from_a_rival_but_not_from_udev(site, new_site, disks):
    section = site.add_array(sizes=[KIB], parity=1, parity1=disks.blank(24 * MIB))
    site.start_daemon()
    site.ok("create", "a")
    with open(section["parity1"], "rb") as device:
        fcntl.flock(device, fcntl.LOCK_SH | fcntl.LOCK_NB)  # as udev does, for each event
    rival = new_site()
    rival.arrays["a"] = section
    rival.write_config()
    assert "in use" in rival.run("sync", "a", expect=FAILED)["error"]
    site.ok("sync", "a")


def test_a_bad_file_leaves_the_daemon_as_it_was_and_in_reach(site):
    section = site.add_array("a")
    daemon = site.start_daemon()
    site.add_array("b")
    site.config.write_text("oops\n" + site.config.read_text())
    daemon.signal(signal.SIGHUP)
    wait_until(lambda: f"{site.config}:1: " in daemon.log, "the refusal")
    assert site.ask("reload")["exit"] == USAGE
    site.run("reload", expect=USAGE)
    status = site.run("status")
    assert [array["name"] for array in status["arrays"]] == ["a"] and ":1: " in status.stderr
    site.run("create", "a", expect=USAGE)
    assert not section["parity1"].exists()


@pytest.mark.parametrize("key, value", [
    ("memory", "100M"), ("engine", "opencl:9.9"), ("verify", "all"), ("io_timeout", "1s"),
])
def test_a_setting_that_needs_a_restart_refuses_the_whole_reload(site, key, value):
    site.start_daemon()
    site.add_array()
    site.write_config(**{key: value})
    assert f"{key} needs a restart" in site.run("reload", expect=FAILED)["error"]
    assert names(site) == []


def test_under_a_running_job_only_limits_can_change(site):
    _, section = start_slow_sync(site)
    for arrays in ({}, {"a": {**section, "data1": site.image("other", KIB)}}):
        site.arrays = arrays
        site.write_config()
        assert "job" in site.run("reload", expect=FAILED)["error"]
    assert site.status()["job"]["state"] == "running"
    site.arrays = {"a": {**section, "rate_limit": 0}}
    site.write_config()
    site.ok("reload")
    wait_until(lambda: site.ask("status")["exit"] == OK, "the sync to end")


def set_hook(site, body):
    hook = site.folder / "a $(hook)"
    hook.write_text(f"#!{sys.executable} -S\nimport json, os, signal, sys, time\n{body}\n")
    hook.chmod(0o755)
    site.write_config(on_event=hook)


@pytest.mark.parametrize("with_daemon", [False, True])
def test_the_hook_gets_its_arguments_as_they_are_and_nothing_else_of_ours(site, with_daemon):
    name, record = "$(x)*'", site.folder / "record"
    site.add_array(name)
    site.ok("create", name)
    set_hook(site, f"""
seen = [sys.argv[1:], os.listdir("/proc/self/fd"), list(signal.pthread_sigmask(0, []))]
print("noise")
with open("{record}.new", "w") as file:
    json.dump(seen, file)
os.rename("{record}.new", "{record}")""")
    if with_daemon:
        site.start_daemon()
    assert site.ok("sync", name)["job"] == "sync"
    wait_until(record.exists, "the hook")
    arguments, files, blocked = json.loads(record.read_text())
    assert arguments[:3] == ["job-finished", name, ""] and "sync" in arguments[3]
    assert files == ["0", "1", "2", "3"] and blocked == []


def test_a_hook_that_hangs_holds_up_neither_jobs_nor_the_next_hook(site):
    site.add_array()
    site.ok("create", "a")
    started = site.folder / "started"
    started.mkdir()
    set_hook(site, f"""
os.mkdir(f"{started}/{{os.getpid()}}")
while os.path.exists("{started}"):
    time.sleep(0.05)""")
    daemon = site.start_daemon()
    site.ok("sync", "a")
    site.ok("scrub", "a")
    wait_until(lambda: len(os.listdir(started)) == 2, "both hooks")
    assert daemon.stop().status == OK


def test_a_dropped_device_is_an_event_and_a_failing_hook_is_logged(site):
    set_hook(site, "print('told', *sys.argv[1:4])\nsys.exit(7)")
    site.write_config(engine="opencl:9.9")
    daemon = site.start_daemon()
    wait_until(lambda: "status 7" in daemon.log, "the hook")
    assert "told device-dropped  opencl:9.9" in daemon.log
