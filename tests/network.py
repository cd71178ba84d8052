"""A network namespace that has loopback and nothing else. It needs Linux and root."""

import ctypes
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


def enter_namespace(loopback=True):
    """Move this thread, and all that it starts, into a new one. Returns whether it could."""
    if sys.platform != "linux" or ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        return False
    if loopback:
        import fcntl

        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    return True


def attempts_to_leave():
    """The kernel's count of packets and connections in this namespace that found no route."""
    folder = Path("/proc/thread-self/net")
    lines = (folder / "snmp").read_text().splitlines()
    count = int(dict(zip(lines[0].split(), lines[1].split()))["OutNoRoutes"])
    if (folder / "snmp6").exists():
        words = (folder / "snmp6").read_text().split()
        count += int(words[words.index("Ip6OutNoRoutes") + 1])
    return count
