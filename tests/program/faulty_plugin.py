"""The nbdkit plugin behind a FaultyDisk: an image, and a folder whose files order its faults."""

import builtins
import errno
import os
import time

import nbdkit

API_VERSION = 2
settings = {}


def config(key, value):
    settings[key] = value


def thread_model():
    return nbdkit.THREAD_MODEL_PARALLEL


def open(readonly):
    return None


def get_size(handle):
    return os.path.getsize(settings["image"])


def flush(handle, flags):
    pass


def order(name):
    """The words of that file, or none."""
    try:
        with builtins.open(f"{settings['folder']}/{name}") as file:
            return file.read().split()
    except FileNotFoundError:
        return []


def note(name, text):
    with builtins.open(f"{settings['folder']}/{name}", "w") as file:
        file.write(text)


def is_in_range(name, offset, length):
    words = order(name)
    return words and offset < int(words[1]) and offset + length > int(words[0])


def is_scripted_to_fail(offset, length):
    words = order("script")
    if len(words) < 2 or not offset <= int(words[0]) < offset + length:
        return False
    note("script", f"{words[0]} {words[1][1:]}")
    return words[1][0] == "x"


def is_counted_to_fail():
    left = sum(map(int, order("left")))
    if left:
        note("left", str(left - 1))
    return left > 0


def meet_faults(request, offset, length):
    while os.path.exists(f"{settings['folder']}/hang"):
        note("stuck", "")
        time.sleep(0.05)
    if (is_in_range(request, offset, length)
            or (request == "pread" and is_scripted_to_fail(offset, length))
            or is_counted_to_fail()):
        nbdkit.set_error(errno.EIO)
        raise OSError("as ordered")


def pread(handle, buffer, offset, flags):
    meet_faults("pread", offset, len(buffer))
    with builtins.open(settings["image"], "rb") as image:
        image.seek(offset)
        image.readinto(buffer)


def pwrite(handle, buffer, offset, flags):
    meet_faults("pwrite", offset, len(buffer))
    if not is_in_range("drop", offset, len(buffer)):
        with builtins.open(settings["image"], "r+b") as image:
            image.seek(offset)
            image.write(buffer)
