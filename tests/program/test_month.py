"""A month on a home server, with exported disks and with plain ones. A seed decides what happens.

GPURAID_TEST_MONTHS=N plays N seeds from GPURAID_TEST_SEED, each once for every day on which the
disk can die. With -s, each month prints what happened.
"""

import contextlib
import copy
import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from harness import LOST, MIB, OK, PATIENCE, wait_until
from household import ARRAY, Machine, freeze

DAYS = 30
FIRST_SEED = int(os.environ.get("GPURAID_TEST_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("GPURAID_TEST_MONTHS", 0)))


class Month:
    """What both kinds of server go through. The seed alone decides the days before the death."""

    def __init__(self, machine, seed, death):
        self.machine, self.site = machine, machine.site
        self.dice, self.fate = random.Random(f"days {seed}"), random.Random(f"death {seed} {death}")
        special = [self.crash, self.rescue, self.reboot, self.reboot, self.reboot]
        self.events = dict(zip(self.dice.sample(range(1, DAYS + 1), len(special)), special))
        self.death = death
        # Without a meta file, the only parity disk takes the array's labels with it.
        parity = [machine.parity] if machine.keys else []
        self.victim = self.fate.choice(2 * machine.data + parity)
        # The members whose loss, or whose unsynced edits, put files at risk.
        self.risks = set()

    def play(self, last_day):
        for self.day in range(1, last_day + 1):
            event = self.events.get(self.day, self.use)
            print(f"day {self.day}: {event.__name__}")
            self.live(event)
        self.finish()
        self.assert_healthy()
        self.site.ok("scrub", ARRAY)
        self.machine.shut_down()
        self.machine.switch_on()
        self.read_all("ro")

    def finish(self):
        pass

    def assert_honest(self):
        status = self.machine.status()
        if self.risks:
            assert status["state"] != "healthy" and status["tolerates"] == 0, (self.risks, status)

    def assert_healthy(self):
        assert "home: healthy" in self.site.text("status", expect=OK).stdout

    def read_all(self, options="defaults"):
        for disk in self.machine.data:
            with self.machine.mounted(disk, options) as folder:
                assert not disk.wrong_files(folder)
                assert len(list(folder.glob("*/*"))) == len(disk.files), "a deleted file is back"

    def read_some(self, disk, folder):
        assert not disk.wrong_files(folder, self.dice.sample(sorted(disk.files), 8))

    def edit(self, disk, folder):
        self.read_some(disk, folder)
        disk.delete_some(folder, self.dice, self.dice.randint(0, 3))
        disk.add_some(folder, self.dice, self.dice.randint(1, 4))

    @contextlib.contextmanager
    def writable(self, disk):
        with self.machine.mounted(disk) as folder:
            yield folder

    def use(self):
        """Every disk is mounted, and some are written to."""
        for disk in self.machine.data:
            if self.dice.random() < 0.4:
                with self.writable(disk) as folder:
                    self.edit(disk, folder)
            else:
                with self.machine.mounted(disk) as folder:
                    self.read_some(disk, folder)

    def reboot(self):
        self.use()
        self.machine.shut_down()
        self.machine.boot()
        self.assert_honest()
        self.machine.attach()

    def crash(self):
        """The daemon and a filesystem stop dead, while a file is being written."""
        disk = self.dice.choice(self.machine.data)
        with self.writable(disk) as folder:
            self.edit(disk, folder)
            download = folder / "download"
            writer = subprocess.Popen(["dd", "if=/dev/urandom", f"of={download}", "bs=20k",
                                       "count=500", "oflag=dsync"], stderr=subprocess.DEVNULL)
            wait_until(lambda: download.exists() and download.stat().st_size > 1e5, "the download")
            freeze(folder, after=self.machine.kill_daemon)
            writer.wait(PATIENCE)
        self.machine.shut_down()
        self.machine.boot()
        self.assert_honest()
        self.machine.attach()
        with self.writable(disk) as folder:
            assert not disk.wrong_files(folder)
            (folder / "download").unlink(missing_ok=True)

    def rescue(self):
        """Another system writes to a disk. Returns the command that keeps that."""
        disk = self.dice.choice(self.machine.data)
        self.machine.shut_down()
        self.machine.switch_on()
        with self.machine.mounted(disk) as folder:
            self.edit(disk, folder)
        self.risks.add(disk.name)
        self.machine.shut_down()
        self.machine.boot()
        self.assert_honest()
        keep = ["sync", ARRAY, "--changed", disk.name]
        assert " ".join(keep) in self.machine.status()["advice"]
        return keep

    def die(self):
        print(f"{self.victim.name} dies; at risk: {sorted(self.risks)}")
        self.machine.kill(self.victim)
        self.risks.add(self.victim.name)
        self.assert_honest()


class ExportedMonth(Month):
    """The disk dies while it is mounted, and the server is used for up to two days without it."""

    def live(self, event):
        if event == self.rescue or self.day == self.death + 3 or self.fate.random() < 0.2:
            self.finish()
        event()
        if self.day == self.death:
            disk = self.victim if self.victim.filesystem else self.machine.data[0]
            with self.writable(disk) as folder:
                self.die()
                self.edit(disk, folder)
            self.read_all()
        self.assert_honest() if self.risks else self.assert_healthy()

    def rescue(self):
        keep = super().rescue()
        assert not self.machine.status()["exports"]
        self.site.ok(*keep)
        self.risks.clear()
        self.machine.attach()

    def finish(self):
        if self.risks:
            assert self.machine.replace(self.victim).status == OK
            self.risks.clear()


class PlainMonth(Month):
    """A disk is released for writing, and synced at night. It most often dies before that sync."""

    def live(self, event):
        dies = self.day == self.death
        if dies:
            self.synced = copy.deepcopy(self.victim), self.victim.image.read_bytes()
        keep = event()
        self.assert_honest()
        if not (dies and self.fate.random() < 0.75):
            self.site.ok(*keep) if keep else self.night()
            self.risks.clear()
            self.assert_healthy()
            if dies:
                self.synced = copy.deepcopy(self.victim), self.victim.image.read_bytes()
        if dies:
            self.recover()

    @contextlib.contextmanager
    def writable(self, disk):
        self.machine.release(disk)
        self.risks.add(disk.name)
        with self.machine.mounted(disk) as folder:
            self.assert_honest()
            yield folder

    def night(self):
        """The schedule's interval is cut short, so that the daemon syncs by itself."""
        def syncs():
            return self.site.ok("stats")["arrays"][0]["jobs"]["sync"]

        if not self.risks and self.dice.random() < 0.7:
            return  # to save time, most syncs with nothing to do are left out
        if self.day % 6:
            # A scheduled sync first watches a released disk for some seconds, so most are by hand.
            self.site.ok("sync", ARRAY)
            return
        before = syncs()
        self.machine.configure(sync_every="1s")
        wait_until(lambda: time.sleep(0.1) or syncs() != before, "the scheduled sync")
        self.machine.configure(sync_every="1d")
        wait_until(lambda: not self.machine.status()["job"], "the end of the sync")

    def recover(self):
        """The dead disk comes back as it was at the last sync, but for the listed ranges."""
        disk, (synced, image) = self.victim, self.synced
        edited = sorted(self.risks - {disk.name})
        self.die()
        result = self.machine.replace(disk)
        assert result.status != LOST or edited, result
        assert not result.json.get("error"), result
        if disk.filesystem:
            rebuilt = bytearray(disk.image.read_bytes())
            for lost in result["lost"]:
                span = slice(lost["offset"], lost["offset"] + lost["length"])
                rebuilt[span] = image[span]
            assert bool(rebuilt == image), "a wrong byte is not listed"
            disk.files = synced.files
            self.account_for_files(result["lost"])
        if result["lost"]:
            self.restore_from_backup()
            edited.append(disk.name)
        self.site.ok("sync", ARRAY, *(f"--changed={name}" for name in edited),
                     *(["--accept-lost"] if result["lost"] else []))
        self.risks.clear()
        self.assert_healthy()

    def account_for_files(self, lost):
        disk = self.victim
        with self.machine.mounted(disk, "ro,norecovery" if lost else "ro") as folder:
            wrong = disk.wrong_files(folder)
            reply = self.site.run("lost-files", ARRAY, folder)
        print(f"lost: {len(lost)} ranges, and {len(wrong)} of {len(disk.files)} files")
        if disk.encrypted:
            return  # lost-files sees through dm-crypt but not nbdkit; tests/guest has dm-crypt
        assert not wrong or reply.status == LOST, reply
        named = {Path(entry["path"]) for entry in reply["files"] + reply["unsearched"]}
        for name in wrong:
            assert named & {folder / name, (folder / name).parent}, (name, reply)

    def restore_from_backup(self):
        disk = self.victim
        self.machine.release(disk)
        self.machine.format(disk)
        with self.machine.mounted(disk) as folder:
            for name, size in disk.files.items():
                disk.add(folder, name, size)


def months():
    """A long run plays the days before each death many times, so it stops soon after the death."""
    long_run = [(seed, day, min(day + 3, DAYS)) for seed in SEEDS for day in range(1, DAYS + 1)]
    return long_run or [(1, 20, DAYS)]


@pytest.mark.parametrize("seed, death, last_day", months())
@pytest.mark.parametrize("kind", [ExportedMonth, PlainMonth])
def test_no_file_is_lost_unnamed_in_a_month(site, disks, kind, seed, death, last_day):
    machine = Machine(site, disks, 64 * MIB, meta=seed % 2 == 1)
    machine.fill(random.Random(seed), 60)
    machine.protect(exported=kind is ExportedMonth)
    kind(machine, seed, death).play(last_day)
