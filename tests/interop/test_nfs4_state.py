"""Opens, share reservations, locks and stateids, and reclaiming them after a restart."""

import pytest

import nfs4_ops as op
from lab.process import wait_until
from nfs4_client import Client, succeeded
from nfs4_ops import Status
from rpc_client import u32

pytestmark = pytest.mark.cores

pytest_plugins = ["nfs4_fixtures"]
TIME_ACCESS, TIME_MODIFY = 47, 53


def with_seqid(stateid, seqid):
    return u32(seqid) + stateid[4:]


def test_a_stateid_serves_one_client_and_one_file_until_it_is_closed(alice, bob, home):
    file, first = alice.open(home / "file", share=op.READ)
    other, _ = alice.open(home / "other")
    assert alice.status(file, op.write(b"x", 0, first)) == Status.OPENMODE
    second = alice.do(file, op.open_(share=op.WRITE)).stateid
    assert second == with_seqid(first, 2)
    assert [alice.status(file, op.write(b"x", 0, with_seqid(first, n))) for n in range(4)] == [
        Status.OK, Status.OLD_STATEID, Status.OK, Status.BAD_STATEID]
    assert bob.status(file, op.read(stateid=second)) == Status.BAD_STATEID
    assert alice.status(other, op.read(stateid=second)) == Status.BAD_STATEID
    assert alice.status(op.free_stateid(second)) == Status.LOCKS_HELD
    assert alice.do(op.check_stateids(first, second, op.ANONYMOUS)) == [
        Status.OLD_STATEID, Status.OK, Status.BAD_STATEID]
    third = alice.do(file, op.downgrade(second, op.READ))
    assert alice.status(file, op.downgrade(third, op.BOTH)) == Status.INVAL
    assert alice.status(file, op.setattr_(third, size=0)) == Status.OPENMODE
    alice.do(file, op.close(third))
    assert alice.status(file, op.read(stateid=third)) == Status.BAD_STATEID


def test_the_current_stateid_follows_the_current_file(alice, home):
    folder = alice.at(home)
    opening = [folder, op.open_("file", how=op.UNCHECKED, mode=0o600)]
    alice.do(*opening, op.write(b"data", 0, op.CURRENT), op.SAVEFH, folder, op.RESTOREFH,
             op.close(op.CURRENT))
    assert alice.status(*opening, folder, op.lookup("file"),
                        op.close(op.CURRENT)) == Status.BAD_STATEID
    assert (home / "file").read_bytes() == b"data"


def test_share_reservations_bind_opens_and_anonymous_io(alice, bob, home):
    (home / "file").write_bytes(b"precious")
    file, stateid = alice.open(home / "file", share=op.READ, deny=op.BOTH)
    truncate = op.open_("file", op.WRITE, how=op.UNCHECKED, size=0)
    assert bob.status(bob.at(home), truncate) == Status.SHARE_DENIED
    assert bob.status(file, op.read()) == Status.LOCKED
    assert bob.status(file, op.write(b"x", 0, op.BYPASS)) == Status.LOCKED
    assert bob.status(file, op.setattr_(size=0)) == Status.LOCKED
    assert bob.do(file, op.read(stateid=op.BYPASS)).data == b"precious"
    stateid = alice.do(file, op.downgrade(stateid, op.READ, op.WRITE))
    assert bob.status(file, op.open_(share=op.READ, deny=op.READ)) == Status.SHARE_DENIED
    truncate_to_read = op.open_("file", op.READ, how=op.UNCHECKED, size=0)
    assert bob.status(bob.at(home), truncate_to_read) == Status.SHARE_DENIED
    bob.do(file, op.open_(share=op.READ))
    alice.do(file, op.close(stateid))
    bob.do(bob.at(home), truncate)
    assert (home / "file").read_bytes() == b""


def test_each_way_to_create(alice, home):
    folder = alice.at(home)
    exclusive = op.open_("file", how=op.EXCLUSIVE, verifier=77, mode=0o640)
    opened = alice.do(folder, exclusive)
    assert {TIME_ACCESS, TIME_MODIFY} < set(opened.applied)
    assert opened.change.before != opened.change.after
    alice.do(folder, exclusive)
    assert alice.status(folder, op.open_("file", how=op.EXCLUSIVE, verifier=78)) == Status.EXIST
    assert alice.status(folder, op.open_("file", how=op.GUARDED)) == Status.EXIST
    assert alice.do(folder, op.open_("file", how=op.UNCHECKED, size=5, mode=0o777)).applied == []
    assert ((home / "file").stat().st_mode, (home / "file").stat().st_size) == (0o100640, 0)
    alice.do(folder, op.open_("sized", how=op.GUARDED, size=5, mode_umask=(0o666, 0o027)))
    assert ((home / "sized").stat().st_mode, (home / "sized").stat().st_size) == (0o100640, 5)


