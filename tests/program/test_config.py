"""The configuration file: every spelling with one meaning, and a located error for the rest."""

import os

import pytest

from harness import FAILED, KIB, MIB, ROOT, USAGE

CLEAN = """\
[daemon]
socket = control.sock
memory = 64M
io_timeout = 60s

[array Tank]
layout = inplace
data1 = one.img
data2 = two.img
parity1 = p.img
meta1 = p.meta
block_size = 128K
max_change = 10%
rate_limit = 5M
"""


def check(site, text, expect=0):
    site.config.write_bytes(text if isinstance(text, bytes) else text.encode())
    return site.run("check-config", expect=expect).json


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


def test_values_are_read_and_paths_are_relative_to_the_file(site):
    names = {"data1": "one.img", "data2": "two.img", "parity1": "p.img", "meta1": "p.meta"}
    assert check(site, CLEAN) == {
        "file": str(site.config), "socket": str(site.socket), "memory": 64 * MIB,
        "nbd": "/run/gpuraid/nbd.sock", "io_timeout": 60, "exit": 0,
        "nbd_listen": [], "tls_psk": None,
        "arrays": [{
            "name": "Tank", "layout": "inplace", "data": 2, "parity": 1, "block_size": 128 * KIB,
            "max_change": 10, "export": False, "rate_limit": 5 * MIB,
            "sync_every": 0, "scrub_every": 0, "clients": [], "lease": 10,
            "paths": {key: str(site.folder / name) for key, name in names.items()},
        }],
    }
    assert sorted(os.listdir(site.folder)) == ["gpuraid.conf", "logs"]


def test_defaults(site):
    reply = check(site, "[daemon]\nsocket=s\n[array a]\nlayout=inplace\ndata1=d\nparity1=p")
    array = reply["arrays"][0]
    assert (reply["memory"], reply["io_timeout"]) == (512 * MIB, 30)
    assert (array["block_size"], array["max_change"], array["rate_limit"]) == (64 * KIB, 50, 0)


