"""NFSv4.1 and 4.2 operations on the wire, written from the RFCs and not from the server."""

import enum
from types import SimpleNamespace
from typing import Any, Callable, NamedTuple

import rpc_client
from rpc_client import opaque, u32, u64

Status = enum.IntEnum("Status", dict(
    OK=0, PERM=1, NOENT=2, IO=5, NXIO=6, ACCESS=13, EXIST=17, XDEV=18, NOTDIR=20, ISDIR=21,
    INVAL=22, FBIG=27, NOSPC=28, ROFS=30, NAMETOOLONG=63, NOTEMPTY=66, STALE=70, BADHANDLE=10001,
    BAD_COOKIE=10003, NOTSUPP=10004, TOOSMALL=10005, SERVERFAULT=10006, BADTYPE=10007, DELAY=10008,
    SAME=10009, DENIED=10010, LOCKED=10012, GRACE=10013, SHARE_DENIED=10015, CLID_INUSE=10017,
    NOFILEHANDLE=10020, MINOR_VERS_MISMATCH=10021, STALE_CLIENTID=10022, OLD_STATEID=10024,
    BAD_STATEID=10025, NOT_SAME=10027, SYMLINK=10029, ATTRNOTSUPP=10032, NO_GRACE=10033,
    RECLAIM_CONFLICT=10035, BADXDR=10036, LOCKS_HELD=10037, OPENMODE=10038, BADOWNER=10039,
    BADNAME=10041, OP_ILLEGAL=10044, BADSESSION=10052, BADSLOT=10053, COMPLETE_ALREADY=10054,
    SEQ_MISORDERED=10063, SEQUENCE_POS=10064, REQ_TOO_BIG=10065, REP_TOO_BIG=10066,
    REP_TOO_BIG_TO_CACHE=10067, RETRY_UNCACHED_REP=10068, TOO_MANY_OPS=10070,
    OP_NOT_IN_SESSION=10071, CLIENTID_BUSY=10074, SEQ_FALSE_RETRY=10076, BAD_HIGH_SLOT=10077,
    ENCR_ALG_UNSUPP=10079, NOT_ONLY_OP=10081, WRONG_TYPE=10083, UNION_NOTSUPP=10090, NOXATTR=10095,
    XATTR2BIG=10096))

READ, WRITE, BOTH = 1, 2, 3
UNCHECKED, GUARDED, EXCLUSIVE = 0, 1, 3
READ_LOCK, WRITE_LOCK, WAITING_WRITE_LOCK = 1, 2, 4
TO_THE_END = 2**64 - 1
ANONYMOUS = bytes(16)
CURRENT = b"\0\0\0\1" + bytes(12)
BYPASS = b"\xff" * 16


class Reader(rpc_client.Reader):
    def text(self):
        return self.opaque().decode()

    def stateid(self):
        return self.take(16)

    def list(self, item):
        return [item(self) for _ in range(self.u32())]

    def bitmap(self):
        return [32 * index + bit for index, word in enumerate(self.list(Reader.u32))
                for bit in range(32) if word >> bit & 1]

    def path(self):
        return "/" + "/".join(self.list(Reader.text))

    def locations(self):
        return self.path(), self.list(lambda r: (r.list(Reader.text), r.path()))

    def attributes(self):
        numbers, values = self.bitmap(), Reader(self.opaque())
        found = {name: parse(values) for name, (number, parse, _) in ATTRIBUTES.items()
                 if number in numbers}
        assert not values.data and len(found) == len(numbers)
        return SimpleNamespace(**found)


# Each attribute's number, parser and encoder, in order.
ATTRIBUTES = {
    "supported": (0, Reader.bitmap, None),
    "type": (1, Reader.u32, u32),
    "change": (3, Reader.u64, u64),
    "size": (4, Reader.u64, u64),
    "fsid": (8, lambda r: r.take(16), None),
    "lease_time": (10, Reader.u32, None),
    "acl": (12, None, u32),
    "handle": (19, Reader.opaque, None),
    "fileid": (20, Reader.u64, None),
    "locations": (24, Reader.locations, None),
    "mode": (33, Reader.u32, u32),
    "owner": (36, Reader.text, opaque),
    "owner_group": (37, Reader.text, opaque),
    "space_total": (44, Reader.u64, None),
    "time_modify_set": (54, None, lambda time: u32(1) + u64(time[0]) + u32(time[1])),
    "mode_umask": (81, None, lambda pair: u32(*pair)),
}


