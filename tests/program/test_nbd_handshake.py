"""The NBD socket, and the options of the fixed newstyle handshake."""

import contextlib
import re
import stat
import struct

import pytest

from harness import FAILED, MIB
from volumes import Exported
from wire import (ABORT, ACK, BLOCK_STATUS, EXPORT_NAME, GO, INFO, INVALID, LIST, LIST_META,
                  META_CONTEXT, REP_INFO, SERVER, SET_META, STARTTLS, STRUCTURED, TOO_BIG, UNKNOWN,
                  UNSUPPORTED, Wire, request, string)

# HAS_FLAGS, FLUSH, FUA, TRIM, WRITE_ZEROES, MULTI_CONN and FAST_ZERO.
FLAGS = 0b1001_0110_1101


def queries(name, *texts):
    return string(name) + struct.pack(">I", len(texts)) + b"".join(map(string, texts))


def test_the_socket_is_for_owner_and_group_and_goes_with_the_daemon(site, empty):
    assert site.nbd.stat().st_mode == stat.S_IFSOCK | 0o660
    empty.stop()
    assert not site.nbd.exists()


def test_there_is_no_socket_with_nothing_to_serve(site, array):
    site.start_daemon()
    assert not site.nbd.exists()


def test_another_daemons_socket_is_left_to_it(site, empty, new_site):
    other = new_site()
    other.settings["nbd"] = site.nbd
    other.add_array(export="yes")
    result = other.spawn("gpuraidd").wait()
    assert result.status == FAILED and str(site.nbd) in result.stderr
    empty.export.assert_intact()


def test_list_names_the_exports_of_running_arrays(site, new_volume):
    new_volume("never-created")
    archive = Exported(site, "archive", sizes=(MIB, MIB), export="yes")
    site.add_array("direct")
    new_volume("fäst").serve()
    archive.run("create")
    site.ok("create", "direct")
    with Wire(site.nbd) as client:
        assert client.option(LIST) == [
            *((SERVER, string(name)) for name in ("archive/data1", "archive/data2", "fäst")),
            (ACK, b"")]


def test_info_and_go_give_the_size_flags_block_sizes_and_uuid(site, empty):
    expected = [(REP_INFO, struct.pack(">HQH", 0, empty.export.size, FLAGS)),
                (REP_INFO, struct.pack(">HIII", 3, 1, 4096, 12 * MIB)), (ACK, b"")]
    description = f"\0\2gpuraid {empty.status()['uuid']} v mounts=".encode()
    with Wire(site.nbd) as client:
        replies = client.option(INFO, string("v") + struct.pack(">HHH", 2, 3, 999))
        assert client.option(GO, string("V") + b"\0\0") == replies
        kind, text = replies.pop(2)
        assert kind == REP_INFO
        assert re.fullmatch(description + rb"[0-9a-f]{16}(,[0-9a-f]{16})*", text)
        assert replies == expected
        assert client.read(0, 5) == bytes(5)


def test_export_name_works_with_and_without_padding(site, empty):
    for flags, padding in ((0, 124), (1, 124), (3, 0)):
        with Wire(site.nbd, flags) as client:
            client.send_option(EXPORT_NAME, b"v")
            assert client.unpack(">QH") == (empty.export.size, FLAGS)
            assert client.take(padding) == bytes(padding)
            assert client.read(1, 5) == bytes(5)


def test_a_refused_option_leaves_the_handshake_open(site, empty):
    with Wire(site.nbd) as client:
        for option, data, refusal in [
            (STARTTLS, b"", UNSUPPORTED),
            (0xFFFFFFFF, bytes(16384), UNSUPPORTED),
            (LIST, b"x", INVALID),
            (STRUCTURED, b"x", INVALID),
            (GO, b"", INVALID),
            (GO, string("v"), INVALID),
            (GO, string("v") + b"\0\1", INVALID),
            (GO, string("v") + b"\0\0x", INVALID),
            (INFO, b"\xff\xff\xff\xffv\0\0", INVALID),
            (GO, string("") + b"\0\0", UNKNOWN),
            (GO, string("v\0") + b"\0\0", UNKNOWN),
            (INFO, string("w" * 4096) + b"\0\0", UNKNOWN),
            (SET_META, queries("v", "base:allocation"), INVALID),
            (LIST_META, string("v") + b"\xff\xff\xff\xff", INVALID),
            (LIST_META, queries("w"), UNKNOWN),
        ]:
            assert [kind for kind, _ in client.option(option, data)] == [refusal], (option, data)
        assert client.go("v").read(0, 1) == b"\0"


def test_what_cannot_be_answered_ends_only_that_connection(site, empty):
    with empty.export.in_use():
        with Wire(site.nbd, flags=7) as client:
            assert client.is_closed()
        with Wire(site.nbd) as client:
            client.send(b"GET / HTTP/1.1\r\n")
            assert client.is_closed()
        with Wire(site.nbd) as client:
            client.send_option(EXPORT_NAME, b"unknown")
            assert client.is_closed()
        with Wire(site.nbd) as client:
            assert client.option(GO, length=0xFFFFFFFF)[0][0] == TOO_BIG and client.is_closed()
        with Wire(site.nbd) as client:
            assert client.option(ABORT) == [(ACK, b"")] and client.is_closed()


def test_meta_contexts_are_listed_and_chosen(site, empty):
    listed, chosen = ([(META_CONTEXT, struct.pack(">I", number) + b"base:allocation"), (ACK, b"")]
                      for number in (0, 1))
    with Wire(site.nbd) as client:
        assert client.option(STRUCTURED) == [(ACK, b"")]
        for option, texts, expected in [
            (LIST_META, [], listed),
            (LIST_META, ["base:"], listed),
            (LIST_META, ["qemu:dirty-bitmap:x", "base:other"], [(ACK, b"")]),
            (SET_META, ["base:"], [(ACK, b"")]),
            (SET_META, ["x-other:a", "base:allocation"], chosen),
            (SET_META, [], [(ACK, b"")]),
        ]:
            assert client.option(option, queries("v", *texts)) == expected, texts
        client.go("v").send(request(BLOCK_STATUS, 0, 4096, cookie=9))
        assert client.unpack(">IHHQIIH") == (0x668E33EF, 1, 0x8001, 9, 6, 22, 0)


def test_silent_clients_make_way_for_one_that_chooses_an_export(site, empty):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(Wire(site.nbd)) for _ in range(128)]
        empty.export.assert_intact()
        assert silent[0].is_closed()
        assert silent[-1].go("v").read(0, 1) == b"\0"


def test_a_client_past_the_limit_is_refused_and_the_others_go_on(site, empty):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(empty.export.connect()) for _ in range(128)]
        with pytest.raises(ConnectionResetError):
            Wire(site.nbd)
        assert {client.read(0, 1) for client in clients} == {b"\0"}
    assert "128 are connected" in empty.daemon.log
