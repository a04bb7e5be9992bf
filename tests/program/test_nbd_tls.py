"""NBD over TCP: who gets in, what strangers learn, and what holds as it does on the Unix socket."""

import contextlib
import os
import random
import select
import shutil
import signal
import socket
import struct
import subprocess

import pytest

from arrays import noise
from harness import FAILED, KIB, MIB, PATIENCE, USAGE, wait_until
from test_metrics import Metrics
from test_nbd_ordering import frozen
from tls_wire import Refused, TcpWire
from volumes import assert_same, tool
from wire import (ABORT, ACK, DISC, EXPORT_NAME, FLUSH, GO, INFO, INVALID, LIST, LIST_META,
                  NO_HOLE, READ, SERVER, SET_META, STARTTLS, STRUCTURED, TLS_REQUIRED, TRIM,
                  UNKNOWN, WRITE, WRITE_ZEROES, request, string)

KEYS = {name: random.Random(name).randbytes(32) for name in ("alice", "bob", "carol", "dave")}
HEX = KEYS["alice"].hex()
TLS_1_2 = "NORMAL:-VERS-TLS1.3:+ECDHE-PSK"
MULTI_CONN = 1 << 8
# Copies sector 1 to sector 2 through the BIOS, until its first byte is not 0 or a call fails.
BOOT_SECTOR = bytes.fromhex(
    "31c0 8ed8 8ec0"  # ds = es = 0
    "b80102 bb0080 b90200 b600 cd13 720d"  # again: read into 0x8000; on an error, go to the end
    "b80103 41 cd13 7205"  # write to the next sector; likewise
    "803f00 74e4"  # if the first byte is 0, go to again
    "88e0 0410 e6f4"  # end: have QEMU exit with 33 + 2 x the BIOS's status
).ljust(510, b"\0") + b"\x55\xaa"


def save_keys(path, keys):
    path.write_text("".join(f"{name}:{key.hex()}\n" for name, key in keys.items()))
    path.chmod(0o600)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Host:
    """A site that listens on a loopback port, and is not yet started."""

    def __init__(self, site):
        self.site, self.port = site, free_port()
        self.key_file = save_keys(site.folder / "keys.psk", KEYS)
        self.heard = site.folder / "events"
        self.heard.touch()
        hook = site.folder / "hook"
        hook.write_text(f'#!/bin/sh\nprintf "%s|%s|%s|%s\\n" "$@" >>{self.heard}\n')
        hook.chmod(0o755)
        site.write_config(nbd_listen=f"127.0.0.1:{self.port}", tls_psk=self.key_file, on_event=hook)

    def connect(self, identity="alice", key=None, **options):
        return TcpWire(self.port).start_tls(identity, key or KEYS[identity], **options)

    def uri(self, identity="alice", export="v"):
        return f"nbds://{identity}@127.0.0.1:{self.port}/{export}?tls-psk-file={self.key_file}"

    def qemu(self, identity="alice", host="127.0.0.1"):
        return ["--object",
                f"tls-creds-psk,id=tls,endpoint=client,dir={self.site.folder},username={identity}",
                f"driver=nbd,host={host},port={self.port},export=v,tls-creds=tls"]

    def counters(self):
        return self.site.ask("stats")["tcp"]

    def await_refusals(self, **counts):
        wait_until(lambda: {reason: count for reason, count in self.counters()["refused"].items()
                            if count} == counts, f"the refusals {counts}")

    def events(self, name, count):
        def heard():
            lines = [line.split("|")[1:] for line in self.heard.read_text().splitlines()
                     if line.startswith(name)]
            return len(lines) >= count and sorted(lines)

        return wait_until(heard, name)


@pytest.fixture
def host(site):
    return Host(site)


@pytest.fixture
def shared(host, new_volume):
    """The volume v, for alice, bob and carol."""
    return new_volume(data=2, parity=1, size=8 * MIB, clients="alice, bob,carol").serve()


