"""Members that NBD servers on other hosts provide, and two hosts that want the same array."""

import contextlib
import signal
import time

import pytest

from harness import DEGRADED, FAILED, MIB, OK, USAGE, wait_until
from shelves import PLAIN, Server
from volumes import Export, Exported, assert_same, blank
from wire import EIO, WRITE, request

LEASE = "3s"


def remote_volume(new_volume, shelve, data=2, parity=1, **options):
    volume = new_volume(data=data, parity=parity, lease=LEASE)
    return volume, shelve(volume, volume.disks, **options)


def is_served(site):
    return site.ask(["status", "v"])["arrays"][0]["exports"]


def second_host(new_site, volume):
    site = new_site()
    site.arrays["v"] = volume.section
    site.write_config(io_timeout="2s")
    return site


def test_two_of_six_servers_are_killed_cut_off_and_hung(site, new_volume, shelve):
    network = shelve.network()
    site.write_config(io_timeout="2s")
    volume, servers = remote_volume(new_volume, shelve, 4, 2, network=network,
                                    programs=("nbdkit", "qemu-nbd", "nbdkit"))
    volume.daemon = site.start_daemon(wrapper=network.host)
    volume.run("create")
    export = volume.attach().export.fill()
    for members, faults in [
        (("disk1", "disk2"), lambda: [servers["disk1"].killed(), servers["disk2"].killed()]),
        (("disk3", "disk5"), lambda: [servers["disk3"].hung(), servers["disk5"].hung()]),
        (("disk4", "disk6"), lambda: [network.cut(3), network.cut(5)]),
    ]:
        with export.in_use(), contextlib.ExitStack() as stack:
            for fault in faults():
                stack.enter_context(fault)
            wait_until(lambda: set(volume.unwell()) == set(members), "both to be out")
            stack.close()
            volume.wait_until_healthy()
    volume.daemon.kill()
    for server in servers.values():
        server.kill()
    for member in servers:
        volume.configure(**{member: servers[member].image})
    for member in "disk1", "disk3":
        volume[member].unlink()
    volume.start()
    wait_until(lambda: is_served(site), "the lease to run out")
    export.assert_intact()


def test_a_server_that_restarts_while_idle_is_not_taken_back_silently(site, new_volume, shelve):
    volume, servers = remote_volume(new_volume, shelve)
    export = volume.serve().export.fill()
    with servers["disk2"].killed():
        pass
    wait_until(lambda: "rebuild finished" in volume.daemon.log, "the catch-up")
    assert "disk2 (nbd+unix:" in volume.daemon.log
    assert 'gpuraid_member_remote{array="v",member="disk2"} 1' in site.text("metrics").stdout
    volume.wait_until_healthy()
    with servers["disk1"].killed():
        export.assert_intact()


