"""Other people's NBD clients, and a filesystem on a volume."""

import json
import os
import threading

from arrays import noise
from harness import KIB, MIB, wait_until
from volumes import assert_same, tool


def test_nbdcopy_copies_a_sparse_image_in_and_out(site, volume):
    export, image = volume.export, site.folder / "image"
    image.write_bytes(noise(MIB + 512))
    os.truncate(image, export.size)
    tool("nbdcopy", "--flush", "--connections=4", "--threads=4", image, export.uri)
    assert_same(tool("nbdcopy", export.uri, "-"), image.read_bytes())
    spans = json.loads(tool("nbdinfo", "--map", "--json", export.uri))
    assert [(span["offset"], span["type"]) for span in spans] == [(0, 0), (MIB + 4 * KIB, 3)]


def test_qemu_keeps_a_qcow2_image_on_a_volume(site, volume):
    uri, image = volume.export.uri, site.image("image", 2 * MIB)
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", image, uri)
    volume.lose("disk1", "disk4")
    assert len(volume.unwell()) == 2
    assert b"identical" in tool("qemu-img", "compare", "-f", "raw", "-F", "qcow2", image, uri)
    assert b"No errors" in tool("qemu-img", "check", "-f", "qcow2", uri)


def test_qemu_io_writes_zeroes_and_discards(volume):
    commands = ["write -f -P 7 12345 777777", "write -z 20000 5000", "write -z -u 1M 100000",
                "discard 2M 1M", "flush", "read -P 7 12345 7655"]
    tool("qemu-io", "-f", "raw", "-d", "unmap", volume.export.uri, *(f"-c{c}" for c in commands))
    for offset, length, byte in ((12345, 777777, 7), (20000, 5000, 0), (MIB, 100000, 0),
                                 (2 * MIB, MIB, 0)):
        volume.export.content[offset : offset + length] = bytes([byte]) * length
    volume.assert_healthy()


def test_fio_verifies_its_writes_before_and_after_members_die(site, empty):
    def fio(*options):
        report = tool(
            "fio", "--output-format=json", "--name=verify", "--ioengine=nbd", "--numjobs=4",
            f"--uri={empty.export.uri}", "--iodepth=32", "--size=1M", "--offset_increment=1M",
            "--rw=randwrite", "--bssplit=512/40:4k/40:68k/20", "--verify=crc32c", *options,
            cwd=site.folder)
        return [job["read"]["io_bytes"] for job in json.loads(report[report.index(b"{"):])["jobs"]]

    assert fio() == [MIB] * 4
    empty.run("scrub")
    empty.lose("disk2", "disk3")
    assert len(empty.unwell()) == 2
    assert fio("--verify_only") == [MIB] * 4


def test_ext4_is_filled_while_two_members_are_pulled(new_volume, disks):
    volume = new_volume(data=4, size=12 * MIB).serve()
    files, errors = {}, []

    def fill(folder):
        try:
            while True:
                name = f"file{len(files)}"
                with open(folder / name, "wb", buffering=0) as file:
                    data = noise(1 + len(files) * 77777 % 700000, name)
                    files[name] = data[: file.write(data)]
                    os.fsync(file.fileno())
        except OSError as error:
            errors.append(error.strerror)

    with disks.attached(volume.export.uri) as device:
        tool("/sbin/mkfs.ext4", "-q", device)
        with disks.mounted(device) as folder:
            writer = threading.Thread(target=fill, args=(folder,))
            writer.start()
            for count, member in ((5, "disk2"), (20, "disk5")):
                wait_until(lambda: len(files) > count or errors, "some files")
                os.truncate(volume[member], 0)
                volume.lose(member)
            writer.join()
    assert errors == ["No space left on device"]
    assert set(volume.unwell()) == {"disk2", "disk5"}
    with volume.stopped():
        assert sum(map(len, files.values())) > volume.export.size // 2
    with disks.attached(volume.export.uri) as device:
        tool("/sbin/e2fsck", "-fn", device)
        with disks.mounted("-oro", device) as folder:
            for name, data in files.items():
                assert_same((folder / name).read_bytes(), data)
