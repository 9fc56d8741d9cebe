// A count for each frame. Allocation takes the lowest free one.
#include "mm/frames.h"

enum { MAX_FRAMES = (1 << 30) / PAGE_SIZE }; // RAM above 1 GiB goes unused

// 0 is "not RAM", so that the table starts out right. A frame's users are counted on top of FREE.
enum { FREE = 1 };
static u32 counts[MAX_FRAMES];
static u64 lowest_free; // no frame with a smaller number is free
u64 frames_total, frames_free, frames_end;

// What lies below the kernel's end stays with the kernel and the firmware.
void frames_add(u64 start, u64 end) {
    u64 first = ALIGN_UP(MAX(start, virt_to_phys(kernel_end)), PAGE_SIZE) / PAGE_SIZE;
    for (u64 number = first; number < MIN(end / PAGE_SIZE, MAX_FRAMES); number++) {
        counts[number] = FREE;
        frames_free = ++frames_total;
        frames_end = MAX(frames_end, (number + 1) * PAGE_SIZE);
    }
}

void frames_for_each(u64 start, u64 end, void (*action)(u64 frame)) {
    for (u64 frame = ALIGN_DOWN(start, PAGE_SIZE); frame < MIN(end, frames_end); frame += PAGE_SIZE)
        if (counts[frame / PAGE_SIZE])
            action(frame);
}

void frame_get(u64 frame) {
    if (counts[frame / PAGE_SIZE]++ == FREE)
        frames_free--;
}

void frame_put(u64 frame) {
    if (--counts[frame / PAGE_SIZE] == FREE) {
        frames_free++;
        lowest_free = MIN(lowest_free, frame / PAGE_SIZE);
    }
}

bool frame_is_shared(u64 frame) { return counts[frame / PAGE_SIZE] > FREE + 1; }

void *page_alloc(void) {
    if (!frames_free)
        return NULL;
    while (counts[lowest_free] != FREE)
        lowest_free++;
    frame_get(lowest_free * PAGE_SIZE);
    return memset(phys_to_virt(lowest_free * PAGE_SIZE), 0, PAGE_SIZE);
}

// Objects are laid end to end in a page. Each counts as a user of it, so the last one frees it.
static char *heap_page;
static size_t heap_used;

void *kmalloc(size_t size) {
    size = ALIGN_UP(size, 16);
    if (heap_page && heap_used + size <= PAGE_SIZE) {
        frame_get(virt_to_phys(heap_page));
        heap_used += size;
    } else {
        heap_page = page_alloc();
        heap_used = size;
    }
    return heap_page ? heap_page + heap_used - size : NULL;
}

void kfree(void *object) {
    if (!object)
        return;
    u64 frame = ALIGN_DOWN(virt_to_phys(object), PAGE_SIZE);
    if (phys_to_virt(frame) == heap_page && !frame_is_shared(frame))
        heap_page = NULL;
    frame_put(frame);
}
