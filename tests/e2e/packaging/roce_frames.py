"""Checks each RoCEv2 frame of a capture with scapy, and prints their number."""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP, in4_chksum
from scapy.utils import rdpcap

HEADER_LEN = 40

frames = [frame for frame in rdpcap(sys.argv[1]) if UDP in frame and frame[UDP].dport == 4791]
for frame in frames:
    rebuilt = frame.copy()
    del rebuilt[BTH].icrc, rebuilt[IP].chksum
    assert bytes(rebuilt) == bytes(frame), f"a wrong ICRC or IP checksum: {frame!r}"
    assert frame[UDP].chksum != 0, f"no UDP checksum: {frame!r}"
    remainder = in4_chksum(frame[IP].proto, frame[IP], bytes(frame[UDP]))
    assert remainder == 0, f"a wrong UDP checksum: {frame!r}"
    message = bytes(frame[BTH].payload)
    assert message.startswith(b"W\x02")
    assert len(message) in range(HEADER_LEN, 1025, 8)
print(len(frames))
