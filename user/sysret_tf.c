// Return from a system call with the trap flag set.
//
// After IRET, one instruction runs and then the single-step trap comes. After SYSRET the trap
// comes at once. If its handler returned by SYSRET as well, the program would never advance, so
// the kernel uses IRET whenever TF is set. unsafe=sysret-tf lets it use SYSRET. Where the first
// trap lands tells which one it was.
#define _GNU_SOURCE 1
#include <sys/syscall.h>

#include "fault.h"
#include "modes.h"

static uintptr_t after_syscall;

// TF takes effect one instruction after POPF, so the SYSCALL is the first to run under it.
static void step_over_syscall(void) {
    long number = SYS_getpid;
    __asm__ volatile("   lea 1f(%%rip), %%rcx\n"
                     "   mov %%rcx, %[after]\n"
                     "   pushf\n"
                     "   orl %[tf], (%%rsp)\n"
                     "   popf\n"
                     "   syscall\n"
                     "1: nop\n"
                     "   nop\n"
                     "   ud2\n" // no trap came
                     : "+a"(number), [after] "=m"(after_syscall)
                     : [tf] "i"(X86_EFLAGS_TF)
                     : "rcx", "r11", "memory", "cc");
}

int main(void) {
    struct fault fault = catch_fault(step_over_syscall);
    if (fault.signal == SIGTRAP && fault.ip == after_syscall + 1)
        puts("sysret_tf: stepped (one instruction ran before the trap)");
    else if (fault.signal == SIGTRAP && fault.ip == after_syscall)
        puts("sysret_tf: trapped at once (no instruction ran before the trap)");
    else
        return report_unexpected("sysret_tf", fault);
    return 0;
}
