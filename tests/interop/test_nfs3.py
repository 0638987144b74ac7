"""Version 3 calls that Linux's client does not make, or whose answers it does not show."""

import contextlib
import os
import random
import signal

import pytest

import file_checks as checks
from lab.daemon import Rnicd
from lab.process import wait_until
from nfs3_client import (EXCLUSIVE, FILE_SYNC, GUARDED, NFS, NFSACL, NLM, NO_SETTINGS, UNSTABLE,
                         Nfs, Nfs3Client, Status)
from rpc_client import GARBAGE_ARGS, PROC_UNAVAIL, PROG_MISMATCH, Refused, opaque, u32, u64

pytestmark = pytest.mark.cores


@pytest.fixture(scope="module")
def server(network):
    with contextlib.closing(Rnicd(network, poll_cores=2)) as daemon:
        daemon.launch()
        yield daemon


@pytest.fixture
def folder(server, request):
    path = server.folder / request.node.name
    path.mkdir()
    return path


@pytest.fixture
def client(host, server):
    with contextlib.closing(Nfs3Client(host, server)) as made:
        yield made


@pytest.fixture
def top(client, folder):
    return client.mount(folder)


def refusal(client, *call):
    with pytest.raises(Refused) as raised:
        client.call(*call)
    return raised.value.args[0]


@pytest.mark.parametrize("plus, count", [(False, 140), (False, 4096), (True, 330), (True, 1 << 31)])
def test_a_listing_gives_each_entry_once_at_any_count(client, folder, top, plus, count):
    names = [f"file-{number}" for number in range(150)]
    for name in names:
        (folder / name).touch()
    entries = client.list(top, count, plus)
    assert sorted(name for name, _ in entries) == sorted([".", "..", *names])
    assert not plus or dict(entries)["file-7"] == client.lookup(top, "file-7")


@pytest.mark.parametrize("count", [0, 1, 103, 104, 120])
def test_a_tiny_count_is_too_small(client, top, count):
    assert client.status(Nfs.READDIR, top, u64(0, 0) + u32(count)) == Status.TOOSMALL
    assert client.status(Nfs.READDIRPLUS, top, u64(0, 0) + u32(count, count)) == Status.TOOSMALL


def test_nothing_leads_out_of_the_export(client, server, folder, top):
    root = client.mount(server.folder)
    assert client.lookup(root, "..") == root
    assert dict(client.list(root, 65536, True))[".."] in (root, None)
    assert client.status(Nfs.LOOKUP, root, opaque("../state")) == Status.ACCES
    assert client.status(Nfs.LOOKUP, root, opaque(b"a\0b")) == Status.ACCES
    (folder / "out").symlink_to(server.scratch)
    assert client.status(Nfs.LOOKUP, client.lookup(top, "out"), opaque("state")) == Status.NOTDIR
    assert client.status(Nfs.READ, client.lookup(top, "out"), u64(0) + u32(1)) == Status.INVAL
    for path in server.scratch, server.folder / "..", folder / "out":
        assert client.try_mount(path)[0] != Status.OK


def test_a_handle_with_any_byte_changed_is_refused(client, top):
    for index in range(len(top)):
        changed = top[:index] + bytes([top[index] ^ 1]) + top[index + 1:]
        assert client.status(Nfs.GETATTR, changed) in (Status.BADHANDLE, Status.STALE)
    assert client.status(Nfs.GETATTR, b"") == Status.BADHANDLE


def test_a_handle_follows_a_rename_and_goes_stale_with_its_file(client, folder, top):
    file = client.create(top, "old")
    client.write(file, 0, b"kept", FILE_SYNC)
    (folder / "old").rename(folder / "new")
    assert client.read(file, 0, 9) == (b"kept", True)
    (folder / "new").unlink()
    assert client.status(Nfs.GETATTR, file) == Status.STALE


