/*
 * Bytes of a data member that might be an edit, saved before they are overwritten. What one job
 * saves of one member is a set, which the operator can put back. Loop thread only.
 */
#pragma once

#include "membership/array.h"

#define MAX_EXTENT_BYTES MAX_BLOCK_SIZE
#define EXTENT_HEAD_BYTES 24 /* the room that an extent takes beside its bytes */

struct saved_extent {
    uint64_t offset; /* on the member; a multiple of PAGE_BYTES */
    uint32_t length; /* from 1 to MAX_EXTENT_BYTES */
    const uint8_t *bytes;
};

/* All zeros is no set. */
struct saved_set {
    char id[SAVED_ID_BYTES];
    uint8_t uuid[UUID_BYTES];
    char array[MAX_NAME_BYTES + 1], member[20];
    int64_t time;   /* seconds since 1970, when it began */
    uint64_t bytes; /* of the member, so far */
    uint64_t size;  /* of a file whose size the job was to change; or else 0 */
    bool tentative; /* it may be discarded yet, so no old set is removed for it */
};

struct saved_list;

/* Where sets are kept: the state folder, or a test's memory. Calls wait. */
struct saver {
    /* Durably adds to a set, which it makes if it is new. Does not change `set`. With no extents it
     * only makes the room that the set has taken. */
    int (*append)(struct saver *saver, const struct saved_set *set,
                  const struct saved_extent *extents, unsigned count, struct error *error);
    void (*discard)(struct saver *saver, const struct saved_set *set);
    /* Fails as append() would for a new set of that many bytes. */
    int (*check_room)(struct saver *saver, uint64_t bytes, struct error *error);
    const char *folder;
    /* NULL if its sets cannot be put back. */
    int (*list)(struct saver *saver, struct saved_list *list, struct error *error);
};

/* An array's part. */
struct saved {
    struct saved_set sets[MAX_DATA];            /* by column: the set that is being added to */
    char last_healed[MAX_DATA][SAVED_ID_BYTES]; /* a volume's latest set, until a put-back */
    struct lock lock;
    bool in_job;
    struct error unsaved; /* why a save has failed since the last job began; or empty */
    unsigned unsaved_column;
};

/*
 * Saves the extents durably, with one flush for every few MiB. On -1, as when there is no room, the
 * bytes must not be overwritten, and `error` says why and what to do. The first call for a set logs
 * where it is. Any number of fibers may call it at once. Waits.
 */
int saved_keep(struct array *array, const struct member *member, const struct saved_extent *extents,
               unsigned count, struct error *error);
/* Fails as saved_keep() would for that many more blocks, the last of them this member's. Waits. */
int saved_check_room(struct array *array, const struct member *member, uint64_t blocks,
                     struct error *error);
/*
 * For a job that saves everything before it overwrites anything. It starts the member's set, and
 * ends it with saved_confirm() or saved_discard(). Both of these wait.
 */
void saved_begin_tentative(struct array *array, const struct member *member, uint64_t size);
void saved_confirm(struct array *array, const struct member *member);
/* Frees the room of the member's latest set, if none of its bytes were overwritten. Waits. */
void saved_discard(struct array *array, const struct member *member);
/* What is saved from now on goes to new sets, as it does every hour outside a job. Waits. */
void saved_begin_anew(struct array *array);
