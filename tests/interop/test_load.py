"""rnic-load, against Linux's own NFS server and against rnicd."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from lab.daemon import af_packet, eal_arguments
from lab.network import Namespace
from lab.process import wait_until

START_NFSD = """
modprobe nfsd
mkdir -p /export
mount -t tmpfs tmpfs /export
mount -t nfsd nfsd /proc/fs/nfsd
echo 1048576 >/proc/fs/nfsd/max_block_size
pidof rpcbind || rpcbind
exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=0 '*:/export'
rpc.mountd --foreground >/dev/null 2>&1 &
echo $! >/run/mountd.pid
rpc.nfsd --rdma=20049 --grace-time 10 4
"""
STOP_NFSD = """
rpc.nfsd 0
kill $(cat /run/mountd.pid)
exportfs -ua
umount /proc/fs/nfsd
umount -l /export
"""


class Load(Namespace):
    """A station whose only port belongs to rnic-load."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        network.plug(self, "eth0", 9000)

    def command(self, source, options):
        # Each run has a new netdev, and a new address keeps the server's neighbours right.
        addresses = [word for cidr in self.network.new_address().cidrs for word in ("--addr", cidr)]
        return ["rnic-load", *eal_arguments([af_packet("eth0")]), "--",
                *addresses, "--json", "--seconds", 0.2, *options.split(), source]

    def phases(self, source, options):
        lines = self.run(self.command(source, options)).splitlines()
        return {phase["phase"]: phase for phase in
                (json.loads(line) for line in lines if line.startswith("{"))}


@pytest.fixture(scope="module")
def load(network):
    with contextlib.closing(Load(network)) as made:
        yield made


@pytest.fixture(scope="module")
def nfsd(guest):
    guest.run(START_NFSD)
    yield guest
    guest.run(STOP_NFSD)


def folder_of(rnicd):
    return f"{rnicd.ip}:{rnicd.folder}"


@pytest.mark.parametrize("path, options, size", [
    ("/export", "--block 1M --depth 2", 4 << 20),
    ("/export", "--block 5001 --random --connections 2 --depth 16", 100 * 5001),
    ("/", "--vers 4.1 --block 64k --random", 1 << 20),
])
def test_linux_serves_it_over_roce(load, nfsd, path, options, size):
    phases = load.phases(f"{nfsd.ip}:{path}", f"{options} --size {size} --read 50 --name f --keep")
    assert phases["fill"]["bytes"] == phases["verify"]["bytes"] == size
    assert phases["run"]["operations"] > 0
    assert int(nfsd.run("stat -c %s /export/f; rm /export/f")) == size


def test_linux_lists_a_folder_through_a_reply_chunk(load, nfsd):
    phases = load.phases(f"{nfsd.ip}:/export", "--work list --files 100")
    assert phases["run"]["operations"] >= 100
    assert nfsd.run("ls /export") == ""


@pytest.mark.parametrize("transport", ["", "--tcp"])
@pytest.mark.parametrize("version", ["3", "4.1"])
@pytest.mark.cores
def test_rnicd_serves_it(load, new_rnicd, version, transport):
    rnicd = new_rnicd(poll_cores=2)
    phases = load.phases(f"[{rnicd.ip6}]:{rnicd.folder}",
                         f"{transport} --vers {version} --block 70001 --size {100 * 70001} "
                         "--read 50 --random --connections 3")
    assert phases["fill"]["bytes"] == phases["verify"]["bytes"] == 100 * 70001
    latency = phases["run"]["latency_us"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["max"]
    assert not list(rnicd.folder.iterdir())


@pytest.mark.cores
def test_it_can_serve_itself(load, tmp_path):
    folder = tmp_path / "export"
    folder.mkdir()
    load.run(["rnic-load", *eal_arguments(["net_null0,no-rx=1"], poll_cores=2), "--",
              "--addr", "198.19.0.1/24", "--export", f"{folder} *(rw,no_root_squash)",
              "--cache", "32M", "--state-dir", tmp_path / "state", "--connections", 2,
              "--size", "4M", "--seconds", 0, "--name", "f", "--keep", f"198.19.0.1:{folder}"])
    assert len(set((folder / "f").read_bytes())) == 256


def test_work_on_names_tidies_up(host, rnicd):
    for work in ("stat", "list", "create", "files"):
        output = host.run(["rnic-load", "--tcp", "--work", work, "--files", 50, "--seconds", 0.1,
                           "--connections", 2, folder_of(rnicd)])
        assert output.splitlines()[-1].startswith("run")
        assert not list(rnicd.folder.iterdir())


@contextlib.contextmanager
def reading(host, rnicd):
    """rnic-load, once it has filled the file `f`."""
    with host.start(["rnic-load", "--tcp", "--size", "1M", "--block", "64k", "--seconds", 20,
                     "--name", "f", folder_of(rnicd)],
                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout.readline().startswith("fill")
        yield process


def test_one_wrong_byte_fails_the_run(host, rnicd):
    with reading(host, rnicd) as process:
        with (rnicd.folder / "f").open("r+b") as file:
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, 77777)[0] ^ 1]), 77777)
        assert "wrong data at byte 77777" in process.stdout.read()
    assert process.returncode == 1


def test_an_interrupted_run_removes_its_file(host, rnicd):
    with reading(host, rnicd) as process:
        process.send_signal(signal.SIGINT)
        wait_until(lambda: process.poll() is not None, "rnic-load to stop", timeout=10)
    assert process.returncode == 130
    assert not list(rnicd.folder.iterdir())


@pytest.mark.parametrize("arguments, complaint", [
    ("127.0.0.1:/x", "needs EAL arguments"),
    ("--tcp --block 2M 127.0.0.1:/x", "--block takes a number from 1 to 1048576"),
    ("--tcp --vers 4 127.0.0.1:/x", "--vers takes 3 or 4.1"),
    ("--tcp --seconds soon 127.0.0.1:/x", "--seconds takes seconds"),
    ("--tcp --size 1k 127.0.0.1:/x", "--size must hold"),
    ("--tcp --colour 127.0.0.1:/x", "--colour"),
    ("--tcp server:/x", "is not an IP address"),
    ("--tcp", "give one SERVER:/PATH"),
    ("--tcp 127.0.0.1:/x", "the portmapper of 127.0.0.1"),
    ("--tcp --vers 4.1 127.0.0.1:/x", "127.0.0.1:2049"),
])
def test_a_mistake_gets_one_line(host, arguments, complaint):
    output = host.run(["rnic-load", *arguments.split()], check=False)
    assert output.status in (1, 2)
    assert complaint in output and output.count("\n") == 1
