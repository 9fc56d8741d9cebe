"""Lab: switch CR3 on entry and exit."""

from .cut import Cut
from .lab import Lab
from .subject import BOCHS_PCID_ONLY, QEMU, Subject

LAB = Lab("cr3-switch", "Switch CR3 on entry and exit", demos=("mov_ss",), cuts=[
    Cut("kernel/entry/calling.inc", "SWITCH_TO_KERNEL_CR3"),
    Cut("kernel/entry/calling.inc", "SWITCH_TO_USER_CR3"),
])


@LAB.check(30, "A program runs, and kernel data is absent from its page tables",
           "A panic that names NX means that the exit left the kernel CR3 in place. A hang or a "
           "reset means that the entry did not load it, so that each fault raises another.")
def isolated(subject: Subject) -> None:
    for event in ("after a system call", "after a page fault", "after an interrupt"):
        subject.run(QEMU).expect_report(event, "isolated")


@LAB.check(20, "A system call changes no register but RAX, RCX and R11",
           "Both macros run while the program's registers are live. Only RDI is yours.")
def registers(subject: Subject) -> None:
    subject.run(QEMU).expect_report("registers", "kept")


@LAB.check(25, "An isolated system call writes CR3 twice, and an exempt one never",
           "An exempt process enters with bit 12 of CR3 clear, and leaves with 0 in RDI. "
           "Writing the value that CR3 already has costs as much as any other write.")
def writes(subject: Subject) -> None:
    run = subject.run(QEMU)
    run.expect_report("after opting out", "exempt")
    for name, count in (("isolated", 2), ("exempt", 0)):
        passage = run.passage(name)
        run.expect(len(passage.cr3_writes) == count,
                   f"CR3 writes in an {name} system call: {passage.describe_writes()}")


@LAB.check(25, "With PCID, a trap on the first instruction of the kernel is survived",
           "paranoid_entry uses the same macros, on either CR3. And with PCID the two values of "
           "CR3 differ in bit 11 too: take them from struct percpu.")
def paranoid(subject: Subject) -> None:
    run = subject.run(BOCHS_PCID_ONLY)
    run.expect_report("mov_ss", "survived")
    passage = run.passage("isolated")
    run.expect([value >> 11 & 3 for value in passage.cr3_writes] == [0b00, 0b11],
               f"bits 11 and 12 should be clear, then set, in {passage.describe_writes()}")
