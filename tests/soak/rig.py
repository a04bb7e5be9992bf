"""One array of a random shape, the daemon that serves it, and the operator who looks after it."""

import re
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from disks import Disks
from harness import KIB, MIB, OK, PATIENCE, Site, is_sanitized
from members import Member, can_fail_disks

NAME = "soak"
# What `memory` does not cover: the programs' code, stacks, connections and a job's bitmaps.
OVERHEAD = 24 * MIB
# For each member, and more for a remote one, as docs/architecture.md says.
MEMBER_OVERHEAD, REMOTE_OVERHEAD = MIB, 4 * MIB


@dataclass
class Shape:
    striped: bool
    k: int
    m: int
    spares: int
    block: int
    member_bytes: int
    memory: int
    shards: str
    remote: bool
    failing_devices: int

    @classmethod
    def draw(cls, dice, striped):
        k, m = dice.choice(((2, 1), (3, 2), (4, 2), (4, 2), (5, 3), (8, 2)))
        vast = striped and dice.random() < 0.3
        remote = dice.random() < 0.2 and bool(shutil.which("nbdkit"))
        return cls(striped, k, m, spares=int(striped and dice.random() < 0.4),
                   block=dice.choice((4, 4, 16) if striped else (4, 16, 64)) * KIB,
                   member_bytes=256 << 30 if vast else dice.randint(6, 12) * MIB,
                   memory=dice.choice((32, 64, 128, 160)) * MIB,
                   shards=dice.choice(("auto", "3", "3")),
                   remote=remote,
                   failing_devices=dice.choice((0, 1, m)) * (can_fail_disks() and not vast and
                                                             not remote))


@dataclass
class Life:
    """One run of the daemon. A client may lose its connection only once `serving` is false."""

    serving: bool = False


class Rig:
    def __init__(self, stack, shape, dice, note):
        self.shape, self.note = shape, note
        self.life, self.daemon, self.peak, self.victims = Life(), None, 0, []
        self.site = Site(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuraid-")))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuraid-", dir="/dev/shm"))
        self.folder = folder
        self.members = {member.name: member for member in self.make_members(Path(folder), dice)}
        disks = Disks(stack)
        stack.callback(self.end_processes)
        for member in dice.sample(list(self.members.values()), shape.failing_devices):
            member.put_behind_failing_device(disks)
        for member in self.members.values() if shape.remote else ():
            member.put_on_shelf(stack)
        stack.callback(self.end_processes)
        keys = ({"layout": "striped", "parity": shape.m, "spare_delay": "1s"} if shape.striped
                else {"layout": "inplace", "export": "yes"})
        paths = {name: member.path for name, member in self.members.items()}
        self.site.arrays[NAME] = {**keys, "block_size": shape.block, "lease": "2s", **paths}
        self.site.write_config(memory=shape.memory, shards=shape.shards)

    def make_members(self, folder, dice):
        shape = self.shape
        if shape.striped:
            names = [f"disk{n + 1}" for n in range(shape.k + shape.m)] + ["spare1"] * shape.spares
            return [Member(folder, name, shape.member_bytes) for name in names]
        sizes = [dice.randint(MIB, shape.member_bytes // 2) // 512 * 512 for _ in range(shape.k)]
        return ([Member(folder, f"data{n}", size, dice.randbytes(size))
                 for n, size in enumerate(sizes, 1)] +
                [Member(folder, f"parity{n + 1}", 48 * MIB) for n in range(shape.m)])

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def add(self, member):
        member.data_offset = member.labelled * max(m.data_offset for m in self.members.values())
        self.members[member.name] = member
        return member

    def end_processes(self):
        self.life.serving = False
        for process in self.site.processes:
            process.popen.kill()
            process.popen.wait()

    def status(self):
        assert self.daemon.running, f"the daemon ended with {self.daemon.popen.returncode}"
        return self.site.ask(["status", NAME])["arrays"][0]

    def run(self, command, *words, expect=None):
        result = self.site.run(command, NAME, *words, expect=expect)
        self.note(f"gpuraid {' '.join((command, NAME, *words))}: exit {result.status}",
                  result.json.get("error") or "")
        return result

    def create(self):
        self.daemon = self.site.start_daemon()
        self.run("create", expect=OK)
        for member in self.status()["members"]:
            self.members[member["name"]].data_offset = member.get("data_offset") or 0
        offset = max(member.data_offset for member in self.members.values())
        for member in self.members.values():
            member.data_offset = offset * member.labelled
        self.await_exports()

    def start(self):
        self.daemon = self.site.start_daemon()
        self.await_exports()

    def await_exports(self):
        """With half of its labelled members, a volume waits to be told that the rest are gone."""
        deadline = time.monotonic() + PATIENCE
        while not (status := self.status())["exports"]:
            assert time.monotonic() < deadline, f"the volume does not start: {status}"
            advised = re.search(rf"gpuraid fail {NAME} (\w+)", status["advice"] or "")
            if advised and advised[1] in self.victims:
                self.run("fail", advised[1])
            self.undo_old_copies(status)
            time.sleep(0.1)
        self.life = Life(serving=True)

    def undo_old_copies(self, status):
        """A data member that has gone back to an old copy can pass for an edited one."""
        states = {member["name"]: member["state"] for member in status["members"]}
        rewritten = re.findall(r"^(\w+) has been rewritten", status["advice"] or "")
        for name in {span["member"] for span in status["undecided"]}.union(rewritten):
            if name in self.victims and self.members[name].went_back:
                self.run(*["rebuild", "--wipe"] if states[name] == "foreign"
                         else ["scrub", "--repair"], name)

    def check_memory(self):
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        self.peak = max(self.peak, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB)
        bound = self.shape.memory + OVERHEAD + sum(
            REMOTE_OVERHEAD if member.server else MEMBER_OVERHEAD
            for member in self.members.values())
        assert self.peak <= bound or is_sanitized(), (
            f"the daemon took {self.peak // MIB} MiB, with memory = {self.shape.memory // MIB}M")

    def stop(self, kill=False):
        self.status()
        self.check_memory()
        self.life.serving = False
        status = (self.daemon.kill() if kill else self.daemon.stop()).status
        assert status == (-9 if kill else OK), f"the daemon ended with {status}"
