#include "probe.h"

#define RET "\xc3"

// Each 512 GiB has a PGD entry of its own.
static void run_code_in_entry(uintptr_t index) { place_code(index << 39, RET)(); }

static void in_child(function *body) {
    pid_t child = fork();
    if (child == 0) {
        body();
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static void opt_out_and_back(void) {
    pti_control(ARCH_DISABLE_PTI_NOW, 1);
    run_code_in_entry(2);
    watch("tables", "in an exempt child");

    pti_control(ARCH_DISABLE_PTI_NOW, 0);
    run_code_in_entry(3);
    watch("tables", "after clearing");
    report("code in a new entry", "ran");
}

int main(void) {
    run_code_in_entry(1);
    watch("tables", "at the start");
    set_pti_adjust("1");
    in_child(opt_out_and_back);
    watch("tables", "in its isolated parent");
    return 0;
}
