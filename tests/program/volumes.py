"""Served arrays under test, and clients that remember what each export should hold."""

import contextlib
import itertools
import os
import random
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from arrays import Array, noise
from harness import KIB, MIB, OK, PATIENCE, wait_until
from wire import Wire

MEMBER_BYTES = 5 * MIB
CHUNK = 64 * KIB


def blank(path, size=MEMBER_BYTES):
    Path(path).unlink(missing_ok=True)
    Path(path).touch()
    os.truncate(path, size)
    return path


def tool(*argv, **options):
    """Runs another project's program, which must succeed, and returns its output."""
    if not shutil.which(argv[0]):
        pytest.skip(f"{argv[0]} is not installed")
    done = subprocess.run(argv, capture_output=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, (done.stdout[-2000:], done.stderr[-2000:])
    return done.stdout


def assert_same(found, expected):
    """Spares pytest a diff of megabytes."""
    if found != expected:
        assert len(found) == len(expected)
        first = next(i for i, (a, b) in enumerate(zip(found, expected)) if a != b)
        pytest.fail(f"the bytes differ, first at offset {first}")


class Export:
    """`content` is what it should hold. Each call makes a connection, unless it is given one."""

    seeds = itertools.count()

    def __init__(self, site, name, content):
        self.site, self.name, self.content = site, name, bytearray(content)
        self.size = len(content)
        self.uri = f"nbd+unix:///{name}?socket={site.nbd}"

    def connect(self):
        return Wire(self.site.nbd).go(self.name)

    def using(self, client):
        return contextlib.nullcontext(client) if client else self.connect()

    def write(self, offset, length, client=None):
        """Writes bytes that it has never written before."""
        data = noise(length, next(self.seeds))
        with self.using(client) as client:
            client.write(offset, data)
        self.content[offset : offset + length] = data

    def fill(self):
        for offset in range(0, self.size, 2 * MIB):
            self.write(offset, min(2 * MIB, self.size - offset))
        return self

    def scribble(self, count=20, client=None, seed=0):
        """Writes at any alignment, from a byte to more than a stripe."""
        dice = random.Random(seed)
        with self.using(client) as client:
            for _ in range(count):
                length = min(dice.randint(1, dice.choice((9, 9000, 400000))), self.size)
                self.write(dice.randint(0, self.size - length), length, client)

    def read(self, client=None):
        with self.using(client) as client:
            assert client.size == self.size
            return b"".join(client.read(offset, min(2 * MIB, self.size - offset))
                            for offset in range(0, self.size, 2 * MIB))

    def assert_intact(self, client=None):
        assert_same(self.read(client), self.content)

    @contextlib.contextmanager
    def in_use(self):
        """A client writes and checks for the length of the block, and must see no error."""
        stop, rounds, errors = threading.Event(), [], []

        def work(client):
            try:
                while not stop.wait(0.01):
                    self.scribble(3, client, seed=len(rounds))
                    offset = random.Random(len(rounds)).randrange(self.size - CHUNK)
                    assert_same(client.read(offset, CHUNK), self.content[offset : offset + CHUNK])
                    rounds.append(True)
            except BaseException as error:
                errors.append(error)

        def another_round():
            before = len(rounds)
            wait_until(lambda: errors or len(rounds) > before + 1, "the client")

        with self.connect() as client:
            thread = threading.Thread(target=work, args=(client,))
            thread.start()
            try:
                another_round()
                yield
                another_round()
            finally:
                stop.set()
                thread.join()
        if errors:
            raise errors[0]


class Served(Array):
    """A striped or exported array, and the daemon that serves it."""

    daemon = None

    def start(self):
        self.daemon = self.site.start_daemon()
        return self

    def stop(self):
        assert self.daemon.stop().status == OK, self.daemon.log

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        yield
        self.start()

    def reload(self, **keys):
        self.configure(**keys)
        self.site.ok("reload")

    def exports(self):
        return self.status()["exports"]

    def rebuild(self):
        """Sooner than the daemon would by itself, unless it is already at it."""
        self.run("rebuild", expect=None)
        self.wait_until_healthy()

    def wait_until_healthy(self):
        def healthy():
            status = self.site.ask(["status", self.name])["arrays"][0]
            return status["state"] == "healthy" and not status["job"]

        wait_until(healthy, "the array to be healthy")


class Volume(Served):
    """A striped array that is not yet created. `export` is there once it is."""

    def __init__(self, site, folder, name="v", data=3, parity=2, spares=0, size=MEMBER_BYTES,
                 **keys):
        self.site, self.name, self.folder, self.m = site, name, Path(folder), parity
        self.disks = [f"disk{n + 1}" for n in range(data + parity)]
        self.spares = [f"spare{n + 1}" for n in range(spares)]
        paths = {key: blank(self.folder / f"{name}.{key}", size)
                 for key in self.disks + self.spares}
        self.section = site.arrays[name] = {"layout": "striped", "parity": parity, **paths, **keys}
        site.write_config()

    def serve(self):
        self.start().run("create")
        return self.attach()

    def attach(self):
        """Takes the volume to be one that was never written."""
        self.export = Export(self.site, self.name, bytes(self.status()["size"]))
        return self

    def attach_sparse(self):
        """For a volume too large to remember: the export only makes connections."""
        return Export(self.site, self.name, b"")

    def unwell(self):
        return {name: state for name, state in super().unwell().items() if state != "spare"}

    def digests(self, *members):
        return super().digests(*members or self.disks + self.spares)

    def rot(self, member, *blocks):
        """Flips a byte in these 4 KiB blocks of the member's share."""
        start = self.data_offset(member)
        with open(self[member], "r+b") as file:
            for block in blocks:
                byte = os.pread(file.fileno(), 1, start + block * 4096 + 777)[0]
                os.pwrite(file.fileno(), bytes([byte ^ 0x55]), start + block * 4096 + 777)

    def assert_healthy(self):
        """A scrub checks every block and all parity, so the content is safe as well as right."""
        scrub = self.run("scrub")
        assert (scrub["damaged_blocks"], scrub["lost"]) == (0, [])
        status = self.status(expect=OK)
        assert (status["state"], status["tolerates"]) == ("healthy", self.m)
        self.export.assert_intact()


class Exported(Served):
    """An inplace array with `export = yes`. `export` holds its exports, by member."""

    def serve(self):
        self.export = {key: Export(self.site, f"{self.name}/{key}", self[key].read_bytes())
                       for key in self.data}
        self.start().run("create")
        return self

    def assert_intact(self):
        for export in self.export.values():
            export.assert_intact()

    def assert_readable_alone(self):
        for member, export in self.export.items():
            assert_same(self[member].read_bytes(), export.content)


@pytest.fixture
def new_volume(site):
    """Makes volumes at `site`, with their members on tmpfs."""
    with tempfile.TemporaryDirectory(prefix="gpuraid-", dir="/dev/shm") as folder:
        yield lambda *name, **shape: Volume(site, folder, *name, **shape)
        site.close()


@pytest.fixture
def empty(new_volume):
    """A 3+2 volume that is served, and was never written."""
    return new_volume().serve()


@pytest.fixture
def volume(empty):
    """The same, full."""
    empty.export.fill()
    return empty


@pytest.fixture
def unsynced(site, new_array):
    """An exported 3+2 array of unequal members, created and served."""
    array = new_array(sizes=(2 * MIB, MIB + 12345, MIB), export="yes")
    return Exported(site, sizes=(), parity=0, **array.section).serve()


@pytest.fixture
def exported(unsynced):
    unsynced.run("sync")
    return unsynced
