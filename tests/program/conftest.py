"""Fixtures for the tests of the built programs."""

import contextlib
import ctypes
import tempfile

import pytest

pytest.register_assert_rewrite("arrays", "disks", "harness", "pages", "volumes", "wire")

from arrays import array, new_array  # noqa: E402, F401
from disks import disks, keep_mounts_private  # noqa: E402, F401
from harness import Site  # noqa: E402
from shelves import shelve  # noqa: E402, F401
from volumes import empty, exported, new_volume, unsynced, volume  # noqa: E402, F401

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def pytest_configure():
    """Keeps freed memory, or each of the tests' large buffers would be faulted in anew."""
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 256 << 20)


@pytest.fixture(scope="session", autouse=True)
def private_mounts():
    keep_mounts_private()


@pytest.fixture
def new_site():
    """Makes sites. Their folders are not under tmp_path, which is too long for a socket."""
    with contextlib.ExitStack() as stack:

        def make():
            site = Site(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuraid-")))
            stack.callback(site.close)
            site.write_config()
            return site

        yield make


@pytest.fixture
def site(new_site):
    return new_site()
