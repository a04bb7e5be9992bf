"""Faulty OpenCL drivers, made by putting the libraries of tests/driver in front of the real one."""

import functools
import random
import subprocess
import tempfile

from harness import ENGINE, PATIENCE, ROOT

DEVICE = "opencl:0.0" if ENGINE == "cpu" else ENGINE


@functools.cache
def library(name):
    """Builds it, once, into a file that lasts as long as this process."""
    file = tempfile.NamedTemporaryFile(prefix="gpuraid-", suffix=".so")
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-DCL_TARGET_OPENCL_VERSION=120",
                    f"-I{ROOT}", ROOT / f"tests/driver/{name}.c", "-o", file.name],
                   check=True, timeout=PATIENCE)
    return file


def preload(site, *names):
    site.env["LD_PRELOAD"] = " ".join(library(name).name for name in names)
    site.env["ASAN_OPTIONS"] = f"{site.env.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"


class Driver:
    """Has a site's programs compute on a device that makes these claims about itself."""

    def __init__(self, site, claims):
        self.order = site.folder / "flip"
        preload(site, "preload")
        site.env |= {"DRIVER_CLAIMS": claims, "DRIVER_FLIP": str(self.order)}
        site.write_config(engine=DEVICE)

    def flip(self, stage, chance=0):
        """Flips one bit at that stage, after letting `chance` commands pass."""
        draft = self.order.with_suffix(".new")
        draft.write_text(f"{stage} {chance} {random.Random(f'{stage} {chance}').getrandbits(64)}")
        draft.rename(self.order)

    @property
    def flipped(self):
        return not self.order.exists()