def bitmap(names):
    bits = sum(1 << ATTRIBUTES[name][0] for name in names)
    return u32(3, bits & 0xffffffff, bits >> 32 & 0xffffffff, bits >> 64)


def attributes(values):
    return bitmap(values) + opaque(b"".join(
        encode(values[name]) for name, (_, _, encode) in ATTRIBUTES.items() if name in values))


class Op(NamedTuple):
    code: int
    args: bytes = b""
    parse: Callable[[Reader], Any] = lambda reader: None

    def __bytes__(self):
        return u32(self.code) + self.args


def fields(**parsers):
    """A parser for a struct. A number stands for so many bytes."""
    return lambda reader: SimpleNamespace(**{
        name: reader.take(parse) if isinstance(parse, int) else parse(reader)
        for name, parse in parsers.items()})


change_info = fields(atomic=Reader.u32, before=Reader.u64, after=Reader.u64)
denial = fields(offset=Reader.u64, length=Reader.u64, type=Reader.u32, client=Reader.u64,
                owner=Reader.opaque)
channel = fields(padding=4, request=Reader.u32, reply=Reader.u32, cached=Reader.u32,
                 operations=Reader.u32, slots=Reader.u32, depth=lambda r: r.list(Reader.u32))

GETFH = Op(10, b"", Reader.opaque)
LOOKUPP = Op(16)
PUTROOTFH = Op(24)
READLINK = Op(27, b"", Reader.text)
RESTOREFH = Op(31)
SAVEFH = Op(32)
RECLAIM_COMPLETE = Op(58, u32(0))


def exchange_id(owner, verifier=1, flags=0, protection=u32(0)):
    return Op(42, u64(verifier) + opaque(owner) + u32(flags) + protection + u32(0),
              fields(client=Reader.u64, sequence=Reader.u32, flags=Reader.u32, protection=4,
                     minor_id=8, major_id=Reader.opaque, scope=Reader.opaque, implementations=4))


def create_session(client, number, request=1049620, reply=1049480, cached=7584, operations=32,
                   slots=64, backchannel=True):
    """The default limits are Linux's."""
    return Op(43, u64(client) + u32(number, 2 * backchannel,
                                    0, request, reply, cached, operations, slots, 0,
                                    0, 4096, 4096, 0, 2, 16, 0, 0x40000000, 1, 0),
              fields(session=16, sequence=Reader.u32, flags=Reader.u32, fore=channel, back=channel))


def sequence(session, number, slot=0, cache=False, highest=None):
    return Op(53, session + u32(number, slot, slot if highest is None else highest, cache),
              fields(session=16, number=Reader.u32, slot=Reader.u32, highest=Reader.u32,
                     target=Reader.u32, flags=Reader.u32))


def bind_connection(session, direction=3):
    return Op(41, session + u32(direction, 0), fields(session=16, direction=Reader.u32, rdma=4))


def destroy_session(session):
    return Op(44, session)


def destroy_client(client):
    return Op(57, u64(client))


def putfh(handle):
    return Op(22, opaque(handle))


def lookup(name):
    return Op(15, opaque(name))


def walk(path):
    return [PUTROOTFH, *(lookup(name) for name in str(path).split("/") if name)]


def access(bits):
    return Op(3, u32(bits), fields(supported=Reader.u32, allowed=Reader.u32))


def getattr_(*names):
    return Op(9, bitmap(names), Reader.attributes)


def setattr_(stateid=ANONYMOUS, **values):
    return Op(34, stateid + attributes(values), Reader.bitmap)


def verify(**values):
    return Op(37, attributes(values))


def nverify(**values):
    return Op(17, attributes(values))


def create(name, kind=u32(2), **values):
    return Op(6, kind + opaque(name) + attributes(values),
              fields(change=change_info, applied=Reader.bitmap))


def remove(name):
    return Op(28, opaque(name), change_info)


def rename(old, new):
    return Op(29, opaque(old) + opaque(new), fields(source=change_info, target=change_info))


def link(name):
    return Op(11, opaque(name), change_info)


