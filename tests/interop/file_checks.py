"""
What any NFS version must get right. Each check has one function that changes a folder through a
mount, and one that inspects the outcome: through a fresh mount, or in the exported folder itself.
This module runs inside guests.
"""

import errno
import mmap
import os
import random
import stat

PAGE = 4096
MIB = 1 << 20

# Around the XDR unit, each path MTU, the inline limit, a segment and the largest transfer.
SIZES = [0, *range(1, 10), 1023, 1024, 1025, 3001, 3800, 3900, 4000, 4095, 4096, 4097, 5001,
         8195, 65537, 140001, MIB + 4099]
OFFSETS = [0, 1, 4095, 12289]
LONG_TARGET = "t/" * 2047 + "x"
LONG_NAME = "n" * 255
ODD_NAMES = [LONG_NAME, "with space", "tab\tand\nnewline", "\udcff\udcfe", "...", "-"]
LISTED = 2000
TIMES = (1234567890_123456789, 987654321_000000001)


def pattern(seed, size):
    return random.Random(seed).randbytes(size)


def read(path):
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def write(path, data, offset=0, flags=0):
    file = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o644)
    try:
        assert os.pwrite(file, data, offset) == len(data)
    finally:
        os.close(file)


def read_direct(path, offset, size):
    """Into memory at an odd address, which makes the client offer odd segments."""
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        memory = memoryview(bytearray(size + 3))[3:]
        return bytes(memory[:os.preadv(file, [memory], offset)])
    finally:
        os.close(file)


def error_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def placements():
    for number, size in enumerate(SIZES):
        yield size, OFFSETS[number % len(OFFSETS)] if size else 0


def make_sizes(top):
    for size, offset in placements():
        write(f"{top}/buffered-{size}", pattern(size, size), offset)
        write(f"{top}/direct-{size}", pattern(size, size), offset, os.O_DIRECT)
        assert read_direct(f"{top}/direct-{size}", offset, size + 7) == pattern(size, size), size


def check_sizes(top):
    for size, offset in placements():
        for kind in "buffered", "direct":
            assert read(f"{top}/{kind}-{size}") == bytes(offset) + pattern(size, size), (kind, size)


def edits():
    """Overlapping writes and truncations: (offset, data), or (size, None)."""
    chance = random.Random(1)
    for step in range(60):
        offset = chance.randrange(20 * PAGE)
        yield offset, pattern(step, chance.randrange(1, 3 * PAGE)) if step % 5 < 4 else None


def apply_edit(model, offset, data):
    model += bytes(max(0, offset - len(model)))
    if data is None:
        del model[offset:]
    else:
        model[offset:offset + len(data)] = data


