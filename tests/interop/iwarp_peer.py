"""An iWARP peer that does just what it is told. Written from RFC 5040, 5041, 5044 and 6581."""

import collections
import socket
import struct
from typing import NamedTuple

MARKERS, CRC, REJECT, ENHANCED = 0x80, 0x40, 0x20, 0x10
PEER_TO_PEER = 1 << 31
READY = {"send": 1 << 30, "write": 1 << 15, "read": 1 << 14}
REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
WRITE, READ, RESPONSE, SEND, SEND_INVALIDATE, TERMINATE = 0, 1, 2, 3, 4, 7
QUEUES = {SEND: 0, SEND_INVALIDATE: 0, READ: 1, TERMINATE: 2}
READ_FORMAT = ">IQIIQ"


def crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82f63b78 if value & 1 else 0)
    return value


CRC_TABLE = [crc_of_byte(value) for value in range(256)]


def crc32c(data):
    crc = 0xffffffff
    for byte in data:
        crc = crc >> 8 ^ CRC_TABLE[(crc ^ byte) & 0xff]
    return (crc ^ 0xffffffff).to_bytes(4, "little")


def greeting(key, flags=0, depths=None, private=b"", revision=None):
    """With `depths`, the word of RFC 6581, it is an enhanced one."""
    if depths is not None:
        flags, private = flags | ENHANCED, struct.pack(">I", depths) + private
    revision = revision or (1 if depths is None else 2)
    return key + struct.pack(">BBH", flags, revision, len(private)) + private


def depths(inbound, outbound, *forms):
    ready = sum(READY[form] for form in forms)
    return inbound << 16 | outbound | ready | PEER_TO_PEER * bool(forms)


class Greeting(NamedTuple):
    flags: int
    revision: int
    depths: int | None
    private: bytes


class Message(NamedTuple):
    opcode: int
    key: int
    offset: int
    payload: bytes


class IwarpPeer:
    def __init__(self, connection, markers=False):
        self.socket = connection
        self.socket.settimeout(30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._markers = markers
        self._position = 0
        self._sent, self._received = collections.Counter(), collections.Counter()

    @classmethod
    def dial(cls, host, address, port, **options):
        connection = host.socket()
        connection.connect((address, port))
        return cls(connection, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def _take(self, length):
        data = b""
        while len(data) < length:
            data += (part := self.socket.recv(length - len(data)))
            assert part, "the connection was closed"
        return data

    def is_closed(self):
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def take_greeting(self, key):
        assert self._take(16) == key
        flags, revision, length = struct.unpack(">BBH", self._take(4))
        private = self._take(length)
        if flags & ENHANCED:
            return Greeting(flags, revision, int.from_bytes(private[:4], "big"), private[4:])
        return Greeting(flags, revision, None, private)

    def greet(self, **terms):
        self.socket.sendall(greeting(REQUEST, MARKERS * self._markers, **terms))
        return self.take_greeting(REPLY)

    def frames(self, opcode, payload=b"", key=0, offset=0, cut=1400):
        """The FPDUs of one message."""
        if opcode in QUEUES:
            self._sent[QUEUES[opcode]] += 1
        for start in range(0, len(payload) or 1, cut):
            control = 0x41 if start + cut >= len(payload) else 0x01
            if opcode in QUEUES:
                header = struct.pack(">BBIIII", control, 0x40 | opcode, key, QUEUES[opcode],
                                     self._sent[QUEUES[opcode]], start)
            else:
                header = struct.pack(">BBIQ", control | 0x80, 0x40 | opcode, key, offset + start)
            segment = header + payload[start:start + cut]
            frame = struct.pack(">H", len(segment)) + segment + bytes(-(len(segment) + 2) % 4)
            yield frame + crc32c(frame)

    def send(self, *message, **fields):
        self.socket.sendall(b"".join(self.frames(*message, **fields)))

    def read(self, key, address, length):
        self.send(READ, struct.pack(READ_FORMAT, 7, 0, length, key, address))

    def _take_fpdu(self):
        """Without its markers, which must point at its length."""
        raw, plain, start = b"", b"", None
        while len(plain) < (size := (int.from_bytes(plain[:2], "big") + 9) // 4 * 4):
            if self._markers and self._position % 512 == 0:
                raw += (marker := self._take(4))
                assert int.from_bytes(marker, "big") == (self._position - start if plain else 0)
                self._position += 4
            start = start if plain else self._position
            part = self._take(min(size - len(plain), 512 - self._position % 512))
            raw, plain, self._position = raw + part, plain + part, self._position + len(part)
        assert crc32c(raw[:-4]) == raw[-4:]
        assert len(raw) <= self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        return plain[2:2 + int.from_bytes(plain[:2], "big")]

    def receive(self):
        """The next whole message."""
        message = None
        while True:
            segment = self._take_fpdu()
            opcode, last = segment[1] ^ 0x40, segment[0] & 0x40
            if opcode in QUEUES:
                key, queue, sequence, offset = struct.unpack(">4I", segment[2:18])
                assert (queue, sequence) == (QUEUES[opcode], self._received[queue] + 1)
                self._received[queue] += bool(last)
            else:
                key, offset = struct.unpack(">IQ", segment[2:14])
            assert segment[0] - last == (0x01 if opcode in QUEUES else 0x81)
            message = message or Message(opcode, key, offset, b"")
            assert (opcode, key, offset - len(message.payload)) == message[:3]
            payload = segment[18 if opcode in QUEUES else 14:]
            message = message._replace(payload=message.payload + payload)
            if last:
                return message

    def count_remaining_messages(self):
        """Reads to the end of a stream without markers, and checks nothing."""
        with self.socket.makefile("rb") as file:
            stream, at, messages = file.read(), 0, 0
        while at + 2 < len(stream):
            last = stream[at + 2] & 0x40
            at += (int.from_bytes(stream[at:at + 2], "big") + 9) // 4 * 4
            messages += bool(last) and at <= len(stream)
        return messages

    def response_to(self, request, data, cut=1400):
        """The FPDUs that answer a Read request."""
        key, offset, length, _, _ = struct.unpack(READ_FORMAT, request.payload)
        assert (request.opcode, length) == (READ, len(data))
        return list(self.frames(RESPONSE, data, key, offset, cut))

    def expect_terminate(self):
        """Returns its layer, type and code."""
        message = self.receive()
        assert message.opcode == TERMINATE and self.is_closed()
        return int.from_bytes(message.payload[:2], "big")
