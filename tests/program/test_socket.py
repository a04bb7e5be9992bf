"""The control socket: its place in the filesystem, its framing, and clients that misbehave."""

import contextlib
import json
import socket
import stat

import pytest

from harness import FAILED, KIB, MIB, OK, USAGE


def test_the_socket_has_mode_0660_and_goes_with_the_daemon(site):
    daemon = site.start_daemon()
    assert site.socket.stat().st_mode == stat.S_IFSOCK | 0o660
    assert daemon.stop().status == OK
    assert not site.socket.exists()


def test_a_stale_socket_stops_neither_the_command_nor_the_next_daemon(site):
    site.start_daemon().kill()
    assert site.socket.exists()
    assert not site.ok("stats")["daemon"]
    site.start_daemon()
    assert site.ok("stats")["daemon"]


def test_a_second_daemon_is_refused_and_the_first_goes_on(site):
    site.start_daemon()
    second = site.spawn("gpuraidd").wait()
    assert second.status == FAILED and "another daemon" in second.stderr
    assert site.ask("stats")["daemon"]


def test_a_file_at_the_socket_s_path_is_left_alone(site):
    site.socket.write_text("precious")
    result = site.spawn("gpuraidd").wait()
    assert result.status == FAILED and "not a socket" in result.stderr
    assert site.socket.read_text() == "precious"


def test_another_program_s_socket_is_left_alone(site):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(site.socket))
        other.listen()
        inode = site.socket.stat().st_ino
        result = site.spawn("gpuraidd").wait()
    assert result.status == FAILED and "another program" in result.stderr
    assert site.socket.stat().st_ino == inode


def test_requests_in_every_form_get_one_line(site):
    site.add_array()
    site.start_daemon()
    for request in (b"status a\n", b" status\ta --json\r\n", b'["status", "a"]\n', b"status a"):
        with site.connect() as client, client.makefile("rb") as replies:
            for byte in request:
                client.sendall(bytes([byte]))
            client.shutdown(socket.SHUT_WR)
            (line,) = replies.readlines()
        assert json.loads(line)["arrays"][0]["name"] == "a"


def test_malformed_requests_get_their_cause(site):
    site.start_daemon()
    for request, cause in {
        b'["stats"': "not valid JSON",
        b'["stats"] x': "not valid JSON",
        b'["stats\\u0000"]': "not valid JSON",
        b'["status", 1]': "array of strings",
        b'{"command": "stats"}': "array of strings",
        b"[" * 10000: "array of strings",
        b"[]": "no command",
        b"stats\0 x": "NUL",
        b"\xff\xfe": "\\xff\\xfe",
        b"examine" + b" /" * 1024: "1024 words",
        b"examine relative": "absolute",
    }.items():
        reply = site.ask(request + b"\n")
        assert cause in reply["error"] and reply["exit"] == USAGE
    assert "gpuraid bench" in site.ask("bench")["error"]


@pytest.mark.parametrize("length, status", [(16 * KIB, OK), (16 * KIB + 1, USAGE), (MIB, USAGE)])
def test_the_request_limit_is_exact(site, length, status):
    site.start_daemon()
    reply = site.ask("stats".ljust(length))
    assert reply["exit"] == status and ("16 KiB" in reply.get("error", "")) == (status == USAGE)


def test_hung_clients_make_way_and_do_not_hold_up_a_stop(site):
    daemon = site.start_daemon()
    with contextlib.ExitStack() as stack:
        hung = [stack.enter_context(site.connect()) for _ in range(300)]
        assert site.ask("stats")["exit"] == OK
        assert b"no whole request" in hung[0].recv(KIB)
        result = daemon.stop()
    assert result.status == OK and "not answered" not in result.stderr


def test_half_a_request_times_out_and_is_not_carried_out(site):
    section = site.add_array()
    site.start_daemon()
    assert "no whole request" in site.ask(b"create a")["error"]
    assert not section["parity1"].exists()


def test_a_client_that_leaves_early_harms_nothing(site):
    site.add_array()
    site.start_daemon()
    for _ in range(20):
        with site.connect() as client:
            client.sendall(b"status\n")
    site.ok("create", "a")
