"""The NFS servers under test, each on one CPU, and rnic-load against them."""

import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

from lab.daemon import OPEN_TO_ALL, Rnicd, af_packet, memif
from lab.network import BRIDGE_MTU, Host, Namespace, Network
from lab.process import end, wait_until
from rows import CLIENT_CPU, SERVER_CPU, Plan, pinned

TMPFS = "/dev/shm"
NO_LINK = "net_null0,no-rx=1"
# Enough for the largest RoCE frame.
MEMIF_MTU = 4200

GANESHA_CONFIGURATION = """
NFS_CORE_PARAM {{ Protocols = 3; Enable_NLM = false; Enable_RQUOTA = false; }}
NFS_KRB5 {{ Active_krb5 = false; }}
NFSV4 {{ Graceless = true; RecoveryRoot = /run; }}
EXPORT {{ Export_Id = 1; Path = {folder}; Pseudo = /export; Protocols = 3; Access_Type = RW;
          Squash = No_Root_Squash; SecType = sys; FSAL {{ Name = VFS; }} }}
"""

# rpcbind's socket and lock are in /run, so it gets one of its own.
GANESHA_START = """
mount -t tmpfs tmpfs /run
mkdir /run/rpcbind
rpcbind -f &
until rpcinfo -p 127.0.0.1 >/dev/null 2>&1; do sleep 0.05; done
exec ganesha.nfsd -F -f "$1" -L "$2" -p /run/ganesha.pid
"""


@dataclass(frozen=True)
class Result:
    """Medians over the rounds. A rate per core is per second of the server's CPU time."""

    gigabits: float
    operations: float
    gigabits_per_core: float
    operations_per_core: float
    latency: float


@dataclass(frozen=True)
class Target:
    """A running server, and how rnic-load reaches it."""

    client: Namespace
    command: list[Any]
    source: str
    # Of the server, where that is a process of its own.
    pid: int | None = None

    def load(self, plan: Plan, options: str) -> Result:
        output = self.client.run(
            [*self.command, "--json", "--rounds", plan.rounds, "--seconds", plan.seconds,
             *options.split(), self.source], timeout=300 + 2 * plan.rounds * plan.seconds)
        phases = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        rounds = [phase for phase in phases if phase["phase"] == "run"]

        def rates(time: str) -> list[float]:
            return [statistics.median(r[amount] * scale / r.get(time, math.inf) for r in rounds)
                    for amount, scale in (("bytes", 8e-9), ("operations", 1))]

        return Result(*rates("seconds"), *rates("server_cpu_seconds"),
                      statistics.median(r["latency_us"]["p50"] for r in rounds))


def load_command(server_pid: int, arguments: list[Any]) -> list[Any]:
    return pinned(CLIENT_CPU, ["rnic-load", *arguments, "--server-pid", server_pid])


def eal(cpu: int, mebibytes: int, port: str) -> list[str]:
    return ["-l", str(cpu), "--no-pci", "--no-huge", "-m", str(mebibytes), "--no-shconf",
            "--vdev", port]


def scratch_folder(parent: str = TMPFS) -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="rnicd-bench-", dir=parent)


class PinnedRnicd(Rnicd):
    @property
    def command(self) -> list[str]:
        return pinned(SERVER_CPU, super().command)


@contextlib.contextmanager
def rnicd(network: Network, link: str, cache: int, parent: str = TMPFS) -> Iterator[Target]:
    """`link` is memif or veth for RoCE, or tcp for TCP on a veth. `cache` is in MiB."""
    with scratch_folder(parent) as folder, contextlib.ExitStack() as stack:
        options = ["--cache", f"{cache}M", "--export", f"{folder} {OPEN_TO_ALL}"]
        mtu = MEMIF_MTU if link == "memif" else BRIDGE_MTU
        server = stack.enter_context(contextlib.closing(PinnedRnicd(network, None, options, mtu)))
        client = stack.enter_context(
            contextlib.closing(Host(network) if link == "tcp" else Namespace()))
        server_port, client_port = af_packet("veth0"), af_packet("eth0")
        if link == "memif":
            server_port, client_port = (memif(role, server.scratch / "memif")
                                        for role in ("server", "client"))
        elif link == "veth":
            network.plug(client, "eth0", BRIDGE_MTU)
        arguments = ["--tcp"] if link == "tcp" else [
            *eal(CLIENT_CPU, 256, client_port), "--", "--mtu", mtu,
            "--addr", network.new_address().cidrs[0]]
        server.eal = eal(SERVER_CPU, cache + 256, server_port)
        server.launch()
        yield Target(client, load_command(server.process.pid, arguments), f"{server.ip}:{folder}",
                     server.process.pid)


@contextlib.contextmanager
def engine(cpus: list[int], cache: int) -> Iterator[Target]:
    """rnic-load serving itself, with a poll core on each CPU. Frames loop back in memory."""
    lcores = ",".join(f"{lcore}@{cpu}" for lcore, cpu in enumerate([cpus[0], *cpus]))
    with scratch_folder() as scratch, contextlib.closing(Namespace()) as host:
        folder = Path(scratch, "export")
        folder.mkdir()
        yield Target(host, ["rnic-load", "--lcores", lcores, "--no-pci", "--no-huge",
                            "-m", cache + 256, "--no-shconf", "--vdev", NO_LINK, "--",
                            "--addr", "198.18.0.1/24", "--mtu", MEMIF_MTU, "--vers", "4.1",
                            "--cache", f"{cache}M", "--state-dir", Path(scratch, "state"),
                            "--export", f"{folder} {OPEN_TO_ALL}", "--connections", len(cpus)],
                     f"198.18.0.1:{folder}")


@contextlib.contextmanager
def ganesha(network: Network, link: str) -> Iterator[Target]:
    """`link` is loopback, Ganesha's fastest, or veth for the same cabling as rnicd's."""
    with scratch_folder() as scratch, contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(Host(network)))
        client = server if link == "loopback" else stack.enter_context(
            contextlib.closing(Host(network)))
        folder, configuration, log = (Path(scratch, name) for name in ("export", "conf", "log"))
        folder.mkdir()
        log.touch()
        configuration.write_text(GANESHA_CONFIGURATION.format(folder=folder))
        # In a PID namespace of its own, rpcbind ends with Ganesha.
        process = server.start(
            pinned(SERVER_CPU, ["unshare", "--mount", "--pid", "--kill-child", "bash", "-ec",
                                GANESHA_START, "-", configuration, log]),
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        stack.callback(end, process, timeout=0)
        wait_until(lambda: "NFS SERVER INITIALIZED" in log.read_text(), "Ganesha to serve")
        pid = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        # Asked nicely, Ganesha takes many seconds to stop.
        stack.callback(process.wait)
        stack.enter_context(contextlib.suppress(ProcessLookupError))
        stack.callback(os.kill, pid, signal.SIGKILL)
        yield Target(client, load_command(pid, ["--tcp"]), f"{server.ip}:{folder}", pid)
