"""The pseudo file system, attributes, listings and the operations of version 4.2, by hand."""

import os
import random

import pytest

import nfs4_ops as op
from lab.daemon import OPEN_TO_ALL
from nfs4_client import Client, succeeded
from nfs4_ops import Status
from rpc_client import opaque, u32

pytest_plugins = ["nfs4_fixtures"]
pytestmark = pytest.mark.cores
REQUIRED_ATTRIBUTES = {*range(12), 19, 75}
KIB = 1024


def listing(client, folder, limit=8192, wanted=("type",)):
    entries = []
    while True:
        page = client.do(folder, op.readdir(entries[-1].cookie if entries else 0, limit, wanted))
        entries += page.entries
        if page.eof:
            return entries


def names(client, path, limit=8192):
    return sorted(entry.name for entry in listing(client, client.at(path), limit))


def serve(new_rnicd, **exports):
    """Exports folders beneath the scratch folder's `export`, with `_` for each slash."""
    server = new_rnicd(clients=None, launch=False)
    for name, clients in exports.items():
        path = server.folder / name.replace("_", "/")
        path.mkdir(parents=True, exist_ok=True)
        server.options += ["--export", f"{path} {clients}"]
    server.launch()
    return server


def test_the_pseudo_file_system_leads_only_to_this_clients_exports(new_rnicd, connect):
    elsewhere = "198.19.0.1(rw)"
    server = serve(new_rnicd, a_one=OPEN_TO_ALL, a_two=OPEN_TO_ALL, hidden=elsewhere,
                   b=elsewhere, b_inner=OPEN_TO_ALL)
    (server.folder / "b/private").touch()
    client, top = Client(connect(server)), server.folder
    assert names(client, "/") == [top.parts[1]]
    assert names(client, top) == names(client, top, limit=60) == ["a", "b"]
    assert names(client, top / "a", limit=60) == ["one", "two"]
    assert names(client, top / "b") == ["inner"]
    for path in "hidden", "b/private", "a/on":
        assert client.status(*op.walk(top / path)) == Status.NOENT
    for change in op.create("x"), op.remove("a"), op.setattr_(mode=0), op.open_("x", how=0):
        assert client.status(client.at(top), change) == Status.ROFS
    assert client.status(client.at(top), op.read()) == Status.ISDIR
    assert client.status(client.at(top), op.open_("a")) == Status.ISDIR
    fsids = {client.do(client.at(top / path), op.getattr_("fsid")).fsid
             for path in ("", "a", "a/one", "a/two")}
    assert len(fsids) == 3

    kept = client.at(top / "a")
    server.stop()
    server.launch()
    assert len(listing(Client(connect(server)), kept)) == 2


def test_lookupp_retraces_every_step_and_stops_at_the_root(new_rnicd, connect):
    server = serve(new_rnicd, outer=OPEN_TO_ALL, outer_between_inner=OPEN_TO_ALL)
    client, path = Client(connect(server)), server.folder / "outer/between/inner/deep"
    path.mkdir()
    for parent in path.parents:
        assert op.putfh(client.do(client.at(path), op.LOOKUPP, op.GETFH)) == client.at(parent)
        path = parent
    assert client.status(op.PUTROOTFH, op.LOOKUPP) == Status.NOENT


def test_fsid_0_moves_the_root(new_rnicd, connect):
    server = serve(new_rnicd, top="*(rw,insecure,fsid=0)", top_inner=OPEN_TO_ALL)
    client = Client(connect(server))
    assert names(client, "/") == ["inner"]
    assert client.status(op.PUTROOTFH, op.LOOKUPP) == Status.NOENT
    assert client.do(client.at("/inner"), op.getattr_("locations")).locations[0] == "/inner"


def test_an_exports_options_hold(new_rnicd, connect):
    server = serve(new_rnicd, ro="*(ro,insecure,no_root_squash)", secure="*(rw)")
    (server.folder / "ro/file").touch()
    client = Client(connect(server))
    file = client.at(server.folder / "ro/file")
    for change in op.open_(), op.write(b"x"), op.allocate(0, 1), op.setxattr("a", "b"):
        assert client.status(file, change) == Status.ROFS
    client.do(file, op.open_(share=op.READ))
    assert client.status(*op.walk(server.folder / "secure")) in (Status.ACCESS, Status.PERM)


