"""`./run demo`: exports a folder over RoCE on a virtual port, and uses it."""

import contextlib
import shlex
import signal
import sys
from typing import Any, Sequence

from .daemon import MEMIF_MTU, Rnicd, eal_arguments, memif
from .guest import Guest
from .network import Namespace, Network
from .process import unwind_on_signals


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(station: Namespace, command: Sequence[Any]) -> None:
    print("$", shlex.join(map(str, command)), flush=True)
    if station.start(command).wait() != 0:
        sys.exit(f"demo: {command[0]} failed")


def launch(server: Rnicd) -> None:
    say("Starting rnicd on a virtual port, in a private network namespace")
    print("$", shlex.join(server.command))
    server.launch()
    show(server, ["rnic", "status"])


def use_from_load_generator(network: Network, server: Rnicd) -> None:
    server.eal = eal_arguments([memif("server", server.scratch / "link")])
    server.options[server.options.index("--mtu") + 1] = str(MEMIF_MTU)
    launch(server)
    with contextlib.closing(Namespace()) as client:
        def load(*options: Any) -> None:
            show(client, ["rnic-load", *eal_arguments([memif("client", server.scratch / "link")]),
                          "--", "--addr", network.new_address().cidrs[0], "--mtu", MEMIF_MTU,
                          "--size", "64M", "--seconds", 2, "--keep", *options,
                          f"{server.ip}:{server.folder}"])

        say("Writing a file over RoCE, and reading it 1 MiB at a time. Every byte is checked")
        load("--name", "large-blocks")
        say("Random reads and writes of 4 KiB")
        load("--name", "small-blocks", "--block", "4k", "--depth", 64, "--random", "--read", 70)
    print("The link was memif: real frames in shared memory, with one core at each end.")


def use_from_linux(network: Network, server: Rnicd) -> None:
    launch(server)
    say("Booting a Linux guest with Soft-RoCE")
    with contextlib.closing(Guest(network)) as guest:
        mount = f"mount -o rdma {server.ip}:{server.folder} /mnt"
        for command in ("uname -r; rdma link", mount, "grep ' /mnt ' /proc/mounts",
                        "head -c 64M /dev/urandom >/run/data",
                        "dd if=/run/data of=/mnt/data bs=1M conv=fsync",
                        "echo hello from Linux >/mnt/hello", f"umount /mnt; {mount}",
                        "dd if=/mnt/data of=/run/copy bs=1M",
                        "cmp /run/data /run/copy; echo every byte is right", "umount /mnt"):
            print(f"guest# {command}", flush=True)
            print(guest.run(command), end="")
    print("These speeds are those of the emulated guest. See ./run bench.")


def main() -> None:
    unwind_on_signals()
    use = use_from_linux if "--linux" in sys.argv else use_from_load_generator
    with contextlib.closing(Network()) as network, contextlib.closing(Rnicd(network)) as server:
        try:
            use(network, server)
        except BaseException:
            print(server.log, end="", file=sys.stderr)
            raise
        say("The files are ordinary files in an ordinary folder")
        show(server, ["ls", "-lh", server.folder])
    say("Done. The daemon, the namespaces and the folder are gone")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
