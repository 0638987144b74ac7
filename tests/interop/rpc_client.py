"""ONC RPC over TCP, for the calls that Linux never makes. Written from RFC 5531 and RFC 4506."""

import contextlib
import itertools
import struct

GARBAGE_ARGS, PROC_UNAVAIL, PROG_MISMATCH = 4, 3, 2
LAST_FRAGMENT = 1 << 31
xids = itertools.count(1)


def u32(*values):
    return struct.pack(f">{len(values)}I", *values)


def u64(*values):
    return struct.pack(f">{len(values)}Q", *values)


def opaque(value):
    data = value if isinstance(value, bytes) else str(value).encode()
    return u32(len(data)) + data + bytes(-len(data) % 4)


class Reader:
    def __init__(self, data):
        self.data = data

    def take(self, length):
        padded = length + -length % 4
        assert padded <= len(self.data), "the message is too short"
        assert not any(self.data[length:padded]), "the padding is not zero"
        taken, self.data = self.data[:length], self.data[padded:]
        return taken

    def u32(self):
        return int.from_bytes(self.take(4), "big")

    def u64(self):
        return int.from_bytes(self.take(8), "big")

    def opaque(self):
        return self.take(self.u32())


class Refused(Exception):
    """The call was not accepted. The argument is its accept_stat."""


def bind_privileged(stream):
    """Any one port may be taken, since the RPC tools pick theirs at random."""
    for port in range(700, 1024):
        with contextlib.suppress(OSError):
            return stream.bind(("", port))
    raise OSError("no privileged port is free")


class RpcClient:
    def __init__(self, host, address, port, privileged=False):
        self.socket = host.socket()
        self.socket.settimeout(30)
        if privileged:
            bind_privileged(self.socket)
        self.socket.connect((address, port))
        self._stream = self.socket.makefile("rb")
        self.uid = self.gid = 0

    def call(self, program, version, procedure, arguments=b"", xid=None):
        """Returns a Reader of the results."""
        xid = xid or next(xids)
        credentials = u32(0) + opaque("test") + u32(self.uid, self.gid, 0)
        message = (u32(xid, 0, 2, program, version, procedure, 1) + opaque(credentials)
                   + u32(0, 0) + arguments)
        self.socket.sendall(u32(LAST_FRAGMENT | len(message)) + message)
        mark = Reader(self._stream.read(4)).u32()
        assert mark & LAST_FRAGMENT
        reply = Reader(self._stream.read(mark - LAST_FRAGMENT))
        assert reply.take(20) == u32(xid, 1, 0, 0, 0)
        if status := reply.u32():
            raise Refused(status)
        return reply

    def close(self):
        self._stream.close()
        self.socket.close()