def test_reads_and_writes_at_the_limits(client, top):
    file = client.create(top, "file")
    client.write(file, 0, b"")
    assert client.read(file, 0, 10) == (b"", True)
    data = checks.pattern(1, checks.MIB)
    client.write(file, 1, data)
    assert client.read(file, 0, 0) == (b"", False)
    assert client.read(file, 0, (1 << 32) - 1) == (b"\0" + data[:-1], False)
    assert client.read(file, checks.MIB, 1) == (data[-1:], True)
    assert client.read(file, (1 << 64) - 1, 4096) == (b"", True)
    for offset in (1 << 63) - 1, (1 << 64) - 1:
        assert client.status(Nfs.WRITE, file, u64(offset) + u32(2, UNSTABLE) + opaque("xx")) \
            in (Status.FBIG, Status.INVAL)
    assert client.status(Nfs.READ, top, u64(0) + u32(1)) == Status.ISDIR


def test_a_write_whose_count_disagrees_with_its_data_stores_nothing(client, top):
    file = client.create(top, "file")
    for count, data in (3, opaque("four")), (5, opaque("four")), (4096, u32(4096) + b"four"):
        arguments = opaque(file) + u64(0) + u32(count, FILE_SYNC) + data
        assert refusal(client, NFS, 3, Nfs.WRITE, arguments) == GARBAGE_ARGS
    assert client.read(file, 0, 9) == (b"", True)


def test_a_broken_connection_leaves_no_half_of_a_write(host, server, client, top):
    file = client.create(top, "file")
    client.write(file, 0, b"old" * 10000)
    header = (u32(1, 0, 2, NFS, 3, Nfs.WRITE, 1) + opaque(u32(0) * 5) + u32(0, 0)
              + opaque(file) + u64(0) + u32(30000, UNSTABLE, 30000))
    calls = server.stats()["nfs3_calls"]
    with contextlib.closing(Nfs3Client(host, server)) as broken:
        broken.socket.sendall(u32(1 << 31 | len(header) + 30000) + header + b"new" * 7000)
        wait_until(lambda: server.stats()["nfs3_calls"] > calls, "the write to begin")
    assert client.read(file, 0, 30000) == (b"old" * 10000, True)


def test_the_ways_to_create(client, top):
    file = client.create(top, "file", u32(EXCLUSIVE) + b"verifier")
    assert client.create(top, "file", u32(EXCLUSIVE) + b"verifier") == file
    for how in u32(EXCLUSIVE) + b"VERIFIER", u32(GUARDED) + NO_SETTINGS:
        assert client.status(Nfs.CREATE, top, opaque("file") + how) == Status.EXIST
    assert client.status(Nfs.MKNOD, top, opaque("regular") + u32(1)) == Status.BADTYPE
    assert client.status(Nfs.MKDIR, top, opaque("n" * 256) + NO_SETTINGS) == Status.NAMETOOLONG


def test_setattr_obeys_its_guard(client, folder, top):
    file = client.create(top, "file")
    ctime = client.ok(Nfs.GETATTR, file).take(84)[-8:]
    chmod = u32(1, 0o604, 0, 0, 0, 0, 0)
    assert client.status(Nfs.SETATTR, file, chmod + u32(1, 1, 0)) == Status.NOT_SYNC
    assert client.status(Nfs.SETATTR, file, chmod + u32(1) + ctime) == Status.OK
    assert (folder / "file").stat().st_mode & 0o777 == 0o604


def test_a_retry_on_a_new_connection_is_not_run_again(host, server, client, folder, top):
    (folder / "file").touch()
    assert client.status(Nfs.REMOVE, top, opaque("file"), xid=1 << 30) == Status.OK
    (folder / "file").touch()
    with contextlib.closing(Nfs3Client(host, server)) as again:
        assert again.status(Nfs.REMOVE, top, opaque("file"), xid=1 << 30) == Status.OK
        assert again.status(Nfs.REMOVE, top, opaque("other"), xid=1 << 30) == Status.NOENT
    assert (folder / "file").exists()


