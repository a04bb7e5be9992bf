"""One array under test: its commands, and the things that befall its members."""

import contextlib
import mmap
import os
import random
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import FAILED, KIB, MIB, OK, Site, digests, patch, wait_until

BLOCK = 64 * KIB


def noise(length, seed="noise"):
    return random.Random(seed).randbytes(length)


def times(path):
    info = os.stat(path)
    return info.st_mtime_ns, info.st_ctime_ns


def rot(path, offset):
    """Flips a byte as a disk would: no timestamp moves. Doing it again undoes it.

    On tmpfs, a page that is mapped by a read can then be written with no further fault.
    """
    before = times(path)
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[offset] ^= 0x55
    if times(path) != before:
        pytest.skip("this kernel moves a file's timestamps on every write through a mapping")


def make_ext4(path, size):
    Path(path).write_bytes(b"")
    os.truncate(path, size)
    subprocess.run(["/sbin/mkfs.ext4", "-qF", "-O", "^has_journal", path], check=True)
    return path


def swap(one, other):
    aside = one.with_name("aside")
    one.rename(aside)
    other.rename(one)
    aside.rename(other)


def lost_blocks(report):
    """The "lost" list of a job or a status, as a set of (member, block)."""
    return {
        (span["member"], block)
        for span in report["lost"]
        for block in range(span["offset"] // BLOCK, -(-(span["offset"] + span["length"]) // BLOCK))
    }


def counted(report, kind):
    """A job's changed, damaged, unknown or repaired blocks, by member."""
    key = f"{kind}_blocks"
    return {member["name"]: member[key] for member in report["members"] if member[key]}


def record_events(site, word="$1"):
    """Sets a hook, and returns a function that lists the events so far, each as `word`."""
    hook, events = site.folder / "hook", site.folder / "events"
    hook.write_text(f'#!/bin/sh\necho "{word}" >>{events}\n')
    events.touch()
    hook.chmod(0o755)
    site.write_config(on_event=hook)
    return lambda: events.read_text().split()


class Array:
    """Indexing it by a member's name gives that member's path."""

    def __init__(self, site, name="a", **shape):
        self.site, self.name = site, name
        self.section = site.add_array(name, **shape)
        self.data = [key for key in self.section if key.startswith("data")]
        self.parity = [key for key in self.section if key.startswith("parity")]

    def __getitem__(self, member):
        return self.section[member]

    def configure(self, **keys):
        """Sets keys of its section. None removes one."""
        self.section.update(keys)
        for key in [key for key, value in keys.items() if value is None]:
            del self.section[key]
        self.site.write_config()

    def swap_out(self, **keys):
        """Gives members other paths, as if their disks had gone. No daemon may be serving them."""
        self.site.forget_paths()
        self.configure(**keys)

    def run(self, command, *words, expect=OK):
        return self.site.run(command, self.name, *words, expect=expect)

    def protect(self):
        self.run("create")
        self.run("sync")
        return self

    def status(self, expect=None):
        return self.run("status", expect=expect)["arrays"][0]

    def unwell(self):
        """The states of the members that are not ok."""
        return {m["name"]: m["state"] for m in self.status()["members"] if m["state"] != "ok"}

    def data_offset(self, member):
        return next(m["data_offset"] for m in self.status()["members"] if m["name"] == member)

    def parity_bytes(self):
        """Each parity member's parity, as far as the longest data member goes."""
        members = self.status()["members"]
        length = max(m["size"] for m in members if m["role"] == "data")
        return [self[m["name"]].read_bytes()[m["data_offset"]:][:length]
                for m in members if m["role"] == "parity"]

    def digests(self, *members):
        """Hashes by path of these members (default: every member and meta file)."""
        members = members or [key for key in self.section if re.match("data|parity|meta", key)]
        return digests(self[member] for member in members)

    def edit(self, member, *blocks, seed="edit"):
        for block in blocks:
            patch(self[member], block * BLOCK + 100, noise(1000, f"{seed} {member} {block}"))

    def edit_unseen(self, member, *blocks):
        """Edits, and puts mtime back as some programs do. Only ctime shows it."""
        before = os.stat(self[member])
        self.edit(member, *blocks)
        os.utime(self[member], ns=(before.st_atime_ns, before.st_mtime_ns))

    def rot(self, member, *blocks):
        start = self.data_offset(member) if member in self.parity else 0
        for block in blocks:
            rot(self[member], start + block * BLOCK + 777)

    def lose(self, *members):
        for member in members:
            self[member].unlink()

    @contextlib.contextmanager
    def without(self, *members):
        """Takes members away for a while."""
        for member in members:
            self[member].rename(f"{self[member]}.away")
        yield
        for member in members:
            Path(f"{self[member]}.away").rename(self[member])

    @contextlib.contextmanager
    def preserving(self, *members):
        """Asserts that these members (default: all) end with the bytes that they began with."""
        before = self.digests(*members)
        yield
        assert self.digests(*members) == before

    def refuses(self, command, *words, saying, expect=FAILED):
        """Asserts a refusal that changes no byte, and whose text matches every pattern."""
        with self.preserving():
            reply = self.run(command, *words, expect=expect).json
        text = f"{reply['error']}\n{reply.get('advice') or ''}"
        for pattern in saying:
            assert re.search(pattern, text), f"{pattern!r} is not in: {text}"
        return text

    def assert_healthy(self):
        scrub = self.run("scrub")
        assert (scrub["damaged_blocks"], scrub["lost"]) == (0, [])
        status = self.status(expect=OK)
        assert (status["state"], status["tolerates"]) == ("healthy", len(self.parity))
        assert {member["state"] for member in status["members"]} == {"ok"}

    def assert_survives(self, *members):
        """The proof that parity is right: deletes members, and gets the same data back."""
        with self.preserving(*self.data):
            self.lose(*members)
            assert self.run("rebuild")["lost"] == []

    def job(self):
        """The daemon's running job, or None."""
        return self.site.ask(["status", self.name])["arrays"][0]["job"]

    def wait_for_progress(self, fraction):
        """Waits until the daemon's job, which a rate limit holds back, has got that far."""
        def reached():
            job = self.job()
            assert job, "the job ended before it could be interrupted"
            return job["total_bytes"] and job["done_bytes"] >= fraction * job["total_bytes"]

        wait_until(reached, f"{fraction:.0%} of the job")

    def wait_for_job(self):
        wait_until(lambda: self.job() is None, "the job's end")


@pytest.fixture
def new_array(site):
    """Makes arrays that are not yet created, at `site`. Their members are on tmpfs, for rot()."""
    with tempfile.TemporaryDirectory(prefix="gpuraid-", dir="/dev/shm") as folder:
        memory = Site(folder)

        def make(name="a", sizes=(MIB, MIB, MIB), parity=2, **keys):
            # Such small members are all ends. Their copies would hide a fault in the parity.
            if sizes and "export" not in keys:
                keys.setdefault("copy_ends", "no")
            section = memory.add_array(name, sizes, parity, **keys)
            return Array(site, name, sizes=(), parity=0, **section)

        yield make
        site.close()


@pytest.fixture
def array(new_array):
    """A healthy 3+2 array, of 16 blocks a member."""
    return new_array().protect()
