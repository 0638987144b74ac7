"""Version 4 with Linux as the client: real jobs, trunking, the backchannel and recovery."""

import contextlib
import os
import re
import sqlite3
import subprocess

import pytest

import file_checks as checks
import lock_holder as locks
import nfs4_jobs as jobs
import nfs4_ops as op
from lab.process import ROOT, run, wait_until
from nfs4_client import Client
from nfs4_ops import Status

pytest_plugins = ["nfs4_fixtures"]
slow = pytest.mark.slow
EVERY_MOUNT = [f"proto={transport},vers={version}" for transport in ("rdma", "rdma6", "tcp")
               for version in ("4.1", "4.2")]


def calls_by_connection(guest, top):
    """How many replies each of a mount's connections has had."""
    section = guest.call(checks.read_text, "/proc/self/mountstats").split(f" on {top} ")[1]
    lines = re.findall(r"xprt:\t(.*)", section.split("\ndevice ")[0])
    return [int(line.split()[7]) for line in lines]


def test_a_plain_mount_gets_4_2_and_leaves_nothing_behind(guest, rnicd):
    (rnicd.folder / "file").write_text("found")
    with guest.mounted(f"{rnicd.ip}:/", "rdma") as top:
        assert re.search(f"{top} nfs4 .*vers=4.2", guest.call(checks.read_text, "/proc/mounts"))
        assert guest.call(os.listdir, top) == [rnicd.folder.parts[1]]
        assert guest.call(checks.read_text, f"{top}{rnicd.folder}/file") == "found"
    wait_until(lambda: not list((rnicd.scratch / "state").glob("nfs4-client-*")), "the record")


@pytest.mark.parametrize("transport", ["rdma", "tcp"])
def test_the_operations_of_4_2(guest, rnicd, transport):
    with guest.mount(rnicd, f"proto={transport},vers=4.2") as top:
        guest.call(jobs.use_version_4_2, top)
        counts = guest.call(checks.read_text, "/proc/self/mountstats").split(f" on {top} ")[1]
    for operation in "SEEK", "ALLOCATE", "DEALLOCATE", "COPY", "SETXATTR", "LISTXATTRS":
        assert re.search(rf"\s{operation}: [1-9]", counts), f"Linux did without {operation}"
    jobs.check_version_4_2(rnicd.folder)


@pytest.mark.parametrize("transport", ["rdma", "tcp"])
def test_linux_is_called_back_when_a_lock_is_free(guest, rnicd, connect, transport):
    rival = Client(connect(rnicd))
    file, stateid = rival.open(rnicd.folder / "file")
    with guest.mount(rnicd, f"proto={transport},vers=4.2") as top:
        guest.call(locks.open_as, "waiter", f"{top}/file")
        for turn in 1, 2:
            held = rival.do(file, op.lock(stateid))
            waiter = guest.submit(locks.wait_for_lock, "waiter")
            wait_until(lambda: rnicd.stats()["nfs4_lock_waits"] >= turn, "the waiter")
            rival.do(file, op.locku(held))
            waiter.result(15)  # Linux would ask again by itself after 30 s.
            wait_until(lambda: rnicd.stats()["nfs4_callbacks_answered"] == turn, "the answer")
            assert rival.status(file, op.lockt()) == Status.DENIED
            guest.call(locks.unlock, "waiter")
        guest.call(locks.close, "waiter")


@pytest.mark.parametrize("options", ["rdma,vers=4.2", pytest.param("tcp,vers=4.1", marks=slow)])
def test_linux_reclaims_its_open_and_lock_after_kill_9(guest, rnicd, connect, options):
    with guest.mount(rnicd, options) as top:
        guest.call(locks.open_as, "holder", f"{top}/file")
        assert guest.call(locks.try_lock, "holder", 0, 10)
        guest.call(locks.write, "holder", "before, ")
        rnicd.kill()
        rnicd.launch()
        guest.call(locks.write, "holder", "and after")
        rival = Client(connect(rnicd))
        file = rival.at(rnicd.folder / "file")
        assert rival.status(file, op.lockt(9, 1)) == Status.DENIED
        guest.call(locks.close, "holder")
        wait_until(lambda: rival.status(file, op.lockt()) == Status.OK, "the lock to go")
    assert (rnicd.folder / "file").read_text() == "before, and after"


@slow
def test_linux_carries_on_after_its_lease_has_expired(network, guest, new_rnicd):
    rnicd = new_rnicd(options=["--lease", "5"])
    with guest.mount(rnicd, "rdma,vers=4.2") as top:
        guest.call(locks.open_as, "writer", f"{top}/file")
        with network.dropping(f"ip daddr {rnicd.ip}"):
            wait_until(lambda: rnicd.stats()["nfs4_leases_expired"], "the lease to end")
        guest.call(locks.write, "writer", "back again")
        guest.call(locks.close, "writer")
    assert (rnicd.folder / "file").read_text() == "back again"


