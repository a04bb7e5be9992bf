/*
 * Where things lie. Any thread. A parity member's metadata device is the member itself, or its meta
 * file:
 *
 *     label | log | parity (not in a meta file) | records | records again | slack | label
 */
#pragma once

#include "format/label.h"
#include "runtime/ranges.h"
#include "runtime/util.h"

/* Left free in a new metadata device, so that a slightly smaller replacement fits. */
#define SLACK_BYTES (2 * MIB)
#define LOG_OFFSET LABEL_AREA_BYTES
#define RECORD_COPIES 2
/* A zone is the rows whose records fill this many pages. */
#define ZONE_PAGES 256
#define MIN_GRANULE_PAGES 32

/* Rows that are recorded, or that hold data. */
uint64_t geometry_rows(const struct label *label);
uint64_t geometry_log_bytes(uint64_t longest_member, uint32_t block_size);
uint64_t geometry_label_offset(unsigned copy, uint64_t metadev_size);
uint64_t geometry_data_offset(const struct label *label, unsigned column);
/* Where the first `rows` of parity end in the metadata device; in a meta file, where the log
 * ends. */
uint64_t geometry_parity_end(const struct label *label, const struct entry *entry, uint64_t rows);
uint64_t geometry_page_offset(const struct label *label, const struct entry *entry, unsigned copy,
                              uint64_t page);
/* Where a member has a row's block. */
uint64_t geometry_block_offset(const struct label *label, unsigned member, uint64_t row);
/* The bytes of its metadata device that the records take. */
struct range geometry_records(const struct label *label, const struct entry *entry);
/* The least size of the metadata device. */
uint64_t geometry_metadev_bytes(const struct label *label, const struct entry *entry);
uint64_t geometry_zone_rows(const struct label *label);

/* Whose block it is: in a striped array the columns move on by one member with each chunk. */
unsigned geometry_member(const struct label *label, uint64_t row, unsigned column);
/* Where a block lies in its export. */
uint64_t geometry_export_offset(const struct label *label, uint64_t row, unsigned column);
/* The rows that hold some bytes of an export, and perhaps others beside them. Exact for one
 * block. The bytes must not lie on both sides of widening_position(). */
struct range geometry_export_rows(const struct label *label, uint64_t offset, uint64_t length);
uint64_t geometry_export_bytes(const struct label *label, unsigned export);
/* Clients get only the part of a member that parity had before it began to join or to leave. */
uint64_t geometry_served_bytes(const struct label *label, unsigned export);
/* Each page of records has this many copies; then where one of them is, and in whose metadata
 * device. */
unsigned geometry_page_copies(const struct label *label);
uint64_t geometry_page_place(const struct label *label, uint64_t page, unsigned copy,
                             unsigned *member);
/* Gives the label an empty map, with granules as small as will do. */
void geometry_make_map(struct label *label, uint32_t least_pages); /* a power of two, or 0 */
bool geometry_map_fits(const struct label *label);

/* Lays out an empty metadata device for `rows`. */
void geometry_place(const struct label *label, struct entry *entry, uint64_t rows);
/* Lays it out for more rows, with the new records clear of the old. */
void geometry_extend(const struct label *label, struct entry *entry, uint64_t rows);

/* The least size of a metadata device for `rows`. */
uint64_t geometry_metadev_need(const struct label *label, const struct entry *entry, uint64_t rows);
/* Lays out a metadata device for `rows` or, if it has room to spare, for all that fit. */
void geometry_fill(const struct label *label, struct entry *entry, uint64_t metadev_size,
                   uint64_t rows);
/* Lays it out for at least `rows`, with the records clear of the bytes that are `taken`. If that is
 * false, geometry_metadev_bytes() gives a size that would do. */
bool geometry_place_clear(const struct label *label, struct entry *entry, uint64_t metadev_size,
                          uint64_t rows, struct range taken);

/* The number that a label's own member has once the array is of that shape, or SELF_SPARE. */
unsigned label_self_in(const struct label *label, unsigned k, unsigned m);
/* A copy in that shape. The entries of the members that it gains are zeros. Release it with free().
 */
struct label *label_recast(const struct label *label, unsigned k, unsigned m);

/* A label with only the fields that the size of a table depends on. */
struct label geometry_bare_shape(const struct label *label);

static inline uint64_t chunk_rows(const struct label *label)
{
    return label->chunk_size / label->block_size;
}
