// Segments and flags, and a short trip from 64-bit code into 32-bit code.
#pragma once

#include <stdint.h>
#include <ucontext.h>

// The user selectors. They have the same values on Linux.
enum { USER32_CS = 0x23, USER_DS = 0x2b, USER_CS = 0x33 };

enum {
    X86_EFLAGS_TF = 1 << 8,
    X86_EFLAGS_IF = 1 << 9,
    X86_EFLAGS_DF = 1 << 10,
    X86_EFLAGS_IOPL = 3 << 12,
    X86_EFLAGS_NT = 1 << 14,
    X86_EFLAGS_AC = 1 << 18,
};

#ifdef __x86_64__

// The lowest address whose bits 63 to 47 are not all the same.
#define NON_CANONICAL 0x0000800000000000

// A signal frame packs four selectors into the one word REG_CSGSFS.
struct frame_selectors {
    uint16_t cs, gs, fs, ss;
} __attribute__((may_alias));

static inline struct frame_selectors *frame_selectors(void *context) {
    return (struct frame_selectors *)&((ucontext_t *)context)->uc_mcontext.gregs[REG_CSGSFS];
}

// Runs `instructions` (a string of assembly) in compatibility mode, with the variable `eax` in
// EAX. The mode belongs to the code segment, so a far jump changes it and the kernel is not asked.
// Code and stack must lie below 4 GiB, as a static program's text and data do. RSP waits in
// memory, because no register is sure to keep its upper half.
#define RUN_32BIT(instructions, eax)                                                               \
    do {                                                                                           \
        static char low_stack[16 * 1024];                                                          \
        static uint64_t saved_rsp, saved_rbp;                                                      \
        __asm__ volatile("   mov %%rsp, %[rsp]\n"                                                  \
                         "   mov %%rbp, %[rbp]\n"                                                  \
                         "   mov %%rdx, %%rsp\n"                                                   \
                         "   ljmpl *7f(%%rip)\n"                                                   \
                         "7: .long 8f, %c[cs32]\n"                                                 \
                         "   .code32\n"                                                            \
                         "8: " instructions "\n"                                                   \
                         "   ljmp %[cs64], $9f\n"                                                  \
                         "   .code64\n"                                                            \
                         "9: mov %[rsp], %%rsp\n"                                                  \
                         "   mov %[rbp], %%rbp\n"                                                  \
                         : "+a"(eax), [rsp] "+m"(saved_rsp), [rbp] "+m"(saved_rbp),                \
                           "+d"((char *){low_stack + sizeof low_stack})                            \
                         : [cs32] "i"(USER32_CS), [cs64] "i"(USER_CS)                              \
                         : "rbx", "rcx", "rsi", "rdi", "r11", "memory", "cc");                     \
    } while (0)

#endif
