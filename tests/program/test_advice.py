"""Every command that gpuraid advises for an array that is not served works when it is run."""

import os
import re
import shlex
import shutil

import pytest

from arrays import noise
from harness import FAILED, MIB, OK, USAGE, patch

COMMAND = re.compile(
    r"gpuraid ((?:sync|scrub|rebuild|create|put-back) a\b.*?)(?=[;,.]|$| and | to )")


def advised(text):
    return [shlex.split(words) for words in COMMAND.findall(text or "")]


def unknown(array):
    array.edit_unseen("data1", 3)
    array.run("scrub", expect=None)


def rotten(array):
    array.rot("data1", 3)
    array.rot("parity2", 4)
    array.run("scrub", expect=None)


def older(array):
    copy = shutil.copy2(array["data1"], array.site.folder)
    array.edit("data1", 3)
    array.run("sync")
    shutil.copy2(copy, array["data1"])


def stale(array):
    with array.without("parity1"):
        array.run("scrub", expect=None)


def stranger(member):
    return lambda array: array.swap_out(**{member: array.site.image("stranger", 8 * MIB)})


MISHAPS = {
    "edited": lambda array: array.edit("data1", 3),
    "grown": lambda array: patch(array["data1"], MIB, noise(MIB)),
    "shrunk": lambda array: os.truncate(array["data1"], MIB // 2),
    "rewritten": lambda array: patch(array["data1"], 0, noise(MIB)),
    "zeroed": lambda array: patch(array["data1"], 0, bytes(MIB)),
    "touched": lambda array: array["data1"].chmod(0o600),
    "gone": lambda array: array.lose("data1", "parity1"),
    "taken out": lambda array: array.run("fail", "data1"),
    "parity taken out": lambda array: array.run("fail", "parity1"),
    "parity cut short": lambda array: os.truncate(array["parity1"], MIB),
    "stranger as data": stranger("data1"),
    "stranger as parity": stranger("parity1"),
    "unknown": unknown,
    "rotten": rotten,
    "older": older,
    "stale": stale,
}
WITH_A_CHOICE = ["shrunk", "rewritten", "zeroed", "unknown", "older"]


@pytest.mark.parametrize("mishap, choice", [*((each, 0) for each in MISHAPS),
                                            *((each, -1) for each in WITH_A_CHOICE)])
def test_following_the_advice_ends_in_a_healthy_array(site, array, mishap, choice):
    """A refusal is allowed only if it names another command, and no advice may come twice."""
    MISHAPS[mishap](array)
    text, followed = array.status()["advice"], []
    while text:
        words = advised(text)[choice]
        assert words not in followed, (text, followed)
        followed.append(words)
        result = site.run(*words)
        assert result.status != USAGE, result
        text = result["error"] if result.status == FAILED else array.status()["advice"]
    assert followed
    array.assert_healthy()


def test_a_repair_advises_a_command_that_undoes_it(site, array):
    array.rot("data1", 3)
    with array.preserving("data1"):
        output = site.text("scrub", "a", "--repair", expect=OK).stdout
        (words,) = advised(output.rstrip())
        site.ok(*words)
