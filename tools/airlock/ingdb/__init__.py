"""The part of Airlock that runs inside gdb's own Python. tools/gdbinit.py loads it."""

import functools

import gdb

from . import backtrace, commands, disassembler, i386, state


@functools.cache  # a second `source` changes nothing
def install() -> None:
    commands.install()
    backtrace.install()
    disassembler.install()
    i386.install()
    gdb.events.stop.connect(state.show_after_step)
