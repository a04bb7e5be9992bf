"""Follows the README's code blocks from top to bottom, with their paths in a temporary folder."""

import re
import shlex
from pathlib import Path

import pytest

from arrays import noise
from harness import MIB, OK, ROOT, digests
from pages import code_blocks, run_line
from volumes import Export, blank


class Reader:
    """Does as the README says. A command that is not gpuraid's needs a stand-in here."""

    def __init__(self, site):
        self.site, self.daemon = site, None
        self.data = {}  # of the latest section
        self.attached, self.restored = [], []

    def follow(self, text):
        for language, lines in code_blocks(text):
            assert language in ("ini", "sh"), lines
            for line in lines:
                (self.configure if language == "ini" else self.type)(line)

    def configure(self, line):
        """Adds a line. Data members hold data, other disks are blank, and files are absent."""
        if line.startswith("["):
            self.data = {}
        if found := re.fullmatch(r"(\w+) = /(.+)", line):
            path = self.site.folder / found[2]
            path.parent.mkdir(parents=True, exist_ok=True)
            if found[1].startswith("data"):
                path.write_bytes(noise(MIB, line))
                self.data.update(digests([path]))
            elif found[2].startswith("dev/"):
                blank(path)
            line = f"{found[1]} = {path}"
        with self.site.config.open("a") as file:
            print(line, file=file)

    def type(self, line):
        match shlex.split(line, comments=True):
            case ["gpuraid", "rebuild", *_]:
                self.restored = self.data
                for path in self.restored:
                    path.unlink()
                run_line(self.site, line)
            case ["gpuraid", *_]:
                run_line(self.site, line)
            case ["make", target] | ["sudo", "make", target]:
                # They install packages, or run these tests. test_install.py runs what it can.
                assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
            case ["systemctl", "restart", "gpuraid"]:
                self.restart_daemon()
            case ["sudo", "apt", "install", "./build/deb/gpuraid_*.deb"]:
                # `make test-system` installs it.
                assert "\nPackage: gpuraid\n" in (ROOT / "debian/control").read_text()
            case ["systemctl", "start", unit] if unit.startswith("gpuraid-volume@"):
                self.attach(unit.partition("@")[2].replace("-", "/"))
            case _:
                raise LookupError(f"nothing stands in for: {line}")

    def restart_daemon(self):
        """For systemd."""
        assert (ROOT / "systemd/gpuraid.service").exists()
        assert not self.daemon or self.daemon.stop().status == OK
        self.daemon = self.site.start_daemon()

    def attach(self, name):
        """For the unit and the kernel's client, which `make test-system` tries."""
        assert (ROOT / "systemd/gpuraid-volume@.service").exists()
        array, _, member = name.partition("/")
        status = self.site.status(array)
        paths = {member["name"]: Path(member["path"]) for member in status["members"]}
        content = paths[member].read_bytes() if member else bytes(status["size"])
        assert len(content) % 4096 == 0
        export = Export(self.site, name, content)
        export.scribble(5)
        export.assert_intact()
        self.attached.append(name)


def test_the_quick_start_exports_disks_protects_images_and_serves_a_volume(site):
    reader = Reader(site)
    reader.follow((ROOT / "README.md").read_text())
    assert reader.restored and digests(reader.restored) == reader.restored
    assert reader.attached == ["home/data1", "fast"]
    states = {array["name"]: array["state"] for array in site.ok("status")["arrays"]}
    assert states == {"home": "healthy", "archive": "healthy", "fast": "healthy"}


def test_a_command_with_no_stand_in_fails(site):
    with pytest.raises(LookupError, match="mdadm"):
        Reader(site).follow("```sh\nmdadm --version\n```")
