#!/usr/bin/python3
"""Prints the table of files recovered in docs/comparison.md. Needs root.

Each tool protects the same three disks with one parity. Something happens after its sync, a data
disk dies, and the tool restores it. Each disk is the dead one in turn, and the counts are summed.
"""

import contextlib
import random
import subprocess
import tempfile

from disks import Disks
from harness import MIB, Site
from household import Machine


class Gpuraid:
    def __init__(self, machine, exported):
        self.machine = machine
        machine.protect(exported)

    def writable(self, disk):
        self.machine.release(disk)
        return self.machine.mounted(disk)

    def restart(self):
        self.machine.boot()

    def recovered(self, disk):
        machine = self.machine
        machine.replace(disk)
        machine.shut_down()
        machine.switch_on()
        with contextlib.suppress(subprocess.CalledProcessError, ConnectionError):  # cannot mount
            with machine.mounted(disk, "ro,norecovery") as folder:
                return len(disk.files) - len(disk.wrong_files(folder))
        return 0


class Snapraid:
    def __init__(self, machine):
        self.machine = machine
        self.run("sync", check=True)

    def run(self, *words, check):
        home = self.machine.site.folder
        with contextlib.ExitStack() as stack:
            self.folders = {disk.name: stack.enter_context(self.machine.mounted(disk))
                            for disk in self.machine.data}
            (home / "snapraid.conf").write_text(
                f"parity {home}/parity\ncontent {home}/content1\ncontent {home}/content2\n"
                + "".join(f"data {name} {folder}\n" for name, folder in self.folders.items()))
            subprocess.run(["snapraid", "-c", home / "snapraid.conf", "--test-skip-device",
                            "--test-skip-self", *words], capture_output=True, check=check)

    def writable(self, disk):
        return self.machine.mounted(disk)

    def restart(self):
        self.machine.switch_on()

    def recovered(self, disk):
        self.machine.put_in(disk)
        self.machine.format(disk)
        self.run("fix", "-d", disk.name, check=False)  # it fails if any file is lost
        with self.machine.mounted(disk) as folder:
            return len(disk.files) - len(disk.wrong_files(folder))


def mounts(tool, dead, others, dice):
    """The other disks are mounted, and only read from"""
    for disk in others:
        with tool.machine.mounted(disk) as folder:
            assert not disk.wrong_files(folder, dice.sample(sorted(disk.files), 10))


def additions(tool, dead, others, dice):
    """Each other disk gains 10 files"""
    for disk in others:
        with tool.writable(disk) as folder:
            disk.add_some(folder, dice, 10, largest=MIB)


def deletions(tool, dead, others, dice):
    """Each other disk has 5 files deleted"""
    for disk in others:
        with tool.writable(disk) as folder:
            disk.delete_some(folder, dice, 5)


def both(tool, dead, others, dice):
    """Each other disk has 5 files deleted, and then gains 10"""
    deletions(tool, dead, others, dice)
    additions(tool, dead, others, dice)


def own_additions(tool, dead, others, dice):
    """The disk that will die gains 10 files"""
    additions(tool, dead, [dead], dice)


def rescue(tool, dead, others, dice):
    """A rescue system adds 10 files to each other disk, and nothing is done about that"""
    machine = tool.machine
    machine.shut_down()
    machine.switch_on()
    for disk in others:
        with machine.mounted(disk) as folder:
            disk.add_some(folder, dice, 10, largest=MIB)
    machine.shut_down()
    tool.restart()


TOOLS = {"gpuraid, exported": lambda machine: Gpuraid(machine, exported=True),
         "gpuraid, not exported": lambda machine: Gpuraid(machine, exported=False),
         "SnapRAID": Snapraid}


@contextlib.contextmanager
def new_machine():
    with contextlib.ExitStack() as stack:
        site = Site(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuraid-")))
        stack.callback(site.close)
        yield Machine(site, Disks(stack), 160 * MIB, meta=False)


def trial(original, make_tool, event, number):
    """How many of the dead disk's files come back with the right bytes, and how many it had."""
    with new_machine() as machine:
        machine.copy(original)
        tool, dead = make_tool(machine), machine.data[number]
        others = [disk for disk in machine.data if disk is not dead]
        event(tool, dead, others, random.Random(f"event {number}"))
        machine.kill(dead)
        return tool.recovered(dead), len(dead.files)


def print_row(original, event):
    cells = []
    for make_tool in TOOLS.values():
        trials = [trial(original, make_tool, event, number) for number in range(3)]
        recovered, files = map(sum, zip(*trials))
        cells.append(str(recovered))
    print(f"| {event.__doc__} | {files} |", " | ".join(cells), "|", flush=True)


def main():
    print("| Between the sync and the disk's death | Files |", " | ".join(TOOLS), "|")
    print("|---" * (len(TOOLS) + 2) + "|")
    with new_machine() as original:
        original.fill(random.Random("files"), 200, largest=MIB)
        for event in (mounts, own_additions, additions, deletions, both, rescue):
            print_row(original, event)


if __name__ == "__main__":
    main()
