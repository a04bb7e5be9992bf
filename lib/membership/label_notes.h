/*
 * What the other modules note in the label, apart from the states of members. Each call changes
 * only memory, and any fiber may write the label out at the caller's next wait. So a note must be
 * true when it is made. Nothing here waits.
 */
#pragma once

#include "membership/array.h"

/* The unfinished job. Another kind than before starts from row 0. */
void label_note_job(struct array *array, enum label_job kind);
void label_note_job_row(struct array *array, uint64_t row);
/* Either has ended just now. */
void label_note_sync(struct array *array);
void label_note_scrub(struct array *array);
/* Parity is about to change, so copies of the array from before and after must differ in name. */
void label_note_mount_id(struct array *array);
/* Every transaction up to this one is durably in place. */
void label_note_retired(struct array *array, uint64_t txn);
void label_note_witness(struct array *array, uint64_t row);
void label_note_suspect_after(struct array *array, uint64_t txn);
/* All rows before this one have durable records. */
void label_note_recorded(struct array *array, uint64_t rows);
/* These granules have durable records. NULL drops the map, once `recorded_rows` covers it. */
void label_note_map(struct array *array, const uint8_t *map);
/* The zone may have a block that is not good. */
void label_note_zone(struct array *array, unsigned bit);
/* Only these do. */
void label_note_zones(struct array *array, const uint8_t *zones);
/* The label should be written before the next record is. */
void label_note_urgent(struct array *array);
/* Call it before the records of data blocks change. */
void label_outdate_copies(struct array *array);
void label_note_copies(struct array *array, struct label_copies copies);
void member_note_copies(struct array *array, const struct member *member,
                        struct metadev_copies copies);
/* Its paths, so that the configuration can be made again from a label. */
void member_note_paths(struct array *array, const struct member *member);
/* Which file or device we are about to write to. */
void member_note_target(struct array *array, const struct member *member);
/* We have not written to its file since that mtime. */
void member_note_left(struct array *array, const struct member *member, int64_t mtime);
/* The stamp that a bare data member had when it last matched the records. */
void member_note_stamp(struct array *array, const struct member *member, struct stamp stamp);
/* The bytes of it that parity covers, and those that a finished sync has covered. */
void member_note_size(struct array *array, const struct member *member, uint64_t size,
                      uint64_t synced_size);
/* Its rebuild is durable below this row. */
void member_note_rebuilt(struct array *array, const struct member *member, uint64_t rows);
/* Its records have been copied, durably, to where entry_grown() puts them. */
void member_note_grown(struct array *array, const struct member *member, uint64_t rows);
/* With the map that has the first of them. */
void label_note_sparse_granules(struct array *array);
/* Every row in use is durable where this puts it, and no transaction is left on one that it moves.
 */
void label_note_widening(struct array *array, const struct widening *widening);