def test_qemu_img_qemu_io_and_nbdcopy_move_data_over_tls(site, host, shared):
    export, copy = shared.export, site.folder / "copy"
    image = site.image("image", 3 * MIB)
    tool("qemu-img", "convert", "-n", "-f", "raw", image, "--target-image-opts", *host.qemu())
    export.content[: 3 * MIB] = image.read_bytes()
    tool("qemu-io", "-c", "write -P 7 12345 1M", "-c", "read -P 7 12345 1M", "--image-opts",
         *host.qemu("bob"))
    export.content[12345 : 12345 + MIB] = b"\7" * MIB
    tool("nbdcopy", host.uri(), copy)
    assert_same(copy.read_bytes(), export.content)
    tool("nbdcopy", site.image("other", MIB), host.uri())
    export.content[:MIB] = (site.folder / "other").read_bytes()
    export.assert_intact()
    host.await_refusals()


def test_a_guest_boots_over_tls_and_rides_through_a_restart(site, host, shared):
    def argv(identity):
        disk = (f"driver=nbd,server.type=inet,server.host=127.0.0.1,server.port={host.port},"
                "export=v,tls-creds=tls,reconnect-delay=120,node-name=v")
        return ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-m", "16",
                *host.qemu(identity)[:2], "-blockdev", disk, "-device", "virtio-blk-pci,drive=v",
                "-device", "isa-debug-exit,iobase=0xf4"]

    def put(offset, data):
        with shared.export.connect() as client:
            client.send(request(WRITE, offset, len(data)) + data)
            assert client.reply()[0] == 0

    def copied():
        with shared.export.connect() as client:
            return client.read(1024, 6)

    if not shutil.which("qemu-system-x86_64"):
        pytest.skip("qemu-system-x86_64 is not installed")
    put(0, BOOT_SECTOR + b"\0first")
    assert subprocess.run(argv("dave"), capture_output=True, timeout=PATIENCE).returncode == 1
    host.await_refusals(export=1)
    with subprocess.Popen(argv("alice")) as guest:
        try:
            wait_until(lambda: copied() == b"\0first", "the guest to write")
            shared.stop()
            shared.start()
            put(512, b"second")
            assert guest.wait(PATIENCE) == 33 and copied() == b"second"
        finally:
            guest.kill()


def test_a_peer_learns_nothing_before_tls_and_nothing_that_it_said_counts_after(host, shared):
    context = string("v") + struct.pack(">I", 1) + string("base:allocation")
    with TcpWire(host.port) as client:
        for option in [(LIST,), (INFO, string("v") + b"\0\0"), (GO, string("v") + b"\0\0"),
                       (GO, string("absent") + b"\0\0"), (STRUCTURED,), (SET_META, context),
                       (LIST_META, context), (999,)]:
            assert client.option(*option) == [(TLS_REQUIRED, b"TLS is required")]
        assert client.option(STARTTLS, b"x")[0][0] == INVALID
        client.start_tls("alice", KEYS["alice"])
        assert client.option(STARTTLS)[0][0] == INVALID
        assert client.option(SET_META, context)[0][0] == INVALID  # it needs structured replies
        assert client.go("v").read(0, 5) == bytes(5)  # a simple reply
        client.send(request(DISC))
        assert client.is_closed() and client.stream.ending == 0
    with TcpWire(host.port) as client:
        client.send_option(EXPORT_NAME, b"v")
        assert client.is_closed()
    with TcpWire(host.port, flags=0) as client:
        assert client.is_closed()
    with TcpWire(host.port) as client:
        for _ in range(16):
            client.option(LIST)
        assert client.is_closed()
    with TcpWire(host.port) as client:
        assert client.option(ABORT) == [(ACK, b"")] and client.is_closed()
    with TcpWire(host.port) as client:  # an option that is slipped in behind STARTTLS
        client.send(b"".join(b"IHAVEOPT" + struct.pack(">II", n, 0) for n in (STARTTLS, LIST)))
        assert client.unpack(">QIII")[1:] == (STARTTLS, ACK, 0)
        assert client.take(1) == b"\x15"  # a TLS alert
    host.await_refusals(no_tls=3, tls=1)


