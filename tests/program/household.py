"""A home server on loop devices: disks with real filesystems, and a machine that boots and crashes.

It needs neither nbd nor the device mapper in the kernel. nbdfuse attaches exports, and nbdkit opens
LUKS. tests/system/home has the kernel's own.
"""

import contextlib
import fcntl
import os
import shutil
import struct
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from arrays import noise
from disks import Disks, command, new_loop_device
from harness import KIB, MIB, OK, PATIENCE, patch, unprotected, wait_until

ARRAY = "home"
FOLDERS = ("films", "music", "photos", "papers")
# Small block groups spread ext4's folders and inode tables over the disk, as on a large one.
MKFS = {"ext4": ["-b4096", "-g2048", "-G2", "-N1024", "-Elazy_itable_init=0"],
        "xfs": ["--unsupported"]}  # which allows less than 300 MB
# FS_IOC_SHUTDOWN, and its flag for writing nothing more, not even the log.
SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


@dataclass
class Disk:
    name: str
    size: int
    filesystem: str = ""
    partitioned: bool = False
    encrypted: bool = False
    # The size of each file that it should hold. The content follows from the name.
    files: dict = field(default_factory=dict)
    image: Path | None = None  # None while it is dead
    path: Path | None = None

    def add(self, folder, name, size):
        with open(folder / name, "wb") as file:
            file.write(noise(size, name))
            file.flush()
            os.fsync(file.fileno())
        self.files[name] = size

    def add_some(self, folder, dice, count, largest=256 * KIB):
        for _ in range(count):
            name = f"{dice.choice(FOLDERS)}/{dice.getrandbits(48):x}"
            self.add(folder, name, dice.randint(1, largest))

    def delete_some(self, folder, dice, count):
        for name in dice.sample(sorted(self.files), count):
            (folder / name).unlink()
            del self.files[name]

    def wrong_files(self, folder, names=None):
        def is_right(name):
            with contextlib.suppress(OSError):
                return (folder / name).read_bytes() == noise(self.files[name], name)

        return [name for name in names or self.files if not is_right(name)]


def is_protected(device):
    return command("blockdev", "--getro", device) == "1"


def attach(stack, disks, uri):
    """A server that refuses is a failure here, and no reason to skip: a LUKS header may be lost."""
    try:
        return stack.enter_context(disks.attached(uri))
    except pytest.skip.Exception as error:
        raise ConnectionError(f"cannot attach {uri}") from error


