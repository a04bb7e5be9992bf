"""The disks of an array under the soak, and what can befall them."""

import contextlib
import errno
import mmap
import os
import shutil

from disks import command
from harness import KIB
from shelves import PLAIN, Server

LABEL_AREA = 512 * KIB
PAGE = 4 * KIB


def can_fail_disks():
    return (os.geteuid() == 0 and all(map(shutil.which, ("losetup", "nbdkit", "nbdfuse")))
            and all(map(os.path.exists, ("/dev/fuse", "/dev/loop-control"))))


def extents(path, start, end):
    """The parts of a range that are not holes."""
    found = []
    with open(path, "rb") as file:
        while start < end:
            try:
                start = os.lseek(file.fileno(), start, os.SEEK_DATA)
                hole = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                break
            found += [(start, min(hole, end))] if start < end else []
            start = hole
    return found


class Member:
    """An image on tmpfs, which the daemon reaches through the link `path`. The link's folder
    vanishes with it, or a rebuild would make a new file there."""

    def __init__(self, folder, name, size, content=b""):
        self.name, self.path, self.image = name, folder / name / "disk", folder / f"{name}.image"
        self.labelled = not name.startswith("data")
        self.data_offset = 0
        self.target, self.size = self.image, size
        self.switches = self.server = None
        self.went_back = False
        self.copy = []
        self.image.write_bytes(content)
        os.truncate(self.image, size)
        self.restore()

    def put_behind_failing_device(self, disks):
        """From now on it is a loop device, a third of whose requests fail while a switch is on."""
        folder, fuse = disks.new_folder(), disks.new_folder()
        socket, served, fused = folder / "socket", folder / "nbdkit.pid", folder / "nbdfuse.pid"
        self.switches = {kind: folder / kind for kind in ("pread", "pwrite")}
        faults = [word for kind, switch in self.switches.items()
                  for word in (f"error-{kind}-rate=33%", f"error-{kind}-file={switch}")]
        disks.start("nbdkit", "--exit-with-parent", "--log=null", "-U", socket, "-P", served,
                    "--filter=error", "file", self.image, *faults, "error=EIO", pidfile=served)
        disks.start("sh", "-c", 'exec "$@" 2>/dev/null', "-",  # it prints every error
                    "nbdfuse", "-P", fused, fuse / "disk", "--unix", socket, pidfile=fused)
        disks.stack.callback(command, "umount", "--lazy", fuse)
        self.target = disks.loop(fuse / "disk", "--direct-io=on")
        self.vanish()
        self.restore()

    def put_on_shelf(self, stack):
        """From now on it is an NBD export, whose server is killed when it vanishes."""
        self.server = Server(self.image, plugin=PLAIN)
        stack.callback(self.server.kill)
        self.path = self.server.start().uri

    @property
    def is_there(self):
        return bool(self.server.process) if self.server else self.path.is_symlink()

    @contextlib.contextmanager
    def mapped(self):
        """On tmpfs, a page that was mapped by a read can be written with no timestamp moving, so
        the change looks like the disk's own and not like an edit."""
        with open(self.image, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            yield memory

    def flip(self, dice, start, end, count):
        places = extents(self.image, start, end)
        if places:
            with self.mapped() as memory:
                for place in dice.choices(places, [b - a for a, b in places], k=count):
                    memory[dice.randrange(*place)] ^= 1 << dice.randrange(8)

    def rot_data(self, dice):
        end = self.size - LABEL_AREA if self.labelled else self.size
        self.flip(dice, self.data_offset, end, dice.choice((1, 10, 200)))

    def rot_journal(self, dice):
        """The newest heads are the ones that a replay needs."""
        with open(self.image, "rb") as file:
            batches = {at: int.from_bytes(head[32:], "little")
                       for start, end in extents(self.image, LABEL_AREA, self.data_offset)
                       for at in range(start, end, PAGE)
                       if (head := os.pread(file.fileno(), 40, at)).startswith(b"GPURAIDB")}
        for at in sorted(batches, key=batches.get)[-dice.randint(1, 4):]:
            self.flip(dice, at, at + 100, 1)
        self.flip(dice, LABEL_AREA, self.data_offset, dice.choice((0, 100)))

    def rot_labels(self, dice):
        for at in dice.sample((0, self.size // PAGE * PAGE - LABEL_AREA), dice.randint(1, 2)):
            self.flip(dice, at, at + PAGE, 1)

    def take_copy(self):
        with open(self.image, "rb") as file:
            self.copy = [(start, os.pread(file.fileno(), end - start, start))
                         for start, end in extents(self.image, 0, self.size)]

    def put_copy_back(self, dice):
        self.went_back = True
        with self.mapped() as memory:
            for start, content in self.copy:
                for at in range(0, len(content), PAGE):
                    page = content[at : at + PAGE]
                    if memory[start + at : start + at + len(page)] != page:
                        memory[start + at : start + at + len(page)] = page
        self.copy = []

    def discard(self, dice=None):
        with self.mapped() as memory:
            memory.madvise(mmap.MADV_REMOVE)

    def truncate(self, dice):
        os.truncate(self.image, 0)

    def vanish(self, dice=None):
        if self.server:
            self.server.kill()
        else:
            shutil.rmtree(self.path.parent.rename(self.path.parent.with_suffix(".gone")))

    def give_errors(self, dice):
        for kind in dice.sample(sorted(self.switches), dice.randint(1, 2)):
            self.switches[kind].touch()

    def restore(self):
        """It is there and answers, at its full size. What it holds stays as it is."""
        for switch in (self.switches or {}).values():
            switch.unlink(missing_ok=True)
        if self.image.stat().st_size < self.size:
            os.truncate(self.image, self.size)
        if self.server and not self.is_there:
            self.server.start()
        if not self.is_there:
            arriving = self.path.parent.with_suffix(".arriving")
            arriving.mkdir()
            (arriving / self.path.name).symlink_to(self.target)
            arriving.rename(self.path.parent)
