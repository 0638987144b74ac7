"""
Locks that stay held between requests to a guest. Each belongs to an open file and not to the
process, so that the agent's threads act as separate programs. This module runs inside guests.
"""

import errno
import fcntl
import os
import struct

FLOCK = "hhqqi4x"
files = {}


def _control(name, command, kind, start, length):
    request = struct.pack(FLOCK, kind, os.SEEK_SET, start, length, 0)
    return struct.unpack(FLOCK, fcntl.fcntl(files[name], command, request))


def open_as(name, path):
    files[name] = os.open(path, os.O_RDWR | os.O_CREAT, 0o444)


def close(name):
    os.close(files.pop(name))


def try_lock(name, start=0, length=0, kind=fcntl.F_WRLCK):
    try:
        _control(name, fcntl.F_OFD_SETLK, kind, start, length)
    except OSError as error:
        if error.errno != errno.EAGAIN:
            raise
        return False
    return True


def wait_for_lock(name, start=0, length=0):
    _control(name, fcntl.F_OFD_SETLKW, fcntl.F_WRLCK, start, length)


def unlock(name, start=0, length=0):
    _control(name, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, start, length)


def in_the_way(name, start=0, length=0):
    """The start and length of a lock that conflicts, or None."""
    kind, _, start, length, _ = _control(name, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length)
    return None if kind == fcntl.F_UNLCK else [start, length]


def write(name, text):
    os.write(files[name], text.encode())
    os.fsync(files[name])
