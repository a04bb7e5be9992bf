"""Real block devices for tests: loop devices, mounts, and disks that fail or hang on demand."""

import contextlib
import ctypes
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import PATIENCE, patch, unprotected, wait_until

CLONE_NEWNS = 0x20000
PLUGIN = Path(__file__).with_name("faulty_plugin.py")


def command(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        print(done.stderr, end="", file=sys.stderr)  # the exception leaves it out
    done.check_returncode()
    return done.stdout.strip()


def keep_mounts_private():
    """Gives this thread, and what it starts, a mount namespace of its own.

    A namespace that another test makes, as `ip netns exec` does, would otherwise copy our mounts.
    The filesystems would outlive our `umount`, and write to their disks later. Whoever may not do
    this may not mount either.
    """
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0:
        subprocess.run(["mount", "--make-rprivate", "/"], capture_output=True)  # not in a chroot


def command_or_skip(*argv):
    try:
        return command(*argv)
    except subprocess.CalledProcessError as error:
        pytest.skip(f"{argv[0]} does not work on this machine: {error.stderr.strip()}")


def new_loop_device(*arguments):
    """Workers take turns. The loser of a race for a number would keep the winner's device open for
    a while, and so put off its detach."""
    return command_or_skip("flock", __file__, "losetup", "--find", "--show", *arguments)


class FaultyDisk:
    """A loop device at `path`, served from an image by nbdkit and nbdfuse."""

    def __init__(self, folder, path):
        self.folder, self.path = folder, path

    @contextlib.contextmanager
    def failing(self, request, start=0, end=1 << 60):
        """Each "pread" or "pwrite" that touches the range gets EIO.

        With "drop", such a write succeeds and changes nothing.
        """
        (self.folder / "next").write_text(f"{start} {end}\n")
        (self.folder / "next").rename(self.folder / request)
        try:
            yield
        finally:
            (self.folder / request).unlink()

    def fail_next(self, count):
        """That many reads and writes get EIO, if they come one at a time."""
        (self.folder / "left").write_text(f"{count}\n")

    def answer_reads(self, offset, answers):
        """The next reads of that byte each take a letter: "x" is EIO, and "." is success."""
        (self.folder / "script").write_text(f"{offset} {answers}\n")

    @contextlib.contextmanager
    def hanging(self):
        """No request is answered until the end of the block."""
        (self.folder / "hang").touch()
        try:
            yield
        finally:
            (self.folder / "hang").unlink()

    def wait_until_stuck(self):
        wait_until((self.folder / "stuck").exists, "a request to the hung disk")


class Disks:
    """Makes devices and mounts, and takes them down in reverse order."""

    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuraid-")))

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def image(self, size):
        path = self.new_folder() / "image"
        path.touch()
        os.truncate(path, size)
        return path

    def loop(self, image, *options, sector=512):
        device = new_loop_device(f"--sector-size={sector}", *options, image)
        self.stack.callback(command, "losetup", "--detach", device)
        # The flag outlives the image, and would pass to the next test that gets this number.
        self.stack.callback(unprotected, device)
        return Path(unprotected(device))

    def blank(self, size, sector=512):
        return self.loop(self.image(size), sector=sector)

    def partitioned(self, size, *starts):
        """A disk with an MBR, then its partitions. Each runs to the next, or to the end."""
        spans = [(start // 512, (end - start) // 512)
                 for start, end in zip(starts, [*starts[1:], size])]
        image = self.image(size)
        patch(image, 446, b"".join(struct.pack("<4xB3xII", 0x83, *span) for span in spans))
        patch(image, 510, b"\x55\xaa")
        disk = self.loop(image, "--partscan")
        command_or_skip("partx", "--update", disk)
        parts = [Path(f"{disk}p{number + 1}") for number in range(len(spans))]
        if not all(part.exists() for part in parts):
            pytest.skip("partitions of loop devices get no nodes in /dev on this machine")
        return disk, *parts

    @contextlib.contextmanager
    def mounted(self, *arguments):
        folder = self.new_folder()
        done = subprocess.run(["mount", *arguments, folder], capture_output=True, text=True)
        if re.search("unknown filesystem type|permission denied|not permitted", done.stderr):
            pytest.skip(f"mount does not work on this machine: {done.stderr.strip()}")
        assert done.returncode == 0, done.stderr
        try:
            yield folder
        finally:
            command("umount", "--lazy", folder)

    def small_filesystem(self, size):
        return self.stack.enter_context(self.mounted("-t", "tmpfs", f"-osize={size}", "tmpfs"))

    def start(self, *argv, pidfile):
        """Starts a server, which says that it is ready by writing `pidfile`."""
        server = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
        self.stack.callback(server.wait, PATIENCE)
        self.stack.callback(server.kill)
        wait_until(lambda: pidfile.exists() or server.poll() is not None, argv[0])
        if not pidfile.exists():
            pytest.skip(f"{argv[0]} does not start on this machine")
        return server

    @contextlib.contextmanager
    def attached(self, uri):
        """A loop device on an NBD export. Its connections are closed when the block ends."""
        if not (shutil.which("nbdfuse") and os.path.exists("/dev/fuse")):
            pytest.skip("attaching an export needs nbdfuse and /dev/fuse")
        with contextlib.ExitStack() as stack:
            own = Disks(stack)
            fuse, pidfile = own.new_folder(), own.folder / "nbdfuse.pid"
            server = own.start("nbdfuse", "-P", pidfile, fuse / "disk", uri, pidfile=pidfile)
            stack.callback(server.wait, PATIENCE)
            stack.callback(command, "umount", "--lazy", fuse)
            yield own.loop(fuse / "disk", "--direct-io=on")

    def faulty(self, image):
        if not (shutil.which("nbdkit") and shutil.which("nbdfuse") and os.path.exists("/dev/fuse")):
            pytest.skip("a failing disk needs nbdkit, nbdfuse and /dev/fuse")
        folder, fuse = self.new_folder(), self.new_folder()
        socket, served, fused = folder / "socket", folder / "nbdkit.pid", folder / "nbdfuse.pid"
        self.start(
            "nbdkit", "--exit-with-parent", "--log=null", "-U", socket, "-P", served, "python",
            PLUGIN, f"image={image}", f"folder={folder}", pidfile=served)
        self.start("nbdfuse", "-P", fused, fuse / "disk", "--unix", socket, pidfile=fused)
        self.stack.callback(command, "umount", "--lazy", fuse)
        return FaultyDisk(folder, self.loop(fuse / "disk", "--direct-io=on"))


@pytest.fixture
def disks(site):
    if os.geteuid() != 0 or not shutil.which("losetup"):
        pytest.skip("loop devices and mounts need root and losetup")
    with contextlib.ExitStack() as stack:
        yield Disks(stack)
        site.close()
