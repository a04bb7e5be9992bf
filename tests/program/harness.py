"""Drives the built programs as a user would, inside one temporary folder.

GPURAID_BUILD names the build folder (default: build), GPURAID_TEST_ENGINE the
`engine` setting (default: cpu), and GPURAID_TEST_SHARDS `shards` (default: unset).
"""

import ctypes
import functools
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("GPURAID_BUILD", "build")
ENGINE = os.environ.get("GPURAID_TEST_ENGINE", "cpu")

KIB = 1 << 10
MIB = 1 << 20

OK, FAILED, USAGE, DEGRADED, LOST, UNSYNCED = range(6)

# Only a bound on a hang: no test passes or fails by being fast.
PATIENCE = 60

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error: ")


# Tests hash every member around most commands, and SHA-256 would be a quarter of their time.
XXH3 = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.c_size_t)(
    ("XXH3_64bits", ctypes.CDLL("libxxhash.so.0")))


def digest(path):
    content = Path(path).read_bytes()
    return len(content), XXH3(content, len(content))


@functools.lru_cache(maxsize=16)
def image_bytes(seed, size):
    """Most tests make the same few images."""
    return random.Random(seed).randbytes(size)


def digests(paths):
    """Hashes by path; None for a file that is absent."""
    return {path: digest(path) if Path(path).exists() else None for path in paths}


def unprotected(path):
    """Clears a device's read-only flag behind gpuraid's back: a rescue system has none."""
    if Path(path).is_block_device():
        subprocess.run(["/sbin/blockdev", "--setrw", path], check=True)
    return path


def patch(path, offset, data):
    """Overwrites bytes in place, as a user's edit would."""
    with open(unprotected(path), "r+b") as file:
        file.seek(offset)
        file.write(data)


def wait_until(condition, what):
    """Polls until `condition()` is true, and returns its value.

    Many a condition starts a program, so a long wait asks less often.
    """
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, f"gave up waiting for {what}"
        time.sleep(min(0.01 + waited / 16, 0.1))
    return value


def is_sanitized():
    return re.search(rb"__[at]san_init", (BUILD / "gpuraidd").read_bytes())


def assert_no_sanitizer_report(text):
    assert not SANITIZER_REPORT.search(text), text


@dataclass
class Result:
    """A finished command. Indexing it indexes its JSON."""

    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def __getitem__(self, key):
        return self.json[key]


class Process:
    """A program that runs beside the test, with its output in files."""

    def __init__(self, argv, stem, env):
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with open(self.out, "wb") as out, open(self.err, "wb") as err:
            self.popen = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env, cwd=stem.parent
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        """Its standard error so far."""
        return self.err.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self):
        status = self.popen.wait(PATIENCE)
        assert_no_sanitizer_report(self.log)
        return Result(status, self.out.read_text(errors="replace"), self.log)

    def stop(self):
        """Sends SIGTERM, and returns the Result."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()


class Site:
    """A folder with images, one configuration file and one control socket."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.config = self.folder / "gpuraid.conf"
        self.socket = self.folder / "control.sock"
        self.nbd = self.folder / "nbd.sock"
        self.settings = {"nbd": self.nbd, "engine": ENGINE, "memory": "96M"}
        if "GPURAID_TEST_SHARDS" in os.environ:
            self.settings["shards"] = os.environ["GPURAID_TEST_SHARDS"]
        self.arrays = {}
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("NOTIFY_SOCKET", "WATCHDOG_", "JOURNAL_STREAM"))
        }
        self.env["LSAN_OPTIONS"] = f"suppressions={ROOT}/tests/leaks.supp:print_suppressions=0"
        self.env.setdefault("POCL_CACHE_DIR", str(BUILD / "pocl-cache"))
        self.state = self.folder / "state"
        self.env["STATE_DIRECTORY"] = str(self.state)
        self.processes = []
        self.daemons = []
        (self.folder / "logs").mkdir()

    def image(self, name, size, seed=None):
        """Makes a file of random bytes, which depend on `seed` (default: the name)."""
        path = self.folder / name
        path.write_bytes(image_bytes(name if seed is None else seed, size))
        return path

    def add_array(self, name="a", sizes=(MIB, MIB, MIB), parity=2, **keys):
        """Makes data images, names parity files, and writes the configuration.

        Returns the section, a dict such as {"layout": ..., "data1": Path, "parity1": Path}.
        After changing it, or `settings`, call write_config().
        """
        section = {"layout": "inplace"}
        for number, size in enumerate(sizes, 1):
            section[f"data{number}"] = self.image(f"{name}.data{number}", size)
        for number in range(1, parity + 1):
            section[f"parity{number}"] = self.folder / f"{name}.parity{number}"
        self.arrays[name] = section = {**section, **keys}
        self.write_config()
        return section

    def forget_paths(self):
        """Keeps a member whose key is changed from staying on the disk that it was last seen on."""
        for seen in self.state.glob("*/seen"):
            shutil.rmtree(seen)

    def write_config(self, **settings):
        """Writes `settings` and `arrays`. The socket is always this site's own."""
        self.settings.update(settings)
        sections = {"daemon": {**self.settings, "socket": self.socket}}
        sections.update({f"array {name}": keys for name, keys in self.arrays.items()})
        lines = []
        for title, keys in sections.items():
            lines += [f"[{title}]", *(f"{key} = {value}" for key, value in keys.items()), ""]
        self.config.write_bytes(os.fsencode("\n".join(lines)))

    def spawn(self, program, *words, env=None, wrapper=()):
        """Starts gpuraid or gpuraidd on this site's configuration, and does not wait."""
        argv = [*wrapper, BUILD / program, "-c", self.config, *words]
        stem = self.folder / "logs" / f"{len(self.processes)}-{program}"
        process = Process([str(word) for word in argv], stem, {**self.env, **(env or {})})
        self.processes.append(process)
        return process

    def text(self, *words, expect=None, **options):
        """Runs gpuraid to its end. With `expect`, asserts that exit status."""
        result = self.spawn("gpuraid", *words, **options).wait()
        assert result.status >= 0 and expect in (None, result.status), (words, result)
        return result

    def run(self, *words, **options):
        """As text(), with --json."""
        return self.text("--json", *words, **options)

    def ok(self, *words, **options):
        """As run(), for a command that must exit with 0."""
        return self.run(*words, expect=OK, **options)

    def status(self, array="a"):
        """One array's object from `status`."""
        return self.run("status", array)["arrays"][0]

    def start_daemon(self, **options):
        """Starts gpuraidd, and returns its Process once it answers."""
        daemon = self.spawn("gpuraidd", **options)

        def ready():
            assert daemon.running, daemon.log
            return "gpuraidd: ready" in daemon.log

        wait_until(ready, "the daemon")
        self.daemons.append(daemon)
        return daemon

    def connect(self):
        client = socket.socket(socket.AF_UNIX)
        client.connect(str(self.socket))
        client.settimeout(PATIENCE)
        return client

    def ask(self, request):
        """Sends one request to the socket: a line, a list of words, or raw bytes."""
        if isinstance(request, list):
            request = json.dumps(request)
        if isinstance(request, str):
            request = request.encode() + b"\n"
        with self.connect() as client, client.makefile("rb") as replies:
            client.sendall(request)
            return json.loads(replies.readline())

    def close(self):
        """Ends what still runs. A daemon must stop cleanly, and no sanitizer may have spoken."""
        try:
            for daemon in self.daemons:
                if daemon.popen.returncode is None:
                    assert daemon.stop().status == 0, daemon.log
        finally:
            for process in self.processes:
                process.popen.kill()
            for process in self.processes:
                process.wait()
