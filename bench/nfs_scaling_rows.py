"""NFS beside its ceilings: the disk, a second core and a lossy link. Rates are by the clock."""

import contextlib
import json
import subprocess
from functools import partial
from typing import Iterator

from cpus import CLIENT_CPU, SERVER_CPU, pinned
from lab.network import Network
from lab.process import arguments_of
from nfs_servers import (GIGABITS, LARGE, RATE, SMALL, SMALL_CACHE, Target, engine, load, rnicd,
                         scratch_folder)
from rows import Comparison, Plan, Round, Row

DISK = "/var/tmp"
DISK_FILE_SIZE = f"{10 * SMALL_CACHE}M"
ONE_PERCENT = "udp dport 4791 numgen random mod 100 == 0"
DIRECTIONS = {"read": "--read 100", "write": "--read 0"}


@contextlib.contextmanager
def lossy_rnicd(network: Network) -> Iterator[Target]:
    with rnicd(network, "veth") as target, network.dropping(ONE_PERCENT):
        yield target


@contextlib.contextmanager
def fio(plan: Plan, direction: str) -> Iterator[Round]:
    with scratch_folder(DISK) as folder:
        command = pinned(SERVER_CPU, [
            "fio", "--name=baseline", f"--directory={folder}", f"--size={DISK_FILE_SIZE}",
            f"--rw={direction}", "--bs=1M", "--direct=1", "--ioengine=io_uring", "--iodepth=8",
            "--overwrite=1", "--end_fsync=1", "--time_based",
            f"--runtime={max(int(plan.seconds * 1000), 1)}ms", "--output-format=json"])

        def gigabits() -> float:
            report = json.loads(subprocess.check_output(arguments_of(command)))
            return report["jobs"][0][direction]["bw_bytes"] * 8e-9

        yield gigabits


def measure(plan: Plan) -> Iterator[Row]:
    for direction, mix in DIRECTIONS.items():
        ours = load(plan, partial(rnicd, cache=SMALL_CACHE, parent=DISK), GIGABITS,
                    f"{LARGE} {mix} --size {DISK_FILE_SIZE}")
        yield from plan.compare(Comparison(f"disk-{direction}", GIGABITS.unit, ours,
                                           partial(fio, plan, direction), "fio, direct I/O", 0.9))

    two = load(plan, lambda _: engine([SERVER_CPU, CLIENT_CPU]), RATE, SMALL)
    one = load(plan, lambda _: engine([SERVER_CPU]), RATE, SMALL)
    yield from plan.compare(Comparison("two-cores", RATE.unit, two, one, "one such core", 1.8))

    lossy, clean = (load(plan, server, GIGABITS, "--block 1M --depth 8 --read 50")
                    for server in (lossy_rnicd, partial(rnicd, link="veth")))
    yield from plan.compare(
        Comparison("loss", GIGABITS.unit, lossy, clean, "the same veth without loss", 0.7))
