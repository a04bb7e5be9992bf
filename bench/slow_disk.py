"""A block device that takes a fixed time over each request, and serves one at a time."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import Failure, Json, Server, run

REQUEST = re.compile(rb" (Read|Write|Zero|Trim|Flush) id=\d+(?: offset=\S+ count=(\S+))?")
KINDS = {b"Read": "reads", b"Flush": "flushes"}  # the rest are writes


def what_is_lacking() -> str | None:
    """What this machine needs before it can make one."""
    if os.geteuid() != 0:
        return "root"
    for program in ("nbdkit", "nbdfuse", "losetup"):
        if not shutil.which(program):
            return program
    for node in ("/dev/fuse", "/dev/loop-control"):
        try:
            os.close(os.open(node, os.O_RDWR))
        except OSError:
            return node
    return None


class SlowDisk:
    """A loop device at `path`."""

    def __init__(self, path: Path, log: Path):
        self.path, self.log, self.position = path, log, 0

    def served(self) -> Json:
        """The requests that have reached nbdkit since the last call."""
        with open(self.log, "rb") as file:
            file.seek(self.position)
            text = file.read().rpartition(b"\n")[0]
        self.position += len(text)
        counts = {"reads": 0, "writes": 0, "flushes": 0, "bytes": 0}
        for kind, length in REQUEST.findall(text):
            counts[KINDS.get(kind, "writes")] += 1
            counts["bytes"] += int(length or b"0", 16)
        return counts


@contextlib.contextmanager
def slow_disk(image: Path, milliseconds: int) -> Iterator[SlowDisk]:
    """Its servers are out of Ctrl-C's reach, so that they outlast whatever uses the disk."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=image.parent)))
        socket, log, fuse = folder / "socket", folder / "requests", folder / "fuse"
        served, fused = folder / "nbdkit.pid", folder / "nbdfuse.pid"
        fuse.mkdir()
        stack.enter_context(Server(
            ["nbdkit", "--exit-with-parent", "-U", socket, "-P", served, "--filter=noparallel",
             "--filter=log", "--filter=delay", "file", f"file={image}", "serialize=all-requests",
             f"logfile={log}", f"rdelay={milliseconds}ms", f"wdelay={milliseconds}ms"],
            folder / "nbdkit.log", served.exists, own_session=True))
        # nbdfuse unmounts when it is stopped, unless it has died.
        stack.callback(subprocess.call, ["umount", "--lazy", fuse], stderr=subprocess.DEVNULL)
        stack.enter_context(Server(["nbdfuse", "-P", fused, fuse / "disk", "--unix", socket],
                                   folder / "nbdfuse.log", fused.exists, own_session=True))
        stack.callback(detach_from, fuse / "disk")
        device = run("losetup", "--find", "--show", "--direct-io=on", fuse / "disk")[1].strip()
        if run("losetup", "--noheadings", "--output=DIO", device)[1].strip() != "1":
            raise Failure(f"{device} has no direct I/O, so the page cache would answer for it")
        yield SlowDisk(Path(device), log)


def detach_from(file: Path) -> None:
    """By the file, since losetup may have been interrupted before it named the device."""
    for device in run("losetup", "--noheadings", "--output=NAME", "--associated", file)[1].split():
        run("losetup", "--detach", device)
