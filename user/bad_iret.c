// Make the kernel's own IRET fault (CVE-2014-9322).
//
// IRET checks the segments that it loads. Its fault comes from ring 0, but the kernel has already
// put back the user's GS and CR3, so a handler that trusts the ring runs with the wrong ones. The
// kernel recognises this one instruction and blames the program. unsafe=bad-iret stops it.
#define _GNU_SOURCE 1
#include "fault.h"
#include "modes.h"

static void edit_frame(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    frame_selectors(context)->cs = USER_DS; // a data segment cannot be run
}

static void return_to_data_segment(void) {
    handle_signal(SIGUSR1, edit_frame);
    raise(SIGUSR1);
}

int main(void) {
    struct fault fault = catch_fault(return_to_data_segment);
    if (fault.signal != SIGSEGV || fault.vector != X86_TRAP_GP)
        return report_unexpected("bad_iret", fault);
    puts("bad_iret: SIGSEGV (the #GP was passed on to the program)");
    return 0;
}
