"""What 10,000 idle NFSv4 clients cost an active one."""

import contextlib
import subprocess
import sys
from typing import Iterator

from cpus import CLIENT_CPU, pinned
from lab.network import Network
from lab.process import ROOT, end
from nfs_servers import RATE_PER_CORE, SMALL, Target, load, rnicd
from rows import Comparison, Plan, Row


@contextlib.contextmanager
def crowded_rnicd(network: Network) -> Iterator[Target]:
    """They connect over TCP from the server's own namespace, since memif has room for one peer."""
    with rnicd(network) as target:
        command = ["nsenter", f"--net=/proc/{target.pid}/ns/net", sys.executable,
                   ROOT / "tests/interop/nfs4_crowd.py", target.source.split(":")[0], 10_000]
        crowd = subprocess.Popen(map(str, pinned(CLIENT_CPU, command)), stdout=subprocess.PIPE)
        try:
            if not (crowd.stdout and crowd.stdout.readline()):
                raise RuntimeError("the idle clients could not connect")
            yield target
        finally:
            end(crowd)


def measure(plan: Plan) -> Iterator[Row]:
    crowded, alone = (load(plan, server, RATE_PER_CORE, f"{SMALL} --vers 4.1")
                      for server in (crowded_rnicd, rnicd))
    return plan.compare(Comparison("nfs41-many-clients", RATE_PER_CORE.unit, crowded, alone,
                                   "the same client alone", 0.9))
