"""Reads and changes a member's labels and journal by docs/format.md, with no gpuraid running."""

import os
import struct

from harness import KIB, XXH3, patch

PAGE = 4 * KIB
LABEL_AREA = 512 * KIB

# Offsets in a label, and in one of its entries.
INCOMPATIBLE, SUSPECT_AFTER = 24, 224
COMPATIBLE, LOG_BYTES, GENERATION, RETIRED, ENTRIES = 112, 144, 152, 184, 4352
K, BLOCK_SIZE, JOB, MAP_BYTES = 116, 124, 132, 248
FLAGS, MISSED_AFTER, PATHS = 4, 112, 128

END_COPIES = 8


def read(path, offset, length):
    with open(path, "rb") as file:
        return os.pread(file.fileno(), length, offset)


def flip(path, offset):
    patch(path, offset, bytes([read(path, offset, 1)[0] ^ 1]))


def label_field(path, offset, layout="<Q"):
    return struct.unpack(layout, read(path, offset, struct.calcsize(layout)))[0]


def entry_offset(path, member):
    """Of the entry of a member, by its number from 0."""
    at = ENTRIES
    for _ in range(member):
        at += PATHS
        for _ in ("path", "meta file"):
            at += 4 + label_field(path, at, "<I")
    return at


def set_label_field(path, offset, value, layout="<Q"):
    for start in (0, os.path.getsize(path) // PAGE * PAGE - LABEL_AREA):
        label = bytearray(read(path, start, label_field(path, start + 16, "<I")))
        struct.pack_into(layout, label, offset, value)
        struct.pack_into("<Q", label, 8, XXH3(bytes(label[16:]), len(label) - 16))
        patch(path, start, label)


def copy_area(path, member):
    """The offset and length of a home's copies of the ends."""
    k, m = (label_field(path, at, "<I") for at in (K, K + 4))
    at = entry_offset(path, k + m) + label_field(path, MAP_BYTES, "<I") + 20 + 20 * (member - k)
    slots = label_field(path, at + 8, "<I")
    return label_field(path, at), slots * label_field(path, BLOCK_SIZE, "<I")


def forget_end_copies(path):
    """As a release that does not know the feature does when it writes the labels."""
    set_label_field(path, COMPATIBLE, label_field(path, COMPATIBLE, "<I") & ~END_COPIES, "<I")


def journal_heads(path):
    """The offsets of the heads that are not retired, oldest first."""
    log = read(path, LABEL_AREA, label_field(path, LOG_BYTES))
    heads = sorted((struct.unpack_from("<Q", log, at + 32)[0], LABEL_AREA + at)
                   for at in range(0, len(log), PAGE) if log.startswith(b"GPURAIDB", at))
    return [at for batch, at in heads if batch > label_field(path, RETIRED)]
