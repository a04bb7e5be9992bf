"""What the benchmarks share: running programs, a daemon to measure, and their options."""

import argparse
import ctypes
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence, Collection
from pathlib import Path
from typing import Any

MIB = 1 << 20
START_SECONDS = 60
CANNOT_RUN = 77  # the exit status of a benchmark for which the machine lacks something

Json = dict[str, Any]


class Failure(Exception):
    """A command failed, or its output is wrong."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*argv: str | Path, expect: int = 0) -> tuple[float, str]:
    """The seconds that a command took, and its output."""
    start = time.perf_counter()
    result = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    seconds = time.perf_counter() - start
    if result.returncode != expect:
        raise Failure(f"{' '.join(map(str, argv))} exited with {result.returncode}:\n"
                      f"{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return seconds, result.stdout


def sparse_file(path: Path, size: int) -> Path:
    path.touch()
    os.truncate(path, size)
    return path


def pattern(seed: str) -> list[str]:
    """fio's options for content that differs by seed and request, and is cheap to make.

    The length is odd, so no two blocks of one request are alike either.
    """
    noise = random.Random(seed).randbytes(501).hex()
    return ["--verify=pattern", f"--verify_pattern=%o0x{noise}", "--verify_state_save=0"]


class Server:
    """A program that runs for the length of a `with` block."""

    def __init__(self, argv: list[str | Path], log: Path, is_ready: Callable[[], bool],
                 own_session: bool = False):
        self.argv, self.log, self.is_ready, self.own_session = argv, log, is_ready, own_session
        self.peak_memory = 0  # known once it has ended

    def __enter__(self) -> None:
        with open(self.log, "wb") as file:
            self.process = subprocess.Popen(self.argv, stderr=file,
                                            start_new_session=self.own_session)
        deadline = time.monotonic() + START_SECONDS
        try:
            while not self.is_ready():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(
                        f"{self.argv[0]} did not start:\n{self.log.read_text(errors='replace')}")
                time.sleep(0.02)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # ru_maxrss is VmHWM, but is also there on kernels whose /proc lacks that line.
        os.kill(self.process.pid, signal.SIGTERM)
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        self.peak_memory = usage.ru_maxrss * 1024
        if kind and (log := self.log.read_text(errors="replace")):
            say(log[-2000:])

    def cpu_seconds(self, main_thread: bool = False) -> float:
        """So far, over all its threads or of the first alone."""
        pid = self.process.pid
        if not main_thread:
            clock = ctypes.c_int()
            ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
            return time.clock_gettime(clock.value)
        fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Daemon(Server):
    """gpuraidd with one array, named bench, and default settings but for those given."""

    def __init__(self, program: str, folder: Path, settings: Json, array: Json):
        self.program, self.config = Path(program), folder / "gpuraid.conf"
        self.nbd = folder / "nbd.sock"
        sections = {"daemon": {"socket": folder / "control.sock", "nbd": self.nbd, **settings},
                    "array bench": array}
        self.config.write_text("".join(
            f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items() if value)
            for title, keys in sections.items()))
        super().__init__([self.program.with_name("gpuraidd"), "-c", self.config],
                         folder / "gpuraidd.log",
                         lambda: b"gpuraidd: ready" in self.log.read_bytes())

    def command(self, *words: str, expect: int = 0) -> tuple[float, Json]:
        """The seconds that it took, and its reply."""
        seconds, output = run(self.program, "-c", self.config, "--json", *words, expect=expect)
        return seconds, json.loads(output)

    def ask(self, *words: str, expect: int = 0) -> Json:
        return self.command(*words, expect=expect)[1]

    def list_disk(self, path: Path) -> None:
        """The file's name is its key."""
        self.config.write_text(f"{self.config.read_text()}{path.name} = {path}\n")
        self.ask("reload")

    def engines(self) -> list[Json]:
        """Each with its share of the work so far."""
        engines = self.ask("stats")["engines"]
        for engine in engines:
            if engine["state"] != "ok":
                raise Failure(f"engine {engine['name']} was dropped: {engine['cause']}")
        work = max(sum(engine["bytes"] for engine in engines), 1)
        return [{**engine, "share": engine["bytes"] / work} for engine in engines]


