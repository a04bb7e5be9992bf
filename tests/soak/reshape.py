"""A change of an array's shape, which begins before a round of faults and ends after its repair."""

import os
import time

from harness import MIB, OK, wait_until
from members import Member
from rig import NAME

COUNTED = ["widenings", "data members added", "parities added", "data members retired",
           "parities retired", "changes of shape met by faults"]


class Reshape:
    def __init__(self, episode):
        self.episode, self.rig, self.shape = episode, episode.rig, episode.shape
        self.section = self.rig.site.arrays[NAME]
        self.words, self.leaving, self.parities = ["grow"], None, 0
        self.exposed = set()  # not all of these is protected, so no fault may strike them

    def free_key(self, kind):
        return next(key for n in range(1, 99) if (key := f"{kind}{n}") not in self.section)

    def add(self, kind, size, content=b""):
        self.exposed.add(name := self.free_key(kind))
        self.section[name] = self.rig.add(Member(self.rig.new_folder(), name, size, content)).path

    def widen(self, dice):
        self.parities = dice.choice((0, 0, 1))
        # An earlier widening may have extended the files.
        size = max(member.image.stat().st_size for member in self.rig.members.values())
        for _ in range(dice.randint(1, 3)):
            self.add("disk", size)
        self.section["parity"] += self.parities
        self.exposed.clear()
        return "widenings"

    def add_data(self, dice):
        size = dice.randint(MIB, self.shape.member_bytes) // 512 * 512
        # grow reuses no key that saved bytes name.
        for saved in self.rig.site.folder.glob(f"state/*/saved/{self.free_key('data')}-*"):
            saved.unlink()
        self.add("data", size, dice.randbytes(size))
        return "data members added"

    def add_parity(self, dice):
        self.parities = 1
        self.add("parity", 48 * MIB)
        return "parities added"

    def retire(self, name):
        self.words, self.leaving = ["retire", name], name
        self.exposed.add(name)

    def retire_data(self, dice):
        self.retire(dice.choice([key for key in self.section if key.startswith("data")]))
        for client in self.own_clients():
            client.ending = True
            client.join()
            assert not client.failure, client.failure
        self.retired_clients = self.own_clients()
        self.episode.clients = [each for each in self.episode.clients if not each.ending]
        return "data members retired"

    def retire_parity(self, dice):
        self.retire(f"parity{self.shape.m}")
        self.shape.m -= 1
        return "parities retired"

    def own_clients(self):
        return [each for each in self.episode.clients if each.export == f"{NAME}/{self.leaving}"]

    def begin(self, dice):
        data = sum(key.startswith("data") for key in self.section)
        changes = [self.widen] if self.shape.striped else [
            self.add_data, self.add_parity, *[self.retire_data] * (data > 2),
            *[self.retire_parity] * (self.shape.m > 1)]
        self.retired_clients = []
        self.episode.count(dice.choice(changes)(dice), *self.words)
        self.configure(rate_limit=dice.choice(("2M", "20M", "200M")))
        self.rig.site.spawn("gpuraid", self.words[0], NAME, *self.words[1:])
        time.sleep(dice.choice((0, 0.05, 0.3, 1)))
        self.episode.counts["changes of shape met by faults"] += bool(self.rig.status()["job"])

    def configure(self, rate_limit=None):
        self.section.pop("rate_limit", None)
        self.section.update({"rate_limit": rate_limit} if rate_limit else {})
        self.rig.site.write_config()
        wait_until(lambda: self.rig.site.run("reload").status == OK, "the reload")

    def is_done(self):
        status = self.episode.idle_status()
        states = {member["name"]: member["state"] for member in status["members"]}
        if self.leaving:
            return states.get(self.leaving, "retired") == "retired"
        return not status["waiting"] and "gpuraid grow" not in (status["advice"] or "")

    def push(self):
        """It is refused until the array has been repaired."""
        if not self.is_done():
            self.configure()
            self.rig.run(*self.words)

    def end(self):
        wait_until(lambda: self.push() or self.is_done(), "the change of shape")
        self.shape.m += self.parities
        if self.leaving:
            del self.section[self.leaving]
            with open(self.rig.members.pop(self.leaving).image, "rb") as file:
                for client in self.retired_clients:
                    client.check_all(lambda offset, length: os.pread(file.fileno(), length, offset))
        self.configure()
        assert self.rig.status()["parity"] == self.shape.m
