// Four-level page tables, with Linux's names for the levels.
#pragma once

#include "mm/blob.h"

typedef u64 pte_t;

enum level { LEVEL_PTE, LEVEL_PMD, LEVEL_PUD, LEVEL_PGD };
enum { TABLE_ENTRIES = 512, USER_PGD_ENTRIES = 256 };

enum { PTE_PRESENT = BIT(0), PTE_WRITE = BIT(1), PTE_USER = BIT(2) };
enum { PTE_ACCESSED = BIT(5), PTE_DIRTY = BIT(6), PTE_HUGE = BIT(7), PTE_GLOBAL = BIT(8) };
#define PTE_NX BIT(63)
#define PTE_FRAME 0x000ffffffffff000UL

#define level_size(level) (PAGE_SIZE << 9 * (level))
#define table_index(address, level) ((address) / level_size(level) % TABLE_ENTRIES)
#define pte_page(pte) phys_to_virt((pte)&PTE_FRAME)

pte_t *pte_create(pte_t *pgd, u64 address, enum level level);
pte_t *pte_lookup(pte_t *pgd, u64 address, enum level *level);
pte_t *pte_next(pte_t *pgd, uaddr *address, uaddr end);
void tables_free(pte_t *table, enum level level, int entries);

// Visits each user page in [address, end) that has a frame, advancing `address`.
#define for_each_pte(pte, pgd, address, end)                                                       \
    for (pte_t * (pte); ((pte) = pte_next(pgd, &(address), end)); (address) += PAGE_SIZE)

// listing.c
void page_tables_list(struct blob *out, const pte_t *pgd);