SPELLINGS = {
    "byte order mark": "\ufeff" + CLEAN,
    "joined files": edited("[array Tank]", "\ufeff[array Tank]"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "no spaces": CLEAN.replace(" = ", "="),
    "tabs": CLEAN.replace(" = ", "\t=\t").replace("\n", " \t\n\t "),
    "no-break spaces": CLEAN.replace(" = ", "\xa0=\xa0").replace("\n", "\xa0\n"),
    "case": edited("array Tank]\nlayout = inplace\ndata1", " ARRAY  Tank ]\nLayout=InPlace\nDATA1"),
    "comments": CLEAN.replace("\n", " ; k=4 \\\n# [b] \\\n"),
    "long comment": "#" + "x" * 5000 + "\n" + CLEAN,
    "quotes": edited("one.img\ndata2 = two.img", "\"one.img\" #1\ndata2 = 'two.img'"),
    "order": edited("data1 = one.img\ndata2 = two.img", "data2 = two.img\ndata1 = .//one.img"),
    "accepted keys": edited("[array Tank]", "[array Tank]\nexport = no"),
    "zero for no": edited("[array Tank]", "[array Tank]\nexport = 0\nsync_every = 0"),
    "never": edited("[array Tank]", "[array Tank]\nscrub_every = Never"),
    "time": edited("60s", "1 min"),
    "rate": edited("5M", "5 MiB/s"),
    **{size: edited("128K", size) for size in ("128k", "128KiB", "128 KB", "131072", "0128K")},
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_mean_the_same(site, name):
    assert check(site, SPELLINGS[name]) == check(site, CLEAN)


@pytest.mark.parametrize("value, path", [
    ('"disk#2;.img"', "disk#2;.img"),
    ("my disk=[2].img", "my disk=[2].img"),
    ("it's\\x2d.img", "it's\\x2d.img"),
    ('" padded "', " padded "),
])
def test_a_path_is_never_cut_short(site, value, path):
    reply = check(site, edited("two.img", value))
    assert reply["arrays"][0]["paths"]["data2"] == f"{site.folder}/{path}"


MISTAKES = [
    ("two.img", "disk#2.img", 9, "quotes"),
    ("two.img", "disk #2.img", 9, "quotes"),
    ("two.img", "two.img\\", 9, "backslash"),
    ("two.img", '"a\\b"', 9, "backslash"),
    ("two.img", '"two.img', 9, "not closed"),
    ("two.img", '"two".img', 9, "after the closing quote"),
    ("two.img", "\u201ctwo.img\u201d", 9, "curly quote"),
    ("two.img", '""', 9, "path"),
    ("two.img", "~/two.img", 9, "~"),
    ("two.img", "two\x1b.img", 9, "control character"),
    ("two.img", "x" * 1001, 9, "1000 bytes"),
    ("two.img", "./one.img", 9, "same file or device as data1"),
    ("two.img", "/dev/disk/by-uuid/1\nexport = yes", 9, "by-id"),
    ("p.img", "/dev/disk//by-label/parity", 10, "by-id"),
    ("data2", "DATA1", 9, "repeated; it was set on line 8"),
    ("parity1", "parity2", 10, "parity1 is not"),
    ("data2", "data02", 9, "leading zero"),
    ("data2", "data129", 9, "data128"),
    ("data2", "date2", 9, "unknown key date2"),
    ("data2 =", "data2:", 9, "KEY = VALUE"),
    ("data2", "data 2", 9, "not a key"),
    ("parity1", "parity17", 10, "parity16"),
    ("parity1 = p.img", "", 6, "no parity1"),
    ("meta1", "meta2", 11, "parity2 is not"),
    ("p.meta", "p.img", 11, "same file or device as parity1"),
    ("layout = inplace", "", 6, "layout"),
    ("p.meta", "p.meta\u200b", 11, "invisible character"),
    ("inplace", "raid5", 7, "raid5"),
    ("128K", "96K", 12, "power of two"),
    ("128K", "2M", 12, "power of two"),
    ("10%", "101%", 13, "100%"),
    ("5M", "-1", 14, "rate_limit"),
    ("5M", "18446744073709551617", 14, "rate_limit"),
    ("5M", "17179869184G", 14, "rate_limit"),
    ("64M", "1.5G", 3, "whole"),
    ("64M", "512", 3, "16M"),
    ("60s", "0", 4, "100ms"),
    ("memory = 64M", "engine = cuda", 3, "opencl:0.0"),
    ("memory = 64M", "engine = opencl:0.0,0.0", 3, "different"),
    ("memory = 64M", "engine = opencl:0", 3, "engine"),
    ("memory = 64M", "verify = none", 3, "sample or all"),
    ("memory = 64M", "on_event = absent --flag", 3, "no arguments"),
    ("memory = 64M", "data1 = x", 3, "unknown key data1 in [daemon]"),
    ("control.sock", "s" * 108, 2, "107 bytes"),
    ("[daemon]\n", "", 1, "before any"),
    ("[daemon]", "[deamon]", 1, "unknown section"),
    ("[array Tank]", "[daemon]", 6, "repeated"),
    ("[array Tank]", "[array Tank", 6, "heading"),
    ("Tank", "", 6, "name"),
    ("Tank", "a/b", 6, "name"),
    ("Tank", "n" * 64, 6, "63"),
    ("rate_limit = 5M", "[array tank]", 14, "repeated; it began on line 6"),
    ("inplace", "striped", 8, "a striped array takes"),
    ("rate_limit = 5M", "disk1 = x", 14, "an inplace array takes"),
    ("rate_limit = 5M", "parity = 2", 14, "an inplace array takes"),
    ("rate_limit = 5M", "spare1 = x", 14, "an inplace array takes"),
    ("rate_limit = 5M", "export = maybe", 14, "yes or no"),
    ("memory = 64M", "nbd = control.sock", 3, "its own path"),
    ("rate_limit = 5M", "scrub_every = 30", 14, "s, min, h, d or w"),
    ("rate_limit = 5M", "scrub_every = 1M", 14, "s, min, h, d or w"),
    ("rate_limit = 5M", "sync_every = daily", 14, "such as 12h"),
    ("rate_limit = 5M", "sync_every = 1001d", 14, "1000d"),
    ("rate_limit = 5M", "scrub_evry = 1d", 14, "did you mean scrub_every?"),
    ("block_size", "block-size", 12, "did you mean block_size?"),
    ("parity1", "partiy1", 10, "did you mean parity1?"),
    ("layout", "layuot", 7, "did you mean layout?"),
    ("memory", "memroy", 3, "did you mean memory?"),
    ("[array Tank]", "[arary Tank]", 6, "did you mean array?"),
]


@pytest.mark.parametrize("old, new, line, cause", MISTAKES, ids=lambda value: str(value)[:20])
def test_a_mistake_is_refused_with_its_line_and_cause(site, old, new, line, cause):
    error = check(site, edited(old, new), USAGE)["error"]
    assert error.startswith(f"{site.config}:{line}: ") and cause in error


def test_only_a_member_that_is_used_directly_may_go_by_its_filesystem(site):
    link = "/dev/disk/by-label/gpuraid-test"
    assert check(site, edited("two.img", link))["arrays"][0]["paths"]["data2"] == link
    for keys in (f"disk2 = {link}", f"spare1 = {link}\ndisk2 = b"):
        text = f"[array v]\nlayout = striped\nparity = 1\ndisk1 = a\n{keys}"
        assert f":5: {link} names a filesystem" in check(site, text, USAGE)["error"]


def test_an_empty_file_takes_no_array_away(site):
    site.add_array()
    site.start_daemon()
    assert "is empty" in check(site, "", USAGE)["error"]
    assert "is empty" in site.ask("reload")["error"]
    assert len(site.ask("status")["arrays"]) == 1


@pytest.mark.parametrize("value, seconds, shown", [
    ("90s", 90, "1 min 30 s"), ("30 min", 1800, "30 min"), ("36H", 129600, "36 h"),
    ("1 week", 604800, "7 days"),
])
def test_a_schedule_is_read_and_shown(site, value, seconds, shown):
    assert check(site, f"{CLEAN}sync_every = {value}\n")["arrays"][0]["sync_every"] == seconds
    assert f"sync every {shown}\n" in site.text("check-config").stdout


STRIPED = "[array v]\ndisk1 = a\ndisk2 = b\ndisk3 = c\nparity = 1\nLayout = Striped\n"


def test_a_striped_array_has_its_own_defaults(site):
    array = check(site, STRIPED + "spare1 = d\n")["arrays"][0]
    assert list(array["paths"]) == ["disk1", "disk2", "disk3", "spare1"]
    assert [array[key] for key in ("data", "parity", "block_size", "chunk_size", "spare_delay")] \
        == [2, 1, 4 * KIB, 64 * KIB, 30]


@pytest.mark.parametrize("old, new, line, cause", [
    ("parity = 1", "", 1, "needs parity = M"),
    ("parity = 1", "parity = 3", 5, "needs 4 to 131 disks"),
    ("parity = 1", "parity = 17", 5, "1 to 16"),
    ("disk2", "disk4", 4, "leave no gap"),
    ("disk3", "spare2", 4, "leave no gap"),
    ("disk3 = c", "spare1 = a", 4, "disk1"),
    ("disk3 = c", "chunk_size = 96K", 4, "power of two"),
    ("disk3 = c", "chunk_size = 4K\nblock_size = 8K", 4, "less than block_size"),
    ("disk3 = c", "spare_delay = 25h", 4, "24h"),
    ("disk3 = c", "export = yes", 4, "a striped array takes"),
])
def test_a_mistake_in_a_striped_array_is_refused(site, old, new, line, cause):
    error = check(site, STRIPED.replace(old, new), USAGE)["error"]
    assert error.startswith(f"{site.config}:{line}: ") and cause in error


def test_utf16_is_named(site):
    assert "UTF-16" in check(site, CLEAN.encode("utf-16"), USAGE)["error"]


@pytest.mark.parametrize("kind", ["symlink", "hard link", "dangling link", "linked folder"])
def test_one_file_in_two_arrays_is_refused(site, kind):
    first = site.add_array("a")
    alias = site.folder / "alias"
    if kind == "linked folder":
        alias.symlink_to(site.folder)
        alias /= first["parity1"].name
    elif kind == "dangling link":
        alias.symlink_to(first["parity1"].name)
    else:
        (os.symlink if kind == "symlink" else os.link)(first["data2"], alias)
    site.add_array("b", meta1=alias)
    for words in (["check-config"], ["create", "b"]):
        error = site.run(*words, expect=USAGE)["error"]
        assert "meta1" in error and "[array a]" in error
    assert site.spawn("gpuraidd").wait().status == USAGE
    assert not list(site.folder.glob("*parity*"))


def test_the_size_limit_is_exact(site):
    padded = CLEAN.ljust(256 * KIB, "#")
    check(site, padded)
    assert "256 KiB" in check(site, padded + "#", USAGE)["error"]


def test_the_number_of_arrays_is_limited(site):
    for number in range(32):
        site.add_array(f"a{number}", sizes=[0], parity=1)
    assert len(site.ok("check-config")["arrays"]) == 32
    site.add_array("more", sizes=[0], parity=1)
    assert "32 arrays" in site.run("check-config", expect=USAGE)["error"]


def test_the_widest_array_is_told_how_much_memory_it_needs(site):
    site.add_array(sizes=[0] * 128, parity=16, block_size="1M")
    error = site.run("check-config", expect=USAGE)["error"]
    assert "memory is too small" in error
    site.write_config(memory=error.split("set it to ")[1].split()[0])
    assert len(site.ok("check-config")["arrays"][0]["paths"]) == 144


@pytest.mark.parametrize("make", [lambda path: None, os.mkdir, os.mkfifo])
def test_what_is_not_a_file_is_refused_by_both_programs(site, make):
    site.config.unlink()
    make(site.config)
    assert str(site.config) in site.run("check-config", expect=USAGE)["error"]
    assert site.spawn("gpuraidd").wait().status == USAGE


def test_a_contradiction_of_the_labels_names_its_line(site):
    section = site.add_array(block_size="64K")
    site.ok("create", "a")
    section["block_size"] = "4K"
    site.write_config()
    line = site.config.read_text().splitlines().index("block_size = 4K") + 1
    for words in (["check-config"], ["sync", "a"]):
        assert site.run(*words, expect=USAGE)["error"].startswith(f"{site.config}:{line}: ")
    daemon = site.spawn("gpuraidd").wait()
    assert daemon.status == USAGE and f"{site.config}:{line}: " in daemon.stderr


def test_the_example_is_valid_and_shows_the_true_defaults(site):
    example = (ROOT / "conf/gpuraid.conf").read_text().replace(" = /", f" = {site.folder}/")
    example = example.replace(";socket", "socket")
    hook = site.folder / "usr/local/bin/raid-alert"
    hook.parent.mkdir(parents=True)
    hook.touch(0o755)
    (site.folder / "etc/gpuraid").mkdir(parents=True)
    (site.folder / "etc/gpuraid/keys.psk").touch(0o600)
    plain, full = check(site, example), check(site, example.replace("\n;", "\n"))
    assert full["arrays"][0]["paths"].pop("meta1") and full["arrays"][0]["paths"].pop("meta_copy1")
    plain["arrays"][0]["rate_limit"] = 500 * MIB
    assert full["nbd_listen"] and full["tls_psk"] and full["arrays"][1]["clients"]
    full.update(nbd_listen=[], tls_psk=None)
    full["arrays"][1]["clients"] = []
    assert plain == full


def test_odd_characters_stay_text(site):
    name = 'é"%s\\$(x):data1'
    section = site.add_array(sizes=[KIB], parity=1)
    section["data1"] = section["data1"].rename(site.folder / os.fsdecode(b'%n "\\ \xff\t`x`'))
    site.arrays = {name: section}
    site.write_config()
    site.start_daemon()
    site.ok("create", name)
    site.ok("sync", name)
    status = site.ask(["status", name])["arrays"][0]
    assert status["name"] == name
    assert status["members"][0]["path"] == f'{site.folder}/%n "\\ \\xff\t`x`'
    assert '%n "\\ \\xff\\x09`x`' in site.text("status").stdout
    assert name in site.run("create", name, expect=FAILED)["error"]
