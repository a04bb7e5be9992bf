/*
 * A plain copy of one export: for each block, every content that it may have. A write in flight
 * adds to them; its return, or a read with no write beside it, takes the others away. A shadow
 * knows nothing of members, logs or power cuts.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHADOW_CLIENTS 8

/* One read or write. A client has one at a time, and keeps it alive until it ends. */
struct access {
    unsigned client;
    uint64_t offset, length;
    const uint8_t *bytes; /* of a write; NULL for zeros */
    uint64_t began;       /* private */
};

struct shadow;

/* With NULL `bytes` it starts as zeros. */
struct shadow *shadow_new(uint64_t size, size_t block_size, const uint8_t *bytes);
void shadow_free(struct shadow *shadow);

/* Whether one more write there would leave too many contents to keep track of. */
bool shadow_crowded(const struct shadow *shadow, uint64_t offset, uint64_t length);
/* Whether the block may hold more than one thing. */
bool shadow_in_doubt(const struct shadow *shadow, uint64_t block);

void shadow_begin_write(struct shadow *shadow, struct access *write);
/* Unless it is `done`, each of its blocks is old or new. */
void shadow_end_write(struct shadow *shadow, const struct access *write, bool done);

void shadow_begin_read(struct shadow *shadow, struct access *read);
/*
 * Fails the test unless the first `length` bytes of the read could be `bytes`, or with NULL zeros.
 * If `binding`, they must stay so. Returns the number of blocks whose doubt that ends.
 */
unsigned shadow_check(struct shadow *shadow, const struct access *read, const uint8_t *bytes,
                      uint64_t length, bool binding);
void shadow_end_read(struct shadow *shadow, const struct access *read);
