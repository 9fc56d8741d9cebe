// The per-process opt-out from page-table isolation, as a program sees it.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

// Codes for arch_prctl. The three setters take 1 to set and 0 to clear.
enum {
    ARCH_GET_NOPTI = 0x1020,        // 1 if the caller runs without isolation, else 0
    ARCH_DISABLE_PTI_NOW = 0x1021,  // exempt until the next execve
    ARCH_DISABLE_PTI_NEXT = 0x1022, // exempt from the next execve to the one after
    ARCH_DISABLE_PTI_TREE = 0x102f, // exempt now and across every execve
};

// The start of the direct map: kernel data, whichever pages the kernel makes global.
#define KERNEL_DATA 0xffff888000000000

static inline long pti_control(int code, unsigned long argument) {
    return syscall(SYS_arch_prctl, code, argument);
}
