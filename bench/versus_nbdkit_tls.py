#!/usr/bin/env python3
"""Times 1 MiB reads over TLS from a striped volume, and from `nbdkit file`, in alternating turns.

The client is nbdcopy, on one connection over the loopback interface. Both servers hold the same
bytes, which are first read back over TLS and compared, untimed. The table goes to standard error
and the same figures, as JSON, to standard output.
"""

import argparse
import filecmp
import os
import socket
import statistics
import sys
from pathlib import Path

from common import (MIB, Daemon, Failure, Json, Server, describe_machine, new_parser, parse_size,
                    print_heading, publish, require_room, run, say, sparse_file)

DEPTH = 16


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as one, \
            socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def copy(source: str | Path, target: str | Path) -> float:
    """The seconds that it took."""
    return run("nbdcopy", "--connections=1", "--threads=1", "--no-extents", "--sparse=0",
               f"--request-size={MIB}", f"--requests={DEPTH}", source, target)[0]


def fill(path: Path, size: int) -> Path:
    with open(path, "wb") as file:
        for done in range(0, size, MIB):
            file.write(os.urandom(min(MIB, size - done)))
    return path


def check(name: str, uri: str, plain: Path) -> None:
    found = plain.with_name("found")
    copy(uri, found)
    if not filecmp.cmp(found, plain, shallow=False):
        raise Failure(f"{name} does not give back what was written")
    found.unlink()


def take_turn(server: Server, uri: str, size: int) -> Json:
    before = server.cpu_seconds()
    seconds = copy(uri, "null:")
    return {"gb_per_s": size / seconds / 1e9,
            "cpu_seconds_a_gb": (server.cpu_seconds() - before) / size * 1e9}


def medians(turns: list[Json]) -> Json:
    return {key: statistics.median(turn[key] for turn in turns) for key in turns[0]}


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    data, parity = options.geometry
    keys, pidfile = folder / "keys.psk", folder / "nbdkit.pid"
    keys.touch(0o600)
    keys.write_text(f"bench:{os.urandom(32).hex()}\n")
    ports = dict(zip(("gpuraid", "nbdkit"), free_ports()))
    uris = {name: f"nbds://bench@127.0.0.1:{port}/bench?tls-psk-file={keys}"
            for name, port in ports.items()}
    daemon = Daemon(
        options.gpuraid, folder,
        {"engine": options.engine, "state_dir": folder / "state", "tls_psk": keys,
         "nbd_listen": f"127.0.0.1:{ports['gpuraid']}"},
        {"layout": "striped", "parity": parity, "clients": "bench",
         **{f"disk{n}": sparse_file(folder / f"disk{n}", options.size // data)
            for n in range(1, data + parity + 1)}})
    nbdkit = Server(["nbdkit", "--exit-with-parent", "-i", "127.0.0.1", "-p", str(ports["nbdkit"]),
                     "-P", pidfile, "--tls=require", f"--tls-psk={keys}", "file", folder / "plain"],
                    folder / "nbdkit.log", pidfile.exists)
    servers = {"gpuraid": daemon, "nbdkit": nbdkit}
    turns: dict[str, list[Json]] = {name: [] for name in servers}
    with daemon:
        daemon.ask("create", "bench")
        size = daemon.ask("status", "bench")["arrays"][0]["size"]
        say("Filling the volume")
        plain = fill(folder / "plain", size)
        copy(plain, uris["gpuraid"])
        with nbdkit:
            for name in servers:
                check(name, uris[name], plain)
            for turn in range(options.turns):
                for name in sorted(servers, reverse=turn % 2 == 1):
                    turns[name].append(take_turn(servers[name], uris[name], size))
        engines = daemon.engines()
    ratios = [ours["gb_per_s"] / theirs["gb_per_s"] for ours, theirs in zip(*turns.values())]
    return {"data": data, "parity": parity, "data_bytes": size, **describe_machine(folder),
            "depth": DEPTH, "engines": engines, "ratios": ratios,
            "ratio": statistics.median(ratios),
            "servers": {name: medians(each) for name, each in turns.items()},
            "nbdkit": run("nbdkit", "--version")[1].strip()}


def print_table(report: Json) -> None:
    print_heading(report)
    say(f"1 MiB reads over TLS, one connection at depth {DEPTH}; {report['nbdkit']}")
    say(f"\n{'':10}{'GB/s':>8}{'CPU-seconds a GB':>19}")
    for name, figures in report["servers"].items():
        say(f"{name:10}{figures['gb_per_s']:8.3f}{figures['cpu_seconds_a_gb']:19.2f}")
    ratios = report["ratios"]
    say(f"\n{report['ratio']:.2f} of nbdkit: the median of {len(ratios)} turns, which run from "
        f"{min(ratios):.2f} to {max(ratios):.2f}")


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--size", type=parse_size, default="512M",
                        help="of the data members together; each turn reads the whole volume")
    parser.add_argument("--turns", type=int, default=9, help="of each server")
    options = parser.parse_args()
    if options.turns < 1:
        parser.error("it takes one turn or more")
    data, parity = options.geometry
    require_room(parser, options.folder, options.size // data * (3 * data + parity))
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
