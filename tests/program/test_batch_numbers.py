"""A member that returns is given what it missed, however many batches the array has had."""

import pytest

from on_disk import (GENERATION, MISSED_AFTER, RETIRED, entry_offset, label_field,
                     set_label_field)


def move_counter(volume, disks, generations):
    """As if it had run for that many times 2^32 batches."""
    retired = (label_field(volume["disk1"], GENERATION) + generations) << 32
    for disk in disks:
        set_label_field(volume[disk], RETIRED, retired)
    return retired


def assert_caught_up(volume):
    volume.rebuild()
    volume.assert_healthy()


@pytest.mark.parametrize("generations", [10, 1 << 30])
def test_after_a_long_run(volume, generations):
    volume.stop()
    move_counter(volume, volume.disks, generations)
    with volume.without("disk2"):
        volume.start().export.scribble()
        volume.stop()
    assert_caught_up(volume.start())


def test_after_an_earlier_release_has_let_the_numbers_run_backwards(volume):
    volume.stop()
    with volume.without("disk2"):
        volume.start().export.scribble()
        volume.stop()
    left_at = move_counter(volume, ["disk2"], 1000)
    for disk in set(volume.disks) - {"disk2"}:
        set_label_field(volume[disk], entry_offset(volume[disk], 1) + MISSED_AFTER, left_at)
    assert_caught_up(volume.start())
