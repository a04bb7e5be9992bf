"""NBD servers that stand for disks on other hosts, and the network between."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from disks import command, command_or_skip
from harness import PATIENCE, wait_until

PLAIN = ["file", "{image}"]
# Writes stay in a cache until they are flushed, so a kill loses them.
CACHED = ["--filter=cache", *PLAIN, "cache=writeback"]


class Server:
    """`plugin` is the end of nbdkit's command line."""

    def __init__(self, image, program="nbdkit", plugin=CACHED, address=None, wrapper=()):
        self.image, self.program, self.plugin = Path(image), program, plugin
        self.address, self.wrapper = address, wrapper
        self.socket, self.pidfile = (Path(f"{image}.{end}") for end in ("sock", "pid"))
        self.uri = f"nbd://{address}" if address else f"nbd+unix:///?socket={self.socket}"
        self.process = None

    def argv(self):
        if self.program == "qemu-nbd":
            where = ["-b", self.address] if self.address else ["-k", self.socket]
            return ["qemu-nbd", *where, "--persistent", "--shared=0", "-f", "raw",
                    f"--pid-file={self.pidfile}", self.image]
        where = ["-i", self.address] if self.address else ["-U", self.socket]
        # With more threads, nbdkit 1.32 can abort when its client goes. qemu-nbd reorders replies.
        return ["nbdkit", "-f", "--log=null", "-t1", *where, "-P", self.pidfile,
                *(word.format(image=self.image) for word in self.plugin)]

    def start(self):
        if not shutil.which(self.program):
            pytest.skip(f"{self.program} is not installed")
        for path in self.socket, self.pidfile:
            path.unlink(missing_ok=True)
        self.process = subprocess.Popen([*self.wrapper, *self.argv()], stdin=subprocess.DEVNULL,
                                        stderr=subprocess.DEVNULL,
                                        env={**os.environ, "TMPDIR": str(self.image.parent)})
        wait_until(lambda: self.pidfile.exists() or self.process.poll() is not None, self.program)
        assert self.process.poll() is None, self.argv()
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait(PATIENCE)
        self.process = None

    @contextlib.contextmanager
    def killed(self):
        self.kill()
        yield
        self.start()

    @contextlib.contextmanager
    def hung(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)


class Network:
    """Two namespaces, `host` and `shelves`, with a cable of its own for each server."""

    numbers = itertools.count()

    def __init__(self, stack):
        if os.geteuid() != 0 or not shutil.which("ip"):
            pytest.skip("network namespaces need root and ip")
        stem = f"gpuraid-{os.getpid()}-{next(self.numbers)}"
        self.names = [f"{stem}-host", f"{stem}-shelves"]
        for name in self.names:
            command_or_skip("ip", "netns", "add", name)
            stack.callback(command, "ip", "netns", "delete", name)
            command("ip", "-n", name, "link", "set", "lo", "up")
        self.host, self.shelves = (["ip", "netns", "exec", name] for name in self.names)

    def cable(self, number):
        """Returns the address at the shelves' end."""
        command_or_skip("ip", "-n", self.names[0], "link", "add", f"cable{number}", "type", "veth",
                        "peer", "name", f"cable{number}", "netns", self.names[1])
        for end, name in enumerate(self.names, 1):
            command("ip", "-n", name, "address", "add", f"10.77.{number}.{end}/24", "dev",
                    f"cable{number}")
            command("ip", "-n", name, "link", "set", f"cable{number}", "up")
        return f"10.77.{number}.2"

    @contextlib.contextmanager
    def cut(self, number):
        command("ip", "-n", self.names[1], "link", "set", f"cable{number}", "down")
        yield
        command("ip", "-n", self.names[1], "link", "set", f"cable{number}", "up")


@pytest.fixture
def shelve(site):
    """Puts members of an array behind servers, and returns those. With `network`, over TCP."""
    with contextlib.ExitStack() as stack:
        def shelve(array, members, network=None, programs=("nbdkit",), **options):
            servers = {}
            for number, member in enumerate(members):
                if network:
                    options |= {"address": network.cable(number), "wrapper": network.shelves}
                server = Server(array[member], programs[number % len(programs)], **options)
                stack.callback(server.kill)
                servers[member] = server.start()
            array.configure(**{member: server.uri for member, server in servers.items()})
            return servers

        shelve.network = lambda: Network(stack)
        yield shelve
        site.close()
