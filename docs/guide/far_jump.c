// A 32-bit program that jumps to 64-bit code, whose first instruction reads kernel data.
#define _GNU_SOURCE 1
#include "fault.h"
#include "modes.h"
#include "pti.h"

static void jump_and_read(void) {
    __asm__ volatile("   ljmp %0, $1f\n"
                     "   .code64\n"
                     "1: movabs 0xffff888000000000, %%al\n" // always faults
                     "   .code32\n"
                     :
                     : "i"(USER_CS));
}

int main(void) {
    printf("32-bit code: %s\n", pti_control(ARCH_GET_NOPTI, 0) ? "exempt" : "isolated");
    struct fault fault = catch_fault(jump_and_read);
    if (fault.vector != X86_TRAP_PF)
        return report_unexpected("far_jump", fault);
    printf("64-bit code: kernel data is %s\n",
           fault.error_code & X86_PF_PROT ? "mapped" : "absent");
    return 0;
}
