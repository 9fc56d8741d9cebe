// Marks the part of a program that `airlock tlb` is to trace. See docs/tlb.md.
//
// A mark is `xchg bx, bx`, which changes nothing on any CPU or kernel. Bochs can be told to stop
// on it, and tools/airlock/tlb/tracer.py then finds the kind of mark in EAX.
#pragma once

enum { WINDOW_BEGIN = 0x57494e01, WINDOW_END = 0x57494e02 };

static inline void window_mark(int kind) {
    __asm__ volatile("xchg %%bx, %%bx" : : "a"(kind) : "memory");
}

// Inside a window, this ends it and begins the next, and the modelled TLB keeps its entries.
static inline void window_begin(void) { window_mark(WINDOW_BEGIN); }

static inline void window_end(void) { window_mark(WINDOW_END); }
