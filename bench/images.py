"""Random data members for the benchmarks of whole jobs, and an array over them."""

import contextlib
import hashlib
import os
import random
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

from common import MIB, Daemon, Failure, Json

PIECE = 16 * MIB

Times = dict[str, float]


def fill_piece(path: Path, offset: int, length: int) -> None:
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(random.Random(f"{path.parent.name} {offset}").randbytes(length))


def write_new_file(path: Path, size: int, reserve: bool) -> None:
    piece = memoryview(random.randbytes(MIB))
    with open(path, "xb") as file:
        if reserve:
            os.posix_fallocate(file.fileno(), 0, size)
        for offset in range(0, size, MIB):
            file.write(piece[: size - offset])


def read_piece(path: Path, offset: int, length: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def hash_piece(path: Path, offset: int, length: int) -> bytes:
    return hashlib.sha256(read_piece(path, offset, length)).digest()


def same_piece(ours: Path, start: int, theirs: Path, offset: int, length: int) -> bool:
    piece = read_piece(ours, start + offset, length)
    return len(piece) == length and piece == read_piece(theirs, offset, length)


class Images:
    """The data members, each alone in a folder, since a folder is SnapRAID's disk."""

    def __init__(self, workers: Executor, folder: Path, data: int, parity: int, size: int):
        self.workers, self.folder, self.parity, self.size = workers, folder, parity, size
        self.paths = [folder / f"d{number}" / "image" for number in range(1, data + 1)]
        self.victims = self.paths[: min(2, parity)]
        self.pieces = [(offset, min(PIECE, size - offset)) for offset in range(0, size, PIECE)]
        for path in self.paths:
            path.parent.mkdir(parents=True)
            path.touch()
            os.truncate(path, size)
        fills = [workers.submit(fill_piece, path, *piece)
                 for piece in self.pieces for path in self.paths]
        for fill in fills:
            fill.result()
        self.original = self.hash_victims()

    def hash_victims(self) -> list[bytes]:
        hashes = [self.workers.submit(hash_piece, path, *piece)
                  for path in self.victims for piece in self.pieces]
        return [each.result() for each in hashes]

    @contextlib.contextmanager
    def losing_members(self, rescuer: str) -> Iterator[None]:
        """Deletes the victims, and checks afterwards that they are back."""
        for path in self.victims:
            path.unlink()
        yield
        whole = all(path.exists() and path.stat().st_size == self.size for path in self.victims)
        if not whole or self.hash_victims() != self.original:
            raise Failure(f"the members that {rescuer} rebuilt differ from the originals")

    def time_bare_parity(self, reserve: bool) -> float:
        """A process for each parity file fills it from its cache, and does nothing else."""
        paths = [self.folder / f"bare{number}" for number in range(self.parity)]
        start = time.perf_counter()
        for write in [self.workers.submit(write_new_file, path, self.size, reserve)
                      for path in paths]:
            write.result()
        seconds = time.perf_counter() - start
        for path in paths:
            path.unlink()
        return seconds

    def compare_parity(self, ours: Path, start: int, theirs: Path) -> None:
        checks = [self.workers.submit(same_piece, ours, start, theirs, *piece)
                  for piece in self.pieces]
        if not all(check.result() for check in checks):
            raise Failure(f"the parity in {ours} differs from that in {theirs}")


class Gpuraid(Daemon):
    """A daemon whose array protects the images."""

    def __init__(self, program: str, images: Images, engine: str | None, **settings: str):
        self.images = images
        self.status: Json = {}  # as the last sync left the array
        self.parity = [images.folder / f"parity{n}" for n in range(1, images.parity + 1)]
        super().__init__(program, images.folder, {"engine": engine, **settings}, {
            "layout": "inplace",
            **{f"data{number}": path for number, path in enumerate(images.paths, 1)},
            **{path.name: path for path in self.parity}})

    def time(self, job: str, least_read: int = 0) -> float:
        seconds, reply = self.command(job, "bench")
        if reply["read_bytes"] < least_read:
            raise Failure(f"{job} read less than the {least_read} bytes that it must: {reply}")
        if job == "sync":
            self.status = self.ask("status", "bench")["arrays"][0]
        return seconds

    def measure(self) -> Times:
        data = self.images.size * len(self.images.paths)
        times = {"create": self.time("create")}
        times["sync"] = times["create"] + self.time("sync", data)
        times["scrub"] = self.time("scrub", data + self.images.size * self.images.parity)
        with self.images.losing_members("gpuraid"):
            times["rebuild"] = self.time("rebuild", data)
        return times

    def compare_parity(self, others: list[Path]) -> None:
        starts = {member["name"]: member["data_offset"] for member in self.status["members"]}
        for ours, theirs in zip(self.parity, others, strict=True):
            self.images.compare_parity(ours, starts[ours.name], theirs)

    def forget(self) -> None:
        self.ask("destroy", "bench", "--uuid", self.status["uuid"])
        for path in self.parity:
            path.unlink(missing_ok=True)
