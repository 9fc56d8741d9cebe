"""Serves gdb's remote protocol from a Debugger.

Debian's Bochs has no gdb stub. QEMU has one, but goes through this server as well, so that gdb
behaves the same on both and can read kernel memory while the user CR3 is live.
"""