def freeze(folder, after=lambda: None):
    """Once `after` has run, nothing more of this filesystem reaches its disk, as in a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    after()
    fcntl.ioctl(descriptor, SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
    os.close(descriptor)


class Machine:
    """Three data disks and a parity disk. It starts switched on, with blank disks and no daemon."""

    def __init__(self, site, disks, size, meta):
        for program in ("cryptsetup", "mkfs.xfs", "nbdkit", "nbdfuse"):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        if not os.path.exists("/dev/fuse"):
            pytest.skip("there is no /dev/fuse")
        self.site, self.disks = site, disks
        self.data = [Disk("data1", size, "ext4", partitioned=True),
                     Disk("data2", size + 8 * MIB, "xfs"),
                     Disk("data3", size, "ext4", encrypted=True)]
        self.parity = Disk("parity1", size + (8 if meta else 128) * MIB)
        self.keys = {"meta1": site.folder / "meta1"} if meta else {}
        self.members = [*self.data, self.parity]
        self.key = site.folder / "key"
        self.key.write_text("secret")
        self.exported, self.daemon, self.exports = False, None, {}
        self.power = disks.stack.enter_context(contextlib.ExitStack())
        self.attachments = disks.stack.enter_context(contextlib.ExitStack())
        disks.stack.callback(self.shut_down)
        for disk in self.members:
            self.put_in(disk)

    def fill(self, dice, count, **options):
        for disk in self.data:
            self.format(disk)
            with self.mounted(disk) as folder:
                disk.add_some(folder, dice, count, **options)

    def copy(self, other):
        for disk, source in zip(self.data, other.data):
            command("dd", f"if={source.image}", f"of={disk.path}", "bs=1M", "conv=sparse,fsync")
            disk.files = dict(source.files)

    def put_in(self, disk):
        """A blank disk, which has a name of its own, as under /dev/disk/by-id."""
        disk.image = self.disks.image(disk.size)
        disk.path = disk.image.with_name("id")
        self.connect(disk)

    def connect(self, disk):
        device = new_loop_device("--partscan", disk.image)
        self.power.callback(command, "losetup", "--detach", device)
        self.power.callback(unprotected, device)  # the flag outlasts a detach
        self.power.callback(disk.path.unlink, missing_ok=True)
        disk.path.symlink_to(unprotected(device))

    def kill(self, disk):
        """Its name goes, and whoever still has it open gets errors."""
        device = disk.path.resolve()
        disk.path.unlink()
        os.truncate(disk.image, 0)
        command("losetup", "--set-capacity", device)
        disk.image = None

    def format(self, disk):
        if disk.partitioned:
            table = struct.pack("<4xB3xII48x", 0x83, 2048, disk.size // 512 - 2048)
            patch(disk.path, 446, table + b"\x55\xaa")
        if disk.encrypted:
            command("cryptsetup", "luksFormat", "--batch-mode", "--type=luks1",
                    "--pbkdf-force-iterations=1000", disk.path, self.key)
        with self.opened(disk) as device:
            force = "-f" if disk.filesystem == "xfs" else "-F"
            command(f"mkfs.{disk.filesystem}", "-q", force, *MKFS[disk.filesystem], device)
        with self.mounted(disk) as folder:
            for name in FOLDERS:
                (folder / name).mkdir()

    @contextlib.contextmanager
    def opened(self, disk):
        """The device that holds its filesystem: through its export, if that is attached."""
        device = self.exports.get(disk.name) or disk.path.resolve()
        if disk.partitioned:
            command("partx", "--update", device)
            device = Path(f"{device}p1")
        if not disk.encrypted:
            yield device
            return
        with contextlib.ExitStack() as stack:
            own = Disks(stack)
            socket, pidfile = own.folder / "socket", own.folder / "pid"
            options = ["--readonly"] if is_protected(device) else []
            server = subprocess.Popen(
                ["nbdkit", "--exit-with-parent", "--log=null", *options, "-U", socket,
                 "-P", pidfile, "--filter=luks", "file", device, f"passphrase=+{self.key}"])
            stack.callback(server.wait, PATIENCE)
            stack.callback(server.kill)
            wait_until(pidfile.exists, "nbdkit")
            yield attach(stack, own, f"nbd+unix:///?socket={socket}")

    @contextlib.contextmanager
    def mounted(self, disk, options="defaults"):
        with self.opened(disk) as device:
            folder = self.disks.new_folder()
            command("mount", "-t", disk.filesystem, "-o", options, device, folder)
            try:
                yield folder
            finally:
                command("umount", folder)

    def protect(self, exported):
        self.exported = exported
        self.site.arrays[ARRAY] = {"layout": "inplace", "export": exported, **self.keys}
        self.configure()
        self.daemon = self.site.start_daemon()
        self.site.ok("create", ARRAY)
        self.site.ok("sync", ARRAY)
        self.attach()

    def configure(self, **keys):
        self.site.arrays[ARRAY].update({disk.name: disk.path for disk in self.members}, **keys)
        self.site.write_config()
        if self.daemon:
            self.site.ok("reload")

    def status(self):
        return self.site.status(ARRAY)

    def attach(self):
        if not self.exported:
            return
        wait_until(lambda: self.status()["exports"], "the exports")
        for disk in self.data:
            uri = f"nbd+unix:///{ARRAY}/{disk.name}?socket={self.site.nbd}"
            self.exports[disk.name] = attach(self.attachments, self.disks, uri)

    def shut_down(self):
        self.attachments.close()
        self.exports = {}
        daemon, self.daemon = self.daemon, None
        assert not daemon or daemon.stop().status == OK
        self.power.close()

    def switch_on(self):
        """With no daemon, as a rescue system is. The disks get their devices in a new order."""
        self.members.reverse()
        for disk in self.members:
            if disk.image:
                self.connect(disk)

    def boot(self):
        self.switch_on()
        self.daemon = self.site.start_daemon()

    def kill_daemon(self):
        self.daemon.kill()
        self.daemon = None

    def release(self, disk):
        if not self.exported:
            self.site.ok("release", ARRAY, disk.name)

    def replace(self, disk):
        """Returns the rebuild's result."""
        self.put_in(disk)
        self.configure()
        return self.site.run("rebuild", ARRAY)
