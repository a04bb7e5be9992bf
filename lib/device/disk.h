/*
 * A file or block device, as a fiber uses it: requests with a timeout. A request that times out
 * keeps its pages of the pool until it completes, and its disk is dead from then on: every other
 * request to it ends at once with -ETIMEDOUT. A shard may only read, write and flush.
 */
#pragma once

#include "device/driver.h"
#include "runtime/histogram.h"
#include "runtime/pool.h"

#define MAX_DRIVERS 4

/* What all disks of a process share. It outlives them, and their late requests. */
struct io {
    struct loop *loop;
    struct driver *drivers[MAX_DRIVERS]; /* a disk gets the first that takes its path */
    struct pool *pool;
    int64_t timeout;
};

struct disk_counters {
    uint64_t read_bytes, written_bytes;
    uint64_t errors, timeouts;               /* a timeout is also an error */
    struct histogram reads, writes, flushes; /* from submission to the answer, good or bad */
};

/* Owned by whoever made it. Others only read these fields. */
struct disk {
    struct disk_state *state; /* private */
    char *path;
    bool open, writable;
    bool protects;         /* it is open for writing, and the close will set its read-only flag */
    bool dead;             /* a request has timed out */
    bool leased;           /* set by the owner, and cleared by a close: it takes heartbeats */
    unsigned in_flight;    /* a dead disk is hung until this is 0 */
    struct disk_info info; /* as of the last open or stat */
    int64_t lag;           /* how long it has lately been silent before it answered a read */

    /* Set by the owner. An open for writing takes the read-only flag for its own, and lifts it. */
    bool owns_flag;
    /* Set by the owner. Flushes, and writes that start in the range, also go to the mirror, and so
     * do changes of size if the range has no end. An error goes to the mirror's `mirror_error`,
     * never to the caller, and stops the mirroring while it is there. */
    struct disk *mirror;
    uint64_t mirror_start, mirror_end;
    int mirror_error;
    /* Set by the owner, if the mirror holds the same bytes. When a request to this disk fails or
     * hangs, the two then exchange their files, with all the fields above `owns_flag`. The caller
     * gets the answer of the sound file, and the error goes to `mirror_error`. */
    bool mirror_stands_in;
};

/* `counters` may be NULL, and is not touched after disk_free(). */
struct disk *disk_new(struct io *io, const char *path, struct disk_counters *counters);
/* Closes it and waits for that, so that its lock is free; a hung disk is closed when it answers. No
 * group may still be waiting on it. Takes NULL. */
void disk_free(struct disk *disk);

/* Lets a dead disk take requests again. False while it is still hung. */
bool disk_revive(struct disk *disk);

/* From `deadline` on, or NEVER, writes fail with -EFENCED. What has been sent over a network is
 * given up if it has not arrived after `patience`. */
void disk_fence(struct disk *disk, int64_t deadline, int64_t patience);

/* Whether shards may make requests of it now. */
bool disk_takes_shards(const struct disk *disk);
/* Adds what the shards have done to its counters, which until then lack that. */
void disk_gather_counters(struct disk *disk);

/* Starts the average of `lag` again. */
void disk_forget_lag(struct disk *disk);

/* Whether a flush has covered every write of ours that has ended, on its mirror too. */
bool disk_is_flushed(struct disk *disk);

/* From now on each counts its requests where the other did. */
void disks_trade_counters(struct disk *a, struct disk *b);

/* Whether two are one disk, during this boot. */
static inline bool same_disk(const struct disk_info *a, const struct disk_info *b)
{
    return a->filesystem == b->filesystem && a->stamp.inode == b->stamp.inode;
}

/* Of two files that are open. */
static inline bool share_a_filesystem(const struct disk *a, const struct disk *b)
{
    return a->info.filesystem == b->info.filesystem;
}

/* Whether a disk has the identity that was noted from a stamp. */
static inline bool disk_is(const struct disk_info *info, uint64_t inode, uint64_t birth)
{
    return info->stamp.birth == birth && info->stamp.inode == inode;
}

/* The same across boots: a block device keeps its serial number, but not its device number. */
static inline bool disk_may_have_been(const struct disk_info *info, uint64_t inode, uint64_t birth)
{
    return disk_is(info, info->can.renumber && birth ? info->stamp.inode : inode, birth);
}

