"""What a person sees: progress, --watch, help, suggestions, and the states of idle paths."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import shlex
import signal
import struct
import termios

import pytest

from arrays import record_events
from harness import FAILED, OK, USAGE, wait_until
from volumes import tool

PROGRESS = r"a: scrub running, \d+% of 5 MiB, [\d.]+ [kMG]B/s, [\d a-z]+ left"


@contextlib.contextmanager
def on_terminal(site, *words, columns=100, **env):
    """Gives the process, and a function that returns all that it has written."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    wrapper = ["sh", "-c", 'exec env --default-signal=INT "$@" >"$0" 2>&1', os.ttyname(theirs)]
    seen = bytearray()

    def screen():
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 4096))
        return seen.decode()

    try:
        env = {"TERM": "xterm", "NO_COLOR": "", **env}
        yield site.spawn("gpuraid", *words, wrapper=wrapper, env=env), screen
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.fixture
def slow(array):
    array.configure(rate_limit="1K")
    return array


@pytest.mark.parametrize("with_daemon, columns, farewell", [
    (False, 120, "stopping at a checkpoint"),
    (True, 120, "the job goes on in the daemon"),
    (True, 30, "the job goes on in the daemon"),
])
def test_a_terminal_gets_a_bar_that_fits_and_gives_way(site, slow, with_daemon, columns, farewell):
    if with_daemon:
        site.start_daemon()
    expected = PROGRESS + r" \[#+\.+\]" if columns > 80 else r"a: scrub running, \d+% of 5"
    with on_terminal(site, "scrub", "a", columns=columns) as (process, screen):
        wait_until(lambda: len(re.findall(expected, screen())) > 1, "the bar")
        *bars, _ = screen().split("\r\x1b[K")
        assert bars and all(len(bar) < columns and "\n" not in bar for bar in bars)
        process.signal(signal.SIGINT)
        assert process.wait().status != OK
        wait_until(lambda: re.search(rf"(\x1b\[K|\n)gpuraid: {farewell}", screen()), "the notice")
    if with_daemon:
        assert slow.job()["state"] == "running"


def test_a_file_gets_plain_lines_and_status_shows_the_same(site, slow):
    site.start_daemon()
    process = site.spawn("gpuraid", "scrub", "a")
    wait_until(lambda: re.search(f"^{PROGRESS}\n", process.log, re.MULTILINE), "a line")
    assert re.search(PROGRESS.replace("a:", "job:"), site.text("status").stdout)
    slow.run("pause")
    assert "next: run gpuraid resume a" in site.text("status").stdout
    assert slow.job()["rate"] == slow.job()["rate"] > 0
    slow.run("cancel")
    assert not re.search("[\r\x1b]", process.err.read_bytes().decode())


def test_watch_redraws_in_colour_and_keeps_off_the_members_once_its_daemon_has_gone(site, array):
    daemon = site.start_daemon()
    with on_terminal(site, "status", "--watch") as (process, screen):
        wait_until(lambda: "a: \x1b[32mhealthy" in screen(), "the first round")
        daemon.stop()
        wait_until(lambda: "none listens" in screen(), "a later round")
        assert screen().count("\x1b[H\x1b[J") > 1 and process.running
    for env in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        with on_terminal(site, "status", **env) as (process, screen):
            wait_until(lambda: "parity2" in screen(), "the text")
            assert process.wait().status == OK and "\x1b" not in screen()


def test_watch_with_no_daemon_follows_changes_and_raises_no_event(site, array):
    events = record_events(site)
    process = site.spawn("gpuraid", "--json", "status", "a", "--watch")

    def states():
        lines = process.out.read_text().split("\n")[:-1]
        return [json.loads(line)["arrays"][0]["state"] for line in lines]

    assert wait_until(states, "the first round")[0] == "healthy"
    array.lose("data1")
    wait_until(lambda: "degraded" in states(), "the change")
    process.stop()
    assert events() == []
    site.text("status", "b", "--watch", expect=USAGE)


def test_every_command_has_help_with_an_example_that_parses(site):
    overview = site.text("help", expect=OK).stdout
    assert overview == site.text("--help").stdout and "\nExamples:\n" in overview
    names = re.findall(r"^  ([a-z-]+)", overview.split("\nOptions:")[0], re.MULTILINE)
    assert {"sync", "metrics", "test-event"} <= set(names)
    site.start_daemon()
    for name in names:
        text = site.text(name, "--help", expect=OK).stdout
        assert text.startswith(f"Usage: gpuraid {name}")
        assert max(map(len, (text + overview).splitlines())) <= 80
        example = re.search(r"Example:\n  gpuraid (.*?)( \| .*| -c .*)?\n", text)[1]
        words = shlex.split(example.replace("/dev/", f"{site.folder}/"))
        assert "usage:" not in site.ask(words).get("error", "")


@pytest.mark.parametrize("words, meant", [
    ("stauts", "status"), ("scurb tank", "scrub"), ("Sync tank", "sync"),
    ("help rebiuld", "rebuild"),
    ("check", "check-config"), ("scrub tank --repiar", "--repair"), ("status -watch", "--watch"),
    ("status tnak", "tank"), ("frobnicate", None), ("sync tank --force", None), ("x" * 300, None),
])
def test_a_misspelt_word_gets_a_suggestion_and_another_none(site, words, meant):
    site.add_array("tank", sizes=[1])
    error = site.text(*words.split(), expect=USAGE).stderr
    assert re.findall(r"did you mean (\S+)\?", error) == ([meant] if meant else [])


def test_blank_and_replaced_disks_are_not_called_missing_but_a_lost_spare_is(site, new_volume):
    volume = new_volume(data=2, parity=1, spares=2, spare_delay="1h")
    assert set(volume.unwell().values()) == {"blank"}
    volume.run("create")
    volume.lose("disk2", "spare2")
    volume.run("rebuild")
    assert volume.unwell() == {"disk2": "replaced", "spare2": "missing"}
    assert "add-spare v disk2" in site.text("status", expect=OK).stdout


def test_examine_gives_one_section_for_each_array_with_its_spares_and_export(
        site, new_volume, unsynced):
    volume = new_volume(spares=2)
    site.ok("reload")
    volume.run("create")
    expected = site.ok("check-config")["arrays"]
    paths = [unsynced["parity1"], volume["spare1"], volume["disk1"], volume["disk2"],
             volume["spare2"], volume["spare2"]]
    printed = site.text("examine", *paths, expect=OK).stdout
    site.arrays.clear()
    site.write_config()
    site.config.write_text(site.config.read_text() + printed)
    assert site.ok("check-config")["arrays"] == expected


def test_an_advised_command_can_be_pasted_into_a_shell_whatever_the_name(site, new_array):
    array = new_array("a'b&$HOME*")

    def advised(text):
        words = re.search(r"run gpuraid (\w+ [^\s,]+)", text)[1]
        return tool("sh", "-c", f"printf '%s\\n' {words}").decode().split()

    assert advised(array.status()["advice"]) == ["create", array.name]
    array.protect().lose("data1")
    refusal = array.run("sync", expect=FAILED)
    assert refusal["array"] == array.name
    assert advised(refusal["error"]) == ["rebuild", array.name]
