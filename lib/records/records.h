/*
 * The cache of records: for each row, the checksum and state of each block. It is kept by pages, as
 * on disk. A row's record may be used only while its page is held.
 *
 * Online, pages stay in memory up to a limit, and a record changes only once the journal has the
 * change. Offline, a page lives only while it is held. So each job reads what is on the disks, and
 * the changes of a job that fails before its next checkpoint are forgotten.
 */
#pragma once

#include "format/record.h"
#include "records/page_sums.h"
#include "records/share.h"

#define READ_STREAMS 8

struct owed_granule;

/* In a sparse granule: see sparse.h. */
enum page_presence {
    PAGE_PRESENT,
    PAGE_ABSENT,
    PAGE_NEW, /* it has changed, and its index page still has it as absent */
};

struct page {
    uint64_t number;
    unsigned holds;
    enum page_presence presence;
    bool loading, dirty;
    bool unread; /* no metadata device answered */
    bool uneven; /* some copy of it is damaged or out of date */
    LIST_ENTRY(page) in_bucket;
    TAILQ_ENTRY(page) in_list;
    uint64_t *txns;   /* by row: the transaction that last changed it */
    uint16_t *absent; /* the bits of an index page */
    struct block_record blocks[];
};

TAILQ_HEAD(pages, page);
LIST_HEAD(page_bucket, page);

/* The pages of one shard's rows. */
struct cache {
    struct pages clean, dirty; /* oldest first; a clean page is listed only while it is not held */
    size_t count, dirty_count;
    struct waiters loaded;
    char apart[CACHE_LINE_BYTES];
};

struct records {
    struct page_bucket *buckets;
    size_t bucket_count;
    size_t limit; /* of pages, over all caches */

    /* Rows are dealt to the caches in units of whole pages and whole lock groups. Cache n belongs
     * to shard n + 1. The numbers of buckets and of `sums` are multiples of a whole round of units,
     * so that no two shards share one. */
    unsigned cache_count, unit_pages;
    uint64_t unit_rows;
    bool on_shards; /* clients' requests are going there, so pages are stored there too */
    char apart[CACHE_LINE_BYTES];
    struct cache caches[MAX_SHARDS];
    struct share share; /* of the metadata arena */

    uint64_t changed_marks;           /* rises with each change to what a tally would say */
    uint64_t bad_copies[MAX_COLUMNS]; /* by metadata device: damaged pages that loads have met */
    uint64_t lost_records;            /* rows of which they have found no intact record */

    /* Online only. */
    struct page_sums sums;
    uint8_t *full_spans; /* a bit for each index page that is known to have no absent page */
    struct read_stream {
        uint64_t next;  /* the page that a sequential reader would miss next */
        unsigned ahead; /* how many were read ahead for it last time */
    } streams[READ_STREAMS];
    unsigned oldest_stream;

    /* Likewise, for granules.h. */
    struct page *boundary;      /* holds row `recorded_rows`, if other rows come before it there */
    uint8_t map[MAX_MAP_BYTES]; /* the label's, and the granules that a checkpoint is yet to add */
    STAILQ_HEAD(, owed_granule) owed; /* oldest first */
    size_t owed_count;
    struct waiters owing_eased;
    uint64_t retiring; /* the transaction of the latest checkpoint, which may not have finished */
};

struct records *records_new(void);
void records_free(struct records *records);
/* Of the pages in memory. */
size_t records_count(const struct records *records);
/* As the array goes online, and as it goes offline again. */
void records_open(struct array *array, unsigned group_rows);
void records_close(struct array *array);
/* Online, before any row is changed. Waits; -1 if suspended. */
int records_hold_boundary(struct array *array);
/* Forgets the clean pages, so that they are read and checked again. */
void records_drop_clean(struct array *array);

/* How full of dirty pages the fullest cache is, or on a shard its own: 0 if there are none, and
 * `limit` if it has no room for more. */
size_t records_dirtiness(const struct array *array);

/* Online, the shard that the row belongs to, if the loop has any. */
unsigned row_shard(const struct array *array, uint64_t row);
/* Calls `run` on the shard, for as long as the array is calm: see membership/calm.h. Waits. */
void run_on_shard(struct array *array, unsigned shard, void (*run)(void *arg), void *arg);

/* Rows without records are unwritten in a thin layout, and unprotected in any other. */
bool row_is_recorded(const struct array *array, uint64_t row);
/* The rows from `row` up to this one are alike in that. */
uint64_t recorded_stretch_end(const struct array *array, uint64_t row);
uint64_t count_recorded_rows(const struct array *array, uint64_t first, uint64_t end);
struct block_record empty_block(const struct array *array);

/* Some pages that stay in memory. Start from zeros. */
struct record_hold {
    struct array *array;
    uint64_t first, end; /* their rows */
};

/* Gives up what the hold had, and holds the pages of these rows. Waits. -1 if their records cannot
 * be had: the array is then suspended. Release the hold either way. */
int records_hold(struct record_hold *hold, struct array *array, uint64_t first, uint64_t end);
/* The same, but stops at the end of the zone of `first`. */
int records_hold_zone(struct record_hold *hold, struct array *array, uint64_t first, uint64_t end);
void records_release(struct record_hold *hold);

/* From here on, each needs the row held, and none waits. */
struct block_record *record_of(const struct array *array, uint64_t row);
uint64_t record_txn(const struct array *array, uint64_t row);
/* Online: the journal has this record, in that transaction. */
void record_apply(struct array *array, uint64_t row, uint64_t txn,
                  const struct block_record *blocks);
/* Offline: the caller has changed the record in place. */
void record_touch(struct array *array, uint64_t row);
/* Offline: sets the record, if it differs from the one there. */
void record_change(struct array *array, uint64_t row, const struct block_record *blocks);
/* Has the row's page written to every metadata device again. */
void record_rewrite(struct array *array, uint64_t row);
/* Likewise each page of the hold of which some copy is damaged or out of date. */
void records_rewrite_uneven(const struct record_hold *hold);
void records_encode_page(const struct array *array, uint64_t number, uint8_t *bytes);

/* For the rest of lib/records. */
struct cache *cache_of(const struct array *array, uint64_t page);
/* NULL unless it is in memory. */
struct page *page_find(const struct array *array, uint64_t number);
void page_dirty(struct array *array, struct page *page);
void page_put(struct array *array, struct page *page);
