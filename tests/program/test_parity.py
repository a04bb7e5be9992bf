"""The right bytes from every engine. Needs no root, so that it runs wherever a GPU is."""

import itertools
import random
import shutil
import subprocess

import pytest

from arrays import BLOCK, Array, times
from harness import ENGINE, KIB, MIB

SNAPRAID_KEYS = ("parity", "2-parity", "3-parity", "4-parity", "5-parity", "6-parity")


def opencl_engine(site):
    if ENGINE != "cpu":
        return ENGINE
    devices = [device["id"] for device in site.ok("devices")["devices"] if device["id"] != "cpu"]
    return devices[0] if devices else pytest.skip("there is no OpenCL device")


@pytest.fixture(params=["cpu", "opencl"])
def engine(request, site):
    site.write_config(engine="cpu" if request.param == "cpu" else opencl_engine(site))
    return request.param


def work_done(site, engine):
    """The bytes that the daemon has given to that kind of engine."""
    return sum(each["bytes"] for each in site.ok("stats")["engines"]
               if (each["kind"] == "cpu") == (engine == "cpu"))


def snapraid_parity(array, folder):
    if not shutil.which("snapraid"):
        pytest.skip("snapraid is not installed")
    parity = [folder / key for key in SNAPRAID_KEYS[: len(array.parity)]]
    lines = ["blocksize 64", f"content {folder}/content", *(f"{p.name} {p}" for p in parity)]
    for member in array.data:
        (folder / member).mkdir(parents=True)
        shutil.copy(array[member], folder / member)
        lines.append(f"data {member} {folder / member}")
    (folder / "conf").write_text("\n".join(lines) + "\n")
    subprocess.run(["snapraid", "-c", folder / "conf", "--test-skip-device", "--test-skip-self",
                    "--test-skip-content-check", "sync"], check=True, capture_output=True)
    return [path.read_bytes() for path in parity]


def assert_same_bytes(ours, theirs):
    """Compares without having pytest print megabytes."""
    assert [a == b for a, b in zip(ours, theirs, strict=True)] == [True] * len(ours)


def test_equals_snapraid_for_one_to_six_parities(site, new_array, engine, tmp_path):
    sizes = (MIB, MIB, 5 * BLOCK, MIB, BLOCK + 123, MIB, MIB - 1)
    arrays = [new_array(f"m{m}", sizes, m) for m in range(1, 7)]
    site.start_daemon()
    for array in arrays:
        array.protect()
        assert_same_bytes(array.parity_bytes(), snapraid_parity(array, tmp_path / array.name))
    assert work_done(site, engine) >= len(arrays) * sum(sizes)


def test_equals_snapraid_after_an_incremental_sync(site, new_array, engine, tmp_path):
    array = new_array(parity=3).protect()
    array.edit("data1", 0, 7)
    array.edit("data3", 7, 15)
    array.run("sync")
    assert_same_bytes(array.parity_bytes(), snapraid_parity(array, tmp_path))


