"""Disassembles and unwinds 32-bit programs.

gdb has one architecture for the whole machine. It would read their code as 64-bit code, and the
register numbers in their unwind tables as those of x86-64.
"""

import bisect
import re
import subprocess
from typing import Any, NamedTuple

import gdb
import gdb.disassembler
import gdb.unwinder

from ..program import USER32_CS
from . import machine

ADDRESS_LIMIT = 1 << 32
PRESERVED = ("ebx", "ebp", "esi", "edi")


class Row(NamedTuple):
    """How to find the caller, from `start` up to the next row."""

    start: int
    function: range
    rules: dict[str, str]  # as readelf prints them: {"CFA": "esp+8", "ebx": "c-8", "ra": "c-4"}


class FrameId(NamedTuple):
    sp: gdb.Value
    pc: gdb.Value


class Program:
    """The unwind table of the 32-bit program being debugged, if there is one."""

    def __init__(self) -> None:
        self._rows: list[Row] = []

    def load(self, elf: str, offset: int) -> None:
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

    def contains(self, address: int) -> bool:
        return bool(self._rows) and address < ADDRESS_LIMIT

    def row(self, address: int) -> Row | None:
        index = bisect.bisect_right(self._rows, address, key=lambda row: row.start) - 1
        return self._rows[index] if index >= 0 and address in self._rows[index].function else None


program = Program()


class Unwinder(gdb.unwinder.Unwinder):  # type: ignore[misc]
    def __call__(self, frame: gdb.PendingFrame) -> gdb.UnwindInfo | None:
        def read(name: str) -> int:
            return machine.unsigned(frame.read_register(name.replace("e", "r", 1)))

        def word(number: int) -> gdb.Value:
            return gdb.Value(number).cast(frame.read_register("rsp").type)

        def saved(rule: str) -> gdb.Value:
            return word(int.from_bytes(machine.read(base + int(rule[1:]), 4), "little"))

        if not program.contains(pc := read("eip")) or not pc:
            return None
        # A call that never returns can be the last instruction of its function.
        row = program.row(pc) or program.row(pc - 1)
        rule = row and re.fullmatch(r"(e\w\w)(\+\d+)", row.rules["CFA"])
        if not row or not rule or not row.rules["ra"].startswith("c"):
            # Such as main, which realigns its stack. A caller at 0 ends the backtrace.
            start = row.function.start if row else pc
            caller = frame.create_unwind_info(FrameId(word(ADDRESS_LIMIT), word(start)))
            caller.add_saved_register("rip", word(0))
            caller.add_saved_register("rsp", word(ADDRESS_LIMIT))
            return caller

        base = read(rule[1]) % ADDRESS_LIMIT + int(rule[2])
        caller = frame.create_unwind_info(FrameId(word(base), word(row.function.start)))
        caller.add_saved_register("rip", saved(row.rules["ra"]))
        caller.add_saved_register("rsp", word(base))
        for name in PRESERVED:
            wide_name = name.replace("e", "r", 1)
            if row.rules.get(name, "").startswith("c"):
                caller.add_saved_register(wide_name, saved(row.rules[name]))
            elif not (value := frame.read_register(wide_name)).is_optimized_out:
                caller.add_saved_register(wide_name, value)
        return caller


class Disassembler(gdb.disassembler.Disassembler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("airlock-i386")
        gdb.execute("set architecture i386", to_string=True)
        self._i386 = gdb.selected_inferior().architecture()
        gdb.execute("set architecture auto", to_string=True)

    def __call__(self, request: Any) -> Any:
        if request.address >= ADDRESS_LIMIT or not gdb.selected_thread():
            return None
        cs = machine.register(gdb.newest_frame(), "cs")
        if not (cs == USER32_CS if cs & 3 else program.contains(request.address)):
            return None
        instruction = self._i386.disassemble(request.address)[0]
        return gdb.disassembler.DisassemblerResult(instruction["length"], instruction["asm"])


def install() -> None:
    gdb.unwinder.register_unwinder(None, Unwinder("airlock-i386"))
    gdb.disassembler.register_disassembler(Disassembler(), "i386:x86-64")
