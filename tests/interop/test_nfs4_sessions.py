"""COMPOUND's rules, clients and sessions, and that every request runs exactly once."""

import random

import pytest

import nfs4_ops as op
from lab.process import wait_until
from nfs4_client import Client, succeeded
from nfs4_ops import Op, Status
from rpc_client import GARBAGE_ARGS, opaque, u32, u64

pytestmark = pytest.mark.cores

pytest_plugins = ["nfs4_fixtures"]
CONFIRMED, UPDATE = 0x80000000, 0x40000000
CB_PATH_DOWN = 0x201


def test_only_minor_versions_1_and_2_are_served(server4, connect):
    for minor in 0, 3, 2**32 - 1:
        reply = connect(server4).compound(op.PUTROOTFH, minor=minor, tag=b"kept")
        assert reply.raw == u32(Status.MINOR_VERS_MISMATCH) + opaque("kept") + u32(0)


def test_operations_keep_to_their_places(alice):
    send = alice.connection.compound
    assert send(op.PUTROOTFH).status == Status.OP_NOT_IN_SESSION
    assert send(op.exchange_id("x"), op.PUTROOTFH).status == Status.NOT_ONLY_OP
    assert alice.status(op.sequence(alice.session, 1, 1)) == Status.SEQUENCE_POS
    assert alice.status(op.bind_connection(alice.session)) == Status.NOT_ONLY_OP
    assert alice.status(op.destroy_session(alice.session), op.PUTROOTFH) == Status.NOT_ONLY_OP
    assert alice.status(op.GETFH) == Status.NOFILEHANDLE
    assert alice.status(op.PUTROOTFH, op.RESTOREFH) == Status.NOFILEHANDLE


def test_what_is_not_offered_is_declined_in_the_protocols_way(alice, home):
    delegreturn, openattr, setclientid, get_dir_delegation, layoutget = 8, 19, 35, 46, 50
    for code in delegreturn, openattr, setclientid, get_dir_delegation, layoutget:
        assert alice.status(Op(code)) == Status.NOTSUPP
    for code in 0, 2, 76, 10044:
        assert alice.status(Op(code)) == Status.OP_ILLEGAL
    assert alice.status(op.PUTROOTFH, op.seek(0, 0), minor=1) == Status.OP_ILLEGAL
    ssv = u32(2, 0, 0, 0, 0, 1, 1)
    assert alice.status(op.exchange_id("x", protection=ssv)) == Status.ENCR_ALG_UNSUPP
    assert alice.identity.flags & 0x70000 == 0x10000, "it must say that it is no pNFS server"
    want_read_delegation, not_for_this_type = 0x100, 3
    opened = alice.do(alice.at(home), op.open_("f", op.READ | want_read_delegation, how=0))
    assert opened.delegation == (3, not_for_this_type)


def test_a_malformed_compound_changes_nothing(alice, home):
    (home / "file").write_bytes(b"before")
    folder, file = alice.at(home), alice.at(home / "file")
    tail = op.setattr_(mode=0o600)
    for change in [folder, op.remove("file")], [file, op.write(b"after!")]:
        for length in range(0, len(tail.args), 4):
            assert alice.status(*change, Op(tail.code, tail.args[:length])) == Status.BADXDR
        assert alice.status(*change, count=5) == Status.BADXDR
    for claimed in 9, 5000, 2**32 - 1:
        short = Op(38, op.ANONYMOUS + u64(0) + u32(2, claimed) + b"after!\0\0")
        assert alice.status(file, short) == Status.BADXDR
    assert alice.do(file, op.read()).data == b"before"


def test_a_call_without_a_header_is_garbage(server4, connect):
    connection = connect(server4)
    connection.socket.sendall(connection.record([], tag=bytes(1025)))
    assert connection.receive_body() == (GARBAGE_ARGS, b"")


