"""The NFS servers under test, each on one CPU, and rnic-load against them."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator, NamedTuple

from cpus import ATTEMPTS, CLIENT_CPU, SERVER_CPU, pinned
from lab.daemon import MEMIF_MTU, OPEN_TO_ALL, Rnicd, af_packet, memif
from lab.network import BRIDGE_MTU, Host, Namespace, Network
from lab.process import end, wait_until
from rows import Plan, Round, Side

TMPFS = "/dev/shm"
NO_LINK = "net_null0,no-rx=1"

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

PROMPT = "Press Enter"
LARGE = "--block 1M --depth 4"
SMALL = "--block 4k --depth 64 --random"
# In MiB.
CACHE, SMALL_CACHE = 512, 64


class Metric(NamedTuple):
    """What is taken from rnic-load's report. "Per core" is per second of the server's CPU time."""

    unit: str
    of: Callable[[dict[str, Any]], float]


GIGABITS = Metric("Gb/s", lambda report: report["gigabits_per_second"])
RATE = Metric("k/s", lambda report: report["operations_per_second"] / 1000)
GIGABITS_PER_CORE = Metric("Gb/s per core",
                           lambda report: report["bytes"] * 8e-9 / report["server_cpu_seconds"])
RATE_PER_CORE = Metric("k/s per core",
                       lambda report: report["operations"] / 1000 / report["server_cpu_seconds"])
LATENCY = Metric("us", lambda report: report["latency_us"]["p50"])


class Target(NamedTuple):
    """A running server, and how rnic-load reaches it."""

    client: Namespace
    command: list[Any]
    source: str
    # Of the server, where that is a process of its own.
    pid: int | None = None


Server = Callable[[Network], ContextManager[Target]]


def lines_until_prompt(process: subprocess.Popen) -> list[str]:
    lines: list[str] = []
    for line in process.stdout or ():
        if line.startswith(PROMPT):
            return lines
        lines.append(line)
    raise RuntimeError(f"rnic-load has failed:\n{''.join(lines)}")


def load(plan: Plan, server: Server, metric: Metric, options: str) -> Side:
    """rnic-load against a server that is started for it, on a network of its own."""
    @contextlib.contextmanager
    def side() -> Iterator[Round]:
        def one_round() -> float:
            print(file=process.stdin, flush=True)
            [report] = (line for line in lines_until_prompt(process) if line.startswith("{"))
            return metric.of(json.loads(report))

        with contextlib.closing(Network()) as network, server(network) as target:
            process = target.client.start(
                [*target.command, "--json", "--step", "--rounds", ATTEMPTS * plan.rounds + 1,
                 "--seconds", plan.seconds, *options.split(), target.source],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            lines_until_prompt(process)
            yield one_round
            verdict, _ = process.communicate(timeout=300)
            if process.returncode:
                raise RuntimeError(f"rnic-load has failed:\n{verdict}")

    return side


def load_command(server_pid: int, arguments: list[Any]) -> list[Any]:
    return pinned(CLIENT_CPU, ["rnic-load", *arguments, "--server-pid", server_pid])


def eal(cpu: int, mebibytes: int, port: str) -> list[str]:
    return ["-l", str(cpu), "--no-pci", "--no-huge", "-m", str(mebibytes), "--no-shconf",
            "--single-file-segments", "--vdev", port]


def scratch_folder(parent: str = TMPFS) -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="rnicd-bench-", dir=parent)


class PinnedRnicd(Rnicd):
    @property
    def command(self) -> list[str]:
        return pinned(SERVER_CPU, super().command)


@contextlib.contextmanager
def rnicd(network: Network, link: str = "memif", cache: int = CACHE,
          parent: str = TMPFS, mtu: int = 0, ipv6: bool = False) -> Iterator[Target]:
    """`link` is memif or veth for RoCE, or tcp for TCP on a veth."""
    with scratch_folder(parent) as folder, contextlib.ExitStack() as stack:
        options = ["--cache", f"{cache}M", "--export", f"{folder} {OPEN_TO_ALL}"]
        mtu = mtu or (MEMIF_MTU if link == "memif" else BRIDGE_MTU)
        server = stack.enter_context(contextlib.closing(PinnedRnicd(network, None, options, mtu)))
        client = stack.enter_context(
            contextlib.closing(Host(network) if link == "tcp" else Namespace()))
        server_port, client_port = af_packet("veth0"), af_packet("eth0")
        if link == "memif":
            server_port = memif("server", server.scratch / "memif")
            client_port = memif("client", server.scratch / "memif") + ",zero-copy=yes"
        elif link == "veth":
            network.plug(client, "eth0", BRIDGE_MTU)
        arguments = ["--tcp"] if link == "tcp" else [
            *eal(CLIENT_CPU, 256, client_port), "--", "--mtu", mtu,
            "--addr", network.new_address().cidrs[ipv6]]
        server.eal = eal(SERVER_CPU, cache + 256, server_port)
        server.launch()
        source = f"[{server.ip6}]:{folder}" if ipv6 else f"{server.ip}:{folder}"
        yield Target(client, load_command(server.process.pid, arguments), source,
                     server.process.pid)


@contextlib.contextmanager
def engine(cpus: list[int]) -> Iterator[Target]:
    """rnic-load serving itself, with a poll core on each CPU. Frames loop back in memory."""
    lcores = ",".join(f"{lcore}@{cpu}" for lcore, cpu in enumerate([cpus[0], *cpus]))
    with scratch_folder() as scratch, contextlib.closing(Namespace()) as host:
        folder = Path(scratch, "export")
        folder.mkdir()
        yield Target(host, ["rnic-load", "--lcores", lcores, "--no-pci", "--no-huge",
                            "-m", CACHE + 256, "--no-shconf", "--vdev", NO_LINK, "--",
                            "--addr", "198.18.0.1/24", "--mtu", MEMIF_MTU, "--vers", "4.1",
                            "--cache", f"{CACHE}M", "--state-dir", Path(scratch, "state"),
                            "--export", f"{folder} {OPEN_TO_ALL}", "--connections", len(cpus)],
                     f"198.18.0.1:{folder}")


@contextlib.contextmanager
def ganesha(network: Network, link: str = "loopback") -> Iterator[Target]:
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
