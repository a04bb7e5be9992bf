"""A process that is short of descriptors does not blame the members."""

import resource
import subprocess

import pytest

from harness import BUILD, PATIENCE


@pytest.mark.parametrize("layout", ["inplace", "striped"])
def test_too_few_descriptors_leave_no_member_behind(site, new_array, new_volume, layout):
    array = new_array().protect() if layout == "inplace" else new_volume()
    if layout == "striped":
        array.run("create")
    messages = ""
    for limit in range(6, 24):
        messages += subprocess.run(
            [BUILD / "gpuraid", "-c", site.config, "scrub", array.name], env=site.env,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
            capture_output=True, text=True, timeout=PATIENCE).stderr
        assert array.unwell() == {}, limit
    assert "not at fault" in messages
