// Each case sets an opt-out and runs this program twice more, by execve after execve:
//     probe  ->  probe NAME  ->  probe NAME FIRST-STATE, which reports both states.
#include "probe.h"

#define SELF "/bin/probe"

static void nothing(void) {}
static void drop_root(void) { setuid(1000); }
static void refuse_opt_outs(void) { set_pti_adjust("0"); }

static void try(const char *name, int setter, function *before_execve) {
    set_pti_adjust("1");
    pid_t child = fork();
    if (child == 0) {
        pti_control(setter, 1);
        before_execve();
        _exit(execl(SELF, SELF, name, NULL));
    }
    waitpid(child, NULL, 0);
}

static void try_vfork(void) {
    set_pti_adjust("1");
    pti_control(ARCH_DISABLE_PTI_NOW, 1);
    pti_control(ARCH_DISABLE_PTI_NEXT, 1);
    pid_t child = vfork();
    if (child == 0)
        _exit(execl(SELF, SELF, "NEXT, then vfork", NULL));
    waitpid(child, NULL, 0);
    report("the vfork parent", isolation());
}

int main(int argc, char **argv) {
    if (argc == 2)
        return execl(SELF, SELF, argv[1], isolation(), NULL);
    if (argc == 3) {
        printf("%s: %s %s\n", argv[1], argv[2], isolation());
        return 0;
    }
    try("NOW", ARCH_DISABLE_PTI_NOW, nothing);
    try("NEXT", ARCH_DISABLE_PTI_NEXT, nothing);
    try("NEXT, then setuid", ARCH_DISABLE_PTI_NEXT, drop_root);
    try("TREE", ARCH_DISABLE_PTI_TREE, nothing);
    try("TREE, then setuid", ARCH_DISABLE_PTI_TREE, drop_root);
    try("TREE, then pti_adjust=0", ARCH_DISABLE_PTI_TREE, refuse_opt_outs);
    try_vfork();
    return 0;
}