def test_another_disk_behind_the_same_uri_is_left_alone(site, new_volume, shelve):
    volume, servers = remote_volume(new_volume, shelve)
    export, server = volume.serve().export.fill(), servers["disk3"]
    stranger = b"someone's data" * (5 * MIB // 14)
    with server.killed():
        server.image.write_bytes(stranger[: len(stranger) // 4096 * 4096])
    wait_until(lambda: volume.unwell() == {"disk3": "foreign"}, "it to be seen")
    export.scribble()
    volume.stop()
    assert stranger.startswith(server.image.read_bytes())


def test_two_uris_for_one_disk_are_refused(site, new_volume, shelve):
    volume, servers = remote_volume(new_volume, shelve)
    alias = servers["disk2"].uri.replace(":///", ":///other")
    volume.configure(disk3=alias)
    assert "same disk" in volume.run("create", expect=FAILED)["error"]
    volume.configure(disk3=servers["disk3"].uri)
    export = volume.serve().export.fill()
    volume.reload(disk3=alias)
    assert "same disk" in volume.run("rebuild", "--wipe", "disk3", expect=FAILED)["error"]
    export.assert_intact()


def test_an_array_in_local_use_is_not_opened_by_uris(site, new_site, new_volume, shelve):
    volume = new_volume(data=2, parity=1, lease=LEASE).serve()
    export = volume.export.fill()
    shelve(volume, volume.disks, plugin=PLAIN)
    other = second_host(new_site, volume)
    other.start_daemon()
    assert "writes no heartbeat" in other.run("scrub", "v", expect=FAILED)["error"]
    volume.stop()
    wait_until(lambda: is_served(other), "the other host to take over")
    Export(other, "v", export.content).assert_intact()


def test_writes_that_wait_for_a_server_are_not_sent_after_the_lease(site, new_volume, shelve):
    """What the sockets had taken may land, but that is far less than the write."""
    site.write_config(io_timeout="2s")
    volume = new_volume(data=2, parity=1, lease=LEASE, size=16 * MIB, chunk_size="1M")
    servers = shelve(volume, volume.disks, plugin=PLAIN)
    volume.serve().export.write(0, 4096)
    with volume.export.connect() as client, contextlib.ExitStack() as stack:
        client.read(4 * MIB, 8 * MIB)
        for server in servers.values():
            stack.enter_context(server.hung())
        client.send(request(WRITE, 4 * MIB, 8 * MIB) + b"late" * 2 * MIB)
        assert client.reply()[0] != 0
        time.sleep(4)
    wait_until(lambda: is_served(site), "the volume to start again")
    landed = [4 * server.image.read_bytes().count(b"late") for server in servers.values()]
    assert max(landed) < MIB // 2


def test_a_server_that_cannot_flush_is_refused(site, new_volume, shelve):
    volume = new_volume(data=2, parity=1)
    shelve(volume, ["disk2"], plugin=["eval", "get_size=echo 8M", "can_write=:", "pwrite=cat >&-",
                                      "pread=head -c $3 /dev/zero"])
    assert "without flushes" in volume.run("create", expect=FAILED)["error"]


@pytest.mark.parametrize("uri", ["nbd://no-such-host.invalid/a", "nbd+nonsense://x"])
def test_a_uri_that_leads_nowhere_is_a_missing_member(site, new_volume, shelve, uri):
    network = shelve.network()
    volume = new_volume(data=2, parity=1).serve()
    volume.export.fill()
    volume.stop()
    volume.lose("disk1")
    volume.configure(disk1=uri)
    volume.daemon = site.start_daemon(wrapper=network.host)
    assert volume.unwell() == {"disk1": "missing"}
    volume.export.assert_intact()


def test_mistakes_in_a_uri_are_refused_before_they_cost_a_member(site, new_volume):
    volume, keys = new_volume(data=2, parity=1), site.folder / "shelf.psk"
    keys.write_text(f"raid:{'5a' * 32}\n")
    keys.chmod(0o600)
    shelf, key = "raid@127.0.0.1:1", f"tls-psk-file={keys}"
    for uri, cause in [
        (f"ndbs://{shelf}/?{key}", "starts with nbd://"), (f"NBDS://{shelf}", "starts with"),
        (f"nbds:/{shelf}", "starts with"), (f"nbds://{shelf}o801/?{key}", "port"),
        (f"nbds://{shelf}08010", "port"), (f"nbds://{shelf}/&{key}", "? before"),
        (f"nbd://{shelf}/?{key}", "nbds://"), (f"nbds://{shelf}/?tls-psk={keys}", "names its keys"),
        (f"nbds://{shelf}/?tls-psk-file=shelf.psk", "absolute"),
        (f"nbds://{shelf}/?{key}x", "cannot open"), (f"nbds://x{shelf}/?{key}", "no key"),
    ]:
        volume.configure(disk1=uri)
        assert cause in site.run("check-config", expect=USAGE)["error"], uri
    volume.configure(disk1=f"nbds+unix://raid@/?socket={site.folder}/absent&{key}")
    site.ok("check-config")
    keys.chmod(0o644)
    assert "chmod 600" in site.run("check-config", expect=USAGE)["error"]


def test_a_member_over_tls_with_a_wrong_key_says_so(site, new_volume, shelve):
    volume = new_volume(data=2, parity=1, lease=LEASE)
    theirs, ours = site.folder / "theirs.psk", site.folder / "ours.psk"
    for keys in theirs, ours:
        keys.write_text(f"raid:{'5a' * 32}\n")
    server = shelve(volume, ["disk1"], plugin=["--tls=require", f"--tls-psk={theirs}", *PLAIN])
    volume.configure(
        disk1=f"nbds+unix://raid@/?socket={server['disk1'].socket}&tls-psk-file={ours}")
    export = volume.serve().export.fill()
    with volume.stopped():
        ours.write_text(f"raid:{'77' * 32}\n")
    assert "TLS and the key" in volume.status()["members"][0]["detail"]
    ours.write_text(theirs.read_text())
    volume.wait_until_healthy()
    volume["disk2"].unlink()
    export.assert_intact()


def test_an_inplace_array_has_remote_data_and_parity(site, new_array, shelve):
    array = new_array(sizes=(MIB, MIB, MIB), lease=LEASE)
    original = array["data2"].read_bytes()
    for member in array.parity:
        blank(array[member], 16 * MIB)
    servers = shelve(array, ["data2", *array.parity])
    array.run("create")
    array.run("sync")
    with servers["data2"].killed():
        assert array.status(expect=DEGRADED)["tolerates"] == 1
        blank(servers["data2"].image, MIB)
    array.run("rebuild")
    servers["data2"].kill()
    assert_same(servers["data2"].image.read_bytes(), original)


def test_local_members_get_no_heartbeat(volume):
    volume.export.scribble()
    assert not any(b"GPURAIDH" in volume[disk].read_bytes() for disk in volume.disks)


def test_of_two_daemons_that_start_at_once_one_serves(site, new_site, new_volume, shelve):
    volume, _ = remote_volume(new_volume, shelve)
    volume.run("create")
    sites = [site, second_host(new_site, volume)]
    daemons = [each.spawn("gpuraidd") for each in sites]
    wait_until(lambda: all("gpuraidd: ready" in daemon.log for daemon in daemons), "the daemons")
    winner = sites.index(wait_until(lambda: [s for s in sites if is_served(s)], "one")[0])
    loser = sites[1 - winner]
    refusal = loser.run("scrub", "v", expect=FAILED)
    assert "holds its lease" in refusal["error"] and not is_served(loser)

    export = Export(sites[winner], "v", bytes(sites[winner].status("v")["size"])).fill()
    assert daemons[winner].stop().status == OK
    wait_until(lambda: is_served(loser), "the other to take over")
    assert "has not let it go" not in daemons[1 - winner].log.rpartition("holds its lease")[2]
    Export(loser, "v", export.content).assert_intact()
    assert daemons[1 - winner].stop().status == OK


@pytest.mark.parametrize("mishap", ["cut off", "stopped"])
def test_a_host_that_has_lost_the_array_writes_no_more(site, new_site, new_volume, shelve, mishap):
    network = shelve.network()
    site.write_config(io_timeout="30s")
    volume, _ = remote_volume(new_volume, shelve, network=network)
    volume.daemon = site.start_daemon(wrapper=network.host)
    volume.run("create")
    export = volume.attach().export.fill()
    other = second_host(new_site, volume)
    other.start_daemon(wrapper=network.shelves)
    assert not is_served(other)

    with export.connect() as client, contextlib.ExitStack() as stack:
        if mishap == "stopped":
            volume.daemon.signal(signal.SIGSTOP)
            stack.callback(volume.daemon.signal, signal.SIGCONT)
        else:
            for cable in range(3):
                stack.enter_context(network.cut(cable))
        client.send(request(WRITE, 0, 4096) + b"late" * 1024)
        wait_until(lambda: "waits out" in other.ask(["status", "v"])["arrays"][0].get("error", ""),
                   "the other host to wait")
        wait_until(lambda: is_served(other), "the other host to take over")
        taken = Export(other, "v", export.content)
        taken.assert_intact()
        taken.scribble()
        stack.close()
        assert client.reply()[0] != 0
    wait_until(lambda: "holds its lease" in site.status("v").get("error", ""), "the first to see")
    taken.assert_intact()
    assert other.ok("scrub", "v")["damaged_blocks"] == 0


def test_a_connection_from_before_another_hosts_turn_writes_nothing(site, new_site, new_volume,
                                                                    shelve):
    volume, _ = remote_volume(new_volume, shelve)
    export = volume.serve().export.fill()
    other = second_host(new_site, volume)
    with export.connect() as client:
        volume.daemon.signal(signal.SIGSTOP)
        second = other.start_daemon()
        wait_until(lambda: is_served(other), "the takeover")
        Export(other, "v", export.content).write(0, 4096)
        second.stop()
        volume.daemon.signal(signal.SIGCONT)
        wait_until(lambda: "within its lease" in volume.daemon.log and is_served(site), "its claim")
        assert client.command(WRITE, 0, 4096, data=bytes(4096)) == EIO
    export.write(0, 4096)


def test_a_sync_stops_with_under_half_of_the_parity(site, new_array, shelve):
    array = new_array(sizes=(MIB, MIB), parity=3, lease=LEASE, rate_limit="400K")
    for member in array.parity:
        blank(array[member], 8 * MIB)
    servers = shelve(array, array.parity, plugin=PLAIN)
    daemon = site.start_daemon()
    array.run("create")
    array.run("sync", "--background")
    array.wait_for_progress(0.05)
    servers["parity2"].kill()
    servers["parity3"].kill()
    array.wait_for_job()
    assert "sync did not finish" in daemon.log


def test_a_disk_that_the_only_parity_moves_to_has_a_heartbeat_at_once(site, new_array, shelve):
    array = new_array(sizes=(MIB, MIB), parity=1, export="yes", lease="10m")
    blank(array["parity1"], 8 * MIB)
    array = Exported(site, sizes=(), parity=0, **array.section)
    shelve(array, ["parity1"], plugin=PLAIN)
    array.start().run("create")
    new = Server(blank(site.folder / "new", 8 * MIB), plugin=PLAIN).start()
    try:
        array.reload(parity1=new.uri)
        array.run("replace", "parity1")
        assert b"GPURAIDH" in new.image.read_bytes()
        array.stop()
    finally:
        new.kill()


def test_a_reload_that_waits_for_a_new_server_leaves_the_heartbeats(site, new_volume, shelve):
    site.write_config(io_timeout="2s")
    volume, servers = remote_volume(new_volume, shelve)
    volume.serve()
    spare = Server(blank(volume.folder / "spare"), plugin=PLAIN).start()
    try:
        volume.configure(spare1=spare.uri)
        with spare.hung():
            site.spawn("gpuraid", "reload")
            for _ in range(40):  # the reload waits for it once, and the assembly again
                time.sleep(0.1)
                assert b"GPURAIDH" in servers["disk1"].image.read_bytes()
    finally:
        spare.kill()


def test_the_heartbeats_end_with_the_last_remote_member(new_volume, shelve):
    volume = new_volume(data=2, parity=1, lease=LEASE)
    shelve(volume, ["disk1"], plugin=PLAIN)
    volume.serve().reload(disk1=blank(volume.folder / "local"))
    assert b"GPURAIDH" in volume["disk2"].read_bytes()
    volume.run("replace", "disk1")
    wait_until(lambda: b"GPURAIDH" not in volume["disk2"].read_bytes(), "them to be erased")
    volume.export.scribble()


def test_a_stop_does_not_wait_out_a_lease(site, new_volume, shelve):
    volume = new_volume(data=2, parity=1, lease="10m")
    shelve(volume, volume.disks, plugin=PLAIN)
    volume.serve().daemon.kill()
    daemon = site.spawn("gpuraidd")
    time.sleep(1)
    daemon.stop()
    assert "has ended" not in daemon.log