def readdir(cookie=0, limit=8192, wanted=("type",)):
    def parse(reader):
        reader.take(8)
        entries = []
        while reader.u32():
            entries.append(fields(cookie=Reader.u64, name=Reader.text,
                                  attributes=Reader.attributes)(reader))
        return SimpleNamespace(entries=entries, eof=reader.u32())
    return Op(26, u64(cookie, 0) + u32(limit, limit) + bitmap(wanted), parse)


def open_(name=None, share=BOTH, deny=0, owner="opener", how=None, verifier=0, reclaim=False,
          **values):
    """Without a name it opens the current file, and with `how` it creates."""
    creation = u32(0)
    if how is not None:
        creation = u32(1, how) + u64(verifier) * (how == EXCLUSIVE) + attributes(values)
    claim = u32(1, 0) if reclaim else u32(4) if name is None else u32(0) + opaque(name)
    return Op(18, u32(0, share, deny) + u64(0) + opaque(owner) + creation + claim,
              fields(stateid=16, change=change_info, flags=Reader.u32, applied=Reader.bitmap,
                     delegation=lambda r: (3, r.u32()) if r.u32() == 3 else None))


def downgrade(stateid, share, deny=0):
    return Op(21, stateid + u32(0, share, deny), Reader.stateid)


def close(stateid):
    return Op(4, u32(0) + stateid, Reader.stateid)


def lock(stateid, offset=0, length=TO_THE_END, kind=WRITE_LOCK, owner="locker", reclaim=False):
    """With no owner, `stateid` is an earlier lock's."""
    locker = u32(1, 0) + stateid + u32(0) + u64(0) + opaque(owner) if owner else (
        u32(0) + stateid + u32(0))
    return Op(12, u32(kind, reclaim) + u64(offset, length) + locker, Reader.stateid)


def lockt(offset=0, length=TO_THE_END, kind=WRITE_LOCK, owner="locker"):
    return Op(13, u32(kind) + u64(offset, length, 0) + opaque(owner))


def locku(stateid, offset=0, length=TO_THE_END):
    return Op(14, u32(WRITE_LOCK, 0) + stateid + u64(offset, length), Reader.stateid)


def free_stateid(stateid):
    return Op(45, stateid)


def check_stateids(*stateids):
    return Op(55, u32(len(stateids)) + b"".join(stateids), lambda r: r.list(Reader.u32))


def read(offset=0, length=4096, stateid=ANONYMOUS):
    return Op(25, stateid + u64(offset) + u32(length), fields(eof=Reader.u32, data=Reader.opaque))


def read_plus(offset, length):
    """Each segment is an offset, with bytes or with the length of a hole."""
    def segment(reader):
        is_hole = reader.u32()
        return reader.u64(), reader.u64() if is_hole else reader.opaque()
    return Op(68, ANONYMOUS + u64(offset) + u32(length),
              fields(eof=Reader.u32, segments=lambda r: r.list(segment)))


def write(data, offset=0, stateid=ANONYMOUS, stable=2):
    return Op(38, stateid + u64(offset) + u32(stable) + opaque(data),
              fields(count=Reader.u32, stable=Reader.u32, verifier=8))


def commit():
    return Op(5, u64(0) + u32(0), lambda r: r.take(8))


def seek(offset, content):
    return Op(69, ANONYMOUS + u64(offset) + u32(content), lambda r: (r.u32(), r.u64()))


def allocate(offset, length):
    return Op(59, ANONYMOUS + u64(offset, length))


def deallocate(offset, length):
    return Op(62, ANONYMOUS + u64(offset, length))


def copy(source_offset, target_offset, length):
    return Op(60, 2 * ANONYMOUS + u64(source_offset, target_offset, length) + u32(1, 1, 0),
              fields(callbacks=4, count=Reader.u64, stable=Reader.u32, verifier=8, promises=8))


def clone(source_offset, target_offset, length):
    return Op(71, 2 * ANONYMOUS + u64(source_offset, target_offset, length))


def getxattr(name):
    return Op(72, opaque(name), Reader.opaque)


def setxattr(name, value, option=0):
    return Op(73, u32(option) + opaque(name) + opaque(value), change_info)


def listxattrs(cookie=0, limit=8192):
    return Op(74, u64(cookie) + u32(limit),
              fields(cookie=Reader.u64, names=lambda r: r.list(Reader.text), eof=Reader.u32))


def removexattr(name):
    return Op(75, opaque(name), change_info)
