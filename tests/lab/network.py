"""Network namespaces joined by a bridge. The machine's own interfaces are never touched."""

import contextlib
import ctypes
import itertools
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from .process import BUILD, Command, Output, arguments_of, end, run, wait_until

BRIDGE_MTU = 9000
serial_numbers = itertools.count()


class Address(NamedTuple):
    """One station's addresses. 198.18.0.0/15 is reserved for testing (RFC 2544)."""

    ip: str
    ip6: str

    @property
    def cidrs(self) -> list[str]:
        return [f"{self.ip}/16", f"{self.ip6}/64"]


class Namespace:
    """A network namespace. Its commands find the programs under test on their PATH."""

    def __init__(self) -> None:
        self.name = f"rnicd-{os.getpid()}-{next(serial_numbers)}"
        self.env = os.environ | {"PATH": f"{BUILD}/mgmt:{BUILD}/bench:{os.environ['PATH']}"}
        self._processes: list[subprocess.Popen] = []
        run(["ip", "netns", "add", self.name])
        self.ip_batch("link set lo up")

    def ip_batch(self, *commands: str) -> None:
        run(["ip", "-n", self.name, "-batch", "-"], input="\n".join(commands) + "\n")

    def _inside(self, command: Command) -> list[str]:
        return ["ip", "netns", "exec", self.name, *arguments_of(command)]

    def run(self, command: Command, **options: Any) -> Output:
        return run(self._inside(command), **{"env": self.env} | options)

    def start(self, command: Command, **options: Any) -> subprocess.Popen:
        """Starts a process that ends with the namespace at the latest."""
        process = subprocess.Popen(self._inside(command),
                                   **{"env": self.env, "stdin": subprocess.DEVNULL} | options)
        self._processes.append(process)
        return process

    def socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """A socket that belongs to the namespace, for use by this process."""
        def enter_and_open() -> socket.socket:
            with open(f"/run/netns/{self.name}") as namespace:
                if ctypes.CDLL(None).setns(namespace.fileno(), 0) != 0:
                    raise OSError(f"cannot enter {self.name}")
            return socket.socket(family, kind)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_open).result()

    def close(self) -> None:
        for process in reversed(self._processes):
            end(process)
        run(["ip", "netns", "delete", self.name])


class Network(Namespace):
    """The switch: a namespace that holds the bridge and the guests' taps."""

    def __init__(self) -> None:
        super().__init__()
        self._stations = itertools.count(1)
        self.run("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6")
        self.ip_batch("link add br0 type bridge mcast_snooping 0", "link set br0 up")

    def new_address(self) -> Address:
        """No address is used twice, so a client's memory of an earlier server does no harm."""
        station = next(self._stations)
        return Address(f"198.18.{station >> 8}.{station & 255}", f"fd18::{station:x}")

    def new_tap(self) -> str:
        tap = f"tap{next(serial_numbers)}"
        self.ip_batch(f"tuntap add {tap} mode tap",
                      f"link set {tap} mtu {BRIDGE_MTU} txqueuelen 65536 master br0 up")
        return tap

    def plug(self, host: Namespace, interface: str, mtu: int) -> str:
        """Gives `host` an interface on the bridge. Returns the name of the cable's other end."""
        peer = f"cable{next(serial_numbers)}"
        self.ip_batch(f"link add {peer} type veth peer name {interface} netns {host.name}",
                      f"link set {peer} mtu {BRIDGE_MTU} master br0 up")
        # Both ends send finished frames, as on a cable.
        self.run(f"ethtool -K {peer} tx off tso off gso off")
        host.run(f"ethtool -K {interface} tx off tso off gso off\n"
                 f"echo 0 >/proc/sys/net/ipv6/conf/{interface}/accept_dad\n"
                 f"ip link set {interface} mtu {mtu} up")
        return peer

    @contextlib.contextmanager
    def dropping(self, match: str) -> Iterator[None]:
        """Drops the frames that an nftables expression matches."""
        table = f"bridge loss{next(serial_numbers)}"
        self.run(["nft", f"add table {table}\n"
                         f"add chain {table} f {{ type filter hook forward priority 0; }}\n"
                         f"add rule {table} f {match} drop"])
        try:
            yield
        finally:
            self.run(["nft", f"delete table {table}"])

    @contextlib.contextmanager
    def capture(self, cable: str, path: Path, match: str = "udp port 4791") -> Iterator[Path]:
        """Records the frames on one cable or tap in a pcap file."""
        log = path.with_suffix(".log")
        with log.open("w") as errors:
            tcpdump = self.start(["tcpdump", "-i", cable, "-Z", "root", "--immediate-mode",
                                  "-s", BRIDGE_MTU + 18, "-B", 65536, "-w", path, match],
                                 stderr=errors)
        try:
            wait_until(lambda: "listening" in log.read_text(), "tcpdump")
            yield path
        finally:
            end(tcpdump)


class Host(Namespace):
    """This machine's kernel as a station on the network, on eth0."""

    def __init__(self, network: Network, mtu: int = BRIDGE_MTU) -> None:
        super().__init__()
        self.address = network.new_address()
        self.ip, self.ip6 = self.address
        self.cable = network.plug(self, "eth0", mtu)
        self.ip_batch(*(f"address add {cidr} dev eth0" for cidr in self.address.cidrs))
