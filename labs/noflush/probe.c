#include "probe.h"

// More than the kernel flushes one by one.
enum { MANY_PAGES = 40 };

static void watch_munmap(void) {
    char *pages = map_pages(0, MANY_PAGES);
    *(volatile char *)pages = 1;
    watch("syscall", "munmap");
    munmap(pages, MANY_PAGES * PAGE);
    watch_null_call("the call after munmap");
}

static void watch_copy_on_write(void) {
    volatile char *page = map_pages(0, 1);
    *page = 1;
    if (fork() == 0)
        pause(); // keeps the page shared
    watch("fault", "copy-on-write");
    *page = 2;
    watch_null_call("the call after copy-on-write");
}

int main(void) {
    watch_null_call("a null call");
    watch_munmap();
    watch_copy_on_write();
    report("end", "reached");
    return 0;
}
