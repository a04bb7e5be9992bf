/*
 * The saver that uses the state folder. Its file calls run on a thread, one at a time, and each has
 * the timeout of a member's request. Loop thread only.
 */
#pragma once

#include "store/saved_file.h"

/* Touches nothing until there is something to save. `*limit` is read at each save, and like `io`
 * must outlive the store. */
struct saver *saved_store_new(const struct io *io, const char *folder, const uint64_t *limit);
void saved_store_free(struct saver *saver);

/* As saved_file_read() and saved_file_list(). Both wait. */
int saved_store_read(struct saver *saver, struct saved_set *set, uint64_t *position,
                     struct saved_chunk *chunk, struct error *error);
int saved_store_list(struct saver *saver, struct saved_list *list, struct error *error);