def test_damaged_compounds_all_get_an_answer(server4, connect, home):
    client = Client(connect(server4))
    file, stateid = client.open(home / "file")
    folder = client.at(home)
    samples = [
        op.open_("new", how=op.EXCLUSIVE, mode=0o600), op.create("link", u32(5) + opaque("to")),
        op.readdir(wanted=["type", "owner", "handle"]), op.rename("new", "old"), op.link("hard"),
        op.lock(stateid, 5, 10), op.lockt(), op.locku(stateid), op.downgrade(stateid, op.BOTH),
        op.setattr_(stateid, size=9, owner="0"), op.verify(size=9), op.getattr_("locations"),
        op.read(0, 100, stateid), op.read_plus(0, 9000), op.write(b"data", 0, stateid), op.commit(),
        op.seek(0, 1), op.deallocate(0, 9), op.copy(0, 0, 1), op.clone(0, 0, 0), op.LOOKUPP,
        op.setxattr("a", "b"), op.listxattrs(), op.check_stateids(stateid), op.READLINK,
        op.exchange_id("other"), op.create_session(1, 1), op.access(63), folder, file]
    chance = random.Random(4)
    for _ in range(3000):
        damaged = bytearray(b"".join(map(bytes, chance.choices(samples, k=2))))
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(damaged) // 4) * 4
            damaged[at:at + 4] = u32(chance.choice([0, 1, 2, 3, 7, 255, 4097, 2**31, 2**32 - 1]))
        ops = [client.next_sequence(cache=chance.random() < 0.5), chance.choice([file, folder]),
               op.SAVEFH, chance.choice([file, folder]), damaged]
        client.connection.socket.sendall(client.connection.record(ops, count=6))
        accepted, body = client.connection.receive_body()
        assert (accepted, body[12:20]) == (0, u32(53, Status.OK))


def test_a_request_beyond_the_sessions_limits_runs_nothing(server4, connect, home):
    client = Client(connect(server4), request=1000, operations=8, slots=4)
    start = [client.at(home), op.create("made")]
    assert client.status(*start, *[op.GETFH] * 6) == Status.TOO_MANY_OPS
    assert client.status(*start, op.lookup("x" * 1000)) == Status.REQ_TOO_BIG
    assert client.status(*start, slot=4) == Status.BADSLOT
    beyond = op.sequence(client.session, 1, 1, highest=4)
    assert client.connection.compound(beyond, *start).status == Status.BAD_HIGH_SLOT
    assert not (home / "made").exists()
    client.do(*start, *[op.GETFH] * 5)


def test_a_change_runs_only_if_its_reply_will_fit(server4, connect, home):
    for size in range(80, 160, 4):
        for cache, limits, refusal in ((True, {"cached": size}, Status.REP_TOO_BIG_TO_CACHE),
                                       (False, {"reply": size}, Status.REP_TOO_BIG)):
            folder = Client(connect(server4)).at(home)
            client = Client(connect(server4), complete=False, **limits)
            reply = client.send(folder, op.create(f"{size} {cache}"), cache=cache)
            assert reply.status in (Status.OK, refusal) and len(reply.raw) + 24 <= size
            assert (home / f"{size} {cache}").exists() == (reply.status == Status.OK)
    assert 0 < len(list(home.iterdir())) < 40


def test_a_reply_that_outgrows_the_cache_is_still_kept(server4, connect, home):
    (home / "file").write_bytes(bytes(9000))
    client = Client(connect(server4))
    ops = [client.at(home), op.create("made"), client.at(home / "file"), op.read(0, 9000)]
    ops.insert(0, client.next_sequence(cache=True))
    first = client.connection.compound(*ops)
    assert (first.status, len(first.results)) == (Status.REP_TOO_BIG_TO_CACHE, 4)
    assert client.connection.compound(*ops).raw == first.raw


@pytest.mark.parametrize("cache", [False, True])
def test_a_retry_on_another_connection_runs_nothing_twice(server4, connect, alice, home, cache):
    file, stateid = alice.open(home / "file")
    for change in ([alice.at(home), op.create("made")],
                   [file, op.write(b"first" * 20000, 0, stateid), op.getattr_("size", "change")]):
        ops = [alice.next_sequence(cache=cache), *change]
        first = alice.connection.compound(*ops)
        succeeded(first)
        alice.do(file, op.write(b"later"), slot=1)
        assert connect(server4).compound(*ops).raw == first.raw
        assert (home / "file").read_bytes().startswith(b"later")


