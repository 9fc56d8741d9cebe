"""The debugged program's DWARF unwind table, and what both of our unwinders need to answer gdb."""

import bisect
import re
import subprocess
from typing import Mapping, NamedTuple

import gdb

from . import machine


class Row(NamedTuple):
    """How to find the caller, from `start` up to the next row."""

    start: int
    function: range
    rules: dict[str, str]  # as readelf prints them: {"CFA": "esp+8", "ebx": "c-8", "ra": "c-4"}


class UnwindTable:
    def __init__(self, elf: str, offset: int) -> None:
        listing = subprocess.run(["readelf", "--debug-dump=frames-interp", elf],
                                 capture_output=True, text=True, errors="replace").stdout
        rows = []
        for start, end, table in re.findall(r"FDE .* pc=(\w+)\.\.(\w+)\n((?:.+\n)*)", listing):
            function = range(int(start, 16) + offset, int(end, 16) + offset)
            heading, *lines = table.splitlines() or ["LOC CFA ra", f"{start} esp+4 c-4"]
            for line in lines:
                rules = dict(zip(heading.split(), re.sub(r" \(\w+\)", "", line).split()))
                rows.append(Row(int(rules["LOC"], 16) + offset, function, rules))
        self._rows = sorted(rows, key=lambda row: row.start)

    def row(self, pc: int) -> Row | None:
        for address in (pc, pc - 1):  # a call that never returns can end its function
            index = bisect.bisect_right(self._rows, address, key=lambda row: row.start) - 1
            if index >= 0 and address in self._rows[index].function:
                return self._rows[index]
        return None


class FrameId(NamedTuple):
    sp: gdb.Value
    pc: gdb.Value


def caller(frame: gdb.PendingFrame, registers: Mapping[str, int]) -> gdb.UnwindInfo:
    """`registers` are the caller's RIP and RSP, and those that the frame has saved."""
    def word(number: int) -> gdb.Value:
        return gdb.Value(number).cast(frame.read_register("rsp").type)

    info = frame.create_unwind_info(FrameId(word(registers["rsp"]), word(registers["rip"])))
    for name in ("rbx", "rbp", "rsi", "rdi", "r12", "r13", "r14", "r15"):
        if name not in registers and not frame.read_register(name).is_optimized_out:
            info.add_saved_register(name, frame.read_register(name))
    for name, value in registers.items():
        info.add_saved_register(name, word(value))
    return info


def no_caller(frame: gdb.PendingFrame) -> gdb.UnwindInfo:
    """Ends the backtrace, where gdb would go on to guess."""
    return caller(frame, {"rip": 0, "rsp": machine.WORD_MASK})