def test_at_the_limit_on_open_files_nothing_is_created(new_rnicd, connect):
    server = new_rnicd(launch=False)
    server.prelude = "ulimit -n 200"
    server.launch()
    client = Client(connect(server))
    folder = client.at(server.folder)
    statuses = [client.status(folder, op.open_(str(number), how=op.GUARDED))
                for number in range(60)]
    assert set(statuses) == {Status.OK, Status.DELAY}
    assert len(list(server.folder.iterdir())) == statuses.count(Status.OK)


def test_only_regular_files_open(alice, home):
    folder = alice.at(home)
    alice.do(folder, op.create("folder"), folder, op.create("fifo", u32(7)))
    (home / "link").symlink_to("nowhere")
    for name, status in dict(folder=Status.ISDIR, link=Status.SYMLINK,
                             fifo=Status.WRONG_TYPE).items():
        for how in None, op.UNCHECKED:
            assert alice.status(folder, op.open_(name, how=how)) == status
    assert alice.status(folder, op.open_("missing")) == Status.NOENT
    assert alice.status(folder, op.open_("x", share=0, how=op.UNCHECKED)) == Status.INVAL


def test_an_open_keeps_its_rights_for_its_own_user_only(alice, home):
    (home / "file").write_bytes(b"secret")
    (home / "file").chmod(0o666)
    file = alice.at(home / "file")
    stateid = alice.do(file, op.open_(), uid=1000).stateid
    alice.do(file, op.setattr_(mode=0o600))
    assert alice.do(file, op.read(stateid=stateid), uid=1000).data == b"secret"
    assert alice.status(file, op.read(stateid=stateid), uid=1001) == Status.ACCESS
    assert alice.status(file, op.read(), uid=1000) == Status.ACCESS
    assert alice.status(file, op.open_(owner="again"), uid=1000) == Status.ACCESS


def test_knowing_an_exclusive_verifier_gives_no_rights(alice, home):
    home.chmod(0o777)
    folder = alice.at(home)
    exclusive = op.open_("file", how=op.EXCLUSIVE, verifier=5, mode=0o400)
    alice.do(folder, exclusive, uid=1000)
    assert alice.status(folder, exclusive, op.read(stateid=op.CURRENT), uid=1001) != Status.OK
    alice.do(folder, exclusive, op.write(b"mine", 0, op.CURRENT), uid=1000)


def test_an_open_file_outlives_its_name(alice, bob, home):
    file, stateid = alice.open(home / "file")
    alice.do(file, op.write(b"still here", 0, stateid))
    bob.do(bob.at(home), op.remove("file"))
    assert alice.do(file, op.read(stateid=stateid)).data == b"still here"
    alice.do(file, op.close(stateid))
    wait_until(lambda: alice.status(file, op.getattr_("size")) == Status.STALE, "the file to go")


def test_locks_exclude_other_owners_and_end_with_the_open(alice, bob, home):
    file, opened = alice.open(home / "file")
    _, bobs = bob.open(home / "file", share=op.READ)
    held = alice.do(file, op.lock(opened, 10, 20))
    refused = bob.send(file, op.lock(bobs, 29, 5, op.READ_LOCK))
    assert refused.status == Status.DENIED and vars(refused.results[-1]) == dict(
        offset=10, length=20, type=op.WRITE_LOCK, client=alice.id, owner=b"locker")
    assert bob.status(file, op.lock(bobs, 50, 1)) == Status.OPENMODE
    assert alice.status(file, op.lockt()) == Status.OK
    assert alice.status(file, op.lockt(owner="another process")) == Status.DENIED
    for offset, length in (0, 0), (5, 2**64 - 2):
        assert alice.status(file, op.lock(held, offset, length, owner=None)) == Status.INVAL
    assert alice.status(file, op.locku(opened)) == Status.BAD_STATEID
    assert alice.status(file, op.close(held)) == Status.BAD_STATEID

    held = alice.do(file, op.write(b"x", 0, held), op.locku(held, 15, 5))
    bobs_lock = bob.do(file, op.lock(bobs, 15, 5, op.READ_LOCK))
    assert alice.status(op.free_stateid(held)) == Status.LOCKS_HELD
    alice.do(file, op.close(opened))
    assert alice.status(op.free_stateid(held)) == Status.BAD_STATEID
    bob.do(file, op.lockt(), op.locku(bobs_lock), op.free_stateid(op.CURRENT))


def test_a_waiter_that_never_returns_leaves_no_state(rnicd, connect):
    client = Client(connect(rnicd))
    file, opened = client.open(rnicd.folder / "file")
    held = client.do(file, op.lock(opened))
    waiting = op.lock(opened, kind=op.WAITING_WRITE_LOCK, owner="gives up")
    assert client.status(file, waiting) == Status.DENIED
    client.do(file, op.locku(held))
    wait_until(lambda: rnicd.stats()["nfs4_stateids_freed"] == 1, "the waiter to be freed")


