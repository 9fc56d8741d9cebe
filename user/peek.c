// Is the kernel in this program's page tables?
//
// Reading kernel data faults either way, but the error code says why. Under isolation the page is
// absent. Without it the page is present and only its supervisor bit forbids the read, and that is
// what Meltdown needs: some CPUs pass on the data before they check the bit.
#define _GNU_SOURCE 1
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fault.h"
#include "pti.h"

_Noreturn static void usage(FILE *stream, int status) {
    fprintf(stream, "usage: peek [ADDRESS]\nADDRESS is hexadecimal (default %#lx, kernel data).\n",
            KERNEL_DATA);
    exit(status);
}

static uint64_t parse_address(const char *text) {
    if (strcmp(text, "-h") == 0 || strcmp(text, "--help") == 0)
        usage(stdout, 0);
    char *end;
    errno = 0;
    uint64_t address = strtoull(text, &end, 16);
    if (errno || end == text || *end || text[0] == '-') {
        fprintf(stderr, "peek: '%s' is not a 64-bit address\n", text);
        usage(stderr, 2);
    }
    return address;
}

int main(int argc, char **argv) {
    if (argc > 2)
        usage(stderr, 2);
    uint64_t address = argc == 2 ? parse_address(argv[1]) : KERNEL_DATA;

    struct fault fault = probe(address);
    if (fault.signal == 0)
        printf("0x%lx: readable (no fault)\n", address);
    else if (fault.vector == X86_TRAP_GP)
        printf("0x%lx: not canonical (#GP before any page table is read)\n", address);
    else if (fault.vector != X86_TRAP_PF)
        return report_unexpected("peek", fault);
    else if (fault.error_code & X86_PF_PROT)
        printf("0x%lx: present but forbidden (error code %#lx)\n", address, fault.error_code);
    else
        printf("0x%lx: absent (error code %#lx)\n", address, fault.error_code);
    return 0;
}
