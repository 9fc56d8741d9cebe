; Tells gdb, for every instruction of the entry code, where the interrupted registers are, so that
; `backtrace` continues into the program. Nothing here generates code; skip it on a first reading.
;
;   UNWIND rsp, pt_regs.rip     RSP points at this member of a frame, which is whole from there up
;   UNWIND_SYSCALL rsp          no frame yet: the program's RIP is in RCX, and its RSP is in RSP
;   UNWIND_END                  ends the file
;
; PUSH and POP are wrapped to keep count. Each change of state closes one DWARF frame description.
; Its "caller" is a marker in unwind.asm, and the marker's caller is the interrupted code.

%include "asm_offsets.inc"

DW_CFA_undefined      equ 0x07
DW_CFA_register       equ 0x09
DW_CFA_def_cfa_sf     equ 0x12
DW_CFA_val_expression equ 0x16
DW_CFA_offset         equ 0x80
DW_OP_addr            equ 0x03
%define dwarf_rcx 2
%define dwarf_rdi 5
%define dwarf_rsp 7
%define dwarf_rip 16
%assign unwind_scratch -1

%macro DWARF_CIE 1.nolist               ; augmentation
    dd %%end - $ - 4, -1
    db 1, %1, 0, 1, -8 & 0x7f, dwarf_rip ; version, code and data units, return address
    align 8, db 0
%%end:
%endmacro

%macro DWARF_SAVED 15.nolist            ; DWARF's numbers for pt_regs, from offset 0 up
%assign %%offset 0
%rep 15
%if %%offset >= unwind_saved_from
    db DW_CFA_offset | %1, (pt_regs.rip - %%offset) / 8
%elif %1 == unwind_scratch
    db DW_CFA_undefined, %1
%endif
%assign %%offset %%offset + 8
%rotate 1
%endrep
%endmacro

%macro UNWIND_END 0.nolist              ; closes the open frame description
%assign %%here $ - $$
%ifndef unwind_from
unwind_text equ $$
[section .debug_frame noalloc align=8]
..@cie: DWARF_CIE ""
%else
[section .debug_frame]
    dd %%end - $ - 4, ..@cie
    dq unwind_text + unwind_from, %%here - unwind_from
    db DW_CFA_val_expression, dwarf_rip, 9, DW_OP_addr
%if unwind_at <= pt_regs.rip
    dq interrupted_frame + 1
    db DW_CFA_def_cfa_sf, unwind_base, (unwind_at - pt_regs.rip) / 8 & 0x7f
%else
    dq interrupted_syscall + 1
    db DW_CFA_def_cfa_sf, unwind_user_stack, 0
%endif
    DWARF_SAVED 15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5
    align 8, db 0
%%end:
%endif
__?SECT?__
%assign unwind_from %%here
%endmacro

%macro UNWIND 2.nolist
    UNWIND_END
%assign unwind_base dwarf_%1
%assign unwind_at %2
%assign unwind_saved_from unwind_at
; After SYSCALL, or once RDI has pointed at a frame, it is scratch for the rest of the file.
%assign unwind_scratch %2 == pt_regs.size || dwarf_%1 == dwarf_rdi ? dwarf_rdi : unwind_scratch
%endmacro

%macro UNWIND_SYSCALL 1.nolist
    UNWIND rsp, pt_regs.size
%assign unwind_user_stack dwarf_%1
%endmacro

%macro UNWIND_MOVE 1.nolist
%if unwind_base == dwarf_rsp
    UNWIND rsp, unwind_at + %1
%endif
%endmacro

%macro push 1.nolist
    push %1
    UNWIND_MOVE -8
%endmacro

%macro pop 1.nolist
    pop %1
    UNWIND_MOVE 8
%endmacro

%macro popfq 0.nolist
    popfq
%assign unwind_saved_from unwind_at + 8 ; what it popped was flags, and no part of the frame
    UNWIND_MOVE 8
%endmacro