def test_a_read_is_kept_only_on_request(server4, connect, alice, home):
    file, _ = alice.open(home / "file")
    for cache in True, False:
        alice.do(file, op.write(b"older"))
        ops = [alice.next_sequence(cache=cache), file, op.read()]
        first = alice.connection.compound(*ops)
        alice.do(file, op.write(b"newer"), slot=1)
        again = connect(server4).compound(*ops)
        if cache:
            assert again.raw == first.raw
        else:
            assert (again.status, len(again.results)) == (Status.RETRY_UNCACHED_REP, 1)


def test_a_false_retry_is_refused(alice, home):
    folder = alice.at(home)
    send = alice.connection.compound
    start = [alice.next_sequence(cache=True), folder]
    first = send(*start, op.create("one"))
    assert send(*start, op.create("two")).status == Status.SEQ_FALSE_RETRY
    assert send(*start, op.create("one"), op.GETFH).status == Status.SEQ_FALSE_RETRY
    assert send(*start, op.create("one"), uid=7).status == Status.SEQ_FALSE_RETRY
    assert send(*start, op.create("one")).raw == first.raw
    assert [path.name for path in home.iterdir()] == ["one"]


def test_sequence_numbers_advance_by_one(alice):
    def status(number, session=alice.session):
        return alice.connection.compound(op.sequence(session, number, 5)).status
    assert [status(0), status(2)] == [Status.SEQ_MISORDERED] * 2
    assert [status(1), status(2), status(2)] == [Status.OK] * 3
    assert [status(1), status(4)] == [Status.SEQ_MISORDERED] * 2
    assert status(3, alice.session[:8] + bytes(8)) == Status.BADSESSION


def test_simultaneous_retries_on_two_cores_run_once(server4, connect, alice, home):
    connections = [connect(server4) for _ in range(4)]
    folder = alice.at(home)
    for number in range(30):
        ops = [alice.next_sequence(), folder, op.create(str(number))]
        for connection in connections:
            connection.socket.sendall(connection.record(ops))
        replies = [connection.receive(ops) for connection in connections]
        assert {reply.status for reply in replies} == {Status.OK}
        assert len({reply.raw for reply in replies}) == 1


@pytest.mark.parametrize("path_closes", [True, False])
def test_a_write_cut_off_in_its_payload_is_finished_elsewhere(server4, connect, alice, home,
                                                              path_closes):
    file, stateid = alice.open(home / "file")
    data = random.Random(1).randbytes(300001)
    ops = [alice.next_sequence(), file, op.write(data, 3, stateid), op.getattr_("size")]
    begun = server4.stats()["nfs4_compounds"]
    dying = connect(server4)
    dying.socket.sendall(dying.record(ops)[:100000])
    wait_until(lambda: server4.stats()["nfs4_compounds"] > begun, "the first attempt")
    if path_closes:
        dying.close()
    assert alice.do(file, op.getattr_("size"), slot=1).size == 0
    assert succeeded(alice.connection.compound(*ops))[-1].size == len(data) + 3
    assert (home / "file").read_bytes() == bytes(3) + data


def test_a_payload_is_placed_directly_behind_any_header(server4, alice, home):
    file, stateid = alice.open(home / "file")
    before = server4.stats()["rpc_write_bytes_inline"]
    for tag in b"", b"t", bytes(1024):
        data = random.Random(len(tag)).randbytes(70001)
        alice.do(file, op.write(data, 0, stateid), op.getattr_("size"), tag=tag)
        assert (home / "file").read_bytes() == data
    assert server4.stats()["rpc_write_bytes_inline"] == before


def test_several_writes_and_reads_share_a_compound(alice, home):
    file, _ = alice.open(home / "file")
    for length in range(1, 10):
        data = bytes(range(length, 2 * length))
        *_, first, second, after = succeeded(alice.send(
            file, op.write(data), op.write(data * 3000, 100), op.read(0, length),
            op.read(100, length * 3000), op.getattr_("size")))
        assert (first.data, second.data, after.size) == (data, data * 3000, 100 + length * 3000)


