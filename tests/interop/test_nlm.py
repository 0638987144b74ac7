"""Version 3 locks, with Linux's lock manager and status monitor as the client."""

import contextlib
import fcntl
import os

import pytest

import lock_holder as locks
from lab.process import wait_until
from nfs3_client import NLM, NSM, Nfs3Client
from rpc_client import opaque, u32, u64

pytestmark = pytest.mark.cores

TEST, LOCK, CANCEL, UNLOCK = range(1, 5)
GRANTED, DENIED, NOLOCKS, BLOCKED, GRACE, _, _, STALE, TOO_BIG, FAILED = range(10)
SM_NOTIFY = 6
# Without a callback, Linux asks again after 30 s.
SOONER_THAN_POLLING = 15


class Rival(Nfs3Client):
    """Another client machine, which makes lock calls by hand and has no lock manager to call."""

    def __init__(self, host, rnicd, name="rival"):
        super().__init__(host, rnicd)
        self.name, self.state = name, 1
        self.file = self.lookup(self.mount(rnicd.folder), "file")

    def _ask(self, procedure, before, pid, start, length, after=b""):
        lock = opaque(self.name) + opaque(self.file) + opaque("owner") + u32(pid)
        reply = self.call(NLM, 4, procedure,
                          opaque("cookie") + before + lock + u64(start, length) + after)
        assert reply.opaque() == b"cookie"
        return reply.u32()

    def lock(self, start=0, length=0, pid=1, block=False, reclaim=False, exclusive=True):
        return self._ask(LOCK, u32(block, exclusive), pid, start, length, u32(reclaim, self.state))

    def test(self, start=0, length=0, pid=1):
        return self._ask(TEST, u32(True), pid, start, length)

    def cancel(self, start=0, length=0, pid=1):
        return self._ask(CANCEL, u32(True, True), pid, start, length)

    def unlock(self, start=0, length=0, pid=1):
        return self._ask(UNLOCK, b"", pid, start, length)


@pytest.fixture
def server(new_rnicd):
    daemon = new_rnicd(options=["--lease", "6"], poll_cores=2)
    (daemon.folder / "file").touch()
    return daemon


@pytest.fixture
def rival(host, server):
    with contextlib.closing(Rival(host, server)) as made:
        yield made


@contextlib.contextmanager
def opened(guest, server, options, *names):
    guest.start_lock_services()
    with guest.mount(server, options) as top:
        for name in names:
            guest.call(locks.open_as, name, f"{top}/file")
        yield top
        for name in names:
            guest.call(locks.close, name)


def calls_reach(server, count):
    wait_until(lambda: server.stats()["nlm_calls"] >= count, "a lock call")


@pytest.mark.parametrize("transport", ["rdma", "rdma6"])
def test_locks_exclude_and_a_waiter_is_called_back(guest, server, rival, transport):
    with opened(guest, server, f"proto={transport},vers=3", "holder", "other"):
        assert rival.lock(100, 50) == GRANTED
        assert guest.call(locks.in_the_way, "holder") == [100, 50]
        assert not guest.call(locks.try_lock, "holder", 149, 1)
        assert guest.call(locks.try_lock, "holder", 150, 0)
        assert rival.lock(1 << 62, 1) == DENIED
        assert guest.call(locks.try_lock, "holder", 0, 10, fcntl.F_RDLCK)
        assert guest.call(locks.try_lock, "other", 5, 10, fcntl.F_RDLCK)

        calls = server.stats()["nlm_calls"]
        waiter = guest.submit(locks.wait_for_lock, "other", 120, 10)
        calls_reach(server, calls + 1)
        assert not waiter.done()
        assert rival.unlock() == GRANTED
        waiter.result(SOONER_THAN_POLLING)
        assert rival.test(120, 1) == DENIED
    assert rival.lock() == GRANTED


def test_an_interrupted_wait_leaves_no_lock(guest, server, rival):
    with opened(guest, server, "rdma,vers=3") as top:
        assert rival.lock() == GRANTED
        assert guest.run(f"timeout 2 flock {top}/file true", check=False).status == 124
        assert rival.unlock() == GRANTED
        assert rival.lock(pid=2) == GRANTED


def test_locks_exclude_across_versions(guest, server):
    with opened(guest, server, "rdma,vers=3", "three"), \
            opened(guest, server, "rdma,vers=4.2", "four"):
        for holder, other in ("three", "four"), ("four", "three"):
            assert guest.call(locks.try_lock, holder, 10, 5)
            assert guest.call(locks.in_the_way, other) == [10, 5]
            calls = server.stats()["rpc_calls"]
            waiter = guest.submit(locks.wait_for_lock, other)
            wait_until(lambda: server.stats()["rpc_calls"] > calls, "the waiter")
            assert not waiter.done()
            guest.call(locks.unlock, holder)
            waiter.result(SOONER_THAN_POLLING)
            guest.call(locks.unlock, other)


