"""rnicd on af_packet ports, in a namespace and a scratch folder of its own."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Sequence

from .network import BRIDGE_MTU, Namespace, Network
from .process import end, wait_until

OPEN_TO_ALL = "*(rw,no_root_squash,insecure)"
# The largest RoCE packets fit, and a frame fits one of memif's buffers.
MEMIF_MTU = 4200
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")


def af_packet(interface: str, number: int = 0) -> str:
    return f"net_af_packet{number},iface={interface},blocksz=36864,framesz=9216,framecnt=1024"


def memif(role: str, socket: Path) -> str:
    """One end of a link through shared memory. `role` is server or client."""
    return f"net_memif0,role={role},socket={socket},socket-abstract=no,bsize=4352,rsize=9"


def eal_arguments(ports: Sequence[str], poll_cores: int = 0) -> list[str]:
    # The lcores float, because the tests share the CPUs with emulators.
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    return ["--lcores", f"(0-{poll_cores})@({cpus})", "--no-pci", "--no-huge", "-m", "512",
            "--no-shconf", *(word for port in ports for word in ("--vdev", port))]


class Rnicd(Namespace):
    """
    `clients` is the rest of the exports(5) line for `folder`; with None nothing is exported.
    With no poll cores, one lcore does both jobs. `eal` and `options` may be changed between starts.
    """

    def __init__(self, network: Network, clients: str | None = OPEN_TO_ALL,
                 options: Sequence[str] = (), mtu: int = BRIDGE_MTU, poll_cores: int = 0,
                 ports: int = 1) -> None:
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp(prefix="rnicd-", dir="/var/tmp"))
        self.scratch.chmod(0o755)
        self.folder = self.scratch / "export"
        self.folder.mkdir()
        self.env |= {"RNIC_SOCKET": str(self.scratch / "control"),
                     "RUNTIME_DIRECTORY": str(self.scratch)}
        self.addresses = [network.new_address() for _ in range(ports)]
        self.ip, self.ip6 = self.addresses[0]
        self.cables = [network.plug(self, f"veth{port}", mtu) for port in range(ports)]
        # A shell command that runs first, in the daemon's own mount namespace.
        self.prelude = "true"
        self.process: subprocess.Popen | None = None

        self.eal = eal_arguments([af_packet(f"veth{port}", port) for port in range(ports)],
                                 poll_cores)
        self.options = ["--mtu", str(mtu), "--state-dir", str(self.scratch / "state"), *options]
        for port, address in enumerate(self.addresses):
            for cidr in address.cidrs:
                self.options += ["--addr", f"{port}={cidr}"]
        if clients is not None:
            self.options += ["--export", f"{self.folder} {clients}"]

    @property
    def command(self) -> list[str]:
        return ["rnicd", *self.eal, "--", *self.options]

    @property
    def log(self) -> str:
        """What it has printed over all its starts."""
        path = self.scratch / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def launch(self) -> None:
        """Starts the daemon, and returns once it serves."""
        with (self.scratch / "log").open("a") as log:
            self.process = self.start(["bash", "-ec", f'{self.prelude}; exec "$@"', "-",
                                       *self.command], stdout=log, stderr=log)
        wait_until(self._serves, "rnicd to serve")

    def _serves(self) -> bool:
        assert self.process and self.process.poll() is None, f"rnicd has exited:\n{self.log}"
        return self.run(["rnic", "status"], check=False).status == 0

    def kill(self) -> None:
        assert self.process and self.process.poll() is None, f"rnicd has exited:\n{self.log}"
        self.process.kill()
        self.process.wait()
        self.process = None

    def stop(self) -> None:
        """Sends SIGTERM, and checks that the daemon exits cleanly."""
        if self.process:
            status = end(self.process)
            self.process = None
            assert status == 0, f"rnicd ended with status {status}:\n{self.log}"
        assert not SANITIZER_REPORT.search(self.log), self.log

    def stats(self) -> dict[str, int]:
        return json.loads(self.run(["rnic", "stats", "--json"]))

    def close(self) -> None:
        try:
            self.stop()
        finally:
            super().close()
            shutil.rmtree(self.scratch)