def test_bad_names_and_handles_are_refused(alice, home):
    folder = alice.at(home)
    for name, status in {"": Status.INVAL, ".": Status.BADNAME, "..": Status.BADNAME,
                         "../x": Status.BADNAME, "a\0b": Status.BADNAME,
                         "x" * 256: Status.NAMETOOLONG}.items():
        for request in op.lookup(name), op.create(name), op.remove(name), op.open_(name, how=0):
            assert alice.status(folder, request) == status
    handle = alice.do(folder, op.GETFH)
    for forged in b"", b"abc", bytes(128), handle[:-1] + bytes([handle[-1] ^ 1]), b"\x80":
        for request in op.GETFH, op.getattr_("size"), op.read():
            assert alice.status(op.putfh(forged), request) in (Status.BADHANDLE, Status.STALE)
    assert alice.status(op.putfh(b"\x80" + bytes(8))) == Status.STALE


def test_attributes_are_read_compared_and_set(alice, home):
    file, _ = alice.open(home / "file")
    older, newer = (set(alice.do(file, op.getattr_("supported"), minor=minor).supported)
                    for minor in (1, 2))
    assert REQUIRED_ATTRIBUTES < older < newer and max(older) < 77
    alice.do(file, op.setattr_(size=7, mode=0o4711, owner="4000000000", time_modify_set=(5, 6)))
    stat = (home / "file").stat()
    assert (stat.st_size, stat.st_uid, stat.st_mtime_ns) == (7, 4000000000, 5_000_000_006)
    assert vars(alice.do(file, op.getattr_("owner", "fileid", "acl"))) == dict(
        owner="4000000000", fileid=stat.st_ino)
    assert [alice.status(file, check(size=size)) for check in (op.verify, op.nverify)
            for size in (7, 8)] == [Status.OK, Status.NOT_SAME, Status.SAME, Status.OK]
    for values, status in [({"owner": "root@example"}, Status.BADOWNER),
                           ({"owner": "4294967296"}, Status.BADOWNER),
                           ({"acl": 0}, Status.ATTRNOTSUPP), ({"type": 1}, Status.INVAL),
                           ({"time_modify_set": (0, 10**9)}, Status.INVAL),
                           ({"size": 2**63}, Status.FBIG)]:
        assert alice.status(file, op.setattr_(mode=0, **values)) == status
    assert (home / "file").stat().st_mode == stat.st_mode


def test_the_change_attribute_moves_with_every_write(alice, home):
    file, _ = alice.open(home / "file")
    changes = [alice.do(file, op.write(b"x", stable=0), op.getattr_("change")).change
               for _ in range(50)]
    assert changes == sorted(set(changes))
    assert alice.do(file, op.commit(), op.getattr_("change")).change == changes[-1]


def test_a_listing_gives_each_entry_once_at_any_size(alice, home):
    made = sorted(f"{number} {'n' * (number % 90)}" for number in range(700))
    for name in made:
        (home / name).touch()
    for limit in 150, 4096, 2**32 - 1:
        assert names(alice, home, limit) == made
    folder = alice.at(home)
    assert {entry.attributes.type for entry in listing(alice, folder)} == {1}
    entry = listing(alice, folder, wanted=["handle", "space_total"])[-1]
    assert op.putfh(entry.attributes.handle) == alice.at(home / entry.name)
    assert entry.attributes.space_total > 0
    for limit in 0, 15, 40:
        assert alice.status(folder, op.readdir(limit=limit)) == Status.TOOSMALL
    assert alice.status(folder, op.readdir(cookie=1)) == Status.BAD_COOKIE


def test_a_long_symlink(alice, home):
    target = "t" * 4095
    assert alice.do(alice.at(home), op.create("link", u32(5) + opaque(target), mode=0o777),
                    op.READLINK) == target == os.readlink(home / "link")


def test_offsets_at_the_edge_do_not_wrap(alice, home):
    file, _ = alice.open(home / "file")
    for offset in 2**63 - 1, 2**64 - 1:
        assert alice.status(file, op.write(b"xx", offset)) == Status.FBIG
        assert vars(alice.do(file, op.read(offset))) == dict(eof=True, data=b"")
        assert alice.status(file, op.allocate(offset, 2)) in (Status.FBIG, Status.INVAL)
    assert alice.status(file, op.write(bytes(2**20 + 4))) == Status.INVAL
    assert (home / "file").stat().st_size == 0


