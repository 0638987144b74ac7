"""NFS beside its ceilings: the disk, a second core and a lossy link. Rates are by the clock."""

import contextlib
import json
import subprocess
from typing import Iterator

from lab.network import Network
from lab.process import arguments_of
from nfs_rows import LARGE, SMALL, SMALL_CACHE
from nfs_servers import engine, rnicd, scratch_folder
from rows import CLIENT_CPU, SERVER_CPU, Plan, Row, pinned

DISK = "/var/tmp"
DISK_FILE_SIZE = f"{10 * SMALL_CACHE}M"
ONE_PERCENT = "udp dport 4791 numgen random mod 100 == 0"
DIRECTIONS = {"read": "--read 100", "write": "--read 0"}


def two_cores(plan: Plan) -> Row:
    def rate(cpus: list[int]) -> float:
        with engine(cpus, cache=512) as target:
            return target.load(plan, SMALL).operations / 1000

    return Row("two-cores", rate([SERVER_CPU, CLIENT_CPU]), "k/s", rate([SERVER_CPU]),
               "one such core", 1.8)


def loss(plan: Plan, network: Network) -> Row:
    options = "--block 1M --depth 8 --read 50"
    with rnicd(network, "veth", cache=512) as target, network.dropping(ONE_PERCENT):
        lossy = target.load(plan, options).gigabits
    with rnicd(network, "veth", cache=512) as target:
        clean = target.load(plan, options).gigabits
    return Row("loss", lossy, "Gb/s", clean, "the same veth without loss", 0.7)


def fio(plan: Plan, direction: str) -> float:
    with scratch_folder(DISK) as folder:
        command = pinned(SERVER_CPU, [
            "fio", "--name=baseline", f"--directory={folder}", f"--size={DISK_FILE_SIZE}",
            f"--rw={direction}", "--bs=1M", "--direct=1", "--ioengine=io_uring", "--iodepth=8",
            "--overwrite=1", "--end_fsync=1", "--time_based",
            f"--runtime={max(int(plan.seconds * 1000), 1)}ms", "--output-format=json"])

        def gigabits() -> float:
            report = json.loads(subprocess.check_output(arguments_of(command)))
            return report["jobs"][0][direction]["bw_bytes"] * 8e-9

        return plan.median(gigabits)


def disk(plan: Plan, network: Network, direction: str) -> Row:
    with rnicd(network, "memif", SMALL_CACHE, DISK) as target:
        result = target.load(plan, f"{LARGE} {DIRECTIONS[direction]} --size {DISK_FILE_SIZE}")
    return Row(f"disk-{direction}", result.gigabits, "Gb/s", fio(plan, direction),
               "fio, direct I/O", 0.9)


def measure(plan: Plan) -> Iterator[Row]:
    with contextlib.closing(Network()) as network:
        for direction in DIRECTIONS:
            if plan.wants(f"disk-{direction}"):
                yield disk(plan, network, direction)
        if plan.wants("two-cores"):
            yield two_cores(plan)
        if plan.wants("loss"):
            yield loss(plan, network)
