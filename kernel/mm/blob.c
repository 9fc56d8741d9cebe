// A blob finds its pages through one level of index pages. A missing page reads as zeros.
#include "mm/blob.h"

static u64 quota_used;

static void *take_page(const struct blob *blob) {
    void *page = blob->has_quota && quota_used >= frames_total / 2 ? NULL : page_alloc();
    quota_used += page && blob->has_quota;
    return page;
}

static void *release_page(const struct blob *blob, void *page) {
    quota_used -= page && blob->has_quota;
    kfree(page);
    return NULL;
}

// The page that holds `offset`. NULL is a hole or, with `create`, a lack of room.
void *blob_page(struct blob *blob, u64 offset, bool create) {
    void ***index = &blob->indexes[offset / PAGE_SIZE / PAGES_PER_INDEX];
    if (!*index && !(create && (*index = take_page(blob))))
        return NULL;
    void **page = &(*index)[offset / PAGE_SIZE % PAGES_PER_INDEX];
    if (!*page && create)
        *page = take_page(blob);
    return *page;
}

long blob_read(struct blob *blob, u64 offset, void *buffer, size_t size) {
    size = offset < blob->size ? MIN(size, blob->size - offset) : 0;
    for (size_t done = 0, step; done < size; done += step, offset += step) {
        const char *page = blob_page(blob, offset, false);
        step = MIN(size - done, PAGE_SIZE - offset % PAGE_SIZE);
        if (page)
            memcpy(buffer + done, page + offset % PAGE_SIZE, step);
        else
            memset(buffer + done, 0, step);
    }
    return (long)size;
}

long blob_write(struct blob *blob, u64 offset, const void *buffer, size_t size) {
    if (offset >= BLOB_MAX)
        return -EFBIG;
    size = MIN(size, BLOB_MAX - offset);
    for (size_t done = 0, step; done < size; done += step, offset += step) {
        char *page = blob_page(blob, offset, true);
        if (!page)
            return done ? (long)done : -ENOSPC;
        step = MIN(size - done, PAGE_SIZE - offset % PAGE_SIZE);
        memcpy(page + offset % PAGE_SIZE, buffer + done, step);
        blob->size = MAX(blob->size, offset + step);
    }
    return (long)size;
}

// Resizing to 0 frees everything.
void blob_resize(struct blob *blob, u64 size) {
    char *last = size % PAGE_SIZE ? blob_page(blob, size, false) : NULL;
    if (last)
        memset(last + size % PAGE_SIZE, 0, PAGE_SIZE - size % PAGE_SIZE);
    for (u64 i = 0; i < ARRAY_SIZE(blob->indexes); i++) {
        for (u64 j = 0; blob->indexes[i] && j < PAGES_PER_INDEX; j++)
            if (blob->indexes[i][j] && (i * PAGES_PER_INDEX + j) * PAGE_SIZE >= size)
                blob->indexes[i][j] = release_page(blob, blob->indexes[i][j]);
        if (i * PAGES_PER_INDEX * PAGE_SIZE >= size)
            blob->indexes[i] = release_page(blob, blob->indexes[i]);
    }
    blob->size = size;
}

void blob_printf(struct blob *blob, const char *pattern, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, pattern);
    blob_write(blob, blob->size, text, vformat(text, sizeof(text), pattern, arguments));
    va_end(arguments);
}
