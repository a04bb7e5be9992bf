/*
 * Recovery of the journal, after a crash. A metadata device can lack an entry because the crash
 * came first, or because the metadata device is wrong, and nothing on it tells which. So the
 * checksums decide, row by row. docs/volumes-safety.md argues why that is right either way.
 */
#pragma once

#include "format/record.h"
#include "journal/versions.h"
#include "membership/array.h"

struct replay;

/* Calls wait, and return -1 if the array is suspended. Loop thread only. */
struct replay *replay_open(struct array *array);
/* Lists the journal's versions of bare data blocks, and gives `visit` each record, in the order of
 * the transactions. Between this and replay_run(), the caller may mark blocks as spared. */
int replay_list(struct replay *replay, struct replay_edits *versions,
                void (*visit)(void *arg, uint64_t row, const struct block_record *record),
                void *arg);
/* Applies, in order, the transactions that are not retired. */
int replay_run(struct replay *replay, const struct replay_edits *versions);
void replay_close(struct replay *replay);