def test_a_wrong_key_and_an_unknown_identity_are_refused_alike(site, host, shared):
    forged = 'x\ngpuraidd: "ok"\x1b\udcff'
    for options in ({}, {"priorities": TLS_1_2}):
        failures = set()
        for identity in ("bob", "mallory", "alice\0", "Alice", forged, HEX):
            with pytest.raises(Refused) as failure:
                host.connect(identity, KEYS["alice"], **options)
            failures.add(failure.value.args)
        assert len(failures) == 1
    for weak in ("NORMAL:-KX-ALL:+PSK", "NORMAL:-VERS-ALL:+VERS-TLS1.1:+ECDHE-PSK"):
        with pytest.raises(Refused):
            host.connect(priorities=weak)
    host.await_refusals(key=12, tls=2)
    assert Metrics(site)("tcp_refused_total", reason="key") == 12
    log = shared.daemon.log
    assert log.count("claims to be") == 10 and r"x\x0agpuraidd\x3a\x20\x22ok\x22\x1b\xff at" in log
    assert len(host.events("client-refused", 2)) == 2
    said = [log, host.heard.read_text(), *(
        site.run(*words).stdout for words in (
            ["status"], ["stats"], ["check-config"], ["examine", shared["disk1"], host.key_file]))]
    assert not any(HEX[:16] in text for text in said)


def test_an_identity_sees_and_opens_only_its_own_arrays(site, host, new_volume):
    others = [new_volume("w", data=1, parity=1, clients="bob"), new_volume("x", data=1, parity=1)]
    new_volume(data=1, parity=1, clients="alice").serve()
    for other in others:
        other.run("create")
    for identity, names in (("alice", "v"), ("bob", "w"), ("dave", "")):
        with host.connect(identity, priorities=TLS_1_2) as client:
            assert client.option(LIST)[:-1] == [(SERVER, string(name)) for name in names]
    with host.connect("bob") as client:
        absent = client.option(GO, string("absent") + b"\0\0")
        assert absent[0][0] == UNKNOWN
        for option, name in ((GO, "v"), (INFO, "V"), (GO, "x")):
            assert client.option(option, string(name) + b"\0\0") == absent
        client.send_option(EXPORT_NAME, b"v")
        assert client.is_closed()
    host.await_refusals(export=1)
    with host.connect().go("v") as client:
        address = "%s:%d" % client.socket.getsockname()
        [attached] = site.status("v")["attached"]
        assert attached.pop("since") and not site.status("w")["attached"]
        assert attached == {"identity": "alice", "address": address, "export": "v"}
        assert f"client alice at {address} is attached to v" in site.text("status").stdout
        metrics = Metrics(site)
        assert metrics("tcp_connections", array="v", identity="alice") == 1
        assert metrics("tcp_connections", array="w", identity="bob") == 0


def test_a_reload_adds_and_revokes(site, host, shared):
    shared.reload(clients="alice, bob, carol, dave, erin")
    new_key = noise(16)
    with contextlib.ExitStack() as stack:
        alice, *revoked = [stack.enter_context(host.connect(name).go("v"))
                           for name in (*KEYS, "dave")]
        revoked.append(stack.enter_context(host.connect("bob")))  # it has chosen no export yet
        undecided = stack.enter_context(host.connect("dave"))
        save_keys(host.key_file, {"alice": KEYS["alice"], "carol": new_key, "dave": KEYS["dave"],
                                  "erin": new_key}).chmod(0o640)
        assert "chmod 600" in site.run("reload", expect=USAGE)["error"]
        assert revoked[0].command(FLUSH) == 0
        host.key_file.chmod(0o600)
        shared.reload(clients="alice, bob, carol, erin")
        assert all(client.is_closed() for client in revoked)
        assert undecided.option(GO, string("v") + b"\0\0")[0][0] == UNKNOWN
        shared.export.write(0, 5000, alice)
    for name in ("bob", "carol"):
        with pytest.raises(Refused):
            host.connect(name)
    for name in ("carol", "erin"):
        with host.connect(name, new_key).go("v") as client:
            assert client.read(0, 5000) == shared.export.content[:5000]
    assert [event[:2] for event in host.events("client-revoked", 4)] == [
        ["", "bob"], ["v", "bob"], ["v", "carol"], ["v", "dave"]]
    assert Metrics(site)("tcp_revoked_total") == 5
    site.write_config(nbd_listen=f"127.0.0.2:{host.port}")
    assert "nbd_listen needs a restart" in site.run("reload", expect=FAILED)["error"]


