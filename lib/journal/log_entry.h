/*
 * An entry of the log: a header page, the record pages of its rows, then one parity block for each
 * row. The blocks are checked against those records. docs/format.md gives the bytes. Any thread.
 */
#pragma once

#include "format/label.h"

#define LOG_MAX_ROWS 496
#define LOG_MAX_PAGES 256

struct log_header {
    uint64_t txn;
    uint64_t pages_sum;    /* XXH3-64 of the record pages */
    uint32_t participants; /* bit r: the metadata device of parity r was given this entry */
    uint32_t count;
    uint64_t rows[LOG_MAX_ROWS]; /* ascending */
};

/* Whether the i-th row is the first of the entry in its record page. */
bool log_opens_page(const struct label *label, const struct log_header *header, unsigned i);
unsigned log_pages(const struct label *label, const struct log_header *header);
/* How many rows are sure to fit in one entry. */
unsigned log_capacity(const struct label *label);

void log_header_encode(const struct label *label, const struct log_header *header, uint8_t *page);
/* False unless it is an intact header of this array, whose rows exist and fit in the log. */
bool log_header_decode(const struct label *label, const uint8_t *page, struct log_header *header);
