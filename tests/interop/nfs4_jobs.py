"""Work for a version 4 mount. This module runs inside guests."""

import contextlib
import ctypes
import os
import shutil
import sqlite3
import time

from file_checks import MIB, pattern, read

PUNCH_HOLE_KEEP_SIZE = 3
QUARTER = MIB // 4


def use_version_4_2(top):
    with open(f"{top}/sparse", "w+b", 0) as source, open(f"{top}/copy", "wb", 0) as target:
        fd = source.fileno()
        source.write(pattern(1, MIB))
        assert ctypes.CDLL(None).fallocate(fd, PUNCH_HOLE_KEEP_SIZE, ctypes.c_long(QUARTER),
                                           ctypes.c_long(QUARTER)) == 0
        assert os.lseek(fd, 0, os.SEEK_HOLE) == QUARTER
        assert os.lseek(fd, QUARTER, os.SEEK_DATA) == 2 * QUARTER
        assert os.lseek(fd, 2 * QUARTER, os.SEEK_HOLE) == MIB
        assert os.copy_file_range(fd, target.fileno(), 2 * MIB, 3, 0) == MIB - 3
        os.posix_fallocate(target.fileno(), 0, 2 * MIB)
    for name, size in ("empty", 0), ("long", 3001), ("gone", 1):
        os.setxattr(f"{top}/copy", f"user.{name}", pattern(2, size))
    os.removexattr(f"{top}/copy", "user.gone")
    check_version_4_2(top)


def check_version_4_2(top):
    data = bytearray(pattern(1, MIB))
    data[QUARTER:2 * QUARTER] = bytes(QUARTER)
    assert read(f"{top}/sparse") == data
    assert read(f"{top}/copy") == data[3:] + bytes(MIB + 3)
    assert sorted(name for name in os.listxattr(f"{top}/copy") if name.startswith("user.")) == [
        "user.empty", "user.long"]
    assert os.getxattr(f"{top}/copy", "user.long") == pattern(2, 3001)


def make_source_tree(tree, filler):
    """A program in four files, beside a real folder of sources and links of both kinds."""
    shutil.copytree(filler, tree / "filler")
    for number in 1, 2, 3:
        (tree / f"part{number}.c").write_text(f"int part{number} = {number};\n")
    (tree / "main.c").write_text(
        "#include <stdio.h>\nextern int part1, part2, part3;\n"
        'int main(void) { printf("the sum is %d\\n", part1 + part2 + part3); }\n')
    (tree / "Makefile").write_text("program: main.o part1.o part2.o part3.o\n\tcc -o $@ $^\n")
    os.link(tree / "main.c", tree / "hard")
    os.symlink("main.c", tree / "soft")


def count_in_sqlite(path, writer, turns):
    """Each transaction adds the number of rows, so a lost lock or a stale page breaks the key."""
    with contextlib.closing(sqlite3.connect(path, timeout=200, isolation_level=None)) as database:
        for _ in range(turns):
            database.execute("begin immediate")
            database.execute("insert into counts select count(*), ? from counts", [writer])
            database.execute("commit")
            time.sleep(0.05)