/* Whether a -errno tells of this process or machine, and so says nothing of the disk. */
bool is_host_error(int error);
/* The words for a -errno from disk_open(). */
const char *disk_open_failure(int error);

/* Each of these waits, and returns 0 or -errno. See `enum request_kind`. */
int disk_look(struct disk *disk, struct disk_info *info);
/* Gives its `drive`, or if it is not open, that of a file that was made at its path. */
int disk_find_drive(struct disk *disk, uint64_t *drive);
/* Closes it first, if it is open. */
int disk_open(struct disk *disk, enum open_mode mode);
int disk_close(struct disk *disk);
/* Of what is open. It leaves `disk->info` alone. */
int disk_look_open(struct disk *disk, struct disk_info *info);
int disk_stat(struct disk *disk);
/* Returns once every request that was made before it has ended. */
int disk_drain(struct disk *disk);
/* The same, of a disk that is open for writing: -EROFS if it no longer takes writes. */
int disk_stat_writable(struct disk *disk);
/*
 * Asks who else writes to an open file, and leaves `disk->info` alone. Unknown after an error, for
 * a block device, for another user's file without CAP_LEASE, and on a filesystem with no leases.
 * Another disk of this process counts as someone else. A disk that is open for writing cannot tell
 * other writers from readers, so it answers "none" or "unknown".
 */
enum writers disk_find_writers(struct disk *disk);
/* Of what is open. Zeros after an error, and for anything but a file. */
struct file_room disk_find_room(struct disk *disk);
int disk_probe(struct disk *disk, struct disk_probe *probe);
/* The same without the signature, so that the disk is not read. */
int disk_find_mount(struct disk *disk, struct disk_probe *probe);
/* After an error no bit has been set. */
int disk_find_holes(struct disk *disk, uint64_t offset, unsigned blocks, struct disk_holes *holes);
int disk_read(struct disk *disk, void *buffer, uint64_t offset, uint64_t length);
int disk_write(struct disk *disk, const void *buffer, uint64_t offset, uint64_t length);
int disk_flush(struct disk *disk);
/* One page, through a buffer of its own, so that it never waits for the pool. Not mirrored. */
int disk_read_page(struct disk *disk, void *page, uint64_t offset);
int disk_write_page(struct disk *disk, const void *page, uint64_t offset, bool unfenced);
/* In steps, each with its own timeout. */
int disk_reserve(struct disk *disk, uint64_t offset, uint64_t length);
/* Reserves room up to `size`, durably, and renews `info`. After an error it has its old size. */
int disk_extend(struct disk *disk, uint64_t size);
/* The same, but it reserves only the last `tail` bytes. */
int disk_extend_sparse(struct disk *disk, uint64_t size, uint64_t tail);
/* Gives the old `size` back, as far as it can, and renews `info`. */
void disk_undo_extend(struct disk *disk, uint64_t size);
int disk_truncate(struct disk *disk, uint64_t size);
/* The same, and sets its mtime. */
int disk_restamp(struct disk *disk, uint64_t size, int64_t mtime);
int disk_remove(struct disk *disk);
/* Of a block device. -EBUSY if something else is writing to it. */
int disk_protect(struct disk *disk, bool on);

/*
 * Requests that run at once, on any disks. Start from `{.io = io}`, add requests, then wait. A
 * request that fails stores its -errno in `*result`, which requests may share; success leaves it
 * alone. After a read's -ETIMEDOUT the buffer may still be written to: give it back unread.
 */
struct group {
    struct io *io;
    bool timed_out; /* a request that was in flight has been left behind, with its buffer */
    bool failed;
    LIST_HEAD(, pending) pending;
    struct waiters waiters;
};

void group_read(struct group *group, struct disk *disk, void *buffer, uint64_t offset,
                uint64_t length, int *result);
void group_write(struct group *group, struct disk *disk, const void *buffer, uint64_t offset,
                 uint64_t length, int *result);
void group_flush(struct group *group, struct disk *disk, int *result);
/* Waits until every request has finished or timed out. The group may then be used again. If any has
 * failed, the fiber is exclusive from then on. */
void group_wait(struct group *group);
