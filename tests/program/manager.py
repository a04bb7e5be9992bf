"""Stands in for systemd: passes sockets to the daemon, and hears what it notifies."""

import contextlib
import queue
import socket
import sys
import threading
from pathlib import Path

from harness import KIB, PATIENCE, wait_until

# Listens, and becomes the daemon once a client has connected.
ACTIVATE = """
import os, select, socket, sys
end = sys.argv.index("--")
listeners = [socket.socket(socket.AF_UNIX) for _ in sys.argv[1:end]]
for listener, path in zip(listeners, sys.argv[1:end]):
    listener.bind(path)
    listener.listen(socket.SOMAXCONN)
    listener.set_inheritable(True)
print("listening", file=sys.stderr, flush=True)
select.select(listeners, [], [])
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(listeners)))
os.execv(sys.argv[end + 1], sys.argv[end + 1:])
"""


def read_only_socket(site):
    return Path(f"{site.socket}.ro")


def listen(site, *paths):
    """Returns the Process that the first client turns into the daemon."""
    daemon = site.spawn("gpuraidd", wrapper=[sys.executable, "-Sc", ACTIVATE, *paths, "--"])
    wait_until(lambda: "listening" in daemon.log, "the sockets")
    site.daemons.append(daemon)
    return daemon


@contextlib.contextmanager
def notifications(site):
    """Gives hear(text), which returns the messages up to the first that has `text` in it.

    A thread takes them at once, as systemd does, since a full socket would hold the daemon up.
    """
    messages = queue.Queue()

    def take():
        while message := manager.recv(KIB):
            messages.put(message.decode())

    def hear(text):
        heard = []
        wait_until(lambda: heard.append(messages.get(timeout=PATIENCE)) or text in heard[-1], text)
        return heard

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(site.folder / "notify"))
        site.env.update(NOTIFY_SOCKET=manager.getsockname(), WATCHDOG_USEC="300000")
        taker = threading.Thread(target=take)
        taker.start()
        try:
            yield hear
        finally:
            manager.shutdown(socket.SHUT_RD)
            taker.join()
