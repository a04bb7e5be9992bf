"""Members that another program has open: QEMU's locks, writers with no lock, and leases."""

import contextlib
import fcntl
import os
import signal
import subprocess

import pytest

from harness import DEGRADED, FAILED, MIB, PATIENCE, unprotected, wait_until
from volumes import Exported, tool


@contextlib.contextmanager
def qemu_holding(path):
    """Has QEMU keep the image open, as it does for a running guest."""
    tool("qemu-io", "--version")
    with subprocess.Popen(["qemu-io", "-f", "raw", path], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
        qemu.stdin.write("length\n")
        qemu.stdin.flush()
        assert "iB" in qemu.stdout.readline()
        yield


@contextlib.contextmanager
def qemu_serving(path, folder):
    tool("qemu-nbd", "--version")
    argv = ["qemu-nbd", "-f", "raw", "-k", folder / "qemu.sock", "--pid-file", folder / "pid", path]
    with subprocess.Popen(argv) as qemu:
        try:
            wait_until((folder / "pid").exists, "qemu-nbd")
            yield
        finally:
            qemu.kill()


def assert_qemu_is_refused(site, path):
    tool("qemu-nbd", "--version")
    for argv in (["qemu-io", "-f", "raw", "-c", "write -P 7 0 4k"],
                 ["qemu-nbd", "-f", "raw", "-k", site.folder / "qemu.sock"]):
        done = subprocess.run([*argv, path], capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode and '"write" lock' in done.stderr, done


@contextlib.contextmanager
def locked_whole(path):
    with open(path, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield


@pytest.fixture(params=["file", "device"])
def to_export(request, site, new_array):
    """An array with `export = yes` that is synced, with no daemon yet."""
    array = new_array(export="yes")
    if request.param == "device":
        array.configure(data2=request.getfixturevalue("disks").loop(array["data2"]))
    return Exported(site, sizes=(), parity=0, **array.section).protect()


def test_qemu_cannot_open_a_member_that_is_served(site, to_export):
    array = to_export.start()
    with array.preserving(*array.data):
        for member in ("data2", "parity1"):
            assert_qemu_is_refused(site, array[member])
    tool("qemu-img", "info", "--force-share", array["data2"])
    array.stop()
    tool("qemu-io", "-f", "raw", "-c", "read 0 4k", unprotected(array["data2"]))


def test_a_member_that_qemu_has_open_is_not_served(site, to_export):
    array = to_export
    with qemu_serving(unprotected(array["data2"]), site.folder):
        status = array.start().status(expect=FAILED)
        assert status["exports"] == []
        assert "data2" in status["error"] and "in use" in status["error"]
    wait_until(array.exports, "the exports")


def test_qemu_and_a_member_on_a_loop_device_do_not_share_its_file(site, new_array, disks):
    array = new_array(export="yes")
    image = array["data2"]
    array.configure(data2=disks.loop(image))
    array = Exported(site, sizes=(), parity=0, **array.section).protect()
    with qemu_holding(image):
        assert array.start().exports() == []
    wait_until(array.exports, "the exports")
    assert_qemu_is_refused(site, image)


@pytest.mark.parametrize("holding", [locked_whole, lambda path: open(path, "r+b")],
                         ids=["lockf", "no-lock"])
def test_a_file_that_any_writer_has_open_is_not_served(site, new_array, holding):
    array = Exported(site, sizes=(), parity=0, **new_array(export="yes").section).protect()
    with holding(array["data2"]):
        assert array.start().exports() == []
    wait_until(array.exports, "the exports")


def test_an_image_that_qemu_has_open_is_protected_but_not_written_to(array):
    array.rot("data1", 3)
    with qemu_holding(array["data2"]):
        array.run("sync")
    with qemu_holding(array["data1"]), array.preserving(*array.data):
        reply = array.run("scrub", "--repair", "data1", expect=DEGRADED)
        assert "data1 is open for writing elsewhere" in reply["warnings"][0]
    array.run("scrub", "--repair", "data1")
    array.run("sync")
    array.assert_healthy()


def test_an_image_that_qemu_has_open_is_not_wiped(site, new_array):
    array = new_array()
    array.configure(parity1=site.image("guest", 8 * MIB))
    with qemu_holding(array["parity1"]):
        array.refuses("create", "--wipe", "parity1", saying=["parity1", "in use"])


@contextlib.contextmanager
def leased(path, kind):
    """Holds a lease, and gives it up when asked to, as a file server does."""
    descriptor, asked = os.open(path, os.O_RDONLY), []

    def give_up(*_):
        asked.append(True)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)

    before = signal.signal(signal.SIGIO, give_up)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, kind)
        yield
        assert asked
    finally:
        os.close(descriptor)
        signal.signal(signal.SIGIO, before)


@pytest.mark.parametrize("kind", [fcntl.F_RDLCK, fcntl.F_WRLCK], ids=["read", "write"])
@pytest.mark.parametrize("member", ["data1", "parity1"])
def test_a_file_with_a_lease_is_waited_for(site, new_array, member, kind):
    array = Exported(site, sizes=(), parity=0, **new_array(export="yes").section).protect()
    with leased(array[member], kind):
        array.start()
    assert array.unwell() == {} and array.exports()
    assert "unavailable" not in array.daemon.log
