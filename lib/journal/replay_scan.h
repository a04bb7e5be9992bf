/* What the journals hold that is not retired, for replay.c. Loop thread only. */
#pragma once

#include "membership/array.h"

/* An entry on one metadata device whose head is intact. */
struct location {
    uint64_t txn, offset;
    uint32_t bytes; /* of its head and its blocks */
    unsigned metadev;
};

struct journaled_row {
    uint64_t row;
    uint64_t last_txn; /* the latest that changes it; 0 in a free place of the table */
    bool unsure;       /* the replay may have left a wrong block in it */
};

/* Start from zeros. */
struct journal_scan {
    struct location *locations; /* by transaction */
    size_t count, room;
    struct journaled_row *rows; /* a hash table */
    size_t row_count, row_room;
};

/* Reads every active metadata device's log. Waits. Notes read errors in `errors`, by metadata
 * device. */
void scan_journals(struct journal_scan *scan, struct array *array, int *errors);
void scan_free(struct journal_scan *scan);
/* The row must be in an entry that was sighted. */
struct journaled_row *scan_row(const struct journal_scan *scan, uint64_t row);

/* Reads whole pages of a log, with zeros for those that cannot be read. Waits. False if the
 * metadata device has hung: then the buffer must be given back unread. */
bool journal_read(struct array *array, unsigned metadev, uint8_t *bytes, uint64_t offset,
                  size_t length, int *errors);
