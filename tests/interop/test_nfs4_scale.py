"""Many NFSv4 clients at once."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import nfs4_crowd
import nfs4_ops as op
from lab.process import end
from nfs4_client import Client
from nfs4_ops import Status

pytest_plugins = ["nfs4_fixtures"]
MIB = 2**20


def resident_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024


def in_batches(connection, compounds, batch=100):
    for start in range(0, len(compounds), batch):
        some = compounds[start:start + batch]
        connection.socket.sendall(b"".join(map(connection.record, some)))
        yield from (connection.receive(ops) for ops in some)


def test_ten_thousand_sessions_fit_in_512_mib(host, rnicd, connect):
    before = resident_bytes(rnicd)
    crowd = host.start([sys.executable, nfs4_crowd.__file__, rnicd.ip, 10_000],
                       stdout=subprocess.PIPE)
    try:
        assert crowd.stdout.readline() == b"ready with 64 slots\n"
        grown = resident_bytes(rnicd) - before
        print(f"10,000 clients took {grown / MIB:.0f} MiB")
        assert grown < 512 * MIB
        assert Client(connect(rnicd)).grant.fore.slots == 64
        assert rnicd.stats()["nfs4_sessions_created"] == 10_001
    finally:
        end(crowd)


def test_one_address_cannot_take_every_client_id(rnicd, connect):
    attempts = [[op.exchange_id(str(number))] for number in range(2**14 + 1)]
    statuses = [reply.status for reply in in_batches(connect(rnicd), attempts)]
    assert statuses == [Status.OK] * 2**14 + [Status.DELAY]
    Client(connect(rnicd, station=rnicd))


@pytest.mark.slow
def test_a_full_reply_cache_slows_clients_down_and_refuses_none(rnicd, connect):
    (rnicd.folder / "file").write_bytes(bytes(7900))
    modest = Client(connect(rnicd))
    read = [modest.at(rnicd.folder / "file"), op.read(0, 7900)]
    for _ in range(130):
        greedy = Client(modest.connection, slots=256, cached=8192)
        statuses = {greedy.status(*read, slot=slot, cache=True) for slot in range(256)}
    assert Status.DELAY in statuses
    assert modest.do(cache=True).target == 0
    assert modest.status(modest.at(rnicd.folder), op.create("x"), slot=1,
                         cache=True) == Status.DELAY
    assert not (rnicd.folder / "x").exists()
