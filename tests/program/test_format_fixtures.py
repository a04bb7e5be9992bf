"""Arrays that earlier builds wrote still open, and give back every byte with m members gone.

tests/fixtures/generate.py says what each holds. If one fails, mend the code, never the fixture.
"""

import json
import lzma
import tempfile
from pathlib import Path

import pytest

from harness import DEGRADED, LOST, MIB, OK, ROOT, wait_until
from on_disk import COMPATIBLE, INCOMPATIBLE, label_field
from volumes import Export, assert_same, blank, tool

ON_DEVICES = ROOT / "tests/fixtures/v1-exported-outgrown.tar.xz"
SPARSE = ROOT / "tests/fixtures/v1-striped-sparse.tar.xz"
CHANGING = [ROOT / f"tests/fixtures/v1-{name}.tar.xz" for name in (
    "direct-joining", "direct-joining-parity", "direct-leaving", "striped-clearing",
    "striped-moving")]
FIXTURES = sorted(set((ROOT / "tests/fixtures").glob("*.tar.xz")) - {ON_DEVICES, SPARSE, *CHANGING})


class Unpacked:
    """A fixture as the array `a` of a site, less one of the sets of members that it lists."""

    def __init__(self, site, folder, archive, choice=None):
        self.site, self.folder = site, folder
        tool("tar", "--extract", "--no-same-owner", "--directory", folder,
             input=lzma.decompress(archive.read_bytes()))
        self.facts = json.loads((folder / "fixture.json").read_text())
        self.expected = {path.stem: path.read_bytes() for path in folder.glob("*.expected")}
        assert self.expected
        section = self.facts["section"]
        self.striped = section["layout"] == "striped"
        self.served = self.striped or "export" in section
        site.arrays["a"] = {key: folder / key if value == key else value
                            for key, value in section.items()}
        site.write_config()
        deleted = [] if choice is None else self.facts["delete"][choice]
        self.sizes = {name: (folder / name).stat().st_size for name in deleted}
        for name in self.sizes:
            (folder / name).unlink()

    def assert_served(self):
        wait_until(lambda: self.site.status()["exports"], "the exports")
        for name, content in self.expected.items():
            Export(self.site, name if self.striped else f"a/{name}", content).assert_intact()

    def replace_members(self):
        """`rebuild` makes an inplace array's files, and takes a spare where it finds none."""
        if self.striped:
            for name in list(self.sizes)[len(self.facts["spares"]) :]:
                blank(self.folder / name, self.sizes[name])


@pytest.fixture
def folder(site):
    with tempfile.TemporaryDirectory(prefix="gpuraid-", dir="/dev/shm") as name:
        yield Path(name)
        site.close()


def test_the_first_fixtures_are_all_there():
    assert len([path for path in FIXTURES if path.name.startswith("v1-")]) >= 7


@pytest.mark.parametrize("choice", [0, 1])
@pytest.mark.parametrize("archive", FIXTURES, ids=lambda path: path.name.split(".")[0])
def test_every_byte_is_restored(site, folder, archive, choice):
    array = Unpacked(site, folder, archive, choice)
    lost = array.facts["lost"]
    status = site.status()
    assert len(array.sizes) == status["parity"]
    assert [m["name"] for m in status["members"] if m["state"] == "spare"] == array.facts["spares"]

    if array.served:
        daemon = site.start_daemon()
        array.assert_served()
        assert daemon.stop().status == OK

    array.replace_members()
    changed = [f"--changed={name}" for name in array.facts.get("edited", [])]
    # A copy of a member that was exported at a crash may be outdated, until a scrub has read it.
    unproved = changed or archive.name.split(".")[0] in ("v1-exported-killed", "v1-exported-prints")
    site.run("rebuild", "a", expect=LOST if lost else DEGRADED if unproved else OK)
    if not array.striped:
        for name, content in array.expected.items():
            assert_same((folder / name).read_bytes(), content)

    site.run("sync", "a", *changed, expect=None if unproved else LOST if lost else OK)
    if unproved:
        site.ok("scrub", "a", "--repair")
    assert site.run("scrub", "a", expect=LOST if lost else OK)["damaged_blocks"] == 0
    status = site.status()
    assert status["lost"] == lost
    assert lost or (status["state"], status["tolerates"]) == ("healthy", status["parity"])


