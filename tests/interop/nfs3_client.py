"""Just enough of NFS version 3 and NLM to make calls by hand (RFC 1813)."""

import enum

from rpc_client import RpcClient, opaque, u32, u64

NFS, MOUNT, NLM, NSM, NFSACL = 100003, 100005, 100021, 100024, 100227
Nfs = enum.IntEnum("Nfs", "NULL GETATTR SETATTR LOOKUP ACCESS READLINK READ WRITE CREATE MKDIR "
                   "SYMLINK MKNOD REMOVE RMDIR RENAME LINK READDIR READDIRPLUS FSSTAT FSINFO "
                   "PATHCONF COMMIT", start=0)
Status = enum.IntEnum("Status", dict(
    OK=0, PERM=1, NOENT=2, IO=5, ACCES=13, EXIST=17, NOTDIR=20, ISDIR=21, INVAL=22, FBIG=27,
    ROFS=30, NAMETOOLONG=63, STALE=70, BADHANDLE=10001, NOT_SYNC=10002, TOOSMALL=10005,
    BADTYPE=10007))
UNSTABLE, FILE_SYNC = 0, 2
UNCHECKED, GUARDED, EXCLUSIVE = range(3)
NO_SETTINGS = u32(0) * 6
ATTR_BYTES, WCC_ATTR_BYTES = 84, 24


def skip_attributes(reply):
    if reply.u32():
        reply.take(ATTR_BYTES)


def skip_change(reply):
    if reply.u32():
        reply.take(WCC_ATTR_BYTES)
    skip_attributes(reply)


class Nfs3Client(RpcClient):
    def __init__(self, host, rnicd, privileged=False):
        super().__init__(host, rnicd.ip, 2049, privileged)

    def try_mount(self, path):
        reply = self.call(MOUNT, 3, 1, opaque(path))
        return Status(reply.u32()), reply

    def mount(self, path):
        status, reply = self.try_mount(path)
        assert status == Status.OK
        return reply.opaque()

    def status(self, procedure, handle, arguments=b"", **options):
        return Status(self.call(NFS, 3, procedure, opaque(handle) + arguments, **options).u32())

    def ok(self, procedure, handle, arguments=b""):
        reply = self.call(NFS, 3, procedure, opaque(handle) + arguments)
        assert Status(reply.u32()) == Status.OK
        return reply

    def lookup(self, folder, name):
        return self.ok(Nfs.LOOKUP, folder, opaque(name)).opaque()

    def create(self, folder, name, how=u32(GUARDED) + NO_SETTINGS):
        reply = self.ok(Nfs.CREATE, folder, opaque(name) + how)
        assert reply.u32()
        return reply.opaque()

    def write(self, file, offset, data, stability=UNSTABLE):
        """Returns the verifier."""
        reply = self.ok(Nfs.WRITE, file, u64(offset) + u32(len(data), stability) + opaque(data))
        skip_change(reply)
        assert reply.u32() == len(data) and reply.u32() >= stability
        return reply.u64()

    def read(self, file, offset, count):
        """Returns the data, and whether the file ends there."""
        reply = self.ok(Nfs.READ, file, u64(offset) + u32(count))
        skip_attributes(reply)
        length, end, data = reply.u32(), reply.u32(), reply.opaque()
        assert length == len(data) and not reply.data
        return data, bool(end)

    def list(self, folder, count, plus):
        """Returns every name with its handle, and checks that no reply passes `count`."""
        entries, cookie, end = [], 0, False
        while not end:
            reply = self.ok(Nfs.READDIRPLUS if plus else Nfs.READDIR, folder,
                            u64(cookie, 0) + u32(count) * (2 if plus else 1))
            assert len(reply.data) <= count
            skip_attributes(reply)
            reply.u64()
            before = len(entries)
            while reply.u32():
                _, name, cookie, handle = reply.u64(), reply.opaque(), reply.u64(), None
                if plus:
                    skip_attributes(reply)
                    handle = reply.opaque() if reply.u32() else None
                entries.append((name.decode(), handle))
            end = reply.u32()
            assert end or len(entries) > before
        return entries
