"""A Linux guest with Soft-RoCE that stays up for many commands."""

import contextlib
import itertools
import json
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Callable, Iterator

from .daemon import Rnicd
from .network import BRIDGE_MTU, Network
from .process import ROOT, Output, end

LAB = ROOT / "tests/lab"
BOOT_SECONDS = 180
LIFE_SECONDS = 3600


class Job:
    """A shell script that is running in a guest."""

    def __init__(self, script: str, future: Future) -> None:
        self._script = script
        self._future = future

    def done(self) -> bool:
        return self._future.done()

    def wait(self, check: bool = True, timeout: float = 120) -> Output:
        try:
            text, status = self._future.result(timeout)
        except TimeoutError:
            raise TimeoutError(f"waited {timeout} s for {self._script}") from None
        return Output.of(self._script, text, status, check)


class Guest:
    """
    It sees this machine's files read-only, and caches them: exchange files through `share`, which
    is its /share and its working directory.
    """

    def __init__(self, network: Network, nic: str = "virtio", siw: str = "") -> None:
        self.address = network.new_address()
        self.ip, self.ip6 = self.address
        self.cable = network.new_tap()
        # It also goes at exit, should the boot be interrupted.
        self._folder = tempfile.TemporaryDirectory(prefix="rnicd-guest-")
        self._scratch = Path(self._folder.name)
        self.share = self._scratch / "share"
        self.share.mkdir()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future] = {}
        with socket.socket(socket.AF_UNIX) as listener, (self._scratch / "log").open("w") as log:
            listener.bind(str(self._scratch / "channel"))
            listener.listen()
            listener.settimeout(BOOT_SECONDS)
            self._process = network.start(
                [LAB / "linux-peer", "--tap", self.cable, "--nic", nic, "--share", self.share,
                 "--addr", self.address.cidrs[0], "--addr", self.address.cidrs[1],
                 "--channel", self._scratch / "channel", "--console", self._scratch / "console",
                 "--timeout", LIFE_SECONDS, "--siw", siw,
                 f"python3 -IS '{LAB}/agent.py' '{ROOT}/tests' '{ROOT}/tests/interop'"],
                stdout=log, stderr=subprocess.STDOUT)
            self._channel, _ = listener.accept()
        threading.Thread(target=self._receive, daemon=True).start()
        try:
            self.run("true", timeout=BOOT_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"the guest did not boot in {BOOT_SECONDS} s:\n{self.log}") from None

    @property
    def log(self) -> str:
        """The kernel's warnings and errors, and anything that the emulator printed."""
        return "".join((self._scratch / name).read_text(errors="replace")
                       for name in ("console", "log"))

    def _receive(self) -> None:
        with contextlib.suppress(OSError):
            for line in self._channel.makefile("rb"):
                answer = json.loads(line)
                future = self._waiting.pop(answer["id"])
                if "error" in answer:
                    future.set_exception(AssertionError(f"in the guest:\n{answer['error']}"))
                else:
                    future.set_result(answer["result"])
        for future in list(self._waiting.values()):
            future.set_exception(AssertionError(f"the guest has stopped:\n{self.log}"))

    def _request(self, module: str, function: str, *arguments: Any) -> Future:
        number = next(self._numbers)
        future = self._waiting[number] = Future()
        request = {"id": number, "module": module, "function": function, "arguments": arguments}
        self._channel.sendall(json.dumps(request, default=str).encode() + b"\n")
        return future

    def start(self, script: str) -> Job:
        """Starts a bash script, which ends at its first failing command."""
        return Job(script, self._request("__main__", "shell", script))

    def run(self, script: str, check: bool = True, timeout: float = 120) -> Output:
        return self.start(script).wait(check, timeout)

    def submit(self, function: Callable, *arguments: Any) -> Future:
        """
        Runs a Python function on a thread in the guest, which is much quicker than starting a
        program there. Its module must not import pytest. Arguments and result travel as JSON.
        """
        return self._request(function.__module__, function.__name__, *arguments)

    def call(self, function: Callable, *arguments: Any, timeout: float = 120) -> Any:
        return self.submit(function, *arguments).result(timeout)

    def start_lock_services(self) -> None:
        """What a version 3 mount needs unless it has `nolock`. They stay for the guest's life."""
        self.run("pidof rpcbind || rpcbind\n[[ -e /run/rpc.statd.pid ]] || rpc.statd --no-notify")

    @contextlib.contextmanager
    def mtu(self, mtu: int) -> Iterator[None]:
        self.run(f"ip link set eth0 mtu {mtu}")
        try:
            yield
        finally:
            self.run(f"ip link set eth0 mtu {BRIDGE_MTU}")

    @contextlib.contextmanager
    def mounted(self, source: str, options: str) -> Iterator[str]:
        """Mounts HOST:PATH on a new folder, and gives that."""
        point = f"/mnt/{next(self._numbers)}"
        self.run(f"mkdir -p {point}; mount.nfs '{source}' {point} -o retry=0,{options}", timeout=60)
        try:
            yield point
        except BaseException:
            # The server may be dead, and the next test needs the guest.
            self.start(f"umount -cfil {point}")
            raise
        self.run(f"umount.nfs {point}", timeout=60)

    def mount(self, server: Rnicd, options: str) -> contextlib.AbstractContextManager[str]:
        """Mounts the server's folder, over IPv6 if the options name an IPv6 transport."""
        ipv6 = "rdma6" in options or "tcp6" in options
        return self.mounted(f"{f'[{server.ip6}]' if ipv6 else server.ip}:{server.folder}", options)

    def close(self) -> None:
        end(self._process)
        self._channel.close()
        self._folder.cleanup()