def test_strangers_displace_only_themselves_and_an_identity_has_a_limit(host, shared):
    with contextlib.ExitStack() as stack:
        local = stack.enter_context(shared.export.connect())
        early = stack.enter_context(TcpWire(host.port))
        flood = [stack.enter_context(TcpWire(host.port, source="127.0.0.2")) for _ in range(140)]
        assert flood[0].is_closed() and host.counters()["handshakes"] == 64
        early.start_tls("alice", KEYS["alice"]).go("v")
        shared.export.write(0, 100, early)
        shared.export.write(100, 100, local)
        shared.export.write(200, 100)
        for _ in range(31):
            stack.enter_context(host.connect().go("v"))
        assert stack.enter_context(host.connect()).is_closed()
        assert stack.enter_context(host.connect("bob").go("v")).command(FLUSH) == 0
        host.await_refusals(crowded=140 + 1 - 64 + 1)


def test_a_connection_may_not_write_once_a_newer_one_of_its_client_has(site, host, shared):
    """To the server, a connection whose close is delayed in the network looks like these."""
    export = shared.export
    with contextlib.ExitStack() as stack:
        writer, reader, other, new, newest = [
            stack.enter_context(host.connect(name).go("v"))
            for name in ("alice", "alice", "bob", "alice", "alice")]
        export.write(0, 4096, writer)
        assert newest.read(0, 5) == export.content[:5]
        export.write(0, 4096, writer)
        writer.send(request(WRITE, 0, 4096) + bytes(4000))
        export.write(0, 4096, new)
        assert writer.is_closed()
        new.close()
        assert reader.read(0, 5) == export.content[:5]
        reader.send(request(TRIM, 0, MIB))
        assert reader.is_closed()
        export.write(4096, 100, other)
    export.assert_intact()
    assert Metrics(site)("tcp_superseded_total") == 2
    with host.connect() as client:
        flags = struct.unpack(">HQH", client.option(INFO, string("v") + b"\0\0")[0][1])[2]
        assert not flags & MULTI_CONN


def test_of_two_handshakes_that_overlap_one_writer_is_left(host, shared):
    with host.connect() as late, host.connect().go("v") as early:
        early.write(0, b"early")
        late.go("v").write(0, b"later")
        assert early.is_closed()


def test_strangers_from_many_addresses_do_not_displace_a_handshake(host, shared):
    with TcpWire(host.port) as client, contextlib.ExitStack() as stack:
        client.option(STARTTLS)
        for number in range(2, 80):
            stack.enter_context(TcpWire(host.port, source=f"127.0.0.{number}"))
        host.await_refusals(crowded=15)
        assert not select.select([client.socket], [], [], 0)[0]


def test_the_usual_clients_are_refused_like_any_other(site, host, shared):
    def attaches(uri):
        return not subprocess.run(["nbdinfo", "--size", uri], capture_output=True).returncode

    wrong = save_keys(site.folder / "wrong.psk", {"alice": KEYS["bob"]})
    assert attaches(host.uri())
    assert not attaches(f"nbd://127.0.0.1:{host.port}/v")
    assert not attaches(host.uri().replace(str(host.key_file), str(wrong)))
    shared.reload(clients="bob")
    assert attaches(host.uri("bob")) and not attaches(host.uri())


