"""iWARP against scripted peers, tshark and a second daemon. test_siw.py has Linux's siw."""

import contextlib
import json
import random
import select
import struct
import subprocess
import time

import pytest

import iwarp_peer as iw
import nfs4_ops as op
from iwarp_peer import IwarpPeer, depths, greeting
from lab.process import BUILD, run, wait_until
from nfs3_client import FILE_SYNC, NFS, Nfs, Nfs3Client
from nfs4_fixtures import alice, connect, home, server4  # noqa: F401
from rpc_client import Reader, opaque, u32, u64
from test_nfs4_transports import rdma  # noqa: F401
from verbs_fixtures import assert_all_freed, nic, ports, run_pair, second_nic  # noqa: F401

NFS_PORT, KEY = 20049, 0x1234
WORDS = b"a first word".ljust(16, b"\0")
DATA = random.Random(1).randbytes(70000)


@pytest.fixture(scope="module", autouse=True)
def stalled(host, nic):  # noqa: F811
    """Begun first, so that its time passes during the other tests."""
    with IwarpPeer.dial(host, nic.ip, NFS_PORT) as peer:
        peer.socket.sendall(iw.REQUEST)
        yield peer


@contextlib.contextmanager
def speak_first(station, role, address, port):
    program = station.start(["rnic", "run", "--iwarp", BUILD / "tests/verbs/speak-first", role,
                             address, port], stdout=subprocess.PIPE, text=True)
    with program.stdout:
        yield program


def assert_heard(program):
    assert program.communicate(timeout=30)[0] == "heard a first word\n" and program.returncode == 0


@contextlib.contextmanager
def called_by_program(host, station):
    """Gives the program, and a function that accepts its next TCP connection."""
    with host.socket() as listener:
        listener.bind((host.ip, next(ports)))
        listener.listen()
        listener.settimeout(30)
        with speak_first(station, "dial", *listener.getsockname()) as program:
            yield program, lambda **options: IwarpPeer(listener.accept()[0], **options)


@pytest.mark.parametrize("offered, markers", [
    ("write read send", False), ("read send", False), ("send", True), ("", False),
    ("revision 1", False), ("revision 1", True)])
def test_our_passive_side_sends_first(host, nic, offered, markers):  # noqa: F811
    forms = [] if offered == "revision 1" else offered.split()
    with speak_first(nic, "listen", nic.ip, port := next(ports)) as program:
        assert program.stdout.readline() == "listening\n"
        with IwarpPeer.dial(host, nic.ip, port, markers=markers) as peer:
            reply = peer.greet(depths=None if offered == "revision 1" else depths(4, 4, *forms))
            assert reply == ((iw.CRC, 1, None, b"hello") if offered == "revision 1" else
                             (iw.CRC | iw.ENHANCED, 2, depths(1, 1, *forms[:1]), b"hello"))
            assert program.stdout.readline() == "posted\n"
            assert not select.select([peer.socket], [], [], 0.1)[0]

            if forms[:1] == ["read"]:
                peer.read(0, 0, 0)
            else:
                peer.send(iw.SEND if forms == ["send"] else iw.WRITE)
            first = {message.opcode: message.payload
                     for message in [peer.receive() for _ in range(1 + (forms[:1] == ["read"]))]}
            address, key, length = struct.unpack(">QII", first.pop(iw.SEND))
            assert first in ({}, {iw.RESPONSE: b""})
            peer.read(key, address, length)
            assert peer.receive() == (iw.RESPONSE, 7, 0, WORDS)
            peer.send(iw.SEND, WORDS)
            assert_heard(program)
            assert peer.is_closed()


@pytest.mark.parametrize("form", ["write", "read", "send", "none", "revision 1"])
def test_a_passive_peer_sends_first(host, nic, form):  # noqa: F811
    with called_by_program(host, nic) as (program, accept):
        peer = accept(markers=form == "read")
        assert peer.take_greeting(iw.REQUEST) == (iw.CRC | iw.ENHANCED, 2, depths(1, 1, *iw.READY),
                                                  b"hello")
        terms = depths(1, 1, *[form] * (form in iw.READY))
        if form == "revision 1":
            peer.socket.close()
            peer, terms = accept(), None
            assert peer.take_greeting(iw.REQUEST) == (iw.CRC, 1, None, b"hello")
        with peer:
            peer.socket.sendall(greeting(iw.REPLY, iw.MARKERS * (form == "read"), terms))
            ready = peer.receive()
            if form == "read":
                peer.socket.sendall(*peer.response_to(ready, b""))
            else:
                assert ready.opcode == (iw.SEND if form == "send" else iw.WRITE)
                assert not ready.payload
            peer.send(iw.SEND, struct.pack(">QII", 0, KEY, len(WORDS)))
            # Had we been slow, an empty Write would have been repeated.
            while (request := peer.receive()) == ready and form == "write":
                continue
            peer.socket.sendall(*peer.response_to(request, WORDS))
            assert peer.receive() == (iw.SEND, 0, 0, WORDS)
            assert_heard(program)