@pytest.mark.parametrize("choice", [0, 1])
def test_sparse_granules_are_restored(site, folder, choice):
    array = Unpacked(site, folder, SPARSE, choice)
    content = array.expected["a"]

    def assert_served():
        daemon = site.start_daemon()
        with Export(site, "a", b"").connect() as client:
            for offset in range(0, len(content), 2 * MIB):
                assert_same(client.read(offset, 2 * MIB), content[offset : offset + 2 * MIB])
        assert daemon.stop().status == OK

    assert_served()
    array.replace_members()
    site.ok("rebuild", "a")
    assert site.ok("scrub", "a")["damaged_blocks"] == 0
    for name in array.facts["delete"][1 - choice]:
        (folder / name).unlink()
    assert_served()


@pytest.mark.parametrize("choice", [0, 1])
@pytest.mark.parametrize("archive", CHANGING, ids=lambda path: path.name.split(".")[0])
def test_a_change_of_shape_survives_losses_and_is_finished(site, folder, archive, choice):
    array = Unpacked(site, folder, archive, choice)
    array.replace_members()
    site.run("rebuild", "a", *array.sizes)
    command, *words = array.facts["finish"]
    site.ok(command, "a", *words)
    assert site.run("scrub", "a")["damaged_blocks"] == 0
    site.run("sync", "a")  # the files are not those that the labels know
    status = site.status()
    assert (status["state"], status["tolerates"]) == ("healthy", status["parity"])
    if array.striped:
        array.expected["a"] += bytes(status["size"] - len(array.expected["a"]))
        site.start_daemon()
        array.assert_served()
    else:
        for name, content in array.expected.items():
            assert_same((folder / name).read_bytes(), content)


def test_a_suspect_member_stays_so_until_it_is_scrubbed(site, folder):
    array = Unpacked(site, folder, ROOT / "tests/fixtures/v1-striped-suspect.tar.xz")
    damaged = [m["name"] for m in site.status()["members"] if m["state"] == "damaged"]
    assert damaged == array.facts["suspects"]
    assert site.ok("scrub", "a", "--repair")["repaired_blocks"] == 1
    assert site.status()["state"] == "healthy"
    assert label_field(folder / "disk2", COMPATIBLE, "<I") == 0


def test_a_gap_stays_out_of_a_sync_until_it_is_repaired(site, folder):
    array = Unpacked(site, folder, ROOT / "tests/fixtures/v1-direct-gaps.tar.xz")
    site.run("sync", "a", "--changed", "data1", expect=DEGRADED)
    site.ok("scrub", "a", "--repair")
    assert_same((folder / "data1").read_bytes(), array.expected["data1"])
    site.ok("sync", "a")
    assert not label_field(folder / "parity1", COMPATIBLE, "<I") & 2


def test_a_released_member_stays_so_until_a_sync(site, folder):
    Unpacked(site, folder, ROOT / "tests/fixtures/v1-direct-released.tar.xz")
    assert [m["name"] for m in site.status()["members"] if m["released"]] == ["data2"]
    site.ok("sync", "a")
    assert not label_field(folder / "parity1", COMPATIBLE, "<I") & 4


def test_a_half_copy_is_named_until_the_member_has_moved(site, folder):
    array = Unpacked(site, folder, ROOT / "tests/fixtures/v1-direct-half-copy.tar.xz")
    site.ok("sync", "a")
    assert label_field(folder / "parity1", INCOMPATIBLE, "<I") == 2
    site.arrays["a"]["data1"] = folder / "new"
    site.write_config()
    site.ok("replace", "a", "data1")
    assert_same((folder / "new").read_bytes(), array.expected["data1"])
    assert label_field(folder / "parity1", INCOMPATIBLE, "<I") == 0


def test_an_outgrown_member_stays_unprotected_in_part(site, folder, disks):
    array = Unpacked(site, folder, ON_DEVICES)
    site.arrays["a"].update({name: disks.loop(folder / name) for name in ("data2", "parity1")})
    site.write_config()
    (folder / "data1").unlink()
    site.run("rebuild", "a")
    assert_same((folder / "data1").read_bytes(), array.expected["data1"])
    site.start_daemon()
    array.assert_served()
    assert [m["unprotected_bytes"] for m in site.status()["members"]] == [0, 32768, 0]
