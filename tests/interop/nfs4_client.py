"""A small NFSv4.1 client over TCP, for saying what Linux never would."""

import itertools
import os
import socket
from typing import NamedTuple

import nfs4_ops as op
from nfs4_ops import Reader, Status
from rpc_client import LAST_FRAGMENT, opaque, u32

SETATTR = 34
names = itertools.count()


class Reply(NamedTuple):
    status: Status
    results: list
    raw: bytes


class Connection:
    def __init__(self, namespace, ip):
        self.socket = namespace.socket()
        self.socket.settimeout(20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect((ip, 2049))
        self._stream = self.socket.makefile("rb")
        self._xids = itertools.count(1)
        self._callbacks = []

    def close(self):
        self._stream.close()
        self.socket.close()

    def record(self, ops, minor=2, uid=0, count=None, tag=b""):
        """A COMPOUND as it goes on the wire. An operation may be plain bytes."""
        message = (u32(next(self._xids), 0, 2, 100003, 4, 1, 1) + opaque(u32(0, 0, uid, uid, 0))
                   + u32(0, 0) + opaque(tag) + u32(minor, len(ops) if count is None else count)
                   + b"".join(map(bytes, ops)))
        return u32(LAST_FRAGMENT | len(message)) + message

    def _read(self):
        mark = self._stream.read(4)
        if not mark:
            raise ConnectionResetError
        message = Reader(self._stream.read(Reader(mark).u32() & ~LAST_FRAGMENT))
        return message.u32(), message.u32(), message

    def receive_body(self):
        """RPC's status, and what follows it."""
        while True:
            xid, is_reply, message = self._read()
            if is_reply:
                assert message.take(12) == bytes(12), "the call was denied"
                return message.u32(), message.data
            self._callbacks.append((xid, message))

    def receive(self, ops):
        accepted, body = self.receive_body()
        assert accepted == 0
        reader = Reader(body)
        status, _, count = Status(reader.u32()), reader.opaque(), reader.u32()
        results, last = [], status if not count else None
        for sent in ops[:count]:
            code, last = reader.u32(), reader.u32()
            if last == Status.OK:
                assert code == sent.code
                results.append(sent.parse(reader))
            elif last == Status.DENIED:
                results.append(op.denial(reader))
            elif code == SETATTR:
                assert reader.bitmap() == []
        if count <= len(ops):
            assert (last, reader.data) == (status, b"")
        return Reply(status, results, body)

    def compound(self, *ops, **header):
        self.socket.sendall(self.record(ops, **header))
        return self.receive(ops)

    def take_lock_notice(self):
        """Waits for CB_SEQUENCE and CB_NOTIFY_LOCK, and accepts them."""
        xid, message = self._callbacks.pop(0) if self._callbacks else self._read()[::2]
        assert message.take(16) == u32(2, 0x40000000, 1, 1)
        notice = op.fields(
            flavor=Reader.u32, credentials=Reader.opaque, verifier=8, tag=Reader.opaque,
            minor=Reader.u32, ident=4, head=8, session=16, number=Reader.u32, slots=16,
            code=Reader.u32, handle=Reader.opaque, client=Reader.u64, owner=Reader.text)(message)
        assert (notice.head, notice.code, message.data) == (u32(2, 11), 13, b"")
        answer = (u32(xid, 1, 0, 0, 0, 0, 0, 0, 2, 11, 0) + notice.session
                  + u32(notice.number, 0, 0, 0, 13, 0))
        self.socket.sendall(u32(LAST_FRAGMENT | len(answer)) + answer)
        return notice


def succeeded(reply):
    assert reply.status == Status.OK, f"{reply.status.name} after {len(reply.results)} operations"
    return reply.results


class Client:
    """One client with one session, whose requests use slot 0 unless they say otherwise."""

    def __init__(self, connection, name=None, verifier=1, complete=True, minor=2, **limits):
        self.connection = connection
        self.name = name or f"client {os.getpid()}.{next(names)}"
        self.minor = minor
        self.identity, = succeeded(connection.compound(op.exchange_id(self.name, verifier)))
        self.id = self.identity.client
        self.grant, = succeeded(connection.compound(
            op.create_session(self.id, self.identity.sequence, **limits), minor=minor))
        self.session = self.grant.session
        self.numbers = {}
        if complete:
            self.do(op.RECLAIM_COMPLETE)

    def next_sequence(self, slot=0, cache=False):
        self.numbers[slot] = self.numbers.get(slot, 0) + 1
        return op.sequence(self.session, self.numbers[slot], slot, cache)

    def send(self, *ops, slot=0, cache=False, **header):
        reply = self.connection.compound(self.next_sequence(slot, cache), *ops,
                                         **{"minor": self.minor} | header)
        if not reply.results:
            self.numbers[slot] -= 1
        return reply

    def status(self, *ops, **header):
        return self.send(*ops, **header).status

    def do(self, *ops, **header):
        """Expects success, and gives the last operation's result."""
        return succeeded(self.send(*ops, **header))[-1]

    def at(self, path):
        """The PUTFH for a path."""
        return op.putfh(self.do(*op.walk(path), op.GETFH))

    def open(self, path, **arguments):
        """Creates the file if need be. Gives its PUTFH and the stateid."""
        reply = self.send(self.at(path.parent),
                          op.open_(path.name, **{"how": op.UNCHECKED, "mode": 0o644} | arguments),
                          op.GETFH)
        *_, opened, handle = succeeded(reply)
        return op.putfh(handle), opened.stateid
