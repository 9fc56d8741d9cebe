; SYSCALL from 32-bit code. Intel answers it with #UD, but AMD comes here, through MSR_CSTAR, and so
; do QEMU's Intel models. It is no system-call ABI of ours (int 0x80 is, and that is an ordinary
; trap), so we build a frame as syscall.asm does, only to return ENOSYS.

%include "entry/calling.inc"

extern do_user_trap, return_to_user_by_iret

section .entry.text exec

global entry_SYSCALL_compat:function
entry_SYSCALL_compat:
    UNWIND_SYSCALL rsp                  ; ring 0, user GS, user CR3, user stack
    swapgs                              ; kernel GS
    mov     [gs:percpu.scratch], rdi
    SWITCH_TO_KERNEL_CR3
    mov     edi, esp                    ; 32-bit code leaves the upper half undefined
    UNWIND_SYSCALL rdi
    mov     rsp, [task_stack_top]       ; task stack

    push    USER_DS
    push    rdi
    push    r11
    push    USER32_CS
    push    rcx
    push    rax
    push    VECTOR_SYSCALL32
    push    qword [gs:percpu.scratch]
    PUSH_AND_CLEAR_REGS

    mov     rdi, rsp
    call    do_user_trap
    jmp     return_to_user_by_iret      ; a 64-bit SYSRET would put the program in 64-bit mode

    UNWIND_END
