// The GDT, IDT and TSS, and the stacks that the CPU switches to. The CPU reads them while the user
// CR3 is still live, so they are in the CPU entry area (see linker.ld).
#pragma once

#include "lib/base.h"

#define ENTRY_TABLE __attribute__((section(".bss.entry_tables")))

// Linux's selectors. SYSCALL and SYSRET fix the order: each finds its segments from one base.
enum { KERNEL_CS = 0x10, KERNEL_DS = 0x18, USER32_CS = 0x23, USER_DS = 0x2b, USER_CS = 0x33 };
enum { TSS_SELECTOR = 0x40, GDT_TLS = 12, TLS_COUNT = 3, GDT_ENTRIES = 16 };

#define GDT_INDEX(selector) ((selector) >> 3)
#define DESCRIPTOR_KERNEL_CODE 0x00af9b000000ffffUL
#define DESCRIPTOR_PRESENT BIT(47)

enum vector {
    VECTOR_DE,
    VECTOR_DB,
    VECTOR_NMI,
    VECTOR_BP,
    VECTOR_OF,
    VECTOR_BR,
    VECTOR_UD,
    VECTOR_DF = 8,
    VECTOR_NP = 11,
    VECTOR_SS,
    VECTOR_GP,
    VECTOR_PF,
    VECTOR_MF = 16,
    VECTOR_AC,
    VECTOR_MC,
    VECTOR_XM,
    VECTOR_IRQ0 = 32,
    VECTOR_INT80 = 0x80,
    // Not the CPU's: these mark the other frames in pt_regs.vector.
    VECTOR_SYSCALL = 256,
    VECTOR_NONE,
};

// STACK_ENTRY is the trampoline stack. The others are IST stacks, under their IST numbers.
enum entry_stack_id { STACK_ENTRY, STACK_DF, STACK_NMI, STACK_DB, STACK_MC, STACK_COUNT };

extern struct entry_stack {
    _Alignas(PAGE_SIZE) char guard[PAGE_SIZE]; // left unmapped
    char bytes[2 * PAGE_SIZE];
} entry_stacks[STACK_COUNT];

extern u64 gdt[GDT_ENTRIES];

void descriptors_init(void);
void gdt_offer_user_cs64(bool offered);
