// Ask the kernel to return to a non-canonical address (CVE-2012-0217).
//
// SYSRET jumps to RCX. If RCX is not canonical, AMD raises #GP after the change to ring 3, but
// Intel raises it before: in ring 0, with the user's RSP, GS and CR3 already in place. So the
// kernel must notice such an address and use IRET. unsafe=sysret-canonical removes that check.
#define _GNU_SOURCE 1
#include "fault.h"
#include "modes.h"

// The kernel loads the registers from this frame when the handler returns. With RCX equal to RIP
// and R11 equal to RFLAGS, it looks like the frame of a SYSCALL, which SYSRET can restore.
static void edit_frame(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RIP] = NON_CANONICAL;
    registers[REG_RCX] = NON_CANONICAL;
    registers[REG_R11] = registers[REG_EFL];
}

static void return_to_non_canonical(void) {
    handle_signal(SIGUSR1, edit_frame);
    raise(SIGUSR1);
}

int main(void) {
    struct fault fault = catch_fault(return_to_non_canonical);
    if (fault.signal != SIGSEGV || fault.ip != NON_CANONICAL)
        return report_unexpected("sysret_rcx", fault);
    printf("sysret_rcx: SIGSEGV (vector %d at %#lx)\n", fault.vector, fault.ip);
    return 0;
}
