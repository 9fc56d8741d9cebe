// Walking, growing and freeing page tables.
#include "mm/pagetable.h"

// The entry for `address` at `level`, with tables made on the way; NULL if memory runs out.
// Tables allow everything and leave the rights to the last level. The one exception is in pti.c.
pte_t *pte_create(pte_t *pgd, u64 address, enum level level) {
    pte_t *table = pgd;
    for (enum level at = LEVEL_PGD; at > level; at--) {
        pte_t *entry = &table[table_index(address, at)];
        if (!*entry) {
            void *page = page_alloc();
            if (!page)
                return NULL;
            *entry = virt_to_phys(page) | PTE_PRESENT | PTE_WRITE | PTE_ACCESSED |
                     (address < USER_END ? PTE_USER : 0);
        }
        table = pte_page(*entry);
    }
    return &table[table_index(address, level)];
}

// The entry at which the walk for `address` ends: a page, or an empty entry at any level.
pte_t *pte_lookup(pte_t *pgd, u64 address, enum level *level) {
    enum level at = LEVEL_PGD;
    pte_t *entry = &pgd[table_index(address, at)];
    while (at > LEVEL_PTE && *entry && !(*entry & PTE_HUGE)) {
        at--;
        entry = (pte_t *)pte_page(*entry) + table_index(address, at);
    }
    if (level)
        *level = at;
    return entry;
}

// Skips absent tables whole, so that a sparse terabyte takes no time.
pte_t *pte_next(pte_t *pgd, uaddr *address, uaddr end) {
    while (*address < end) {
        enum level level;
        pte_t *entry = pte_lookup(pgd, *address, &level);
        if (*entry)
            return entry;
        *address = ALIGN_UP(*address + 1, level_size(level));
    }
    return NULL;
}

// Lets go of every table and page below the first `entries` of a table.
void tables_free(pte_t *table, enum level level, int entries) {
    for (int i = 0; i < entries; i++) {
        if (!table[i])
            continue;
        if (level > LEVEL_PTE)
            tables_free(pte_page(table[i]), level - 1, TABLE_ENTRIES);
        frame_put(table[i] & PTE_FRAME);
    }
}
