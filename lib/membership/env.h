/* What arrays need from the process that runs them. Loop thread only. */
#pragma once

#include "device/disk.h"
#include "engine/instance.h"
#include "membership/tuning.h"

struct saver;

enum event {
    EVENT_MEMBER_FAILED,
    EVENT_MEMBER_SLOW,
    EVENT_DEGRADED, /* redundancy is lost */
    EVENT_DAMAGE,
    EVENT_DATA_LOST,
    EVENT_UNPROTECTED, /* a data member has bytes that parity does not cover */
    EVENT_SYNC_REFUSED,
    EVENT_JOB_FINISHED,
    EVENT_JOB_FAILED, /* perhaps with no operator there to see it */
    EVENT_NOTICE,     /* only for the log */
};

/* What arrays need from the process. Owned by the caller, and outlives them. */
struct array_env {
    struct io io;
    struct arena *metadata;  /* for labels, records and the log: 4 MiB or more */
    struct compute *compute; /* may be NULL until a sync, diff, scrub or rebuild is started */
    /* Only for arrays that are served; else NULL. Each is 4 MiB or more. */
    struct arena *payloads, *scratch;
    size_t stripe_bytes;     /* the most scratch for one request, if that is over 4 MiB */
    size_t cache_bytes;      /* of heap, for the records of each striped or exported array */
    struct saver *saver;     /* see store/saved.h; NULL only in tests, where nothing is then kept */
    const char *seen_folder; /* see policy/seen.h; NULL only in tests */
    unsigned volumes;        /* how many arrays have one running; they count themselves */
    bool eager_shards;       /* they take every small request, however light the load */
    struct tuning tuning;
    /* Takes each event, to log it and to tell the operator. `member` may be NULL. Must not wait. */
    void (*event)(void *arg, enum event event, const char *array, const char *member,
                  const struct error *message);
    /* Says that a handshake would now tell clients something new: a volume has started anew, or
     * may have got longer. Must not wait. NULL only in tests. */
    void (*exports_changed)(void *arg);
    /* Whether two paths share any bytes. Waits. NULL only in tests. */
    bool (*paths_overlap)(void *arg, const char *a, const char *b);
    void *arg;
};