def test_a_client_is_known_by_its_name_verifier_and_user(server4, connect, alice, home):
    send = alice.connection.compound
    file, _ = alice.open(home / "file", deny=op.WRITE)
    same, = succeeded(send(op.exchange_id(alice.name)))
    assert same.client == alice.id and same.flags & CONFIRMED
    assert send(op.exchange_id(alice.name), uid=7).status == Status.CLID_INUSE
    assert send(op.exchange_id(alice.name, 2, UPDATE)).status == Status.NOT_SAME
    assert send(op.exchange_id("nobody", 1, UPDATE)).status == Status.NOENT
    assert send(op.destroy_client(alice.id)).status == Status.CLIENTID_BUSY

    # A restarted client keeps its old state until it has confirmed the new one.
    succeeded(send(op.exchange_id(alice.name, 2)))
    alice.do()
    rebooted = Client(connect(server4), alice.name, verifier=2)
    assert alice.status() == Status.BADSESSION
    rebooted.do(file, op.open_())


def test_exchange_id_takes_only_the_flags_of_its_minor_version(alice):
    fencing = 0x4
    for flags in fencing, CONFIRMED, 0x8:
        assert alice.status(op.exchange_id("flagged", flags=flags), minor=1) == Status.INVAL
    assert not alice.do(op.exchange_id("flagged", flags=fencing)).flags & fencing


@pytest.mark.parametrize("clients", ["198.19.0.1(rw,insecure)", "*(rw,secure)"])
def test_a_stranger_gets_no_client_id(new_rnicd, connect, clients):
    server = new_rnicd(clients=clients)
    with pytest.raises(AssertionError, match="the call was denied"):
        Client(connect(server))
    assert "no export admits that client and port" in server.log


def test_create_session_is_answered_once_and_bounded(alice):
    send = alice.connection.compound
    huge = dict.fromkeys(["request", "reply", "cached", "operations", "slots"], 2**32 - 1)
    first = send(op.create_session(alice.id, 2, **huge))
    fore = succeeded(first)[0].fore
    assert (fore.slots, fore.operations, fore.cached) == (256, 128, 8192)
    assert 2**20 < fore.request == fore.reply < 2**21
    assert send(op.create_session(alice.id, 2, **huge)).raw == first.raw
    assert send(op.create_session(alice.id, 4)).status == Status.SEQ_MISORDERED
    assert send(op.create_session(alice.id, 3, slots=0)).status == Status.TOOSMALL
    statuses = [send(op.create_session(alice.id, number)).status for number in range(3, 18)]
    assert statuses == [Status.OK] * 14 + [Status.NOSPC]
    succeeded(send(op.destroy_session(alice.session)))
    assert send(op.create_session(alice.id, 17)).status == Status.NOSPC
    succeeded(send(op.create_session(alice.id, 18)))


def test_a_session_may_destroy_itself(alice):
    alice.do(op.destroy_session(alice.session), cache=True)
    assert alice.status() == Status.BADSESSION
    succeeded(alice.connection.compound(op.destroy_client(alice.id)))
    assert alice.connection.compound(op.create_session(alice.id, 2)).status == Status.STALE_CLIENTID


def test_a_lost_backchannel_is_reported_and_bound_again(server4, connect, alice, bob, home):
    file, alices = alice.open(home / "file")
    held = bob.do(file, op.lock(bob.open(home / "file")[1]))
    assert alice.status(file, op.lock(alices, kind=op.WAITING_WRITE_LOCK)) == Status.DENIED
    assert alice.do().flags == 0
    alice.connection.close()
    alice.connection = connect(server4)
    wait_until(lambda: alice.do().flags == CB_PATH_DOWN, "the flag")
    bob.do(file, op.locku(held))
    bound, = succeeded(alice.connection.compound(op.bind_connection(alice.session)))
    assert bound.direction == 3 and alice.do().flags == 0
    assert alice.connection.take_lock_notice().owner == "locker"


def test_every_address_leads_to_the_same_server_and_names_the_others(new_rnicd, connect):
    server = new_rnicd(ports=2)
    ips = [address.ip for address in server.addresses]
    client = Client(connect(server))
    client.connection = connect(server, ips[1])
    again, = succeeded(client.connection.compound(op.exchange_id(client.name)))
    assert (again.client, again.major_id, again.scope) == (
        client.id, client.identity.major_id, client.identity.scope)
    assert client.do(client.at(server.folder), op.getattr_("locations")).locations == (
        str(server.folder), [([f"{ip}.8.1" for ip in ips], str(server.folder))])
    assert Client(connect(new_rnicd())).identity.major_id != again.major_id