@pytest.mark.parametrize("flags, terms, fault", [
    (0, depths(1, 1) | iw.PEER_TO_PEER, 0x2007), (0, depths(1, 500, "write"), 0x2006),
    (iw.REJECT, depths(1, 1), None)])
def test_a_reply_that_we_cannot_follow(host, nic, flags, terms, fault):  # noqa: F811
    with called_by_program(host, nic) as (program, accept), accept() as peer:
        peer.take_greeting(iw.REQUEST)
        peer.socket.sendall(greeting(iw.REPLY, flags, terms))
        assert peer.expect_terminate() == fault if fault else peer.is_closed()
        assert program.wait(30) == 1


def test_completed_sends_outlive_their_program(host, nic):  # noqa: F811
    program = nic.start(["rnic", "run", "--iwarp", BUILD / "tests/verbs/verbs-check",
                         "sends_over_iwarp_until_the_peer_is_full_and_exits"],
                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with IwarpPeer.dial(host, nic.ip, int(program.stdout.readline())) as peer:
        peer.greet()
        peer.send(iw.WRITE)
        assert program.stdout.readline() == "ready\n"
        completed = int(program.communicate("\n", timeout=30)[0])
        assert_all_freed(nic)
        assert peer.count_remaining_messages() >= completed > 0


def test_a_request_split_at_every_byte(host, nic):  # noqa: F811
    request = greeting(iw.REQUEST, 0, depths(0x3fff, 300, "read"), b"data")
    for split in range(1, len(request)):
        with IwarpPeer.dial(host, nic.ip, NFS_PORT) as peer:
            peer.socket.sendall(request[:split])
            time.sleep(0.01)
            peer.socket.sendall(request[split:])
            assert peer.take_greeting(iw.REPLY).depths == depths(128, 0x3fff, "read")


def test_bad_requests_are_turned_away(host, nic):  # noqa: F811
    for request in (b"GET / HTTP/1.1\r\nHost: nfs\r\n\r\n", greeting(iw.REPLY),
                    greeting(iw.REQUEST, revision=3), greeting(iw.REQUEST, private=bytes(513)),
                    greeting(iw.REQUEST, iw.ENHANCED, revision=2)):
        with IwarpPeer.dial(host, nic.ip, NFS_PORT) as peer:
            peer.socket.sendall(request)
            assert peer.is_closed()
    with IwarpPeer.dial(host, nic.ip, NFS_PORT) as peer:
        assert peer.greet(private=bytes(197)).flags & iw.REJECT and peer.is_closed()
    assert "does not speak iWARP" in nic.log


def send_call(peer, call, read_length=0, write_length=0):
    """RFC 8166: `call` with a Read chunk at its end, or a Write chunk."""
    reads = u32(1, len(call), KEY, read_length) + u64(0) if read_length else b""
    writes = u32(1, 1, KEY, write_length) + u64(0) if write_length else b""
    peer.send(iw.SEND, call[:4] + u32(1, 1, 0) + reads + u32(0) + writes + u32(0, 0) + call)


def nfs3_call(procedure, arguments):
    credentials = opaque(u32(0) + opaque("test") + u32(0, 0, 0))
    header = u32(random.getrandbits(32), 0, 2, NFS, 3, procedure, 1)
    return header + credentials + u32(0, 0) + arguments


@pytest.mark.parametrize("markers", [False, True])
def test_only_an_undamaged_write_reaches_the_file(host, nic, markers):  # noqa: F811
    (path := nic.folder / f"file{markers}").write_bytes(old := bytes(len(DATA)))
    with contextlib.closing(Nfs3Client(host, nic)) as client:
        place = opaque(client.lookup(client.mount(nic.folder), path.name)) + u64(0) + u32(len(DATA))
    before = nic.stats()["iwarp_page_bytes_received"]
    for damaged in True, False:
        with IwarpPeer.dial(host, nic.ip, NFS_PORT, markers=markers) as peer:
            peer.greet(depths=depths(8, 0))
            send_call(peer, nfs3_call(Nfs.READ, place), write_length=len(DATA))
            assert peer.receive() == (iw.WRITE, KEY, 0, old) and peer.receive().opcode == iw.SEND
            send_call(peer, nfs3_call(Nfs.WRITE, place + u32(FILE_SYNC, len(DATA))), len(DATA))
            response = bytearray(b"".join(peer.response_to(peer.receive(), DATA, cut=8000)))
            response[-100] ^= damaged
            peer.socket.sendall(response)
            if damaged:
                assert peer.expect_terminate() == 0x2002
            else:
                assert peer.receive().opcode == iw.SEND
                assert '"iwarp"' in nic.run("rnic qps --json")
        assert path.read_bytes() == (old if damaged else DATA)
    assert nic.stats()["iwarp_page_bytes_received"] > before + len(DATA)


def test_the_nfs_server_lends_no_memory(host, nic):  # noqa: F811
    with IwarpPeer.dial(host, nic.ip, NFS_PORT) as peer:
        peer.greet()
        peer.read(1, 0, 8)
        assert peer.expect_terminate() == 0x0100


def test_a_session_spans_iwarp_roce_and_tcp(host, server4, rdma, alice, home):  # noqa: F811
    file, stateid = alice.open(home / "file")
    ops = [alice.next_sequence(), file, op.write(b"first", 0, stateid)]
    with IwarpPeer.dial(host, server4.ip, NFS_PORT) as peer:
        peer.greet(depths=depths(8, 0))
        send_call(peer, alice.connection.record(ops)[4:])
        reply = Reader(peer.receive().payload)
    reply.take(28 + 24)
    assert (home / "file").read_bytes() == b"first"
    alice.do(file, op.write(b"later"), slot=1)
    assert alice.connection.compound(*ops).raw == rdma.call(server4, ops, b"first")[0] == reply.data
    assert (home / "file").read_bytes() == b"later"


def over_iwarp(command):
    return f"env RNIC_WIRE=iwarp {command}"


@pytest.mark.parametrize("server, client", [
    ("rping -s -V -q -C 5 -a :: -p {port}", "rping -c -V -q -C 5 -a {ip6} -p {port}"),
    ("ucmatose -c 20 -p {port}", "{server} -s {ip}"),
    ("ib_write_bw -R -F -n 50 -b -p {port}", "{server} {ip}"),
    pytest.param("ib_read_bw -R -F -n 50 -q 4 -p {port}", "{server} {ip}", marks=pytest.mark.slow),
    pytest.param("ib_send_bw -R -F -n 2000 -p {port}", "{server} {ip}", marks=pytest.mark.slow),
])
def test_programs_between_two_daemons(nic, second_nic, server, client):  # noqa: F811
    words = {"port": next(ports), "ip": nic.ip, "ip6": nic.ip6}
    server, before = server.format(**words), nic.stats()["iwarp_requests"]
    run_pair(nic, over_iwarp(server), second_nic, over_iwarp(client.format(server=server, **words)))
    assert nic.stats()["iwarp_requests"] > before
    assert_all_freed(nic)


def test_the_device_says_what_it_is(nic):  # noqa: F811
    assert "iWARP" in nic.run("rnic run --iwarp ibv_devinfo")
    assert "REJECTED" in nic.run(f"rnic run --iwarp rping -c -a {nic.ip} -p 7", check=False)


def test_tshark_decodes_our_frames(network, nic, second_nic, tmp_path):  # noqa: F811
    rping = over_iwarp(f"rping -V -C 3 -S 30000 -a {nic.ip} -p {(port := next(ports))}")
    with network.capture(nic.cables[0], tmp_path / "rping.pcap", f"tcp port {port}") as capture:
        run_pair(nic, f"{rping} -s", second_nic, f"{rping} -c")
    text = run(f"tshark -r {capture} -2 -O iwarp_mpa,iwarp_ddp_rdmap"
               " --disable-heuristic rpcrdma_iwarp")
    for line, least in {"Request frame header": 1, "Reply frame header": 1, "OpCode: Send": 12,
                        "OpCode: Read Request": 3, "OpCode: Read Response": 12,
                        "OpCode: Write": 13, "Good CRC32": 40}.items():
        assert text.count(line) >= least, line
    assert "Bad CRC32" not in text and "Malformed" not in text


def test_rnic_load_checks_its_data_over_iwarp(network, new_rnicd):
    server = new_rnicd(mtu=1500, poll_cores=1)
    client = new_rnicd(mtu=1500, launch=False)
    output = client.run(["rnic-load", *client.eal, "--", "--addr", client.addresses[0].cidrs[0],
                         "--iwarp", "--vers", "4.1", "--size", "8M", "--connections", 2,
                         "--seconds", 0, "--json", f"{server.ip}:{server.folder}"])
    assert [json.loads(line)["bytes"] for line in output.splitlines() if line.startswith("{")]
    stats = server.stats()
    assert stats["iwarp_page_bytes_sent"] > 7 << 20 and stats["iwarp_page_bytes_received"] > 6 << 20


def test_a_stalled_handshake_is_timed_out(nic, stalled):  # noqa: F811
    assert stalled.is_closed()
    wait_until(lambda: nic.stats()["iwarp_handshakes_timed_out"] == 1, "the count")
