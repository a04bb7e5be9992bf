"""An NBD client that knows what it wrote, for patterns of requests that fio cannot make."""

import random
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

from common import MIB, Failure

BLOCK = 4096
PATIENCE = 600  # seconds, for one reply
NOISE = random.Random(0).randbytes(BLOCK - 16)

# From the protocol.
GREETING = b"NBDMAGICIHAVEOPT"
FIXED_NEWSTYLE, NO_ZEROES = 1, 2
EXPORT_NAME = 1
REQUEST_MAGIC = 0x25609513
READ, WRITE, DISCONNECT = 0, 1, 2


def content(offset: int, length: int, version: int = 0) -> bytes:
    """Each block names its place and its version."""
    return b"".join(struct.pack(">QQ", at, version) + NOISE
                    for at in range(offset, offset + length, BLOCK))


class Client:
    """A connection to the export named bench, for the length of a `with` block."""

    def __init__(self, path: Path):
        self.path = path

    def __enter__(self) -> "Client":
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(self.path))
        self.replies = self.socket.makefile("rb")
        if not self.receive(len(GREETING) + 2).startswith(GREETING):
            raise Failure(f"{self.path} is not an NBD server")
        self.socket.sendall(struct.pack(">I8sII5s", FIXED_NEWSTYLE | NO_ZEROES, b"IHAVEOPT",
                                        EXPORT_NAME, 5, b"bench"))
        self.size: int = struct.unpack(">QH", self.receive(10))[0]
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        with self.socket, self.replies:
            if not kind:
                self.send(DISCONNECT, 0, 0)

    def receive(self, length: int) -> bytes:
        data = self.replies.read(length)
        if len(data) < length:
            raise Failure("gpuraid closed the connection")
        return data

    def send(self, command: int, offset: int, length: int, data: bytes = b"") -> None:
        """The offset is also the request's cookie."""
        self.socket.sendall(
            struct.pack(">IHHQQI", REQUEST_MAGIC, 0, command, offset, offset, length) + data)

    def await_reply(self) -> None:
        _, error, offset = struct.unpack(">IIQ", self.receive(16))
        if error:
            raise Failure(f"the request at {offset} got error {error}")

    def read(self, offset: int, length: int) -> bytes:
        self.send(READ, offset, length)
        self.await_reply()
        return self.receive(length)

    def write(self, offsets: Iterable[int], length: int = BLOCK, version: int = 0,
              depth: int = 1) -> None:
        waiting = 0
        for offset in offsets:
            self.send(WRITE, offset, length, content(offset, length, version))
            waiting += 1
            if waiting == depth:
                self.await_reply()
                waiting -= 1
        for _ in range(waiting):
            self.await_reply()

    def fill(self, size: int) -> None:
        self.write(range(0, size, MIB), MIB, depth=8)

    def check(self, offsets: Iterable[int], length: int = BLOCK, version: int = 0) -> None:
        """Reads at depth 1."""
        for offset in offsets:
            if self.read(offset, length) != content(offset, length, version):
                raise Failure(f"gpuraid does not give back what was written at {offset}")
