"""Unwinds 32-bit programs. gdb would take the registers in their tables for those of x86-64."""

import re

import gdb
import gdb.unwinder

from . import machine, unwind_table

ADDRESS_LIMIT = 1 << 32
SAVED = {"ra": "rip", "ebx": "rbx", "ebp": "rbp", "esi": "rsi", "edi": "rdi"}


class Unwinder(gdb.unwinder.Unwinder):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("airlock-i386")
        self.table: unwind_table.UnwindTable | None = None  # while a 32-bit program is debugged

    def __call__(self, frame: gdb.PendingFrame) -> gdb.UnwindInfo | None:
        if not self.table or not 0 < (pc := machine.register(frame, "rip")) < ADDRESS_LIMIT:
            return None
        row = self.table.row(pc)
        rule = row and re.fullmatch(r"e(sp|bp|bx|si|di)(\+\d+)", row.rules["CFA"])
        if not row or not rule or not row.rules["ra"].startswith("c"):
            return unwind_table.no_caller(frame)  # such as main, which realigns its stack

        base = machine.register(frame, f"r{rule[1]}") % ADDRESS_LIMIT + int(rule[2])
        registers = {"rsp": base}
        for column, name in SAVED.items():
            if (place := row.rules.get(column, "")).startswith("c"):
                registers[name] = machine.read_word(base + int(place[1:]), size=4)
        return unwind_table.caller(frame, registers)


unwinder = Unwinder()


def is_in_program(address: int) -> bool:
    return unwinder.table is not None and address < ADDRESS_LIMIT


def install() -> None:
    gdb.unwinder.register_unwinder(None, unwinder)
