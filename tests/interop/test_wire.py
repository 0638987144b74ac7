"""Our frames, as judged by code that is not ours."""

import collections
import struct
import zlib

import pytest

import file_checks as checks
from lab.process import run

ETHERNET, UDP, IPV4, IPV6 = 14, 8, 20, 40
READ_RESPONSES = range(0x0d, 0x11)


def frames(path):
    data = path.read_bytes()
    position = 24
    while position < len(data):
        _, _, kept, length = struct.unpack_from("<4I", data, position)
        assert kept == length
        yield data[position + 16:position + 16 + kept]
        position += 16 + kept


def icrc_of(frame):
    """IBTA volume 1, annex A17: zlib's CRC, with the fields that may change set to all ones."""
    packet = bytearray(frame[ETHERNET:])
    if packet[0] >> 4 == 4:
        header, length, variant = IPV4, int.from_bytes(packet[2:4], "big"), [1, 8, 10, 11]
    else:
        header, length, variant = IPV6, IPV6 + int.from_bytes(packet[4:6], "big"), [1, 2, 3, 7]
        packet[0] |= 0x0f
    for index in variant + [header + 6, header + 7, header + UDP + 4]:
        packet[index] = 0xff
    crc = zlib.crc32(b"\xff" * 8 + packet[:length - 4])
    return crc.to_bytes(4, "little")


def icrc_is_right(frame):
    return frame.endswith(icrc_of(frame))


def without_repeats(path):
    """A slow guest draws retransmissions, and tshark would reassemble their payloads twice."""
    firsts = {}
    for frame in frames(path):
        is_ipv4 = frame[ETHERNET] >> 4 == 4
        source = frame[ETHERNET + 12:ETHERNET + 16] if is_ipv4 else frame[ETHERNET + 8:][:16]
        bth = frame[ETHERNET + (IPV4 if is_ipv4 else IPV6) + UDP:]
        kind = "read response" if bth[0] in READ_RESPONSES else bth[0]
        firsts.setdefault((source, kind, bth[5:8], bth[9:12]), frame)
    records = (struct.pack("<4I", 0, 0, len(frame), len(frame)) + frame
               for frame in firsts.values())
    copy = path.with_suffix(".once.pcap")
    copy.write_bytes(path.read_bytes()[:24] + b"".join(records))
    return copy


def dissect(path, wanted, *fields):
    columns = " -e ".join(fields)
    output = run(f"tshark -r {path} -2 -Y '{wanted}' -T fields -e {columns} 2>/dev/null")
    return [line.split("\t") for line in output.splitlines()]


@pytest.mark.parametrize("transport, mtu", [("rdma", 9000), ("rdma6", 1500)])
def test_an_independent_icrc_and_tshark_agree(network, guest, new_rnicd, tmp_path, transport, mtu):
    rnicd = new_rnicd(mtu=mtu)
    with guest.mtu(mtu), network.capture(rnicd.cables[0], tmp_path / "mount.pcap") as capture:
        with guest.mount(rnicd, f"proto={transport},vers=3,nolock") as top:
            for make in checks.make_sizes, checks.make_names, checks.make_attributes:
                guest.call(make, top)
            guest.call(checks.check_names, top)

    verdicts = collections.Counter(map(icrc_is_right, frames(capture)))
    assert verdicts[True] > 1000 and not verdicts[False]

    ours = f"(ip.src == {rnicd.ip} || ipv6.src == {rnicd.ip6})"
    rows = dissect(without_repeats(capture), ours,
                   "infiniband.bth.m", "nfs.procedure_v3", "_ws.malformed")
    assert {migration for migration, _, _ in rows} == {"1"}
    assert not [row for row in rows if row[2]]
    assert len({procedure for _, procedure, _ in rows if procedure}) >= 18
