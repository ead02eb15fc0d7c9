"""Checks each RoCEv2 frame of a capture with scapy, and prints their number."""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.utils import rdpcap

frames = [frame for frame in rdpcap(sys.argv[1]) if UDP in frame and frame[UDP].dport == 4791]
for frame in frames:
    rebuilt = frame.copy()
    del rebuilt[BTH].icrc, rebuilt[IP].chksum
    assert bytes(rebuilt) == bytes(frame), f"a wrong ICRC or IP checksum: {frame!r}"
    message = bytes(frame[BTH].payload)
    assert message.startswith(b"W\x02")
    assert len(message) in range(4, 1025, 4)
print(len(frames))