@pytest.mark.parametrize("transport", ["rdma", pytest.param("tcp", marks=slow)])
@pytest.mark.cores
def test_one_session_finds_and_uses_two_addresses(guest, new_rnicd, transport):
    rnicd = new_rnicd(ports=2, poll_cores=2)
    with guest.mount(rnicd, f"proto={transport},vers=4.2,trunkdiscovery,max_connect=4") as top:
        before = calls_by_connection(guest, top)
        guest.call(checks.stream, f"{top}/file", 1, 12)
        after = calls_by_connection(guest, top)
        assert len(after) == 2 and all(new - old >= 4 for old, new in zip(before, after))
        assert rnicd.stats()["nfs4_sessions_created"] == 1
    checks.check_stream(rnicd.folder / "file", 1, 12)


@slow
@pytest.mark.parametrize("transport", ["rdma", "tcp"])
@pytest.mark.cores
def test_losing_one_path_for_a_while_loses_no_request(network, guest, new_rnicd, transport):
    rnicd = new_rnicd(ports=2, poll_cores=2)
    second = rnicd.addresses[1].ip
    options = f"proto={transport},vers=4.2,max_connect=4"
    with guest.mount(rnicd, options) as top, guest.mounted(f"{second}:{rnicd.folder}", options):
        assert len(calls_by_connection(guest, top)) == 2
        writer = guest.submit(checks.stream, f"{top}/file", 1, 32)
        wait_until(lambda: rnicd.stats()["rpc_write_bytes"] > 2 * checks.MIB, "the writer")
        # This is long enough for both ends to give up an RDMA connection.
        with network.dropping(f"ip daddr {second}"), pytest.raises(TimeoutError):
            writer.result(8)
        writer.result(120)
        assert rnicd.stats()["nfs4_sessions_created"] == 1
    checks.check_stream(rnicd.folder / "file", 1, 32)


@slow
def test_clone_shares_blocks_where_the_file_system_can(guest, new_rnicd):
    rnicd = new_rnicd(launch=False)
    image = rnicd.scratch / "image"
    run(f"truncate -s 400M {image}; mkfs.xfs -q {image}; mount -o loop {image} {rnicd.folder}")
    try:
        rnicd.launch()
        with guest.mount(rnicd, "rdma,vers=4.2") as top:
            guest.call(checks.stream, f"{top}/source", 1, 4)
            guest.run(f"cp --reflink=always {top}/source {top}/clone")
            guest.call(checks.check_stream, f"{top}/clone", 1, 4)
        assert "shared" in run(["filefrag", "-v", rnicd.folder / "clone"])
    finally:
        rnicd.stop()
        subprocess.run(["umount", rnicd.folder])


@slow
@pytest.mark.parametrize("options", EVERY_MOUNT)
def test_unpack_build_clone_and_rsync(guest, rnicd, options):
    tree = guest.share / "tree"
    run(f"rm -rf {tree}")
    jobs.make_source_tree(tree, ROOT / "dataplane")
    run("git init -q; git add .; git -c user.name=t -c user.email=t@t.invalid commit -qm t\n"
        "git gc -q; tar czf ../tree.tar.gz .", cwd=tree)
    with guest.mount(rnicd, options) as top:
        output = guest.run(f"cd {top}; mkdir tree; tar xzf /share/tree.tar.gz -C tree\n"
                           "make -s -j2 -C tree; tree/program\n"
                           "git clone -q --no-hardlinks tree clone; git -C clone fsck --strict\n"
                           "test -z \"$(git -C clone status --porcelain)\"", timeout=300)
        assert "the sum is 6" in output
        if "4.2" in options:
            guest.run(f"setfattr -n user.kept -v yes {top}/tree/Makefile")
        guest.run(f"cd {top}; rsync -aHAX tree/ copy/", timeout=300)
    assert run("rsync -aHAXnic tree/ copy/", cwd=rnicd.folder) == ""
    run("git fsck --strict", cwd=rnicd.folder / "clone")


@slow
@pytest.mark.parametrize("first, second", [("rdma,vers=4.2", "tcp,vers=4.1"),
                                           ("proto=rdma6,vers=4.1", "rdma,vers=3")])
@pytest.mark.cores
def test_sqlite_from_two_clients(guest, second_guest, new_rnicd, first, second):
    rnicd, turns = new_rnicd(poll_cores=2), 40
    with contextlib.closing(sqlite3.connect(rnicd.folder / "db")) as database:
        database.execute("create table counts (value integer primary key, writer text)")
    second_guest.start_lock_services()
    with guest.mount(rnicd, first) as one, second_guest.mount(rnicd, second) as two:
        for writer in [guest.submit(jobs.count_in_sqlite, f"{one}/db", "one", turns),
                       second_guest.submit(jobs.count_in_sqlite, f"{two}/db", "two", turns)]:
            writer.result(300)
    with contextlib.closing(sqlite3.connect(rnicd.folder / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        rows = database.execute("select * from counts").fetchall()
    assert [value for value, _ in rows] == list(range(2 * turns))
    assert sum(a[1] != b[1] for a, b in zip(rows, rows[1:])) > 1, "they did not take turns"
