// Have a debug trap arrive on the kernel's first instruction (CVE-2018-8897).
//
// MOV SS holds back debug traps for one instruction. If that instruction is SYSCALL, the trap
// comes in ring 0 while GS, CR3 and RSP are still the user's, so its handler must look at the
// registers themselves and not at the ring. unsafe=paranoid-cr3 makes it skip the look at CR3.
//
//   mov_ss         the trap is a single step
//   mov_ss watch   the trap is a watchpoint on MOV SS's operand; boot with dr0=0x10000000
#define _GNU_SOURCE 1
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fault.h"
#include "modes.h"

#define WATCHED_ADDRESS 0x10000000

static volatile sig_atomic_t traps;

static void count_trap(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    traps++;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~X86_EFLAGS_TF;
}

static long getpid_after_mov_ss(const volatile uint16_t *selector, int extra_flags) {
    long result = SYS_getpid;
    __asm__ volatile("sub $128, %%rsp\n" // the compiler may keep data just below RSP
                     "pushf\n"
                     "or %[flags], (%%rsp)\n"
                     "popf\n"
                     "mov (%[selector]), %%ss\n"
                     "syscall\n"
                     "add $128, %%rsp\n"
                     : "+a"(result)
                     : [selector] "r"(selector), [flags] "r"(extra_flags)
                     : "rcx", "r11", "memory", "cc");
    return result;
}

int main(int argc, char **argv) {
    bool watch = argc == 2 && strcmp(argv[1], "watch") == 0;
    if (argc > 1 && !watch) {
        fputs("usage: mov_ss [watch]\n", stderr);
        return 2;
    }
    volatile uint16_t *selector =
        mmap((void *)WATCHED_ADDRESS, sizeof *selector, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (selector == MAP_FAILED) {
        perror("mov_ss: mmap");
        return 1;
    }
    handle_signal(SIGTRAP, count_trap);
    *selector = USER_DS; // an armed watchpoint sees this write too
    if (watch && traps == 0) {
        fprintf(stderr, "mov_ss: no watchpoint is armed; boot with dr0=%#x\n", WATCHED_ADDRESS);
        return 2;
    }

    if (getpid_after_mov_ss(selector, watch ? 0 : X86_EFLAGS_TF) != getpid()) {
        puts("mov_ss: unexpected (getpid gave the wrong answer)");
        return 1;
    }
    puts("mov_ss: survived (the system call came back with the right answer)");
    return 0;
}