def make_edits(top):
    path, model = f"{top}/edited", bytearray()
    for step, (offset, data) in enumerate(edits()):
        apply_edit(model, offset, data)
        if data is None:
            os.truncate(path, offset)
        else:
            write(path, data, offset, os.O_DIRECT if step % 2 else 0)
        if step % 5 == 0:
            assert read_direct(path, 0, len(model) + 1) == model, step

    write(f"{top}/regrown", b"x" * 3 * PAGE)
    os.truncate(f"{top}/regrown", 5)
    os.truncate(f"{top}/regrown", 3 * PAGE)
    write(f"{top}/sparse", b"far", 5 << 30)
    write(f"{top}/mapped", bytes(2 * PAGE))
    with open(f"{top}/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[PAGE - 2:PAGE + 2] = b"edge"


def check_edits(top):
    model = bytearray()
    for offset, data in edits():
        apply_edit(model, offset, data)
    assert read(f"{top}/edited") == model
    assert read(f"{top}/regrown") == b"xxxxx".ljust(3 * PAGE, b"\0")
    with open(f"{top}/sparse", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 100, (5 << 30) - 2) == b"\0\0far"
    assert read(f"{top}/mapped") == bytes(PAGE - 2) + b"edge" + bytes(PAGE - 2)


def make_names(top):
    os.makedirs(f"{top}/a/b")
    write(f"{top}/a/b/first", b"first")
    write(f"{top}/a/replaced", b"old")
    os.link(f"{top}/a/b/first", f"{top}/link")
    with open(f"{top}/a/b/first", "ab", buffering=0) as file:
        os.rename(f"{top}/a/b/first", f"{top}/a/replaced")
        os.rename(f"{top}/a", f"{top}/moved")
        file.write(b" and more")
    assert error_of(os.rmdir, f"{top}/moved") == "ENOTEMPTY"
    os.rmdir(f"{top}/moved/b")

    with open(f"{top}/moved/doomed", "x+b", buffering=0) as file:
        file.write(b"still here")
        os.unlink(file.name)
        os.fsync(file.fileno())
        assert read_direct(f"/proc/self/fd/{file.fileno()}", 0, 99) == b"still here"

    os.symlink(LONG_TARGET, f"{top}/long-symlink")
    os.symlink("x", f"{top}/short-symlink")
    os.mkfifo(f"{top}/fifo")
    os.mknod(f"{top}/socket", stat.S_IFSOCK | 0o600)
    os.mknod(f"{top}/device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.mkdir(f"{top}/odd")
    for name in ODD_NAMES:
        write(f"{top}/odd/{name}", b"", flags=os.O_EXCL)
    assert error_of(write, f"{top}/odd/{LONG_NAME}n", b"") == "ENAMETOOLONG"


def check_names(top):
    assert os.listdir(f"{top}/moved") == ["replaced"]
    assert not os.path.exists(f"{top}/a")
    assert read(f"{top}/link") == b"first and more"
    assert os.path.samefile(f"{top}/link", f"{top}/moved/replaced")
    assert os.stat(f"{top}/link").st_nlink == 2
    assert os.readlink(f"{top}/long-symlink") == LONG_TARGET
    assert os.readlink(f"{top}/short-symlink") == "x"
    assert stat.S_ISFIFO(os.stat(f"{top}/fifo").st_mode)
    assert stat.S_ISSOCK(os.stat(f"{top}/socket").st_mode)
    assert os.stat(f"{top}/device").st_rdev == os.makedev(1, 3)
    assert sorted(os.listdir(f"{top}/odd")) == sorted(ODD_NAMES)
    assert os.stat(f"{top}/odd/-").st_mode == stat.S_IFREG | 0o644


def make_attributes(top):
    with open(f"{top}/dated", "wb", buffering=0) as file:
        file.write(b"x" * 10000)
        os.utime(file.fileno(), ns=TIMES)
    os.chown(f"{top}/dated", 1234, 5678)
    os.chmod(f"{top}/dated", 0o2751)
    os.symlink("dated", f"{top}/dated-symlink")
    os.utime(f"{top}/dated-symlink", ns=TIMES, follow_symlinks=False)
    assert os.statvfs(top).f_blocks > 0
    assert os.pathconf(top, "PC_NAME_MAX") == len(LONG_NAME)


def check_attributes(top):
    status = os.stat(f"{top}/dated")
    assert (status.st_atime_ns, status.st_mtime_ns) == TIMES
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (1234, 5678, 0o2751)
    assert os.lstat(f"{top}/dated-symlink").st_mtime_ns == TIMES[1]


def listed_names():
    return [f"{number:04}".ljust(4 + number % 90, "x") for number in range(LISTED)]


def make_listing(folder):
    """In the exported folder, where it is quick."""
    os.mkdir(f"{folder}/many")
    for name in listed_names():
        os.mknod(f"{folder}/many/{name}")


def check_listing(top):
    assert sorted(os.listdir(f"{top}/many")) == listed_names()


def make_all(top):
    for make in make_sizes, make_edits, make_names, make_attributes:
        make(top)


def check_all(top):
    for check in check_sizes, check_edits, check_names, check_attributes, check_listing:
        check(top)


def stream(path, seed, blocks):
    """Writes a mebibyte at a time, buffered as `cp` does."""
    with open(path, "wb", buffering=0) as file:
        for block in range(blocks):
            file.write(pattern(seed + block, MIB))
        os.fsync(file.fileno())


def check_stream(path, seed, blocks):
    with open(path, "rb") as file:
        for block in range(blocks):
            assert file.read(MIB) == pattern(seed + block, MIB), f"block {block} differs"
        assert not file.read(1)


def write_stripes(path, lane, lanes, size, count):
    """Every `lanes`th piece of a file, each in one WRITE of just those bytes."""
    file = os.open(path, os.O_WRONLY | os.O_DIRECT)
    for piece in range(lane, count, lanes):
        assert os.pwrite(file, pattern(piece, size), piece * size) == size
    os.close(file)


def check_stripes(path, size, count):
    data = read(path)
    assert len(data) == size * count
    wrong = [n for n in range(count) if data[n * size:(n + 1) * size] != pattern(n, size)]
    assert not wrong, wrong


def read_text(path):
    return read(path).decode()


def write_text(path, text, offset=0):
    write(path, text.encode(), offset)
