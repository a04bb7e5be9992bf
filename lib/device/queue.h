/* A disk's requests, from when a fiber asks until it has its answer. Private to lib/device. */
#pragma once

#include "device/disk.h"

#define LAG_MEMORY (4 * SECOND)
#define LATE_ANSWER (25 * MILLISECOND)

struct pending {
    struct request request;
    struct disk_state *state;
    struct shard_queue *shard_queue; /* which has it instead of the disk's own, or NULL */
    bool started;
    bool drains;
    bool mirrored; /* one of two, for a disk and its mirror */
    bool bounced;  /* it has a buffer of its own, so that the caller's is free if it hangs */
    int64_t start_time;
    uint64_t changes; /* of a flush: the disk's, when it started */
    TAILQ_ENTRY(pending) in_disk;

    /* The caller's, so not to be touched once `group` is NULL, after a timeout. */
    struct group *group;
    LIST_ENTRY(pending) in_group;
    struct disk *asked; /* the caller's disk, if its mirror has a part in the answer */
    int *result;
    void *bytes_out; /* of a read */
    struct disk_info *info_out;
    void *findings_out;

    size_t findings_bytes;
    uint64_t findings[]; /* a copy of the caller's, for a probe or for holes */
};

TAILQ_HEAD(pendings, pending);

struct shard_queue {
    struct pendings requests; /* all started, oldest first */
    int64_t deadline;         /* of the oldest */
    int64_t last_answer;
    int64_t quick_time; /* spent on reads that were not late, which `lag` has yet to count */
    uint64_t changes;
    struct disk_counters counters; /* until disk_gather_counters() */
    char apart[CACHE_LINE_BYTES];
};

struct disk_state {
    struct disk *disk;
    struct io *io;
    struct driver *driver;
    struct handle *handle;
    struct disk_counters *counters;
    struct pendings requests;  /* oldest first, and the started before the rest */
    struct pending *unstarted; /* the first, or NULL */
    int64_t deadline;          /* of the oldest */
    int64_t last_answer, fence;
    uint64_t changes, flushed; /* how many have ended, and how many of those are durable */
    bool freed;                /* by its owner, while hung */
    unsigned alone;            /* requests that must run alone */
    char apart[CACHE_LINE_BYTES];
    struct shard_queue shard_queues[MAX_SHARDS];
};

static inline bool is_late(const struct pending *pending, int64_t now)
{
    return now - pending->start_time >= LATE_ANSWER;
}

/* `model` gives the request, and where its answers go. */
void queue_add(struct group *group, struct disk *disk, const struct pending *model, int *result);
bool has_stand_in(const struct disk *disk);

/* For shard_queue.c. */
void queue_completed(struct completion *completion);
void pending_answer(struct pending *pending, int result);
void pending_count(const struct pending *pending, struct disk_counters *counters, int64_t now);
void pending_free(struct pending *pending);

/* For queue.c. */
void shard_queue_add(struct pending *pending, unsigned shard);
/* Moves every shard's requests to the main thread's queue. */
void shard_queues_hand_over(struct disk_state *state);
