/* Reads one setting of the configuration file, or refuses it with its file and line. Any thread. */
#pragma once

#include "daemon/config.h"
#include "daemon/ini.h"
#include "daemon/quantity.h"

struct reader {
    struct config *config;
    const struct ini_entry *entry; /* the one being read */
    const char *heading;           /* of its section */
    struct error *error;
    unsigned daemon_line, memory_line, nbd_line, listen_line;
    bool cpu_stays_out; /* cpu_threads = 0 */
};

#define refuse_at(reader, line, ...)                                                               \
    error_at((reader)->error, (reader)->config->file, line, __VA_ARGS__)
#define refuse(reader, ...) refuse_at(reader, (reader)->entry->line, __VA_ARGS__)

bool key_is(const struct reader *reader, const char *key);
bool value_is(const struct reader *reader, const char *word);

/* These return 0, or -1 with the error set. `what` ends the sentence "... but must be". */
int expected(struct reader *reader, const char *what);
/* `keys` lists, between commas, those that `whose` section takes. */
int unknown_key(struct reader *reader, const char *whose, const char *keys);
int read_quantity(struct reader *reader, enum quantity kind, uint64_t least, uint64_t most,
                  const char *what, uint64_t *value);
/* Makes it absolute, and frees what `result` held. */
int read_path(struct reader *reader, size_t limit, char **result);
