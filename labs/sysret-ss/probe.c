#include "probe.h"

int main(void) {
    watch_null_call("a null call");
    return execl("/bin/sysret_ss", "sysret_ss", NULL);
}
