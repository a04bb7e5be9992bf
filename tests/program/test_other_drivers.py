"""The engine works on OpenCL drivers other than PoCL, each of which is the only one in sight."""

from pathlib import Path

import pytest

from harness import KIB

# Oclgrind is a simulator that also reports any misuse of the API or of memory.
DRIVERS = {
    "rusticl": ("/usr/lib/*/libRusticlOpenCL.so.1", {"RUSTICL_ENABLE": "llvmpipe"}),
    "Oclgrind": ("/usr/lib/oclgrind/liboclgrind-rt-icd.so", {"OCLGRIND_CHECK_API": "1"}),
}


@pytest.mark.parametrize("platform", DRIVERS)
def test_an_array_is_protected_and_rebuilt(site, new_array, platform):
    pattern, settings = DRIVERS[platform]
    if not (library := next(Path("/").glob(pattern[1:]), None)):
        pytest.skip(f"{platform} is not installed")
    vendors, complaints = site.folder / "vendors", site.folder / "complaints"
    vendors.mkdir()
    (vendors / "only.icd").write_text(f"{library}\n")
    site.env |= {**settings, "OCL_ICD_VENDORS": str(vendors), "OCLGRIND_LOG": str(complaints)}
    site.write_config(engine="opencl:0.0", memory="24M")
    array = new_array(sizes=[16 * KIB] * 2, block_size="4K")
    daemon = site.start_daemon()
    array.protect().assert_survives("data1", "data2")
    device = site.ok("stats")["engines"][1]
    assert (device["state"], device["bytes"] >= 64 * KIB) == ("ok", True)
    assert site.ok("devices")["devices"][1]["platform"] == platform
    assert "Oclgrind - OpenCL runtime error" not in daemon.stop().stderr
    assert not complaints.exists() or complaints.read_text() == ""
