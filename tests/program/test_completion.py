"""Bash completion, held against the parser's own tables."""

import re
import subprocess

import pytest

from harness import BUILD, PATIENCE, ROOT

DRIVER = """
source "$0"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_gpuraid "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
((${#COMPREPLY[@]} == 0)) || printf '%s\\n' "${COMPREPLY[@]}"
"""
PARSER = (ROOT / "daemon/syntax.c").read_text()


@pytest.fixture
def complete(site):
    def offers(*words):
        argv = [ROOT / "completion/gpuraid.bash", BUILD / "gpuraid", "-c", site.config, *words]
        done = subprocess.run(["bash", "-c", DRIVER, *argv], capture_output=True, text=True,
                              timeout=PATIENCE, env=site.env, check=True)
        assert not done.stderr
        return set(done.stdout.splitlines())

    return offers


def test_every_command_and_option_is_offered(complete):
    commands = complete("")
    options = set().union(*(complete(command, "--") for command in commands))
    assert {"sync", "--wipe"} < commands | options == set(re.findall(r'\{"([a-z-]+)",', PARSER))
    assert complete("s") >= {"sync", "scrub"} and "create" not in complete("s")
    assert complete("create", "--d") == {"--dry-run"} and "--wipe" not in complete("sync", "--")


def test_arrays_and_members_come_from_the_file_and_stay_text(site, complete):
    site.add_array("a", sizes=[1], parity=1)
    site.add_array("$(b)", sizes=[1, 1], parity=1)
    site.config.write_text(site.config.read_text().replace("data1", " Data1").replace("\n", "\r\n"))
    assert complete("--json", "sync", "") == {"a", r"\$\(b\)"}
    assert complete("rebuild", "a", "--wipe", "") == {"data1", "parity1"}
    for words in (("diff", "a"), ("examine",), ("sync", "-c")):
        assert not complete(*words, "")
