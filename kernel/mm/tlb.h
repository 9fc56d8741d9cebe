// PCIDs and TLB flushes.
//
//   CR3   63        51 ... 13   12          11          10 ... 0
//         NOFLUSH   PGD pair    user PGD    user PCID   address-space id + 1
#pragma once

#include "mm/mm.h"

enum { CR3_USER_PGD = BIT(12), CR3_USER_PCID = BIT(11), CR3_PCID_MASK = 0xfff };
#define CR3_NOFLUSH BIT(63)

void tlb_init(void);
u64 tlb_switch_mm(struct mm *mm);
void tlb_flush_mm(const struct mm *mm);
void tlb_flush_range(const struct mm *mm, uaddr start, uaddr end);
void tlb_flush_kernel(void);
