"""The life of one array: rounds of faults on at most m members, each ending in a repair."""

import collections
import os
import random
import time

import client
import reshape
from client import Client
from harness import KIB, OK, PATIENCE, wait_until
from members import Member
from model import Window
from rig import NAME, Rig, Shape

FAULTS = {
    "members vanished": Member.vanish,
    "old copies put back": Member.put_copy_back,
    "rot in data": Member.rot_data,
    "rot in the journal": Member.rot_journal,
    "rot in labels": Member.rot_labels,
    "members discarded": Member.discard,
    "members truncated": Member.truncate,
    "members giving errors": Member.give_errors,
}
JOBS = [("scrub",), ("scrub", "--repair"), ("rebuild",), ("sync",), ("cancel",)]
COUNTED = ["striped arrays", "inplace arrays", "arrays of remote members",
           *client.COUNTED, "kills", "clean restarts",
           "reloads", "jobs begun among faults", *FAULTS, "members returned",
           "rounds with m members at fault", "moves to a spare begun", "spares taken",
           "blocks repaired by scrubs", *reshape.COUNTED]


class Episode:
    def __init__(self, stack, seed):
        self.dice, self.seed = random.Random(seed), seed
        self.counts, self.story = collections.Counter(), []
        self.shape = Shape.draw(self.dice, striped=seed % 2 == 0)
        # A leak shows only in a daemon that lives long.
        self.restarts = self.dice.random() > 0.1
        self.rounds = self.dice.randint(3, 5) * (1 if self.restarts else 5)
        self.clients, self.change = [], None
        self.rig = Rig(stack, self.shape, self.dice, self.note)
        stack.callback(self.dismiss_clients)

    def note(self, *words):
        self.story.append(" ".join((time.strftime("%T"), *words)))

    def count(self, what, *words):
        self.counts[what] += 1
        self.note(f"{what}:", *words)

    def live(self, deadline):
        self.count("striped arrays" if self.shape.striped else "inplace arrays", str(self.shape))
        self.counts["arrays of remote members"] += self.shape.remote
        self.rig.create()
        self.start_clients()
        if not self.shape.striped:
            self.rig.run("sync", expect=OK)
        for _ in range(self.rounds):
            self.play_round()
            if time.monotonic() > deadline:
                break
        self.check_everything()
        self.counts = sum((each.counts for each in self.clients), self.counts)

    def cut_up(self, size, read):
        """Windows that meet at any byte. Of a vast export they cover only scattered places."""
        if size < 1 << 30:
            runs = [(0, size)]
        else:
            starts = self.dice.sample(range(0, size - 512 * KIB, 512 * KIB), 40)
            runs = [(start, start + 256 * KIB) for start in starts]
        for start, end in runs:
            cuts = [start, *sorted(self.dice.sample(range(start + 1, end), 3)), end]
            yield from (Window(a, read(a, b - a)) for a, b in zip(cuts, cuts[1:]))

    def start_clients(self):
        status = self.rig.status()
        for export in status["exports"]:
            if self.shape.striped:
                windows, count = list(self.cut_up(status["size"], lambda _, n: bytes(n))), 4
            else:
                content = self.rig.members[export.split("/")[1]].image.read_bytes()
                windows = list(self.cut_up(len(content), lambda at, n: content[at : at + n]))
                count = 2 if self.shape.k < 4 else 1
            self.clients += [Client(self.rig, export, windows[n::count], self.dice.random())
                             for n in range(count)]
        for each in self.clients:
            each.start()

    def dismiss_clients(self):
        for each in self.clients:
            each.ending = True

    def client_failures(self):
        return [each.failure for each in self.clients if each.failure]

    def let_clients_work(self):
        goals = [each.batches + self.dice.choice((1, 3, 8)) for each in self.clients]
        wait_until(lambda: self.client_failures() or all(
            each.batches >= goal for each, goal in zip(self.clients, goals)), "the clients")
        assert not self.client_failures(), "a client failed"

    def in_state(self, state):
        return [self.rig.members[member["name"]] for member in self.rig.status()["members"]
                if member["state"] == state and not self.is_exposed(member)]

    def is_exposed(self, member):
        return self.change and member["name"] in self.change.exposed

    def unwell(self, status):
        return {member["name"]: member["state"] for member in status["members"]
                if member["state"] not in ("ok", "spare", "waiting", "retired")
                and not self.is_exposed(member)}

    def draw_victims(self, count):
        """An inplace array has its checksums on the parity members, and half of those must stay."""
        members = self.in_state("ok")
        if not self.shape.striped:
            parity = [member for member in members if member.labelled]
            members = ([member for member in members if not member.labelled] +
                       self.dice.sample(parity, self.shape.m // 2))
        weights = {member: self.dice.random() * (3 if member.switches else 1) for member in members}
        victims = sorted(members, key=weights.get)[-count:]
        self.rig.victims = [member.name for member in victims]
        return victims

    def draw_fault(self, member):
        names = [name for name in FAULTS if name != "members giving errors"]
        if member.switches or member.server:
            names = [name for name in names if name != "members truncated"]
        if member.switches:
            names += ["members giving errors"] * 4
        if not member.labelled:
            names = [name for name in names if name not in ("rot in the journal", "rot in labels")]
        return self.dice.choice(names)

    def restart(self, kill, meanwhile=lambda: None):
        self.count("kills" if kill else "clean restarts")
        self.rig.stop(kill)
        meanwhile()
        self.rig.start()

    def strike(self, member):
        name = self.draw_fault(member)
        member.size = max(member.size, member.image.stat().st_size)  # a widening may extend it

        def befall():
            self.count(name, member.name)
            FAULTS[name](member, self.dice)

        if name == "old copies put back":
            member.take_copy()
            self.let_clients_work()
        moment = self.dice.choice(("in use", "in use", "kill", "kill", "stop"))
        if moment == "in use" or not self.restarts:
            befall()
        else:
            self.restart(moment == "kill", befall)

    def begin_move(self):
        """Of a member in service, to a spare if one is waiting."""
        for spare in self.in_state("spare"):
            names = self.dice.choice(self.in_state("ok")).name, spare.name
            self.count("moves to a spare begun", *names)
            self.rig.site.spawn("gpuraid", "rebuild", NAME, *names)
            time.sleep(self.dice.choice((0.02, 0.1, 0.5)))

    def disturb(self):
        if self.shape.spares and self.dice.random() < 0.3:
            self.begin_move()
        choice = self.dice.choice(("job", "job", "kill", "kill", "stop", "reload", "wait"))
        if choice == "job":
            command, *words = self.dice.choice(JOBS)
            self.count("jobs begun among faults", command, *words)
            self.rig.site.spawn("gpuraid", command, NAME, *words)
        elif choice == "reload":
            self.count("reloads")
            self.rig.site.ok("reload")
        elif choice == "wait":
            time.sleep(self.dice.choice((0.2, 0.2, 2.5)))  # the daemon looks every 2 seconds
        elif self.restarts:
            self.restart(choice == "kill")

    def play_round(self):
        if not self.shape.remote and self.dice.random() < 0.3:
            self.change = reshape.Reshape(self)
            self.change.begin(self.dice)
        victims = self.draw_victims(self.dice.choice((1, self.shape.m, self.shape.m)))
        self.counts["rounds with m members at fault"] += len(victims) == self.shape.m
        for member in victims:
            self.strike(member)
            self.let_clients_work()
            self.disturb()
            self.let_clients_work()
        for member in victims:
            if not member.is_there:
                self.count("members returned", member.name)
            member.restore()
        self.disturb()
        self.let_clients_work()
        self.repair()
        if self.change:
            self.change.end()
            self.change = None
            self.repair()
        self.rig.check_memory()

    def idle_status(self):
        return wait_until(lambda: not (status := self.rig.status())["job"] and status, "the job")

    def repair(self):
        """As an operator would: the gentle commands first, and then new disks for the victims."""
        deadline, tries = time.monotonic() + 2 * PATIENCE, 0
        while not self.is_sound():
            assert not self.client_failures(), "a client failed"
            status = self.idle_status()
            assert time.monotonic() < deadline, f"it cannot be repaired: {status}"
            unwell = self.unwell(status)
            self.note(f"{status['state']} {unwell}: {status['advice']}")
            tries += 1
            self.rig.undo_old_copies(status)
            if tries > 3:
                self.replace([name for name in unwell if name in self.rig.victims])
            self.rig.run("rebuild", *(word for name in unwell for word in ("--wipe", name)
                                      if unwell[name] == "foreign" and name in self.rig.victims))
        for name in self.unwell(self.rig.status()):
            self.count("spares taken", "for", name)
            self.add_spare(name)
        self.rig.victims = []

    def replace(self, names):
        for name in names:
            self.count("disks replaced by the operator", name)
            self.rig.run("fail", name)
            self.rig.members[name].discard()

    def add_spare(self, name):
        wait_until(lambda: self.idle_status() and
                   self.rig.run("add-spare", name, "--wipe", name).status == OK, "a new spare")

    def is_sound(self):
        self.idle_status()
        repair = self.rig.run("scrub", "--repair").json
        assert not repair.get("lost"), f"data is lost: {repair}"
        self.counts["blocks repaired by scrubs"] += repair.get("repaired_blocks", 0)
        if self.change:
            self.change.push()
        if self.idle_status()["state"] != "healthy":
            return False
        scrub = self.rig.run("scrub")
        return scrub.status == OK and not scrub["damaged_blocks"]

    def read_back(self):
        for each in self.clients:
            with each.connect() as wire:
                each.check_all(wire.read)

    def check_everything(self):
        """Through the exports; on the data members alone; and with m members gone."""
        self.dismiss_clients()
        for each in self.clients:
            each.join()
        assert not self.client_failures(), "a client failed"
        self.note("reading everything")
        self.read_back()
        victims = self.draw_victims(self.shape.m)
        self.rig.stop()
        for each in self.clients if not self.shape.striped else ():
            with open(self.rig.members[each.export.split("/")[1]].image, "rb") as file:
                each.check_all(lambda offset, length: os.pread(file.fileno(), length, offset))
        self.note("reading everything without", *self.rig.victims)
        for member in victims:
            member.vanish()
        self.rig.start()
        self.read_back()
        self.rig.stop()
