"""Usage: run.py BUILD SECONDS [SEED]

Soaks the daemon in the folder BUILD. One array follows another, each with the next seed, until the
time is up or something goes wrong. docs/development.md says what is checked.
"""

import collections
import contextlib
import os
import random
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

if not 3 <= len(sys.argv) <= 4 or not all(word.isdigit() for word in sys.argv[2:]):
    sys.exit(__doc__)
os.environ["GPURAID_BUILD"] = os.path.realpath(sys.argv[1])
sys.path.append(str(Path(__file__).resolve().parents[1] / "program"))

from disks import keep_mounts_private  # noqa: E402
from episode import COUNTED, Episode  # noqa: E402
from harness import BUILD, MIB, is_sanitized  # noqa: E402
from members import can_fail_disks  # noqa: E402
from rig import OVERHEAD  # noqa: E402

# A run of this many seconds has had the time to reach everything.
THOROUGH = 1800
FEWEST_ARRAYS = 6


def report_failure(episode, seconds):
    kept = BUILD / "soak" / str(episode.seed)
    shutil.rmtree(kept, ignore_errors=True)
    shutil.copytree(episode.rig.site.folder / "logs", kept)
    (kept / "story").write_text("\n".join(episode.story) + "\n")
    print(*episode.story[:1], "...", *episode.story[1:][-25:], sep="\n")
    traceback.print_exc(file=sys.stdout)
    for failure in episode.client_failures():
        print(f"FAILED: {failure}")
    print(f"FAILED: seed {episode.seed}. The logs are in {kept}. To play it again, with the same "
          "faults but not the same timing:\n"
          f"    make soak SOAK_SEED={episode.seed} SOAK_SECONDS={seconds}")


def soak(seconds, seed):
    deadline, counts, peaks = time.monotonic() + seconds, collections.Counter(), {}
    while time.monotonic() < deadline:
        with contextlib.ExitStack() as stack:
            episode = Episode(stack, seed)
            try:
                episode.live(min(deadline, time.monotonic() + seconds / FEWEST_ARRAYS))
            except Exception:
                report_failure(episode, seconds)
                return 1
        print(f"seed {seed}: {episode.shape}", flush=True)
        counts += episode.counts
        peaks[episode.shape.memory] = max(peaks.get(episode.shape.memory, 0), episode.rig.peak)
        seed += 1
    return report(seconds, counts, peaks)


def report(seconds, counts, peaks):
    expected = [name for name in COUNTED if name != "members giving errors" or can_fail_disks()]
    if not can_fail_disks():
        print("No member gave errors: that needs root, loop devices, FUSE, nbdkit and nbdfuse.")
    print("Reached:", ", ".join(f"{counts[name]} {name}" for name in {**dict.fromkeys(expected),
                                                                      **counts}))
    print("Peak memory:", ", ".join(f"{peak // MIB} MiB with memory = {memory // MIB}M"
                                    for memory, peak in sorted(peaks.items())),
          "(not checked under a sanitizer)" if is_sanitized()
          else f"(at most {OVERHEAD // MIB} MiB more is allowed, and a share for each member)")
    missed = [name for name in expected if not counts[name]]
    if missed and seconds >= THOROUGH:
        print("FAILED: never reached:", ", ".join(missed))
        return 1
    print("No wrong byte, error, crash or hang.")
    return 0


signal.signal(signal.SIGTERM, signal.default_int_handler)
keep_mounts_private()
sys.exit(soak(int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else random.randrange(10**9)))
