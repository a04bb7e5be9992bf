/* What a simulated file or block device holds, and what of that would survive a power cut. */
#pragma once

#include "device/driver.h"
#include "tests/rig/sim.h"

#define SECTOR_BYTES 512

/* Sparse bytes. */
struct image {
    uint64_t size;
    size_t page_count;
    uint8_t **pages; /* NULL for zeros */
};

struct span {
    uint64_t offset, length;
};

/* Owned by the `disks` that made it. A test sets the faults directly. */
struct medium {
    struct sim *sim;
    struct disk_info info;
    struct disk_probe probe;
    struct image current, durable;
    struct stamp durable_stamp;
    STAILQ_HEAD(, change) unflushed; /* oldest first */
    uint64_t changes;                /* how many writes and resizes it has had */

    bool broken;              /* every read, write and flush fails */
    unsigned flaky;           /* if not 0, one in so many of them does */
    bool drops_writes;        /* each succeeds, and changes nothing */
    bool hung;                /* answers nothing until disks_wake() */
    struct span write_errors; /* a write that touches it fails, perhaps half done */
    uint64_t capacity;        /* the size past which a file meets ENOSPC */
    unsigned unreadable_count;
    uint64_t *unreadable; /* sectors, each until it is written */

    /* Private to the disks. */
    struct handle *locked_by;
    unsigned connection;
    struct medium *next;
};

struct medium *medium_new(struct sim *sim, bool is_file, uint64_t size, uint64_t inode);
void medium_free(struct medium *medium);

/* Past the end it gives zeros. */
void medium_read(const struct medium *medium, void *buffer, uint64_t offset, uint64_t length);
/* These two move a file's times, and are not durable until flushed. */
void medium_write(struct medium *medium, const void *buffer, uint64_t offset, uint64_t length);
void medium_resize(struct medium *medium, uint64_t size);
/* Makes the first `changes` of all its changes durable. */
void medium_flush(struct medium *medium, uint64_t changes);
/* Drops, tears by sector and reorders what is unflushed. Returns how many changes that was. */
unsigned medium_cut(struct medium *medium);

/* A user's write, or with no `buffer` a resize to `offset`, durable at once. */
void medium_edit(struct medium *medium, const void *buffer, uint64_t offset, uint64_t length);
/* Takes on the bytes and the mtime of another, durably. */
void medium_copy(struct medium *medium, const struct medium *from);
/* Changes one byte, and no time. */
void medium_rot(struct medium *medium, uint64_t offset);
void medium_spoil_sector(struct medium *medium, uint64_t offset);
bool medium_readable(const struct medium *medium, uint64_t offset, uint64_t length);
/* Whether the page at `offset` has ever held anything but zeros. */
bool medium_written(const struct medium *medium, uint64_t offset);
