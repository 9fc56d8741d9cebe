// The list of ranges that a program has mapped. Callers pass page-aligned user addresses.
#include "mm/mm.h"

enum { MAX_VMAS = 4096 };

// The link to the first range that ends above `address`.
static struct vma **link_after(struct mm *mm, uaddr address) {
    struct vma **link = &mm->vmas;
    while (*link && (*link)->end <= address)
        link = &(*link)->next;
    return link;
}

struct vma *vma_find(struct mm *mm, uaddr address) {
    struct vma *vma = *link_after(mm, address);
    return vma && vma->start <= address ? vma : NULL;
}

bool vma_is_free(struct mm *mm, uaddr start, uaddr end) {
    const struct vma *vma = *link_after(mm, start);
    return start >= USER_START && start < end && end <= USER_END && (!vma || vma->start >= end);
}

// The highest free range that ends by `ceiling`, or 0.
uaddr vma_find_gap(struct mm *mm, u64 size, uaddr ceiling) {
    uaddr best = 0, gap_start = USER_START;
    for (const struct vma *vma = mm->vmas;; gap_start = vma->end, vma = vma->next) {
        uaddr gap_end = vma ? MIN(vma->start, ceiling) : ceiling;
        if (gap_end >= gap_start + size)
            best = gap_end - size;
        if (!vma)
            return best;
    }
}

// How far from `start`, up to `size` bytes, memory is mapped with at least `prot`.
size_t vma_extent(struct mm *mm, uaddr start, size_t size, int prot) {
    uaddr reached = start;
    const struct vma *vma = *link_after(mm, start);
    for (; vma && vma->start <= reached && (vma->prot & prot) == prot; vma = vma->next)
        reached = vma->end;
    return MIN(size, reached - start);
}

static struct vma *vma_new(struct mm *mm) {
    struct vma *vma = mm->vma_count < MAX_VMAS ? kmalloc(sizeof(*vma)) : NULL;
    mm->vma_count += vma != NULL;
    return vma;
}

// Returns the range that followed it.
static struct vma *vma_free(struct mm *mm, struct vma *vma) {
    struct vma *next = vma->next;
    mm->vma_count--;
    kfree(vma);
    return next;
}

// Makes `address` a boundary between ranges.
static int split(struct mm *mm, uaddr address) {
    struct vma *lower = vma_find(mm, address);
    if (!lower || lower->start == address)
        return 0;
    struct vma *upper = vma_new(mm);
    if (!upper)
        return -ENOMEM;
    *upper = *lower;
    upper->start = lower->end = address;
    lower->next = upper;
    return 0;
}

static void merge_neighbours(struct mm *mm) {
    for (struct vma *vma = mm->vmas; vma; vma = vma->next) {
        while (vma->next && vma->next->start == vma->end && vma->next->prot == vma->prot &&
               vma->next->flags == vma->flags) {
            vma->end = vma->next->end;
            vma->next = vma_free(mm, vma->next);
        }
    }
}

int vma_unmap(struct mm *mm, uaddr start, uaddr end) {
    if (split(mm, start) || split(mm, end))
        return -ENOMEM;
    for (struct vma **link = link_after(mm, start); *link && (*link)->start < end;)
        *link = vma_free(mm, *link);
    pages_unmap(mm, start, end);
    return 0;
}

// Files are in RAM, so their pages are mapped at once, and a range never needs its file again.
static int map_contents(struct mm *mm, const struct vma *vma, struct blob *contents, u64 offset) {
    for (uaddr at = vma->start; at < vma->end && offset < contents->size; at += PAGE_SIZE) {
        void *page = blob_page(contents, offset, true);
        if (!page || page_map(mm, vma, at, virt_to_phys(page))) {
            pages_unmap(mm, vma->start, at);
            return -ENOMEM;
        }
        offset += PAGE_SIZE;
    }
    return 0;
}

// Replaces whatever was there. Without `contents`, pages of zeros appear as they are touched.
int vma_map(struct mm *mm, struct vma wanted, struct blob *contents, u64 offset) {
    struct vma *vma = vma_new(mm);
    if (!vma)
        return -ENOMEM;
    wanted.flags |= contents ? VMA_FILE : 0;
    if (vma_unmap(mm, wanted.start, wanted.end) ||
        (contents && map_contents(mm, &wanted, contents, offset))) {
        vma_free(mm, vma);
        return -ENOMEM;
    }
    struct vma **link = link_after(mm, wanted.start);
    wanted.next = *link;
    *vma = wanted;
    *link = vma;
    merge_neighbours(mm);
    return 0;
}

int vma_protect(struct mm *mm, uaddr start, uaddr end, int prot) {
    if (vma_extent(mm, start, end - start, 0) < end - start || split(mm, start) || split(mm, end))
        return -ENOMEM;
    for (struct vma *vma = vma_find(mm, start); vma && vma->start < end; vma = vma->next) {
        if (prot & PROT_WRITE && vma->flags & VMA_NEVER_WRITE)
            return -EACCES;
        vma->prot = prot;
        pages_protect(mm, vma);
    }
    merge_neighbours(mm);
    return 0;
}
