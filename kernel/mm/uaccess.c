// Copies to and from a program's memory. They just try, and let the page fault find a bad address.
#include "mm/uaccess.h"
#include "cpu/features.h"
#include "sched/task.h"

// SMAP forbids the kernel every user page, except between STAC and CLAC.
// There must be one copy of this function, because do_kernel_trap knows it by its labels.
__attribute__((noinline)) static int copy_user(u64 to, u64 from, size_t size) {
    if (cpu.smap)
        asm volatile("stac");
    asm volatile(".globl copy_user_instruction, copy_user_done\n"
                 "copy_user_instruction: rep movsb\n"
                 "copy_user_done:"
                 : "+D"(to), "+S"(from), "+c"(size)
                 :
                 : "memory");
    if (cpu.smap)
        asm volatile("clac");
    return size ? -EFAULT : 0;
}

static bool is_user_range(uaddr start, size_t size) {
    return start <= USER_END && size <= USER_END - start;
}

int copy_from_user(void *to, uaddr from, size_t size) {
    return is_user_range(from, size) ? copy_user((u64)to, from, size) : -EFAULT;
}

int copy_to_user(uaddr to, const void *from, size_t size) {
    return is_user_range(to, size) ? copy_user(to, (u64)from, size) : -EFAULT;
}

// Returns the string's length, or `size` if it does not fit, in which case `to` has no NUL.
long string_from_user(char *to, uaddr from, size_t size) {
    for (size_t length = 0; length < size; length++) {
        if (copy_from_user(&to[length], from + length, 1))
            return -EFAULT;
        if (!to[length])
            return (long)length;
    }
    return (long)size;
}

size_t user_word_size(void) { return in_compat_syscall() ? sizeof(u32) : sizeof(u64); }

// `size` is that of the kernel's struct, in which every member has 64 bits.
int words_from_user(void *to, uaddr from, size_t size) {
    memset(to, 0, size);
    for (size_t i = 0; i < size / sizeof(u64); i++)
        if (copy_from_user((u64 *)to + i, from + i * user_word_size(), user_word_size()))
            return -EFAULT;
    return 0;
}

int words_to_user(uaddr to, const void *from, size_t size) {
    for (size_t i = 0; i < size / sizeof(u64); i++)
        if (copy_to_user(to + i * user_word_size(), (const u64 *)from + i, user_word_size()))
            return -EFAULT;
    return 0;
}
