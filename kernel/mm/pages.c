// The pages behind a program's ranges: demand paging and copy-on-write. Each change to a present
// page stands next to its TLB flush.
#include "mm/pti.h"
#include "mm/tlb.h"

// Copy-on-write needs no mark of its own: a private page is writable only while nobody else has it.
// Under PROT_NONE the entry keeps its frame but is not present.
static pte_t make_pte(const struct vma *vma, u64 frame) {
    pte_t pte = frame | PTE_USER | PTE_ACCESSED | PTE_DIRTY;
    if (vma->prot)
        pte |= PTE_PRESENT;
    if (vma->prot & PROT_WRITE && (vma->flags & VMA_SHARED || !frame_is_shared(frame)))
        pte |= PTE_WRITE;
    if (!(vma->prot & PROT_EXEC))
        pte |= PTE_NX;
    return pte;
}

// Built from the user PGD, so that the live kernel PGD never has the entry without its NX bit.
static pte_t *user_pte_create(struct mm *mm, uaddr address) {
    pte_t *pte = pte_create(user_pgd(mm), address, LEVEL_PTE);
    pti_sync_pgds(mm, table_index(address, LEVEL_PGD));
    return pte;
}

// Adds a user to `frame`, at an address that has no page.
int page_map(struct mm *mm, const struct vma *vma, uaddr address, u64 frame) {
    pte_t *pte = user_pte_create(mm, address);
    if (!pte)
        return -ENOMEM;
    frame_get(frame);
    *pte = make_pte(vma, frame);
    return 0;
}

// Maps the pages of `source` a second time, for fork and mremap.
int pages_share(struct mm *to, uaddr target, struct mm *from, const struct vma *source) {
    uaddr address = source->start;
    int error = 0;
    for_each_pte(pte, from->pgd, address, source->end) {
        if ((error = page_map(to, source, target + (address - source->start), *pte & PTE_FRAME)))
            break;
        *pte = make_pte(source, *pte & PTE_FRAME);
    }
    if (source->prot & PROT_WRITE)
        tlb_flush_range(from, source->start, source->end);
    return error;
}

void pages_protect(struct mm *mm, const struct vma *vma) {
    uaddr address = vma->start;
    for_each_pte(pte, mm->pgd, address, vma->end)
        *pte = make_pte(vma, *pte & PTE_FRAME);
    tlb_flush_range(mm, vma->start, vma->end);
}

// Empty tables stay until the address space ends, so the CPU cannot be caching a freed one.
void pages_unmap(struct mm *mm, uaddr start, uaddr end) {
    uaddr address = start;
    bool changed = false;
    for_each_pte(pte, mm->pgd, address, end) {
        frame_put(*pte & PTE_FRAME);
        *pte = 0;
        changed = true;
    }
    if (changed)
        tlb_flush_range(mm, start, end);
}

static enum fault copy_on_write(struct mm *mm, const struct vma *vma, uaddr page, pte_t *pte) {
    u64 frame = *pte & PTE_FRAME;
    if (frame_is_shared(frame)) {
        void *copy = page_alloc();
        if (!copy)
            return FAULT_NO_MEMORY;
        memcpy(copy, phys_to_virt(frame), PAGE_SIZE);
        frame_put(frame);
        frame = virt_to_phys(copy);
    }
    *pte = make_pte(vma, frame);
    tlb_flush_range(mm, page, page + PAGE_SIZE);
    return FAULT_HANDLED;
}

// Makes one kind of access to `address` work, if the program has a right to it.
enum fault mm_fault(struct mm *mm, uaddr address, int access) {
    const struct vma *vma = vma_find(mm, address);
    if (!vma)
        return FAULT_UNMAPPED;
    if (!(vma->prot & (access == PROT_READ ? PROT_ALL : access))) // x86 can read any present page
        return FAULT_FORBIDDEN;
    pte_t *pte = user_pte_create(mm, address);
    if (!pte)
        return FAULT_NO_MEMORY;

    if (*pte && access == PROT_WRITE && !(*pte & PTE_WRITE))
        return copy_on_write(mm, vma, ALIGN_DOWN(address, PAGE_SIZE), pte);
    if (*pte)
        return FAULT_ALREADY_ALLOWED;
    if (vma->flags & VMA_FILE)
        return FAULT_PAST_FILE;
    void *page = page_alloc();
    if (!page)
        return FAULT_NO_MEMORY;
    *pte = make_pte(vma, virt_to_phys(page));
    return FAULT_HANDLED;
}

// Writes to an address space that need not be loaded, through the direct map.
int mm_write(struct mm *mm, uaddr address, const void *buffer, size_t size) {
    for (size_t step; size > 0; address += step, buffer += step, size -= step) {
        enum fault result = mm_fault(mm, address, PROT_WRITE);
        if (result != FAULT_HANDLED && result != FAULT_ALREADY_ALLOWED)
            return result == FAULT_NO_MEMORY ? -ENOMEM : -EFAULT;
        step = MIN(size, PAGE_SIZE - address % PAGE_SIZE);
        memcpy(pte_page(*pte_lookup(mm->pgd, address, NULL)) + address % PAGE_SIZE, buffer, step);
    }
    return 0;
}