def test_linux_reclaims_its_lock_after_kill_9(host, guest, server):
    with opened(guest, server, "rdma,vers=3", "holder"):
        assert guest.call(locks.try_lock, "holder", 0, 10)
        server.kill()
        server.launch()
        with contextlib.closing(Rival(host, server)) as rival:
            assert rival.lock(0, 10) == GRACE
            assert rival.lock(0, 10, reclaim=True) == GRACE
            guest.call(locks.write, "holder", "no error")
            wait_until(lambda: rival.test(0, 10) != GRACE, "the grace period to end")
            assert rival.lock(0, 10) == DENIED
            assert rival.lock(10, 10) == GRANTED
    assert (server.folder / "file").read_text() == "no error"


def test_linux_announcing_its_restart_frees_its_locks(guest, server, rival):
    with opened(guest, server, "rdma,vers=3", "holder"):
        assert guest.call(locks.try_lock, "holder")
        assert rival.lock() == DENIED
        # What a client runs at boot, for the servers that its status monitor had on record.
        guest.run(f"mkdir -p /run/rebooted/sm{{,.bak}}; cd /var/lib/nfs\n"
                  f"cp state /run/rebooted; cp sm/{server.ip} /run/rebooted/sm\n"
                  "sm-notify -d -f -m 1 -P /run/rebooted")
        assert rival.lock() == GRANTED


def test_only_a_clients_own_restart_frees_its_locks(host, server, rival):
    assert rival.lock(0, 1) == GRANTED
    rival.call(NSM, 1, SM_NOTIFY, opaque("another") + u32(3))
    with contextlib.closing(Nfs3Client(server, server)) as elsewhere:
        elsewhere.call(NSM, 1, SM_NOTIFY, opaque(rival.name) + u32(3))
    assert rival.test(pid=2) == DENIED
    rival.state = 3
    assert rival.lock(0, 1, pid=2) == GRANTED
    rival.call(NSM, 1, SM_NOTIFY, opaque(rival.name) + u32(3))
    assert rival.test() == DENIED
    rival.call(NSM, 1, SM_NOTIFY, opaque("RIVAL.example") + u32(5))
    assert rival.test() == GRANTED


def test_a_grant_that_is_not_heard_lasts_until_it_is_asked_for_or_cancelled(rival):
    for settle, outcome in (rival.lock, DENIED), (rival.cancel, GRANTED):
        assert rival.lock(pid=1) == GRANTED
        assert rival.lock(pid=2, block=True) == BLOCKED
        assert rival.lock(pid=2, block=True) == BLOCKED
        assert rival.unlock(pid=1) == GRANTED
        assert rival.test(pid=3) == DENIED
        assert settle(pid=2) == GRANTED
        assert rival.test(pid=3) == outcome
        assert rival.unlock(pid=2) == GRANTED
    # The daemon must also stop cleanly with a lock held and a request waiting.
    assert rival.lock(pid=1) == GRANTED
    assert rival.lock(pid=2, block=True) == BLOCKED


def test_a_cancelled_upgrade_keeps_the_file_locked(rival):
    assert [rival.lock(pid=pid, exclusive=False) for pid in (1, 2)] == [GRANTED] * 2
    assert rival.lock(pid=2, block=True) == BLOCKED
    assert rival.unlock(pid=1) == GRANTED
    assert rival.cancel(pid=2) == GRANTED
    assert rival.lock(pid=3) == DENIED


def test_a_lock_needs_a_real_range_a_real_file_and_permission(server, rival):
    assert rival.lock(1 << 63, (1 << 63) + 1) == TOO_BIG
    rival.uid = 1000
    assert rival.lock() == FAILED
    os.chown(server.folder / "file", rival.uid, 0)
    os.chmod(server.folder / "file", 0o444)
    assert rival.lock() == GRANTED
    rival.file = rival.file[::-1]
    assert rival.lock() == STALE


def test_a_clean_restart_with_no_locks_has_no_grace_period(host, server, rival):
    assert rival.lock() == GRANTED
    assert rival.unlock() == GRANTED
    server.stop()
    server.launch()
    with contextlib.closing(Rival(host, server)) as again:
        assert again.lock() == GRANTED