def test_a_long_zeroing_of_a_closed_connection_spares_another_clients_write(host, shared):
    data, last = noise(4096), shared.export.size - 4096
    with host.connect("bob").go("v") as new, host.connect().go("v") as old:
        with frozen(shared.daemon):
            old.send(request(WRITE_ZEROES, 0, shared.export.size, NO_HOLE))
            old.close()
            new.send(request(WRITE, last, len(data)) + data)
        assert new.reply()[0] == 0
        wait_until(lambda: "has detached" in shared.daemon.log, "the old connection to end")
        assert_same(new.read(last, len(data)), data)


def test_lagging_clients_hold_no_buffers_and_their_bytes_arrive_whole(site, host, new_volume):
    site.write_config(memory="16M")
    volume = new_volume(data=2, parity=1, size=8 * MIB, clients="alice, bob").serve()
    export = volume.export.fill()
    spans = [(n * 777, 2 * MIB - n) for n in range(6)]
    data, offset = noise(2 * MIB), 4 * MIB + 5
    with contextlib.ExitStack() as stack:
        mute, *deaf = [stack.enter_context(host.connect(name).go("v"))
                       for name in ("bob", "alice", "alice")]
        for client in deaf:
            client.send(b"".join(request(READ, *span, cookie=n) for n, span in enumerate(spans)))
        mute.send(request(WRITE, offset, len(data)) + data[: 100 * KIB])
        with export.connect() as local:
            for _ in range(8):  # each needs half of all the room
                assert_same(local.read(2 * MIB, 2 * MIB), export.content[2 * MIB : 4 * MIB])
        mute.send(data[100 * KIB :])
        assert mute.reply()[0] == 0
        export.content[offset : offset + len(data)] = data
        for client in deaf:
            client.stream.update_keys()
            for _ in spans:
                error, cookie = client.reply()
                start, length = spans[cookie]
                assert error == 0
                assert_same(client.take(length), export.content[start : start + length])
            assert client.command(FLUSH) == 0
    export.assert_intact()
    assert "disconnected" not in volume.daemon.log


def test_a_stop_delivers_the_replies_that_are_under_way(host, shared):
    shared.export.fill()
    with host.connect().go("v") as client:
        client.send(request(READ, 0, 6 * MIB))
        assert client.reply()[0] == 0
        shared.daemon.signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in shared.daemon.log, "the stop to begin")
        assert_same(client.take(6 * MIB), shared.export.content[: 6 * MIB])
        assert client.is_closed() and client.stream.ending == 0
    assert shared.daemon.wait().status == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
def test_a_late_address_full_sockets_and_silent_peers(site, host, new_volume):
    site.write_config(nbd_listen=f"0.0.0.0:{host.port}, [2001:db8::1]:{host.port}", io_timeout="5s")
    volume = new_volume(data=1, parity=1, clients="alice, bob")
    daemon = site.start_daemon(wrapper=["unshare", "--net"])
    volume.run("create")
    inside = ["nsenter", f"--net=/proc/{daemon.pid}/ns/net"]
    for words in ("link set lo up", "address add 2001:db8::1/128 dev lo nodad"):
        tool(*inside, "ip", *words.split())
    # With so little room to send from, the end of every reply has to wait in the daemon.
    tool(*inside, "sh", "-c", "echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_wmem")
    tool(*inside, "ip", "link", "set", "lo", "mtu", "1500")
    volume.attach().export.fill()
    assert_same(tool(*inside, "nbdcopy", host.uri(), "-"), volume.export.content)

    @contextlib.contextmanager
    def running(*argv):
        with subprocess.Popen([*inside, *argv], stdin=subprocess.PIPE) as process:
            try:
                yield
            finally:
                process.kill()

    def attached():
        return sorted(each["identity"] for each in site.ask("status")["arrays"][0]["attached"])

    with running("qemu-io", "--image-opts", *host.qemu("alice", "2001:db8::1")), \
            running("nbdcopy", "-", host.uri("bob")), \
            running("bash", "-c", f"exec cat 3<>/dev/tcp/127.0.0.1/{host.port}"):
        wait_until(lambda: attached() == ["alice", "bob"], "both clients")
        wait_until(lambda: "took too long" in daemon.log, "the stranger to be dropped")
        assert attached() == ["alice", "bob"]
        tool(*inside, "ip", "address", "del", "2001:db8::1/128", "dev", "lo")
        wait_until(lambda: daemon.log.count("has detached") == 2, "the dead peer to be dropped")
        assert "alice at [2001:db8::1]:" in daemon.log and attached() == ["bob"]
        host.await_refusals(timeout=1)


