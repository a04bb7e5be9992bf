/* Valid on-disk structures, for tests to spoil. */
#pragma once

#include "format/record.h"
#include "journal/log_entry.h"

#define SPECIMEN_ROWS 1000

/* A synced 3+2 array, whose second parity has a meta file. Release it with free(). */
struct label *specimen_label(void);
void specimen_blocks(struct block_record *blocks);
struct log_header specimen_log_header(void);

/* Reads `data` as triples, of a 16-bit offset and a byte to put there. */
void specimen_patch(uint8_t *bytes, size_t length, const uint8_t *data, size_t size);
/* Sets the checksum of a label or a log header right again, as docs/format.md gives it. */
void specimen_seal(uint8_t *bytes, size_t length);
