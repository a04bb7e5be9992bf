"""A Wire over TCP that can start TLS. Python's ssl module has no pre-shared keys before 3.13."""

import ctypes
import socket
import struct

from harness import PATIENCE
from wire import ACK, STARTTLS, Wire

GNUTLS = ctypes.CDLL("libgnutls.so.30")
GNUTLS.gnutls_record_send.restype = GNUTLS.gnutls_record_recv.restype = ctypes.c_ssize_t
CLIENT, CREDENTIALS_PSK, UPDATE_PEER_KEY_TOO, AGAIN = 2, 4, 1, -28


class Datum(ctypes.Structure):
    _fields_ = [("data", ctypes.c_char_p), ("size", ctypes.c_uint)]


class Refused(Exception):
    """The TLS handshake failed. The arguments are GnuTLS's error, and the alert that came."""


class Session:
    """The client's side of TLS, on a blocking socket. It stands in for a Wire's stream."""

    def __init__(self, connection, identity, key, priorities):
        self.handle, self.credentials = ctypes.c_void_p(), ctypes.c_void_p()
        GNUTLS.gnutls_init(ctypes.byref(self.handle), CLIENT)
        GNUTLS.gnutls_psk_allocate_client_credentials(ctypes.byref(self.credentials))
        both = (ctypes.byref(Datum(each, len(each))) for each in (identity, key))
        GNUTLS.gnutls_psk_set_client_credentials2(self.credentials, *both, 0)
        GNUTLS.gnutls_credentials_set(self.handle, CREDENTIALS_PSK, self.credentials)
        assert not GNUTLS.gnutls_priority_set_direct(self.handle, priorities.encode(), None)
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", PATIENCE, 0))
        GNUTLS.gnutls_transport_set_int2(self.handle, connection.fileno(), connection.fileno())
        GNUTLS.gnutls_record_set_timeout(self.handle, PATIENCE * 1000)
        if error := GNUTLS.gnutls_handshake(self.handle):
            raise Refused(error, GNUTLS.gnutls_alert_get(self.handle))

    def send(self, data):
        for start in range(0, len(data), 16384):
            record = data[start : start + 16384]
            if GNUTLS.gnutls_record_send(self.handle, record, ctypes.c_size_t(len(record))) < 0:
                raise ConnectionResetError("the server closed the connection")

    def read(self, length):
        """Fewer bytes at the end of the stream, and `ending` is then 0 if the server said so."""
        room, done = ctypes.create_string_buffer(length), 0
        while done < length:
            got = GNUTLS.gnutls_record_recv(self.handle, ctypes.byref(room, done),
                                            ctypes.c_size_t(length - done))
            assert got != -319, "gave up waiting for the server"
            if got <= 0 and got != AGAIN:
                self.ending = got
                break
            done += max(got, 0)
        return room.raw[:done]

    def update_keys(self):
        assert not GNUTLS.gnutls_session_key_update(self.handle, UPDATE_PEER_KEY_TOO)

    def close(self):
        if self.handle:
            GNUTLS.gnutls_deinit(self.handle)
            GNUTLS.gnutls_psk_free_client_credentials(self.credentials)
        self.handle = None


class TcpWire(Wire):
    def __init__(self, port, flags=3, source="127.0.0.1"):
        connection = socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))
        super().__init__(connection, flags)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def start_tls(self, identity, key, priorities="NORMAL:+ECDHE-PSK"):
        assert self.option(STARTTLS) == [(ACK, b"")]
        self.stream.close()
        try:
            self.stream = Session(self.socket, identity.encode(errors="surrogateescape"), key,
                                  priorities)
        except Refused:
            self.socket.close()
            raise
        self.send = self.stream.send
        return self
