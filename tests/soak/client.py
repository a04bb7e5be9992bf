"""An NBD client that keeps many requests in flight, and checks every answer against its model."""

import collections
import contextlib
import random
import socket
import threading
import time
from dataclasses import dataclass

from harness import KIB, MIB
from model import Window
from wire import (ACK, FLUSH, FUA, GO, NO_HOLE, READ, TRIM, WRITE, WRITE_ZEROES, Wire, request,
                  string)

ESHUTDOWN = 108
NAMES = {READ: "reads", WRITE: "writes", WRITE_ZEROES: "zeroings", TRIM: "trims", FLUSH: "flushes"}
COMMANDS = [READ] * 8 + [WRITE] * 9 + [WRITE_ZEROES] * 2 + [TRIM, FLUSH]
COUNTED = [*NAMES.values(), "connections closed in flight", "requests left unanswered",
           "blocks read after an unanswered write", "clients lagging"]
LARGEST = 2 * MIB
# Any two slices that begin at different bytes differ throughout.
NOISE = memoryview(random.Random(0).randbytes(4 * LARGEST))


@dataclass
class Request:
    command: int
    window: Window
    offset: int
    length: int
    flags: int = 0
    data: bytes = b""  # what the range holds afterwards, if it changes

    def overlaps(self, other):
        return -self.length < self.offset - other.offset < other.length


class Client(threading.Thread):
    """Requests in flight never overlap, since NBD gives them no order. Neighbouring windows share
    blocks and rows, so the clients still meet in the daemon."""

    def __init__(self, rig, export, windows, seed):
        super().__init__(daemon=True)
        self.rig, self.export, self.windows = rig, export, windows
        self.dice = random.Random(seed)
        self.counts = collections.Counter()
        self.batches, self.failure, self.ending = 0, None, False
        self.unanswered = []

    def run(self):
        try:
            while not self.ending:
                self.connect_and_work()
        except Exception as error:
            self.failure = f"a client of {self.export}: {type(error).__name__}: {error}"

    @contextlib.contextmanager
    def connect(self):
        with Wire(self.rig.site.nbd) as wire:
            if wire.option(GO, string(self.export) + b"\0\0")[-1][0] != ACK:
                raise ConnectionRefusedError("the export is not offered")
            yield wire

    def connect_and_work(self):
        life = self.rig.life
        if not life.serving:
            time.sleep(0.01)
            return
        try:
            with self.connect() as wire:
                while not self.ending and self.exchange(wire, self.draw_batch()):
                    self.batches += 1
        except (ConnectionError, FileNotFoundError):
            if life.serving:
                raise

    def draw_range(self, window, command):
        dice = self.dice
        most = dice.choice((16, 8 * KIB, 8 * KIB, 64 * KIB, 64 * KIB, 300 * KIB, LARGEST))
        if command in (TRIM, WRITE_ZEROES) and dice.random() < 0.1:
            most = window.end - window.start
        length = dice.randint(1, min(most, window.end - window.start))
        offset = dice.randint(window.start, window.end - length)
        unit = dice.choice((1, 512, 4 * KIB, 4 * KIB, 64 * KIB))
        start = max(offset // unit * unit, window.start)
        end = min(-(-(offset + length) // unit) * unit, window.end)
        return start, end - start

    def make(self, command, window, offset, length):
        made = Request(command, window, offset, length, self.dice.choice((0, FUA)))
        if command == FLUSH:
            made.offset = made.length = 0
        elif command == WRITE:
            made.data = NOISE[self.dice.randrange(len(NOISE) - length):][:length]
        elif command == WRITE_ZEROES or (command == TRIM and self.rig.shape.striped):
            made.data = bytes(length)
        if command == WRITE_ZEROES:
            made.flags |= self.dice.choice((0, NO_HOLE))
        return made

    def follow_up(self, old):
        """A request on the end of an unanswered one, which is the part that lands last."""
        length = self.dice.randint(1, min(old.length, 20 * KIB))
        command = self.dice.choice((WRITE, WRITE, TRIM, READ))
        return self.make(command, old.window, old.offset + old.length - length, length)

    def draw_batch(self):
        drawn = [self.follow_up(old) for old in self.unanswered]
        self.unanswered = []
        for _ in range(self.dice.choice((1, 2, 4, 8, 24))):
            window, command = self.dice.choice(self.windows), self.dice.choice(COMMANDS)
            drawn.append(self.make(command, window, *self.draw_range(window, command)))
        batch = []
        for new in drawn:
            if not any(new.overlaps(other) for other in batch):
                batch.append(new)
        # All is sent before any reply is taken, so no write may queue behind a long reply.
        return sorted(batch, key=lambda each: each.command == READ)

    def send(self, wire, stream):
        """Now and then it lags, in a write or before its replies, while other connections ask for
        all the buffers and take no replies. The daemon then has to reclaim them."""
        if self.dice.random() > 0.01:
            wire.send(stream)
            return
        pause = min(self.dice.randint(0, 2 * len(stream)), len(stream))
        wire.send(stream[:pause])
        with contextlib.ExitStack() as stack:
            for _ in range(10):
                stack.enter_context(self.connect()).send(request(READ, 0, MIB) * 16)
            time.sleep(0.4)
        if stream[pause:]:
            wire.send(stream[pause:])
        self.counts["clients lagging"] += 1

    def exchange(self, wire, batch):
        """False if it has closed the connection, with some of the batch in flight."""
        flying = dict(enumerate(batch))
        left = self.dice.randint(1, len(batch)) if self.dice.random() < 0.08 else 0
        try:
            self.send(wire, b"".join(
                part for cookie, each in flying.items()
                for part in (request(each.command, each.offset, each.length, each.flags, cookie),
                             each.data if each.command == WRITE else b"")))
            while len(flying) > left:
                self.take_reply(wire, flying)
            if left:
                time.sleep(self.dice.choice((0, 0.0005, 0.003)))
                wire.socket.shutdown(socket.SHUT_RDWR)
                self.counts["connections closed in flight"] += 1
        finally:
            self.unanswered = [each for each in flying.values() if each.data]
            self.counts["requests left unanswered"] += len(flying)
            for each in self.unanswered:
                each.window.perhaps_written(each.offset, each.data)
        return not left

    def take_reply(self, wire, flying):
        error, cookie = wire.reply()
        done = flying[cookie]
        if error == ESHUTDOWN:
            raise ConnectionAbortedError("the daemon is stopping")
        assert not error, (f"error {error} for one of its {NAMES[done.command]}, "
                           f"of {done.length} bytes at {done.offset}")
        if done.command == READ:
            doubts = done.window.check(done.offset, wire.take(done.length))
            self.counts["blocks read after an unanswered write"] += doubts
        elif done.data:
            done.window.written(done.offset, done.data)
        self.counts[NAMES[done.command]] += 1
        del flying[cookie]

    def check_all(self, read):
        """With the thread ended. `read` takes an offset and a length."""
        for window in self.windows:
            for offset in range(window.start, window.end, LARGEST):
                window.check(offset, read(offset, min(LARGEST, window.end - offset)))