@pytest.mark.parametrize("k, m, block_size", [(1, 1, "1M"), (10, 4, "64K"), (128, 16, "4K")])
def test_one_engine_accepts_and_reproduces_the_work_of_the_other(site, new_array, k, m, block_size):
    array = new_array(sizes=[2 * MIB // k + 1] * k, parity=m, block_size=block_size)
    site.write_config(engine="cpu")
    on_cpu = array.protect().parity_bytes()
    site.write_config(engine=opencl_engine(site))
    site.start_daemon()
    array.assert_healthy()
    array.lose(*array.parity)
    assert_same_bytes(array.protect().parity_bytes(), on_cpu)
    assert work_done(site, "opencl") >= 4 * MIB


def test_a_device_takes_a_volumes_large_writes_and_the_cpu_its_small_ones(site, new_volume):
    site.write_config(engine=opencl_engine(site))
    volume = new_volume(data=8).serve()
    volume.export.write(0, 4 * KIB)
    assert work_done(site, "opencl") == 0 < work_done(site, "cpu")
    for _ in ("fresh", "again"):
        volume.export.write(MIB, MIB)
    assert work_done(site, "opencl") == 2 * MIB
    volume.lose("disk1", "disk2")
    assert len(volume.unwell()) == 2
    volume.export.assert_intact()


def loss_patterns(array, limit):
    """Every set of up to m members, or a seeded sample of sets of exactly m.

    Losing every parity member loses the checksums too, and is tested apart.
    """
    members, m = array.data + array.parity, len(array.parity)
    if limit:
        chance = random.Random(len(members))
        return [array.data[-m:], *(chance.sample(members, m) for _ in range(limit))]
    return [lost for count in range(1, m + 1) for lost in itertools.combinations(members, count)
            if list(lost) != array.parity]


@pytest.mark.parametrize("k, m, limit", [(4, 2, None), (5, 3, None), (32, 8, 3), (64, 16, 2)])
def test_any_m_members_come_back(site, new_array, engine, k, m, limit):
    array = new_array(sizes=[40 * KIB - 7 * n for n in range(k)], parity=m, block_size="4K")
    site.start_daemon()
    data, parity = array.protect().digests(*array.data), array.parity_bytes()
    before = work_done(site, engine)
    patterns = loss_patterns(array, limit)
    for lost in patterns:
        array.lose(*lost)
        assert site.ask("rebuild a")["exit"] == 0, lost
        assert array.digests(*array.data) == data, lost
        if set(lost) & set(array.parity):
            assert_same_bytes(array.parity_bytes(), parity)
    assert work_done(site, engine) - before >= len(patterns) * k * 36 * KIB
    array.assert_healthy()


@pytest.mark.parametrize("sizes", [
    (MIB + 1, 3 * BLOCK - 1, 4097, 511),
    (0, 1, MIB),
    (1, 1),
    (40 * MIB + 5, 100),
], ids=["unaligned", "empty", "tiny", "many-batches"])
def test_members_of_any_size_come_back_at_that_size(site, sizes):
    array = Array(site, sizes=sizes).protect()
    array.assert_healthy()
    for pair in zip(array.data, array.data[1:]):
        array.assert_survives(*pair)
    array.assert_healthy()


def test_a_member_of_zeros_is_data_like_any_other(site):
    array = Array(site)
    array["data2"].write_bytes(bytes(MIB))
    array.protect().assert_survives("data1", "data2")
    array.edit("data2", *range(16))
    array.run("sync")
    array.assert_survives("data2", "data3")


def test_with_meta_files_a_parity_member_is_bare_parity(site, tmp_path):
    array = Array(site, meta1=site.folder / "meta1", meta2=site.folder / "meta2").protect()
    assert [array.data_offset(member) for member in array.parity] == [0, 0]
    assert_same_bytes([array[member].read_bytes() for member in array.parity],
                      snapraid_parity(array, tmp_path))
    array.assert_survives("data1", "data3")


@pytest.mark.parametrize("lost", [("parity1",), ("meta1",), ("parity1", "meta1", "data2")])
def test_bare_parity_and_its_meta_file_are_rebuilt(site, lost):
    array = Array(site, meta1=site.folder / "meta1").protect()
    with array.preserving("parity1", *array.data):
        array.lose(*lost)
        array.run("rebuild", "--wipe", "parity1", *(["data2"] if "data2" in lost else []))
    array.assert_healthy()
    array.assert_survives("data1", "parity2")


def test_only_repair_and_rebuild_write_to_data_members(site):
    array = Array(site, sizes=(MIB, MIB + 17))
    before = [times(array[member]) for member in array.data]
    with array.preserving(*array.data):
        array.protect()
        for words in (["sync"], ["diff"], ["scrub"], ["scrub", "--repair"], ["rebuild"]):
            array.run(*words)
        array.run("destroy", "--uuid", array.status()["uuid"])
    assert [times(array[member]) for member in array.data] == before
