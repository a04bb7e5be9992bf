#!/usr/bin/env python3
"""Times `create`, the daemon's start and `grow` on a striped volume of huge sparse files.

After the first it writes blocks all over the volume, and after the others it reads them back. The
table goes to standard error and the same figures, as JSON, to standard output.
"""

import argparse
import sys
import time
from pathlib import Path

from common import (MIB, Daemon, Failure, Json, describe_machine, new_parser, parse_program,
                    parse_size, publish, run, say, sparse_file)

BLOCKS = 512


def scatter(options: argparse.Namespace, daemon: Daemon, size: int, verb: str) -> None:
    """The same blocks each time. fio fails if one that it reads lacks the pattern."""
    run(options.fio, "--name=scatter", "--ioengine=nbd", f"--rw=rand{verb}", f"--size={size}",
        f"--uri=nbd+unix:///bench?socket={daemon.nbd}", "--bs=4096", f"--io_size={BLOCKS * 4096}",
        "--iodepth=32", "--random_generator=lfsr", "--verify=pattern", "--verify_pattern=%o0x5a",
        f"--do_verify={int(verb == 'read')}", "--verify_state_save=0")


def benchmark(options: argparse.Namespace, folder: Path) -> Json:
    data, parity = options.geometry
    disks = [sparse_file(folder / f"disk{n + 1}", options.size) for n in range(data + parity)]
    daemon = Daemon(options.gpuraid, folder, {"engine": options.engine},
                    {"layout": "striped", "parity": parity, **{disk.name: disk for disk in disks}})
    create_seconds = daemon.command("create", "bench")[0]
    with daemon:
        size = daemon.ask("status", "bench")["arrays"][0]["size"]
        scatter(options, daemon, size, "write")
    peak = daemon.peak_memory
    start = time.perf_counter()
    with daemon:
        if daemon.ask("status", "bench")["arrays"][0]["exports"] != ["bench"]:
            raise Failure("the daemon is ready, but does not serve the volume")
        start_seconds = time.perf_counter() - start
        scatter(options, daemon, size, "read")
        daemon.list_disk(sparse_file(folder / f"disk{data + parity + 1}", options.size))
        grow_seconds = daemon.command("grow", "bench")[0]
        scatter(options, daemon, size, "read")
        engines = daemon.engines()
    return {"data": data, "parity": parity, "member_bytes": options.size, "volume_bytes": size,
            **describe_machine(folder), "engines": engines, "create_seconds": create_seconds,
            "start_seconds": start_seconds, "grow_seconds": grow_seconds,
            "peak_bytes": max(peak, daemon.peak_memory),
            "memory_bytes": daemon.ask("check-config")["memory"]}


def print_table(report: Json) -> None:
    say(f"{report['data']}+{report['parity']}, members of {report['member_bytes'] >> 30} GiB on "
        f"{report['filesystem']}, engines {', '.join(e['name'] for e in report['engines'])}")
    say(f"create       {report['create_seconds']:7.2f} s")
    say(f"start        {report['start_seconds']:7.2f} s")
    say(f"grow         {report['grow_seconds']:7.2f} s")
    say(f"peak memory  {report['peak_bytes'] / MIB:7.0f} MiB, with `memory` at "
        f"{report['memory_bytes'] // MIB} MiB")


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--size", type=parse_size, default="1024G", help="of each member")
    parser.add_argument("--fio", type=parse_program, default="fio", help="with its nbd engine")
    options = parser.parse_args()
    return publish(lambda folder: benchmark(options, folder), print_table, options.folder)


if __name__ == "__main__":
    sys.exit(main())