def test_a_key_file_is_taken_as_editors_save_it(site, host, new_volume):
    volume = new_volume(data=1, parity=1, clients="alice, bob, carol, dave")
    host.key_file.write_bytes(
        f"\ufeffalice:{HEX.upper()} \r\n\r\n# old\r\n#dave:{HEX}\r\n bob : {HEX}".encode())
    tool("psktool", "-u", "carol", "-p", site.folder / "carol.psk")
    host.key_file.write_bytes(
        host.key_file.read_bytes() + b"\n" + (site.folder / "carol.psk").read_bytes().strip())
    checked = site.ok("check-config")
    assert checked["nbd_listen"] == [f"127.0.0.1:{host.port}"]
    assert [client["has_key"] for client in checked["arrays"][0]["clients"]] == [True] * 3 + [False]
    assert "dave (has no key" in site.text("check-config").stdout
    volume.serve()
    for name in ("alice", "bob"):
        host.connect(name, KEYS["alice"]).go("v").close()
    save_keys(host.key_file, {})
    volume.reload(clients="")


def test_mistakes_are_refused_with_their_line_and_no_key(site, host, new_volume):
    volume = new_volume(data=1, parity=1)

    def assert_refused(cause):
        error = site.run("check-config", expect=USAGE)["error"]
        assert cause in error and f"{site.config}:" in error and HEX[:16] not in error

    for line, cause in [(HEX, "expected"), (f"{HEX}:bob", "a key is"), (f"b:{HEX}0", "a key is"),
                        (f"a b:{HEX}", "an identity"), (f"b:{HEX[:30]}", "a key is"),
                        (f"b:{HEX * 17}", "a key is"), (f"b:{HEX}zz", "a key is"),
                        (f"alice:{HEX}", "this identity")]:
        host.key_file.write_text(f"alice:{HEX}\r\n{line}\n")
        assert_refused(f"keys.psk:2: {cause}")
    host.key_file.write_text(f"alice:{HEX}\n", encoding="utf-16")
    assert_refused("UTF-16")
    save_keys(host.key_file, KEYS).chmod(0o604)
    assert_refused("chmod 600")
    assert site.spawn("gpuraidd").wait().status == USAGE
    host.key_file.chmod(0o400)
    if os.geteuid() == 0:
        os.chown(host.key_file, 12345, 0)
        assert_refused("another user")
        os.chown(host.key_file, 0, 0)
    with socket.create_server(("127.0.0.1", host.port)):
        assert "cannot listen on 127.0.0.1" in site.spawn("gpuraidd").wait().stderr
    volume.configure(clients=f"alice:{HEX}")
    assert_refused("clients lists identities")
    volume.configure(clients="alice,\xa0bob")
    assert_refused("clients lists identities")
    volume.configure(clients="alice")
    for value in ("localhost:1", "10809", "::1", "[::1", "[::1]1", "127.0.0.1:0", "[::1]:65536"):
        site.write_config(nbd_listen=value)
        assert_refused("addresses such as")
    site.write_config(nbd_listen="0.0.0.0, 127.0.0.1:10809")
    assert_refused("overlaps 0.0.0.0:10809")
    site.write_config(nbd_listen="127.0.0.1:10809", tls_psk=f"alice:{HEX}")
    assert_refused("cannot open the key file")
    del site.settings["tls_psk"]
    site.write_config(nbd_listen="[::1]")
    assert_refused("needs tls_psk")