def test_waiters_are_told_over_the_backchannel_one_by_one(alice, bob, home):
    file, opened = alice.open(home / "file")
    held = bob.do(file, op.lock(bob.open(home / "file")[1]))
    for owner in "first", "second":
        waiting = op.lock(opened, kind=op.WAITING_WRITE_LOCK, owner=owner)
        assert alice.status(file, waiting) == Status.DENIED
    bob.do(file, op.locku(held))
    for number, owner in enumerate(["first", "second"], 1):
        notice = alice.connection.take_lock_notice()
        assert (notice.session, notice.number, notice.client, notice.owner, notice.minor) == (
            alice.session, number, alice.id, owner, 2)
        assert op.putfh(notice.handle) == file
    assert alice.do(file, op.lock(opened, owner="first"))[:4] == u32(1)


@pytest.mark.slow
def test_a_client_at_its_limit_of_stateids_starves_nobody(rnicd, connect):
    greedy = Client(connect(rnicd), operations=128)
    file, _ = greedy.open(rnicd.folder / "file")
    for batch in range(2**18 // 126):
        greedy.do(file, *(op.open_(owner=f"{batch} {n}") for n in range(126)))
    assert greedy.status(file, *(op.open_(owner=str(n)) for n in range(126))) == Status.NOSPC
    assert greedy.status(greedy.at(rnicd.folder), op.open_("new", how=0)) == Status.NOSPC
    assert not (rnicd.folder / "new").exists()
    Client(connect(rnicd)).do(file, op.open_())


class Restarts:
    """A daemon, and a locked file for each client that is named."""

    def __init__(self, server, connect, *names):
        self.server, self.connect = server, connect
        self.files = {}
        for name in names:
            client = Client(connect(server), name)
            self.files[name], stateid = client.open(server.folder / name)
            client.do(self.files[name], op.lock(stateid))
            self.stale = client, stateid

    def crash(self):
        self.server.kill()
        self.server.launch()

    def returning(self, name):
        return Client(self.connect(self.server), name, complete=False)

    def reclaim(self, client):
        return client.status(self.files[client.name], op.open_(reclaim=True),
                             op.lock(op.CURRENT, reclaim=True))


def test_grace_ends_as_soon_as_every_recorded_client_has_reclaimed(rnicd, connect):
    lab = Restarts(rnicd, connect, "one", "two")
    old, old_stateid = lab.stale
    lab.crash()
    old.connection = connect(rnicd)
    assert old.status() == Status.BADSESSION
    file = lab.files["two"]
    stranger, one, two = lab.returning("stranger"), lab.returning("one"), lab.returning("two")
    assert two.identity.scope == old.identity.scope
    assert stranger.status(file, op.open_(reclaim=True)) == Status.NO_GRACE
    stranger.do(op.RECLAIM_COMPLETE)
    assert [lab.reclaim(one), lab.reclaim(two)] == [Status.OK] * 2
    assert two.status(file, op.read(stateid=old_stateid)) == Status.BAD_STATEID
    assert one.status(file, op.open_(reclaim=True),
                      op.lock(op.CURRENT, reclaim=True)) == Status.RECLAIM_CONFLICT
    one.do(op.RECLAIM_COMPLETE)
    assert lab.reclaim(one) == Status.NO_GRACE
    for request in op.open_(), op.lockt(), op.write(b"x"):
        assert stranger.status(file, request) == Status.GRACE
    two.do(op.RECLAIM_COMPLETE)
    assert stranger.status(file, op.open_(), op.lock(op.CURRENT)) == Status.DENIED

    # What was reclaimed can be reclaimed again, after a clean stop as well.
    rnicd.stop()
    rnicd.launch()
    assert lab.reclaim(lab.returning("two")) == Status.OK


def test_with_nobody_to_wait_for_there_is_no_grace(rnicd, connect):
    Client(connect(rnicd), "never opened a file")
    leaver = Client(connect(rnicd))
    file, stateid = leaver.open(rnicd.folder / "file")
    leaver.do(file, op.close(stateid), op.destroy_session(leaver.session))
    succeeded(leaver.connection.compound(op.destroy_client(leaver.id)))
    Client(connect(rnicd), "has closed its file").do(file, op.open_(), op.close(op.CURRENT))
    rnicd.stop()
    rnicd.launch()
    Client(connect(rnicd)).do(file, op.open_())


def test_a_damaged_record_stops_the_start_with_a_message(rnicd, connect):
    Restarts(rnicd, connect, "one")
    rnicd.stop()
    record, = (rnicd.scratch / "state").glob("nfs4-client-*")
    record.write_bytes(b"damaged")
    output = rnicd.run(rnicd.command, check=False)
    assert output.status != 0 and record.name in output and "Sanitizer" not in output
