"""The first sync of an exported array, over members that have bad sectors."""

from arrays import lost_blocks, noise
from harness import KIB, LOST, MIB
from volumes import assert_same
from wire import EIO, READ, Wire

BLOCK = 64 * KIB
SIZE = 16 * MIB


def test_an_unreadable_block_is_listed_as_lost_and_the_rest_is_protected(site, disks):
    row = 100  # far past the rows that clients lock together
    image = disks.image(SIZE)
    image.write_bytes(noise(SIZE))
    disk = disks.faulty(image)
    section = site.add_array(sizes=(SIZE, SIZE), parity=1, export="yes", block_size="64K")
    section["data1"] = disk.path
    expected = section["data2"].read_bytes()
    site.write_config(memory="1G")
    daemon = site.start_daemon()
    site.ok("create", "a")
    with disk.failing("pread", row * BLOCK + 512, row * BLOCK + 1024):
        assert lost_blocks(site.run("sync", "a", expect=LOST)) == {("data1", row)}
        daemon.stop()
        section["data2"].unlink()
        site.start_daemon()
        with Wire(site.nbd).go("a/data1") as client:
            assert client.command(READ, row * BLOCK, BLOCK) == EIO
        with Wire(site.nbd).go("a/data2") as client:
            assert_same(client.read(6 * MIB, MIB), expected[6 * MIB : 7 * MIB])
