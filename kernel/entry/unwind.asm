; Two markers that never run. gdb sees one between the entry code and what it interrupted, and takes
; it for a signal frame ("S"). Only across such a frame does gdb let a backtrace move down to a lower
; stack, and take a return address as exact, not as the end of a CALL. See unwind.inc.

%include "entry/unwind.inc"

DW_CFA_def_cfa_expression equ 0x0f
DW_CFA_expression         equ 0x10
DW_OP_deref               equ 0x06
DW_OP_breg_rsp            equ 0x70 + dwarf_rsp

global interrupted_frame, interrupted_syscall
interrupted_frame:   ud2                ; RSP points at an IRET frame
interrupted_syscall: ud2                ; RSP is the program's, and RCX is its RIP

section .debug_frame noalloc align=8
cie: DWARF_CIE "S"
    dd .second - $ - 4, cie
    dq interrupted_frame, 2
    db DW_CFA_def_cfa_expression, 3, DW_OP_breg_rsp, pt_regs.rsp - pt_regs.rip, DW_OP_deref
    db DW_CFA_expression, dwarf_rip, 2, DW_OP_breg_rsp, 0
.second:
    dd .end - $ - 4, cie
    dq interrupted_syscall, 2
    db DW_CFA_def_cfa_sf, dwarf_rsp, 0, DW_CFA_register, dwarf_rip, dwarf_rcx
    align 8, db 0
.end:
