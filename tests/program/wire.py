"""An NBD client on a bare socket, which can also send what libnbd would refuse to."""

import socket
import struct

from harness import PATIENCE

EXPORT_NAME, ABORT, LIST, STARTTLS, INFO, GO, STRUCTURED, LIST_META, SET_META = (
    1, 2, 3, 5, 6, 7, 8, 9, 10)
ACK, SERVER, REP_INFO, META_CONTEXT = 1, 2, 3, 4
UNSUPPORTED, INVALID, TLS_REQUIRED, UNKNOWN, TOO_BIG = (0x80000000 + n for n in (1, 3, 5, 6, 9))
READ, WRITE, DISC, FLUSH, TRIM, CACHE, WRITE_ZEROES, BLOCK_STATUS = range(8)
FUA, NO_HOLE, DF, REQ_ONE, FAST_ZERO = (1 << n for n in range(5))
EIO, EINVAL, ENOSPC, ENOTSUP = 5, 22, 28, 95


def string(text):
    return struct.pack(">I", len(text.encode())) + text.encode()


def request(command, offset=0, length=0, flags=0, cookie=1):
    return struct.pack(">IHHQQI", 0x25609513, flags, command, cookie, offset, length)


class Wire:
    """One connection. It begins in the handshake, after the client's flags."""

    def __init__(self, path, flags=3):
        """`path` may also be a socket that is connected."""
        if isinstance(path, socket.socket):
            self.socket = path
        else:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(str(path))
        self.socket.settimeout(PATIENCE)
        self.stream = self.socket.makefile("rb")
        self.send = self.socket.sendall
        self.size = None
        assert self.take(18) == b"NBDMAGICIHAVEOPT\0\3"
        self.send(struct.pack(">I", flags))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.stream.close()
        self.socket.close()

    def take(self, length):
        data = self.stream.read(length)
        if len(data) < length:
            raise ConnectionResetError("the server closed the connection")
        return data

    def unpack(self, layout):
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def is_closed(self):
        """Waits for the server's next move, and says whether that was to hang up."""
        try:
            return self.stream.read(1) == b""
        except ConnectionResetError:
            return True

    def send_option(self, number, data=b"", length=None):
        self.send(b"IHAVEOPT" + struct.pack(">II", number, length or len(data)) + data)

    def option(self, number, data=b"", length=None):
        """The replies, as (type, data), up to the one that ends the option."""
        self.send_option(number, data, length)
        replies = []
        while not replies or replies[-1][0] in (SERVER, REP_INFO, META_CONTEXT):
            magic, answered, kind, size = self.unpack(">QIII")
            assert (magic, answered) == (0x3E889045565A9, number)
            replies.append((kind, self.take(size)))
        return replies

    def go(self, name):
        replies = self.option(GO, string(name) + b"\0\0")
        assert replies[-1][0] == ACK, replies
        self.size = next(struct.unpack(">HQH", data)[1] for _, data in replies
                         if data[:2] == b"\0\0")
        return self

    def reply(self):
        """The head of a simple reply: its error and cookie."""
        magic, error, cookie = self.unpack(">IIQ")
        assert magic == 0x67446698
        return error, cookie

    def command(self, command, offset=0, length=0, flags=0, data=b""):
        """Returns the error. After a good read, its data is still to be taken."""
        self.send(request(command, offset, length, flags) + data)
        return self.reply()[0]

    def read(self, offset, length):
        assert self.command(READ, offset, length) == 0
        return self.take(length)

    def write(self, offset, data):
        assert self.command(WRITE, offset, len(data), data=data) == 0
