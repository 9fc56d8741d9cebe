// Run a piece of code that may fault, and learn what the CPU said about it.
#pragma once

#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>

// Exception vectors, under Linux's names.
enum {
    X86_TRAP_DE = 0,
    X86_TRAP_DB = 1,
    X86_TRAP_BP = 3,
    X86_TRAP_UD = 6,
    X86_TRAP_NP = 11,
    X86_TRAP_SS = 12,
    X86_TRAP_GP = 13,
    X86_TRAP_PF = 14,
    X86_TRAP_MF = 16,
};

// Bits of a page fault's error code.
enum {
    X86_PF_PROT = 1 << 0, // the page is mapped; it is the access that was forbidden
    X86_PF_WRITE = 1 << 1,
    X86_PF_USER = 1 << 2,
    X86_PF_INSTR = 1 << 4,
};

struct fault {
    int signal; // 0 if the code ran to its end
    int code;   // si_code
    int vector;
    unsigned long error_code;
    uintptr_t address; // si_addr
    uintptr_t ip;
};

static sigjmp_buf fault_return;
static struct fault last_fault;

static inline void record_fault(int signal, siginfo_t *info, void *context) {
    const greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    last_fault = (struct fault){
        .signal = signal,
        .code = info->si_code,
        .vector = (int)registers[REG_TRAPNO],
        .error_code = registers[REG_ERR],
        .address = (uintptr_t)info->si_addr,
#ifdef __x86_64__
        .ip = registers[REG_RIP],
#else
        .ip = registers[REG_EIP],
#endif
    };
    siglongjmp(fault_return, 1);
}

// Handlers get a stack of their own, since the experiments leave RSP in odd places.
static inline void handle_signal(int signal, void (*handler)(int, siginfo_t *, void *)) {
    static char stack[64 * 1024];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(signal, &action, NULL);
}

// Calls `experiment` and abandons it at its first fault.
static inline struct fault catch_fault(void (*experiment)(void)) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
    enum { SIGNAL_COUNT = sizeof signals / sizeof signals[0] };

    for (int i = 0; i < SIGNAL_COUNT; i++)
        handle_signal(signals[i], record_fault);
    last_fault = (struct fault){0};
    if (sigsetjmp(fault_return, true) == 0)
        experiment();
    for (int i = 0; i < SIGNAL_COUNT; i++)
        signal(signals[i], SIG_DFL);
    return last_fault;
}

static uint64_t probed_address;

static inline void read_probed_address(void) {
    (void)*(volatile const char *)(uintptr_t)probed_address;
}

// Reads one byte. If that is a page fault, X86_PF_PROT tells whether the address is mapped in
// the page tables that this program runs on.
static inline struct fault probe(uint64_t address) {
    probed_address = address;
    return catch_fault(read_probed_address);
}

// For an outcome that the demo has no name for. Returns the exit status.
static inline int report_unexpected(const char *demo, struct fault fault) {
    printf("%s: unexpected (signal %d, vector %d, error code %#lx, at %#lx)\n", demo, fault.signal,
           fault.vector, fault.error_code, (unsigned long)fault.ip);
    return 1;
}
