"""One session on RDMA and TCP together, with requests that change transport half way."""

import contextlib
import random
import subprocess

import pytest

import nfs4_ops as op
from lab.network import BRIDGE_MTU, Namespace
from lab.process import BUILD, wait_until
from nfs4_client import succeeded
from rpc_client import Reader, opaque, u32

pytestmark = pytest.mark.cores

pytest_plugins = ["nfs4_fixtures"]
DATA = random.Random(3).randbytes(300_001)
LAST_READ_RESPONSE = "udp dport 4791 @th,64,8 { 0x0f, 0x10 }"


class RdmaStation(Namespace):
    def __init__(self, network):
        super().__init__()
        self.address = network.new_address()
        network.plug(self, "veth0", BRIDGE_MTU)

    def begin(self, server, ops, payload=b""):
        """A payload belongs to the last operation, and travels in a Read chunk."""
        arguments = u32(0, 2, len(ops)) + b"".join(map(bytes, ops))
        if payload:
            arguments = arguments.removesuffix(opaque(payload)) + u32(len(payload))
        (server.scratch / "call").write_bytes(opaque(arguments) + opaque(payload))
        with (server.scratch / "call").open("rb") as call:
            return self.start(
                [BUILD / "tests/caller/rdma-caller", self.address.cidrs[0], server.ip,
                 *server.eal[:server.eal.index("--vdev") + 2]],
                stdin=call, stdout=subprocess.PIPE,
                env=self.env | {"RUNTIME_DIRECTORY": str(server.scratch)})

    def call(self, server, ops, payload=b""):
        """The results, and the bytes that came in the Write chunk."""
        caller = self.begin(server, ops, payload)
        output = Reader(caller.communicate(timeout=60)[0])
        assert caller.returncode == 0
        return output.opaque(), output.opaque()


@pytest.fixture(scope="module")
def rdma(network):
    with contextlib.closing(RdmaStation(network)) as station:
        yield station


def await_arrival(server, before):
    wait_until(lambda: server.stats()["rpc_write_bytes"] > before["rpc_write_bytes"], "the WRITE")


def test_a_write_stuck_on_rdma_is_finished_over_tcp(network, server4, rdma, alice, home):
    file, stateid = alice.open(home / "file")
    ops = [alice.next_sequence(), file, op.write(DATA, 5, stateid)]
    before = server4.stats()
    with network.dropping(LAST_READ_RESPONSE):
        caller = rdma.begin(server4, ops, DATA)
        await_arrival(server4, before)
        assert alice.do(file, op.getattr_("size"), slot=1).size == 0
        assert succeeded(alice.connection.compound(*ops))[-1].count == len(DATA)
    assert (home / "file").read_bytes() == bytes(5) + DATA
    alice.do(file, op.write(b"later"))
    assert caller.wait(60) != 0
    assert alice.do(file, op.read(0, 5)).data == b"later"


def test_a_write_stuck_on_tcp_is_finished_over_rdma(server4, connect, rdma, alice, home):
    file, stateid = alice.open(home / "file")
    ops = [alice.next_sequence(), file, op.write(DATA, 0, stateid)]
    before, stuck = server4.stats(), connect(server4)
    stuck.socket.sendall(stuck.record(ops)[:-9])
    await_arrival(server4, before)
    results, _ = rdma.call(server4, ops, DATA)
    assert (home / "file").read_bytes() == DATA

    # If that reply is lost too, a third attempt gets the same one and writes nothing.
    alice.do(file, op.write(b"later"), slot=1)
    third = alice.connection.compound(*ops)
    assert succeeded(third) and third.raw == results
    assert (home / "file").read_bytes() == b"later" + DATA[5:]


def test_replies_kept_on_tcp_are_replayed_into_new_chunks(server4, rdma, alice, home):
    file, _ = alice.open(home / "file")
    write = [alice.next_sequence(1), file, op.write(DATA)]
    read = [alice.next_sequence(2, cache=True), file, op.read(0, 5001), op.getattr_("size")]
    written, was_read = alice.connection.compound(*write), alice.connection.compound(*read)
    alice.do(file, op.write(b"later"))
    assert rdma.call(server4, write, DATA) == (written.raw, b"")
    assert rdma.call(server4, read) == (
        was_read.raw.replace(opaque(DATA[:5001]), u32(5001)), DATA[:5001])
    assert (home / "file").read_bytes() == b"later" + DATA[5:]