class Volume(Daemon):
    """A daemon whose array is striped."""

    def __init__(self, program: str, folder: Path, settings: Json, parity: int,
                 disks: Sequence[Path | str]):
        super().__init__(program, folder, {"state_dir": folder / "state", **settings}, {
            "layout": "striped", "parity": parity,
            **{f"disk{number}": path for number, path in enumerate(disks, 1)}})
        self.last_engines: list[Json] = []  # known once it has ended well

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if not kind:
                self.last_engines = self.engines()
        finally:
            super().__exit__(kind, *exception)

    def members(self) -> list[Json]:
        """Their counters. Figures would mean little if one had gone wrong."""
        members: list[Json] = self.ask("stats")["arrays"][0]["members"]
        for member in members:
            if member["errors"] or member["timeouts"] or member["damaged_blocks"]:
                raise Failure(f"{member['name']} has had errors, timeouts or damage")
        return members


def describe_machine(folder: Path) -> Json:
    return {"cores": len(os.sched_getaffinity(0)),
            "filesystem": run("stat", "--file-system", "--format=%T", folder)[1].strip()}


def print_heading(report: Json) -> None:
    say(f"\n{report['data']}+{report['parity']}, {report['data_bytes'] / (1 << 30):.2f} GiB of "
        f"data on {report['filesystem']}, {report['cores']} cores")
    for engine in report["engines"]:
        say(f"engine {engine['name']} ({engine['kind']}): {engine['share']:.1%} of the work")


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+)([MG])", text.upper())
    if not found:
        raise argparse.ArgumentTypeError("give a size such as 512M or 16G")
    return int(found[1]) << (20 if found[2] == "M" else 30)


def parse_geometry(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)\+(\d+)", text)
    if not found or not (2 <= int(found[1]) <= 128 and 1 <= int(found[2]) <= 16):
        raise argparse.ArgumentTypeError("give 2 to 128 data and 1 to 16 parity members, as in 8+2")
    return int(found[1]), int(found[2])


def parse_program(text: str) -> str:
    found = shutil.which(text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text} is not a program that can be run")
    return os.path.abspath(found)


def list_parser(names: Collection[str]) -> Callable[[str], list[str]]:
    """For some of the names, with commas between. They keep the order that they have here."""
    def parse(text: str) -> list[str]:
        if not set(text.split(",")) <= set(names):
            raise argparse.ArgumentTypeError(f"give some of {','.join(names)}")
        return [name for name in names if name in text.split(",")]

    return parse


def new_parser(description: str) -> argparse.ArgumentParser:
    """With the options that every benchmark has."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--gpuraid", type=parse_program, help="the command; gpuraidd must be beside it",
        default=str(Path(__file__).resolve().parents[1] / "build" / "gpuraid"))
    add("--folder", type=Path, default="/dev/shm", help="where the images go")
    add("--geometry", type=parse_geometry, default="8+2", help="data+parity")
    add("--engine", help="gpuraid's engine setting, if not its default")
    return parser


def require_room(parser: argparse.ArgumentParser, folder: Path, needed: int) -> None:
    if not folder.is_dir() or shutil.disk_usage(folder).free < needed:
        parser.error(f"{folder} must be a folder with {needed // MIB} MiB free")


def publish(benchmark: Callable[[Path], Json], print_table: Callable[[Json], None],
            parent: Path) -> int:
    """Runs a benchmark in a folder of its own, prints its report, and gives the exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpuraid-", dir=parent) as folder:
            report = benchmark(Path(folder).resolve())
    except (Failure, OSError) as failure:
        say(f"{sys.argv[0]}: {failure}")
        return 1
    except KeyboardInterrupt:
        say(f"{sys.argv[0]}: interrupted")
        return 1
    print_table(report)
    print(json.dumps(report))
    return 0
