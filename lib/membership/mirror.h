/*
 * A parity member can have two meta files. The one with the newer label is its metadata device, and
 * the other is that metadata device's mirror, which gets every write and flush. If the metadata
 * device fails, device/disk.h has the two change places. docs/architecture.md says why either one
 * is enough. Loop thread only.
 */
#pragma once

#include "membership/array.h"

enum mirror_state {
    MIRROR_BEHIND, /* ours, but it lacks writes */
    MIRROR_IN_STEP,
    MIRROR_ABSENT,
    MIRROR_BLANK,
    MIRROR_FOREIGN,
    MIRROR_UNUSABLE,
};

/* Of two meta files, the one that is not the metadata device. */
struct mirror {
    struct disk *disk; /* or NULL */
    enum mirror_state state;
    char detail[160]; /* what is wrong with it, or empty */
    bool labelled;    /* it has this member's label */
    bool ran_alone;   /* which says that it was used without the other file */
    bool unsettled;   /* it is in step, but a crash may have kept the last writes from it */
    bool lacks_filesystem;
    bool seen_newer; /* the state folder has seen a later generation than the metadata device has */
};

/* These do not wait. The first gives NULL for a member with no second meta file. */
const struct mirror *mirror_of(const struct array *array, const struct member *member);
/* Its path under the key metaN, or under meta_copyN; or NULL. */
const char *meta_path(const struct array *array, const struct member *member, bool copy);
/* "meta" or "meta_copy", for one of the array's meta files. */
const char *meta_key(const struct array *array, const struct disk *disk);
/* The mirror, if it takes the metadata device's writes and has missed none; else NULL. */
struct disk *mirror_in_step(const struct array *array, const struct member *member);
/* Whether a member in service lacks a sound mirror. */
bool mirror_is_amiss(const struct array *array, const struct member *member);
/* Whether the labels say that it has two meta files, and only one is here to say so. */
bool mirror_is_doubted(const struct array *array, const struct member *member);

/* What the state folder says: see `struct mirror`. */
void mirror_note_seen(struct array *array, const struct member *member, bool lacks_filesystem,
                      bool seen_newer);

/* The rest wait. This finds out what is at the path of a mirror that is not linked. */
void mirror_examine(struct array *array, const struct member *member);
/* For an array whose volume runs: notices a mirror that has gone, or come. */
void mirrors_look(struct array *array);

/* Makes a mirror that has been examined anew. `stop` is asked between steps. Returns 0, -errno, or
 * -ECANCELED if it was stopped. */
int mirror_remake(struct array *array, const struct member *member, bool (*stop)(const void *arg),
                  const void *arg);
/* Compares a mirror that is in step with its metadata device. Returns how many damaged pages it has
 * rewritten. */
uint64_t mirror_compare(struct array *array, const struct member *member,
                        bool (*stop)(const void *arg), const void *arg);
/* Rewrites the labels, if one of the mirror's is damaged. */
void mirror_repair_labels(struct array *array, const struct member *member);