def test_cut_and_scrambled_arguments_get_an_answer(client, top):
    assert refusal(client, NFS, 2, 0) == PROG_MISMATCH
    assert refusal(client, NFS, 3, len(Nfs)) == PROC_UNAVAIL
    chance = random.Random(1)
    words = [u32(0), u32(0), u32(1), u32(2), u32(7), u32(0xffffffff), opaque("a"), opaque(top)]
    calls = [(NFS, 3, number) for number in range(1, len(Nfs))]
    for call in calls + [(NFSACL, 3, 1), (NFSACL, 3, 2), (NLM, 4, 1), (NLM, 4, 2), (NLM, 4, 4)]:
        assert refusal(client, *call, opaque(top)[:-4]) == GARBAGE_ARGS
        for _ in range(40):
            scrambled = b"".join(chance.choices(words, k=chance.randrange(16)))
            try:
                client.call(*call, opaque(top) + scrambled)
            except Refused as refused:
                assert refused.args[0] == GARBAGE_ARGS


def test_write_back_keeps_a_local_edit_beside_uncommitted_bytes(host, rnicd):
    local = rnicd.folder / "file"
    local.write_text("." * 20)
    with contextlib.closing(Nfs3Client(host, rnicd)) as client:
        file = client.lookup(client.mount(rnicd.folder), "file")
        client.read(file, 0, 20)
        client.write(file, 0, b"client")
        checks.write_text(local, "local", 10)
        client.ok(Nfs.GETATTR, file)
        assert client.read(file, 0, 20) == (b"client....local.....", True)
        client.ok(Nfs.COMMIT, file, u64(0) + u32(0))
    assert local.read_text() == "client....local....."


def test_sigterm_flushes_and_a_restart_keeps_handles_but_not_the_verifier(host, rnicd):
    data = checks.pattern(1, 100001)
    with contextlib.closing(Nfs3Client(host, rnicd)) as client:
        file = client.create(client.mount(rnicd.folder), "file")
        verifier = client.write(file, 0, data)
        rnicd.stop()
    assert (rnicd.folder / "file").read_bytes() == data
    rnicd.launch()
    with contextlib.closing(Nfs3Client(host, rnicd)) as client:
        assert client.write(file, 0, b"x") != verifier


def test_export_options_hold_and_sighup_changes_them(host, new_rnicd):
    rnicd = new_rnicd(clients=None, launch=False)
    exports = rnicd.scratch / "exports"
    exports.write_text(f"{rnicd.folder} {host.ip}(rw)\n")
    rnicd.options += ["--exports", exports]
    rnicd.folder.chmod(0o777)
    rnicd.launch()

    def reload(line, outcome):
        seen = rnicd.log.count(outcome)
        exports.write_text(f"{rnicd.folder} {line}\n")
        rnicd.process.send_signal(signal.SIGHUP)
        wait_until(lambda: rnicd.log.count(outcome) > seen, outcome)

    with contextlib.closing(Nfs3Client(host, rnicd)) as unprivileged:
        assert unprivileged.try_mount(rnicd.folder)[0] == Status.ACCES
    with contextlib.closing(Nfs3Client(host, rnicd, privileged=True)) as client:
        top = client.mount(rnicd.folder)
        client.create(top, "squashed")
        assert os.stat(rnicd.folder / "squashed").st_uid == 65534
        reload(f"{host.ip}(nonsense)", "keeping the old exports")
        client.create(top, "still")
        reload(f"{host.ip}(ro)", "reloaded")
        assert client.status(Nfs.REMOVE, top, opaque("still")) == Status.ROFS
        reload("198.19.0.0/16(rw)", "reloaded")
        assert client.status(Nfs.GETATTR, top) in (Status.ACCES, Status.STALE)


def test_a_host_that_no_export_admits_gets_few_connections(host, new_rnicd):
    rnicd = new_rnicd(clients="198.19.0.0/16(rw)")
    with contextlib.ExitStack() as stack:
        for _ in range(65):
            stack.enter_context(host.socket()).connect((rnicd.ip, 2049))
        wait_until(lambda: rnicd.stats()["rpc_host_refusals"] == 1, "the last one to be refused")
