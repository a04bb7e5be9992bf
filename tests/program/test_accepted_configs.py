"""Whatever `check-config` accepts can be created, served, written to, scrubbed and rebuilt.

GPURAID_SEEDS=FIRST:END runs other seeds than the usual few, and GPURAID_ROW_MIB=144 larger rows.
"""

import os
import random
import re

import pytest

from harness import KIB, MIB, OK, USAGE
from volumes import Export, Exported, blank

SEEDS = range(*map(int, os.environ.get("GPURAID_SEEDS", "0:8").split(":")))

# Rows that are larger than this make the test slow.
ROW_BYTES = int(os.environ.get("GPURAID_ROW_MIB", "12")) * MIB


def accept(site, memory):
    """Starts from `memory`, and raises it once, to what `check-config` asks for."""
    site.write_config(memory=memory)
    reply = site.run("check-config")
    if reply.status != OK:
        assert reply.status == USAGE
        site.write_config(memory=re.search(r"set it to (\d+M)", reply["error"])[1])
        site.ok("check-config")


def exercise(array, export, victim):
    size = array[victim].stat().st_size
    export.write(0, min(export.size, 2 * MIB))
    export.scribble(5)
    assert array.run("scrub")["damaged_blocks"] == 0
    array.run("fail", victim)
    export.scribble(5, seed=1)
    blank(array[victim], size)
    array.run("rebuild", victim)
    assert array.status(expect=OK)["state"] == "healthy"
    with export.connect() as client:
        length = min(export.size, 2 * MIB)
        assert client.read(0, length) == export.content[:length]


def try_striped(site, new_volume, k, m, block, chunk, memory):
    volume = new_volume(data=k, parity=m, size=5 * MIB + 7 * block + chunk,
                        block_size=block, chunk_size=chunk)
    accept(site, memory)
    volume.start().run("create")
    export = Export(site, "v", bytes(min(volume.status()["size"], 8 * MIB)))
    exercise(volume, export, "disk1")


def try_exported(site, new_array, k, m, block, memory):
    sizes = (2 * block + 512, *[4 * KIB] * (k - 1))
    section = new_array(sizes=sizes, parity=m, block_size=block, export="yes").section
    array = Exported(site, sizes=(), parity=0, **section)
    accept(site, memory)
    array.serve().run("sync")
    exercise(array, array.export["data1"], "data1")


def test_large_blocks_with_the_memory_that_is_asked_for(site, new_volume):
    try_striped(site, new_volume, 8, 3, MIB, MIB, "16M")


def test_the_memory_that_is_asked_for_is_enough_for_every_array(site, new_volume):
    new_volume("small", block_size="1M")
    new_volume("large", data=8, block_size="1M")
    accept(site, "16M")


@pytest.mark.parametrize("seed", SEEDS)
def test_any_geometry_with_any_memory(site, new_volume, new_array, seed):
    dice = random.Random(seed)
    block = 4 * KIB << dice.choice([0, 2, 4, 6, 7, 8, 8])
    m = min(dice.choice([1, 2, 3, 5, 16]), ROW_BYTES // block // 2)
    k = min(dice.choice([1, 2, 5, 9, 30, 128]), ROW_BYTES // block - m)
    memory = dice.choice(["16M", "16M", f"{dice.randint(16 * MIB, 200 * MIB)}"])
    if seed % 2:
        try_exported(site, new_array, k, m, block, memory)
    else:
        chunk = min(block << dice.randint(0, 8), 16 * MIB)
        try_striped(site, new_volume, k, m, block, chunk, memory)
