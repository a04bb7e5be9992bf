#!/usr/bin/env python3
"""Times `gpuraid replace` and `grow`, beside dd copying as many bytes as are in use.

The members are a data and a parity member of an inplace array, and a member of a volume that is
half full. That volume is then widened, by one disk at a time. Both sides use direct I/O, and flush.
A replace also reads its copy back, so it gets a second ratio, to dd doing the same. The times leave
out the start of each program. A scrub follows, and any damage ends the run with status 1. The table
goes to standard error and the same figures, as JSON, to standard output.
"""

import argparse
import re
import socket
import struct
import sys
from pathlib import Path

from common import (MIB, Daemon, Failure, Json, Volume, describe_machine, new_parser,
                    parse_size, publish, require_room, run, say, sparse_file)
from images import write_new_file

REPEATS = 3
NBD_REQUEST, NBD_WRITE = 0x25609513, 1


def fill(volume: Volume, source: Path, copies: int) -> None:
    """Speaks NBD itself, so that the benchmark needs no client installed."""
    with socket.socket(socket.AF_UNIX) as server, open(source, "rb") as file:
        server.connect(str(volume.nbd))
        server.recv(18, socket.MSG_WAITALL)
        server.sendall(struct.pack(">I8sII5s", 3, b"IHAVEOPT", 1, 5, b"bench"))
        server.recv(10, socket.MSG_WAITALL)
        offset = 0
        for _ in range(copies):
            file.seek(0)
            while data := file.read(8 * MIB):
                server.sendall(struct.pack(">IHHQQI", NBD_REQUEST, 0, NBD_WRITE, 0, offset,
                                           len(data)) + data)
                if server.recv(16, socket.MSG_WAITALL)[4:8] != bytes(4):
                    raise Failure("a write to the volume has failed")
                offset += len(data)


def dd(*operands: str) -> float:
    output = run("sh", "-c", 'LC_ALL=C dd "$@" 2>&1', "dd", "bs=4M", "iflag=direct,count_bytes",
                 *operands)[1]
    return float(re.findall(r"copied, (\S+) s", output)[0])


def time_dd(source: Path, length: int) -> tuple[float, float]:
    """The seconds for a copy, and for reading it back."""
    copy = source.with_name("copy")
    seconds = (dd(f"if={source}", f"of={copy}", f"count={length}", "oflag=direct", "conv=fsync"),
               dd(f"if={copy}", "of=/dev/null"))
    copy.unlink()
    return seconds


def time_member(daemon: Daemon, key: str, path: Path, used: int, source: Path) -> Json:
    ours, theirs, checked = [], [], []
    for repeat in range(REPEATS):
        copying, reading = time_dd(source, used)
        theirs.append(copying)
        checked.append(copying + reading)
        new = sparse_file(path.with_name(f"{key}.{repeat}"), path.stat().st_size)
        daemon.config.write_text(daemon.config.read_text().replace(f"= {path}\n", f"= {new}\n"))
        daemon.ask("reload")
        ours.append(daemon.ask("replace", "bench", key)["seconds"])
        path.unlink()
        path = new
    daemon.ask("scrub", "bench")
    return {"used_bytes": used, "gpuraid_seconds": ours, "dd_seconds": theirs,
            "ratio": min(theirs) / min(ours), "dd_and_read_back_seconds": checked,
            "ratio_with_read_back": min(checked) / min(ours)}


def time_widening(volume: Volume, disks: int, disk_bytes: int, source: Path, copies: int) -> Json:
    ours, theirs, size = [], [], source.stat().st_size
    for repeat in range(REPEATS):
        theirs.append(sum(time_dd(source, size)[0] for _ in range(copies)))
        volume.list_disk(sparse_file(source.with_name(f"disk{disks + repeat + 1}"), disk_bytes))
        ours.append(volume.ask("grow", "bench")["seconds"])
    volume.ask("scrub", "bench")
    return {"used_bytes": size * copies, "gpuraid_seconds": ours, "dd_seconds": theirs,
            "ratio": min(theirs) / min(ours)}


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    (data, parity), size = options.geometry, options.size
    source, settings = folder / "source", {"engine": options.engine}
    write_new_file(source, size, reserve=True)
    paths = {f"data{n + 1}": folder / f"data{n + 1}" for n in range(data)}
    for path in paths.values():
        write_new_file(path, size, reserve=True)
    run("sync", source, *paths.values())
    paths |= {f"parity{n + 1}": folder / f"parity{n + 1}" for n in range(parity)}
    daemon = Daemon(options.gpuraid, folder, {"state_dir": folder / "state", **settings},
                    {"layout": "inplace", "copy_ends": "no", **paths})
    with daemon:
        daemon.ask("create", "bench")
        daemon.ask("sync", "bench")
        members = {role: time_member(daemon, f"{role}1", paths[f"{role}1"], size, source)
                   for role in ("data", "parity")}
    for path in [*folder.glob("data*"), *folder.glob("parity*")]:
        path.unlink()

    disks = [sparse_file(folder / f"disk{n + 1}", 2 * size + 8 * MIB) for n in range(data + parity)]
    volume = Volume(options.gpuraid, folder, settings, parity, disks)
    with volume:
        volume.ask("create", "bench")
        fill(volume, source, data)
        members["striped"] = time_member(volume, "disk1", disks[0], size, source)
        members["widening"] = time_widening(volume, len(disks), 2 * size + 8 * MIB, source, data)
    return {"data": data, "parity": parity, **describe_machine(folder), "members": members}


def print_table(report: Json) -> None:
    say(f"\n{report['data']}+{report['parity']} on {report['filesystem']}, {report['cores']} cores")
    for role, figures in report["members"].items():
        ours, theirs = (figures["used_bytes"] / min(figures[f"{side}_seconds"]) / 1e9
                        for side in ("gpuraid", "dd"))
        checked = figures.get("ratio_with_read_back")
        say(f"{role:8} GB/s: gpuraid {ours:.2f}, dd {theirs:.2f}; ratio {figures['ratio']:.2f}"
            + (f", or {checked:.2f} if dd reads its copy back" if checked else ""))


def main() -> int:
    parser = new_parser(__doc__)
    parser.set_defaults(folder="/var/tmp", geometry="4+2")
    parser.add_argument("--size", type=parse_size, default="1G", help="in use on each member")
    options = parser.parse_args()
    require_room(parser, options.folder, options.size * (sum(options.geometry) + 6))
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
