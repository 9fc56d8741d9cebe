"""The framing of gdb's remote protocol: `$DATA#CHECKSUM`, and a bare Ctrl-C."""

import re
import select
import socket

PACKET = re.compile(rb"\$([^#]*)#[0-9a-f]{2}")
INTERRUPT = b"\x03"


class GdbLeft(Exception):
    """gdb has closed the connection."""


class Packets:
    """The transport is reliable, so checksums go unchecked and nothing is sent twice."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._received = b""
        self.acknowledges = True

    def _receive_more(self) -> None:
        try:
            data = self._peer.recv(1 << 16)
        except ConnectionError as error:
            raise GdbLeft from error
        if not data:
            raise GdbLeft
        self._received += data

    def _write(self, data: bytes) -> None:
        try:
            self._peer.sendall(data)
        except ConnectionError as error:
            raise GdbLeft from error

    def receive(self) -> str:
        while not (match := PACKET.search(self._received)):
            self._receive_more()
        self._received = self._received[match.end():]
        if self.acknowledges:
            self._write(b"+")
        return match[1].decode("latin-1")

    def send(self, text: str) -> None:
        data = text.encode("ascii")
        self._write(b"$%s#%02x" % (data, sum(data) % 256))

    def print(self, text: str) -> None:
        """Shows text in gdb. Allowed only while gdb waits for a stop or a monitor command."""
        for line in text.splitlines(keepends=True):
            self.send(f"O{line.encode().hex()}")

    def interrupt_requested(self) -> bool:
        if select.select([self._peer], [], [], 0)[0]:
            self._receive_more()
        _, interrupt, rest = self._received.partition(INTERRUPT)
        if interrupt:
            self._received = rest
        return bool(interrupt)
