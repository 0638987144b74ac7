"""What 10,000 idle NFSv4 clients cost an active one."""

import contextlib
import subprocess
import sys
from typing import Iterator

from lab.network import Network
from lab.process import ROOT, end
from nfs_servers import Target, rnicd
from rows import CLIENT_CPU, Plan, Row, pinned

NAME = "nfs41-many-clients"
LOAD = "--vers 4.1 --block 4k --depth 64 --random"


@contextlib.contextmanager
def crowd_at(target: Target) -> Iterator[None]:
    """They connect over TCP from the server's own namespace, since memif has room for one peer."""
    command = ["nsenter", f"--net=/proc/{target.pid}/ns/net", sys.executable,
               ROOT / "tests/interop/nfs4_crowd.py", target.source.split(":")[0], 10_000]
    crowd = subprocess.Popen(map(str, pinned(CLIENT_CPU, command)), stdout=subprocess.PIPE)
    try:
        if not (crowd.stdout and crowd.stdout.readline()):
            raise RuntimeError("the idle clients could not connect")
        yield
    finally:
        end(crowd)


def measure(plan: Plan) -> Iterator[Row]:
    if not plan.wants(NAME):
        return
    with contextlib.closing(Network()) as network, rnicd(network, "memif", 512) as target:
        alone = target.load(plan, LOAD)
        with crowd_at(target):
            crowded = target.load(plan, LOAD)
    yield Row(NAME, crowded.operations_per_core / 1000, "k/s per core",
              alone.operations_per_core / 1000, "the same client alone", 0.9)
