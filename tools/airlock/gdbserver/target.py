"""The machine as gdb sees it."""

from typing import Callable, Iterator

from .. import paging
from ..debug.base import Debugger, NotMapped, Watchpoint
from ..program import Program, address_space

POLL_SECONDS = 0.02


class Target:
    def __init__(self, debugger: Debugger, program: Program | None) -> None:
        self.debugger = debugger
        self._program = program
        self._registers: dict[str, int] = {}
        self._frames: dict[int, int | None] = {}

    def forget(self) -> None:
        """gdb asks many small questions at each stop, so answers are kept until the next change."""
        self._registers.clear()
        self._frames.clear()

    @property
    def registers(self) -> dict[str, int]:
        if not self._registers:
            self._registers = self.debugger.registers()
        return self._registers

    def set_register(self, name: str, value: int) -> None:
        self.debugger.set_register(name, value)
        self.forget()

    def _translate(self, address: int) -> int:
        """What the user PGD leaves out is looked up in the kernel PGD beside it."""
        page, offset = address & -paging.PAGE_SIZE, address % paging.PAGE_SIZE
        if page not in self._frames:
            cr3, read = self.registers["cr3"], self.debugger.read_physical
            self._frames[page] = paging.translate(read, cr3, page)
            if self._frames[page] is None and cr3 & paging.CR3_USER_PGD:
                self._frames[page] = paging.translate(read, address_space(cr3), page)
        frame = self._frames[page]
        if frame is None:
            raise NotMapped(address)
        return frame + offset

    def _pieces(self, address: int, size: int) -> Iterator[tuple[int, int]]:
        while size:
            length = min(size, paging.PAGE_SIZE - address % paging.PAGE_SIZE)
            yield self._translate(address), length
            address, size = address + length, size - length

    def read(self, address: int, size: int) -> bytes:
        """Reads no further than the page, so that gdb learns exactly where a mapping ends."""
        return self.debugger.read_physical(*next(self._pieces(address, size)))

    def write(self, address: int, data: bytes) -> None:
        for physical, length in list(self._pieces(address, len(data))):
            self.debugger.write_physical(physical, data[:length])
            data = data[length:]
        self.forget()

    def watch(self, watchpoint: Watchpoint) -> None:
        self.debugger.add_watchpoint(watchpoint, self._translate(watchpoint.address))

    def step(self) -> None:
        self.forget()
        self.debugger.watch_hit = None
        self.debugger.step()

    def run(self, interrupt_requested: Callable[[], bool]) -> bool:
        """Runs to a breakpoint or watchpoint. Returns False if it was interrupted first."""
        origin = address_space(self.registers["cr3"])
        self.forget()
        self.debugger.watch_hit = None
        self.debugger.start()
        while not interrupt_requested():
            if self.debugger.wait(POLL_SECONDS):
                if not self._stopped_in_other_program(origin):
                    return True
                self.debugger.start()
        self.debugger.interrupt()
        return False

    def _stopped_in_other_program(self, origin: int) -> bool:
        """Static programs all use the same addresses, but `break main` means only one of them."""
        if not self._program or self.debugger.watch_hit:
            return False
        if self.debugger.register("rip") >= paging.KERNEL_HALF:
            return False
        is_origin = address_space(self.debugger.register("cr3")) == origin
        return not (is_origin or self._program.is_mapped())
