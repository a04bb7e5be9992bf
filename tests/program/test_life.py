"""An array's life: it grows, changes disks and gives one up, under ext4 and fio with verify.

After each step, m members are pulled and every file is compared. It runs only if
GPURAID_TEST_LIFE names the build folder of the release that is to make the arrays.
"""

import contextlib
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from disks import command
from harness import DEGRADED, MIB, OK, wait_until
from household import FOLDERS, Disk
from volumes import blank

FIRST_BUILD = os.environ.get("GPURAID_TEST_LIFE")
pytestmark = pytest.mark.skipif(not FIRST_BUILD, reason="GPURAID_TEST_LIFE is not set")


class Life:
    def __init__(self, site, disks):
        if not shutil.which("fio"):
            pytest.skip("fio is not installed")
        self.site, self.disks, self.dice = site, disks, random.Random(1)
        self.contents = {}  # by export
        self.section = site.arrays["a"] = {}

    def first_release(self, *words):
        self.site.write_config()
        command(Path(FIRST_BUILD) / "gpuraid", "-c", self.site.config, *words)

    def start(self):
        self.daemon = self.site.start_daemon()
        wait_until(lambda: self.site.status()["exports"], "the exports")

    def configure(self, **keys):
        self.section.update(keys)
        for key in [key for key, value in keys.items() if value is None]:
            del self.section[key]
        self.site.write_config()
        self.site.ok("reload")

    def attached(self, export):
        return self.disks.attached(f"nbd+unix:///{export}?socket={self.site.nbd}")

    @contextlib.contextmanager
    def mounted(self, export, *options):
        with self.attached(export) as device, self.disks.mounted(*options, device) as folder:
            yield folder

    def format(self, export, device):
        command("mkfs.ext4", "-q", device)
        self.contents[export] = Disk(export, 0)
        with self.disks.mounted(device) as folder:
            for name in FOLDERS:
                (folder / name).mkdir()
            self.contents[export].add_some(folder, self.dice, 40)

    def data_disk(self, key, size):
        """A device that has files before it joins."""
        device = self.disks.blank(size)
        self.format(f"a/{key}", device)
        return device

    @contextlib.contextmanager
    def fio(self, folder):
        """It writes and verifies, over and over, until the end of the block."""
        script = ("while fio --name=load --size=8m --rw=randwrite --bsrange=4k-128k --direct=1 "
                  "--ioengine=libaio --iodepth=8 --verify=crc32c --verify_state_save=0 "
                  "--randrepeat=0 >fio.log; do [ -e stop ] && exit 0; done; cat fio.log; exit 1")
        load = subprocess.Popen(["sh", "-c", script], cwd=folder)
        try:
            wait_until((folder / "load.0.0").exists, "fio")
            yield
        finally:
            (folder / "stop").touch()
            status = load.wait()
        assert status == 0
        for name in ("stop", "load.0.0"):
            (folder / name).unlink()

    def step(self, *words):
        with contextlib.ExitStack() as stack:
            for export in sorted(self.contents.keys() & self.site.status()["exports"]):
                folder = stack.enter_context(self.mounted(export))
                self.contents[export].add_some(folder, self.dice, 5)
                stack.enter_context(self.fio(folder))
            self.site.ok(words[0], "a", *words[1:])

    def fill_new_room(self, export):
        with self.attached(export) as device:
            command("e2fsck", "-fp", device)
            assert "is now" in command("resize2fs", device)
        with self.mounted(export) as folder:
            self.contents[export].add_some(folder, self.dice, 20, largest=2 * MIB)

    def assert_survives(self, data, parity):
        """An inplace array has its checksums on the parity, so it loses data members."""
        status = self.site.status()
        members = [key for key in self.section if key.startswith(("disk", "data"))]
        assert (status["state"], status["tolerates"]) == ("healthy", parity)
        assert len(members) == data + parity * (status["layout"] == "striped")
        assert self.site.ok("scrub", "a")["damaged_blocks"] == 0
        assert self.daemon.stop().status == OK
        whole = dict(self.section)
        self.site.forget_paths()
        self.section.update({key: self.site.folder / "pulled" / key
                             for key in self.dice.sample(members, parity)})
        self.site.write_config()
        self.start()
        self.site.run("status", expect=DEGRADED)
        assert sorted(self.site.status()["exports"]) == sorted(self.contents)
        for export, disk in self.contents.items():
            with self.mounted(export, "-oro,noload") as folder:
                assert disk.wrong_files(folder) == []
        assert self.daemon.stop().status == OK
        self.section.update(whole)
        self.site.write_config()
        self.start()
        wait_until(lambda: (now := self.site.status())["state"] == "healthy" and not now["job"],
                   "the members to return")


@pytest.fixture
def life(site, disks):
    return Life(site, disks)


def test_a_striped_array(life, disks):
    life.section.update(layout="striped", parity=1,
                        **{f"disk{n}": disks.blank(96 * MIB) for n in (1, 2, 3)})
    life.first_release("create", "a")
    life.start()
    with life.attached("a") as device:
        life.format("a", device)
    for data, parity in (3, 1), (4, 2), (6, 3):
        keys = [key for n in range(data + parity) if (key := f"disk{n + 1}") not in life.section]
        life.configure(parity=parity, **{key: disks.blank(96 * MIB) for key in keys})
        life.step("grow")
        life.fill_new_room("a")
        life.assert_survives(data, parity)
    for n in range(1, 10):
        life.configure(**{f"disk{n}": disks.blank(128 * MIB)})
        life.step("replace", f"disk{n}")
    life.assert_survives(6, 3)
    life.step("grow")
    life.fill_new_room("a")
    life.assert_survives(6, 3)


def test_an_inplace_array(life, disks, site):
    life.section.update(layout="inplace", export="yes", parity1=disks.blank(256 * MIB),
                        **{key: life.data_disk(key, 64 * MIB) for key in ("data1", "data2")})
    life.first_release("create", "a")
    life.first_release("sync", "a")
    life.start()
    life.configure(data3=life.data_disk("data3", 96 * MIB))
    life.step("grow")
    life.assert_survives(3, 1)
    life.configure(data4=life.data_disk("data4", 48 * MIB), data5=life.data_disk("data5", 64 * MIB),
                   parity2=blank(site.folder / "parity2", 256 * MIB))
    life.step("grow")
    life.assert_survives(5, 2)
    life.configure(data1=disks.blank(128 * MIB))
    life.step("replace", "data1")
    life.step("grow")
    life.fill_new_room("a/data1")
    life.assert_survives(5, 2)

    retired, device = life.contents.pop("a/data2"), life.section["data2"]
    life.step("retire", "data2")
    life.configure(data2=None)
    with disks.mounted(device) as folder:
        retired.add_some(folder, life.dice, 5)
        assert retired.wrong_files(folder) == []
    life.assert_survives(4, 2)
