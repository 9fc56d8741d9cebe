// Which page table did the kernel return on? The program asks the CPU, then the kernel.
//
// With unsafe=exit-cr3 the kernel forgets to switch back. No program gets as far as main, because
// the kernel's table marks the whole user half no-execute. With unsafe=exit-cr3,user-nx that net
// is gone as well: everything seems to work, and only a probe shows that isolation is lost.
#define _GNU_SOURCE 1
#include "fault.h"
#include "pti.h"

int main(void) {
    struct fault fault = probe(KERNEL_DATA);
    if (fault.vector != X86_TRAP_PF)
        return report_unexpected("wrong_cr3", fault);

    if (!(fault.error_code & X86_PF_PROT))
        puts("wrong_cr3: isolated (kernel data is absent)");
    else if (pti_control(ARCH_GET_NOPTI, 0) == 1)
        puts("wrong_cr3: exempt (kernel data is mapped, and the kernel says so)");
    else
        puts("wrong_cr3: exposed (kernel data is mapped, yet the kernel says it is not)");
    return 0;
}
