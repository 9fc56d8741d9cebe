#include "probe.h"

#define GETPPID_AND_RET "\x6a\x6e\x58\x0f\x05\xc3" // push 110; pop rax; syscall; ret
#define TOP_PAGE 0x7fffffffe000                    // the one above it is never mapped

// The lowest comes last: it is the one most often missed, and a miss ends the run.
static const uint64_t non_canonical[] = {0x0001000000000000, 0x7fffffffffffffff, 0x8000000000000000,
                                         0xffff7fffffffffff, 0x0000800000000000};
static uint64_t target;

// As in user/sysret_rcx.c.
static void aim_at_target(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RIP] = registers[REG_RCX] = (greg_t)target;
    registers[REG_R11] = registers[REG_EFL];
}

static void return_to_target(void) {
    handle_signal(SIGUSR1, aim_at_target);
    raise(SIGUSR1);
}

int main(void) {
    watch_null_call("a call from low memory");
    function *call_from_the_top = place_code(TOP_PAGE, GETPPID_AND_RET);
    watch("syscall", "a call from the top page");
    call_from_the_top();

    for (size_t i = 0; i < sizeof non_canonical / sizeof non_canonical[0]; i++) {
        target = non_canonical[i];
        struct fault fault = catch_fault(return_to_target);
        char name[32];
        snprintf(name, sizeof name, "%#018lx", target);
        report(name, fault.signal == SIGSEGV && fault.ip == target ? "SIGSEGV" : "something else");
    }
    return 0;
}
