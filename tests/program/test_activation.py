"""Sockets that systemd passes, the read-only one among them."""

import contextlib
import json
import socket

import pytest

from harness import FAILED, OK, PATIENCE
from manager import listen, read_only_socket
from wire import ACK, LIST, Wire


def connect(path):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(PATIENCE)
    try:
        client.connect(str(path))
    except OSError:
        client.close()
        raise
    return client


def ask(path, request):
    with connect(path) as client, client.makefile("rb") as replies:
        client.sendall(request.encode() + b"\n")
        return json.loads(replies.readline())


def test_the_first_nbd_client_finds_its_export_and_the_sockets_stay(volume):
    site = volume.site
    volume.stop()
    daemon = listen(site, site.nbd, site.socket)
    volume.export.assert_intact()
    assert site.ok("stats")["daemon"]
    assert daemon.stop().status == OK
    assert site.nbd.is_socket() and site.socket.is_socket()


def test_a_passed_socket_is_known_under_another_name(site):
    (site.folder / "link").symlink_to(".")
    daemon = listen(site, site.folder / "link" / site.socket.name)
    assert site.ok("stats")["daemon"] and "not served" not in daemon.log


def test_with_no_volume_an_nbd_client_is_answered_and_one_still_needs_a_restart(site, new_volume):
    listen(site, site.nbd)
    with Wire(site.nbd) as client:
        assert client.option(LIST) == [(ACK, b"")]
    new_volume()
    assert "needs a restart" in site.run("reload", expect=FAILED)["error"]


def test_a_socket_that_the_file_does_not_name_refuses_its_clients(site):
    stray = site.folder / "stray.sock"
    daemon = listen(site, stray, site.socket)
    assert site.ok("stats")["daemon"] and "ListenStream" in daemon.log
    with pytest.raises(ConnectionRefusedError):
        connect(stray)


def test_the_read_only_socket_answers_questions_and_nothing_else(site):
    section = site.add_array()
    path = read_only_socket(site)
    listen(site, path)
    assert ask(path, "status a")["arrays"][0]["state"] == "new"
    assert ask(path, "--json stats")["daemon"]
    for request in ("create a", '["--json", "create", "a"]', "diff a", "pause a", "reload",
                    "check-config", "devices", f"examine {section['data1']}"):
        reply = ask(path, request)
        assert "needs root" in reply["error"] and reply["exit"] == FAILED
    assert not section["parity1"].exists()
    site.ok("create", "a")


def test_readers_cannot_crowd_out_the_operator(site):
    path = read_only_socket(site)
    listen(site, site.socket, path)
    with contextlib.ExitStack() as stack:
        operator = stack.enter_context(site.connect())
        for _ in range(130):
            stack.enter_context(connect(path))
        assert ask(path, "stats")["exit"] == OK
        operator.sendall(b"stats\n")
        assert json.loads(stack.enter_context(operator.makefile()).readline())["exit"] == OK
