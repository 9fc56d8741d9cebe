// The smallest round trip through the kernel: one write, made without the C library's help.
// `make gdb` stops on the instruction in raw_write.
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noipa)) static long raw_write(int descriptor, const char *text, size_t length) {
    long result;
#ifdef __x86_64__
    // SYSCALL saves the return address in RCX and the flags in R11, so both are lost.
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(SYS_write), "D"(descriptor), "S"(text), "d"(length)
                     : "rcx", "r11", "memory");
#else
    // The 32-bit ABI has other call numbers and other registers, and loses none.
    __asm__ volatile("int $0x80"
                     : "=a"(result)
                     : "a"(SYS_write), "b"(descriptor), "c"(text), "d"(length)
                     : "memory");
#endif
    return result;
}

int main(void) {
    static const char greeting[] = "Hello from ring 3\n";
    return raw_write(STDOUT_FILENO, greeting, sizeof greeting - 1) < 0;
}
