"""The manual's code blocks, and a way to run their commands at a site."""

import re
import shlex
import subprocess

from harness import BUILD, OK, PATIENCE, assert_no_sanitizer_report


def code_blocks(text):
    """Each fenced block as (language, lines), with continued lines joined."""
    blocks = re.findall(r"```(\w*)\n(.*?)\n *```", text.replace("\\\n", ""), re.DOTALL)
    return [(language, [line.strip() for line in body.splitlines()]) for language, body in blocks]


def run_line(site, line):
    """Runs a line in a shell. It must exit with 0, unless its comment says `exits N`."""
    expected = re.search(r"# exits (\d)", line)
    line = line.replace("/etc/gpuraid/gpuraid.conf", str(site.config))
    line = re.sub("^gpuraid", shlex.join([f"{BUILD}/gpuraid", "-c", str(site.config)]), line)
    result = subprocess.run(line, shell=True, env=site.env, capture_output=True, text=True,
                            timeout=PATIENCE)
    assert_no_sanitizer_report(result.stderr)
    assert result.returncode == (int(expected[1]) if expected else OK), result