def test_holes_are_made_found_and_read(alice, home):
    data, hole = 0, 1
    file, _ = alice.open(home / "file")
    alice.do(file, op.write(b"d" * 256 * KIB, stable=0), op.deallocate(0, 64 * KIB),
             op.deallocate(128 * KIB, 128 * KIB))
    assert alice.do(file, op.seek(0, data)) == (False, 64 * KIB)
    assert alice.do(file, op.seek(64 * KIB, hole)) == (False, 128 * KIB)
    assert alice.status(file, op.seek(257 * KIB, data)) == Status.NXIO
    assert alice.status(file, op.seek(0, 2)) == Status.UNION_NOTSUPP
    assert vars(alice.do(file, op.read_plus(5, 2**20))) == dict(eof=True, segments=[
        (5, 64 * KIB - 5), (64 * KIB, b"d" * 64 * KIB), (128 * KIB, 128 * KIB)])
    assert alice.do(file, op.read_plus(7, 9)).segments == [(7, 9)]
    assert alice.do(file, op.read_plus(65 * KIB + 1, 3)).segments == [(65 * KIB + 1, b"ddd")]
    assert vars(alice.do(file, op.read_plus(2**20 + 1, 9))) == dict(eof=True, segments=[])
    assert alice.do(file, op.allocate(0, 2**20), op.getattr_("size")).size == 2**20
    assert (home / "file").stat().st_blocks * 512 >= 2**20


@pytest.mark.parametrize("asked", ["1000", "1001"])
def test_a_new_file_is_not_said_to_have_an_owner_that_it_did_not_get(alice, home, asked):
    home.chmod(0o777)
    for make, numbers in [(op.create("folder", owner=asked, owner_group=asked), [36, 37]),
                          (op.open_("file", how=0, owner_group=asked), [37])]:
        made = alice.do(alice.at(home), make, uid=1000)
        assert made.applied == (numbers if asked == "1000" else [])
    assert {(path.stat().st_uid, path.stat().st_gid) for path in home.iterdir()} == {(1000, 1000)}


def test_copy_sees_unstable_writes_and_replaces_cached_pages(alice, home):
    data = random.Random(2).randbytes(100_000)
    (source, _), (target, _) = alice.open(home / "source"), alice.open(home / "target")
    alice.do(source, op.write(data, stable=0), target, op.write(b"t" * 5000, stable=0))
    pair = [source, op.SAVEFH, target]
    *_, copied, verifier = succeeded(alice.send(*pair, op.copy(7, 11, 0), op.commit()))
    assert (copied.count, copied.verifier) == (len(data) - 7, verifier)
    assert alice.do(target, op.read(0, 2**20)).data == b"t" * 11 + data[7:]
    assert (home / "target").read_bytes() == b"t" * 11 + data[7:]
    assert alice.status(*pair, op.copy(1, 0, len(data))) == Status.INVAL
    assert alice.status(source, op.SAVEFH, op.copy(0, 10**6, 1)) == Status.INVAL


def test_extended_attributes(alice, home):
    must_be_new, must_exist = 1, 2
    file, _ = alice.open(home / "file")
    assert alice.status(file, op.getxattr("a")) == Status.NOXATTR
    assert alice.status(file, op.setxattr("a", "1", must_exist)) == Status.NOXATTR
    for name in "abc":
        change = alice.do(file, op.setxattr(name, name * 5, must_be_new))
        assert change.before != change.after
    assert alice.status(file, op.setxattr("a", "1", must_be_new)) == Status.EXIST
    assert alice.status(file, op.setxattr("a", bytes(65537))) == Status.XATTR2BIG
    assert alice.do(file, op.getxattr("b")) == os.getxattr(home / "file", "user.b") == b"bbbbb"
    first = alice.do(file, op.listxattrs(limit=32))
    rest = alice.do(file, op.listxattrs(first.cookie))
    assert (len(first.names), first.eof, rest.eof) == (2, False, True)
    assert sorted(first.names + rest.names) == list("abc")
    assert alice.status(file, op.listxattrs(limit=20)) == Status.TOOSMALL
    alice.do(file, op.removexattr("a"))
    assert sorted(os.listxattr(home / "file")) == ["user.b", "user.c"]


def test_a_listing_of_attributes_skips_no_name(alice, home):
    (home / "file").touch()
    for name in "abc":
        os.setxattr(home / "file", f"user.{name}", b"")
    file = alice.at(home / "file")
    first = alice.do(file, op.listxattrs(limit=24))
    os.removexattr(home / "file", os.listxattr(home / "file")[0])
    assert alice.status(file, op.listxattrs(first.cookie)) == Status.BAD_COOKIE
