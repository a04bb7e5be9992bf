/*
 * Saved sets as files in one folder, each named by its ID. A file is a header, and then extents
 * that each have a checksum. The header says where the extents end, and is written only once they
 * are durable, so a crash leaves no torn one. Calls on the folder block. Any thread.
 */
#pragma once

#include "store/saved.h"

#define SAVED_CHUNK_BYTES (2 * (MIB + 16 * KIB))

/* Encoded extents, on their way to or from a file. */
struct saved_chunk {
    size_t length;
    uint8_t bytes[SAVED_CHUNK_BYTES];
};

/* False if the chunk is too full. An extent of zeros takes only a head. */
bool saved_chunk_add(struct saved_chunk *chunk, const struct saved_extent *extent);
/* Gives the extent at `*at`, with NULL for `bytes` if it is zeros, and moves on. False if no whole
 * and intact one is there. */
bool saved_chunk_next(const struct saved_chunk *chunk, size_t *at, struct saved_extent *extent);

/* Makes the folder at `path`, and the file, if need be. To keep the folder within `limit` bytes,
 * and its filesystem from filling up, it removes sets that are old, or else fails. */
int saved_file_append(const char *path, uint64_t limit, const struct saved_set *set,
                      const struct saved_chunk *chunk, struct error *error);
int saved_file_check_room(const char *path, uint64_t limit, uint64_t bytes, struct error *error);
/* Fills in `set` from its `id`, and reads intact extents from `*position`, which starts at 0 and is
 * moved on. Past the last, the chunk is empty. */
int saved_file_read(const char *path, struct saved_set *set, uint64_t *position,
                    struct saved_chunk *chunk, struct error *error);
void saved_file_remove(const char *path, const struct saved_set *set);
/* Start from zeros, and free `sets`. */
struct saved_list {
    struct saved_set *sets; /* oldest first */
    size_t count;
};

int saved_file_list(const char *path, struct saved_list *list, struct error *error);
