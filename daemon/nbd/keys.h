/* The file of pre-shared keys, as psktool writes it: IDENTITY:HEX on each line. Any thread. */
#pragma once

#include "runtime/error.h"
#include "runtime/util.h"

#include <sys/types.h>

#define MAX_IDENTITY_BYTES 128
#define MIN_KEY_BYTES 16
#define MAX_KEY_BYTES 512
#define MAX_KEYS 1024

struct key {
    char identity[MAX_IDENTITY_BYTES + 1];
    uint8_t secret[MAX_KEY_BYTES];
    size_t secret_bytes;
};

/* All zeros is an empty set. */
struct keys {
    struct key *list;
    unsigned count;
};

#define IDENTITY_RULE "an identity is one word of 1 to 128 bytes of UTF-8, with no ',' or ':'"
bool is_identity(const char *text, size_t length);

/* Refuses a file to which anyone has access but root, this process's user and the user `trusted`.
 * No error quotes the file, since any part of it may be a key. Free `keys` even if it fails.
 * Blocks. */
int keys_load(struct keys *keys, const char *file, uid_t trusted, struct error *error);
/* Erases them. */
void keys_free(struct keys *keys);

/* `identity` is any bytes. NULL if it has no key. */
const struct key *keys_find(const struct keys *keys, const void *identity, size_t length);
/* Whether that identity still has that secret. */
bool keys_include(const struct keys *keys, const struct key *key);
