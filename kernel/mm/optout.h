// Who may run without isolation. docs/opt-out.md has the rules and the reasons.
#pragma once

#include "mm/pti.h"
#include "mm/tlb.h"

enum { ARCH_GET_NOPTI = 0x1020, ARCH_DISABLE_PTI_NOW, ARCH_DISABLE_PTI_NEXT };
enum { ARCH_DISABLE_PTI_TREE = 0x102f };

long optout_prctl(int code, u64 argument);
int optout_set_adjust(long value);
void optout_exec(struct mm *new_mm);
void optout_enter_64bit_mode(struct mm *mm);
const char *optout_describe(const struct mm *mm, bool at_next_exec);
