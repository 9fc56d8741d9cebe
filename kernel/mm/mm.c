// The life of an address space.
#include "mm/pti.h"
#include "mm/tlb.h"

// A pool, because fragmented memory may have no two free frames side by side. A pair is in use
// while its last kernel entry is set. Each task needs one at most, and execve one more.
enum { KERNEL_IMAGE_ENTRY = TABLE_ENTRIES - 1 };
static _Alignas(2 * PAGE_SIZE) pte_t pgd_pairs[MAX_TASKS + 1][2 * TABLE_ENTRIES];

struct mm *mm_create(void) {
    size_t pair = 0;
    while (pair < ARRAY_SIZE(pgd_pairs) && pgd_pairs[pair][KERNEL_IMAGE_ENTRY])
        pair++;
    struct mm *mm = pair < ARRAY_SIZE(pgd_pairs) ? kmalloc(sizeof(*mm)) : NULL;
    if (!mm)
        return NULL;
    mm->pgd = memcpy(pgd_pairs[pair], init_mm.pgd, sizeof(pgd_pairs[pair])); // the upper halves
    mm->users = 1;
    return mm;
}

// Parent and child share every page. Private ones are read-only until one of the two writes.
struct mm *mm_fork(struct mm *parent) {
    struct mm *child = mm_create();
    if (!child)
        return NULL;
    pte_t *pgd = child->pgd;
    *child = *parent; // with the exemptions
    child->pgd = pgd;
    child->users = 1;
    child->vmas = NULL;

    struct vma **link = &child->vmas;
    for (const struct vma *vma = parent->vmas; vma; vma = vma->next, link = &(*link)->next) {
        if (!(*link = kmalloc(sizeof(*vma))) || pages_share(child, vma->start, parent, vma)) {
            mm_put(child);
            return NULL;
        }
        **link = (struct vma){vma->start, vma->end, vma->prot, vma->flags, NULL};
    }
    return child;
}

// Frees every page and page table of the lower half.
void mm_empty(struct mm *mm) {
    tables_free(mm->pgd, LEVEL_PGD, USER_PGD_ENTRIES);
    for (int index = 0; index < USER_PGD_ENTRIES; index++)
        mm->pgd[index] = user_pgd(mm)[index] = 0;
    tlb_flush_mm(mm);
}

// The last user must have switched to another address space first.
void mm_put(struct mm *mm) {
    if (--mm->users > 0)
        return;
    mm_empty(mm);
    for (struct vma *vma = mm->vmas, *next; vma; vma = next) {
        next = vma->next;
        kfree(vma);
    }
    mm->pgd[KERNEL_IMAGE_ENTRY] = 0;
    kfree(mm);
}

static u64 count_pages(const pte_t *table, enum level level, int entries) {
    u64 count = 0;
    for (int i = 0; i < entries; i++)
        if (table[i])
            count += 1 + (level ? count_pages(pte_page(table[i]), level - 1, TABLE_ENTRIES) : 0);
    return count;
}

// With its page tables, since a program can fill memory with those alone.
u64 mm_resident_pages(struct mm *mm) { return count_pages(mm->pgd, LEVEL_PGD, USER_PGD_ENTRIES); }
