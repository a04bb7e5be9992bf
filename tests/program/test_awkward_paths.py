"""The section that `examine` prints opens the array, whatever bytes its paths have."""

import os

import pytest

from harness import MIB, OK, USAGE
from volumes import blank

NAMES = [b"caf\xe9", "é".encode(), b"tab\there", b"new\nline", b"a#b", b"a;\"b", b"'#\"", b"a\\x41",
         b"a\\#", b"end\\", b"end ", "end\u00a0".encode(), "end\u200b".encode(), "\u0085".encode(),
         b"$'x'", b"\x1b[2J", b"a = b ]", b"%s\xff "]


def escaped(path):
    name = "".join(f"\\x{byte:02x}" for byte in os.fsencode(path.name))
    return f"$'{path.parent}/{name}'"


def read_back(site, *paths):
    """Replaces the arrays of the configuration with what `examine` prints."""
    site.arrays.clear()
    site.write_config()
    with open(site.config, "a") as config:
        config.write(site.text("examine", *paths, expect=OK).stdout)


def test_a_path_that_is_not_utf8_is_read_back(site, new_array):
    array = new_array("café")
    array.configure(data1=site.image(os.fsdecode(b"caf\xe9"), MIB, seed=0))
    read_back(site, array.protect()["parity1"])
    assert array.status(expect=OK)["state"] == "healthy"


def test_every_awkward_path_is_read_back(site):
    paths = [blank(site.folder / os.fsdecode(name)) for name in NAMES]
    disks, spares = paths[2:], paths[:2]
    site.arrays["a"] = {"layout": "striped", "parity": 1,
                        **{f"disk{n}": escaped(path) for n, path in enumerate(disks, 1)},
                        **{f"spare{n}": escaped(path) for n, path in enumerate(spares, 1)}}
    site.write_config()
    site.ok("create", "a")
    read_back(site, *paths)
    states = [member["state"] for member in site.status()["members"]]
    assert states == ["ok"] * len(disks) + ["spare"] * len(spares)


def test_a_path_that_no_line_can_hold_is_pointed_out(site, new_array):
    array = new_array()
    folder = site.folder / os.fsdecode(b"\xe9" * 250)
    folder.mkdir()
    array.configure(parity1=folder / "parity")
    array.run("create")
    read_back(site, array["parity1"])
    assert "shorter link to parity1" in site.config.read_text()
    site.run("check-config", expect=USAGE)


@pytest.mark.parametrize("value", ["$'/a", "$'/a'b", r"$'/a\n'", r"$'/a\x0'", r"$'/a\x00b'", "$''"])
def test_a_malformed_escape_is_refused(site, new_array, value):
    new_array().configure(data2=value)
    assert "data2" in site.run("check-config", expect=USAGE)["error"]
