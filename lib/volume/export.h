/*
 * A block device that an array serves: the whole of a striped array, or one data member of an
 * exported inplace array. Loop thread only. Any number of fibers may use one export at once.
 * They may be shared (see runtime/shards.h), and a call makes them exclusive where it needs to.
 *
 * Calls on ranges wait, and return 0 or -errno. The range must be inside the export and not empty,
 * but need not be aligned. A write is durable when it returns, so there is nothing to flush. While
 * the array is stopped, as when more than m members are away, they give -EIO; once it has started
 * again, the same export works again. After supervisor_free() has begun they give -ESHUTDOWN.
 */
#pragma once

#include "format/label.h"

#define MAX_EXPORT_NAME_BYTES (MAX_NAME_BYTES + 20)

struct export;
struct volume;

/* Whether a job keeps all requests waiting, and may have stopped the array for a moment. Does not
 * wait. */
bool exports_are_paused(const struct volume *volume);
/* No export has an index as high as this. Does not wait. */
unsigned export_count(const struct volume *volume);
/* The name of the array's `index`-th export, such as "fast" or "archive/data1". False for a member
 * that is not served, and for all while the array is stopped. Does not wait. */
bool export_name(const struct volume *volume, unsigned index, char *name, size_t size);
/* NULL if export_name() is false. Neither waits, but supervisor_free() does, for every close. */
struct export *export_open(struct volume *volume, unsigned index);
void export_close(struct export *export);
/* Says that the client of this handle has gone, perhaps with calls in progress. What those have
 * queued for a lock still lands, ahead of any call that begins later on any handle. The rest is
 * dropped, and they and all further calls on the handle give -ESHUTDOWN. Does not wait. Close the
 * handle once its calls have returned. */
void export_abandon(struct export *export);
/* From now on a trim on this handle stops after about that long, leaves the rest of its range as it
 * is, and still returns 0. */
void export_limit_trims(struct export *export, int64_t time);

struct export_limits {
    _Atomic uint64_t size; /* a connection's copy may be raised while its receiver reads it */
    uint32_t block_size;   /* smaller or unaligned writes have to read first */
    uint32_t max_payload;  /* of one read or write */
    size_t payload_room;   /* for the payloads of all exports together */
    bool has_holes;        /* a trim frees space, and zeroing is fast */
};

const struct export_limits *export_limits(const struct export *export);

/* The bytes of one read or write, in the pool. Any thread may touch `data` between the calls. */
struct payload {
    uint8_t *data; /* the byte at `offset` */
    uint64_t offset;
    uint32_t length;
    int64_t waited; /* for the room */
    uint8_t *loan;  /* private */
    size_t loan_bytes;
};

/* Lends room for a write. Waits, first come first served, while other payloads fill the room. */
void payload_take(struct export *export, uint64_t offset, uint32_t length, struct payload *payload);
void payload_give(struct export *export, struct payload *payload);
/* Whether any payload, of any export, is waiting for room. */
bool export_room_is_awaited(const struct export *export);

/* On success the caller has a payload to give back. */
int export_read(struct export *export, uint64_t offset, uint32_t length, struct payload *payload);
int export_write(struct export *export, const struct payload *payload);
/* Only says whether the array is up. */
int export_flush(struct export *export);
/* Afterwards the range reads as zeros. */
int export_zero(struct export *export, uint64_t offset, uint64_t length);
/* As export_zero() if the export has holes; otherwise it does nothing. */
int export_trim(struct export *export, uint64_t offset, uint64_t length);
/* How many of the bytes from `offset` on, at least 1 and at most `length`, are alike in being a
 * hole or not. It may stop short of the true end. A hole reads as zeros. */
int export_extent(struct export *export, uint64_t offset, uint64_t length, uint64_t *run,
                  bool *hole);
