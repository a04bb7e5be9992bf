/* Opens the configured paths, and decides which labels there are this array's. Loop thread only. */
#pragma once

#include "membership/labels.h"

/* What is at one path that should be a metadata device. */
struct candidate {
    struct disk *disk;
    unsigned path;
    int error;          /* from opening it or reading its labels */
    int unwritable;     /* from opening it for writing */
    bool read_unlocked; /* it has been locked since its labels were read */
    struct labels labels;
};

/* What the operator has given up or allowed, by asking for a job. */
struct waivers {
    const bool *metadevs; /* by path, or NULL: these have no say in which label is the newest */
    bool mirrors;         /* second meta files that are not here */
    bool shape;           /* the label's, and its former disks: the array is as it is listed */
    const bool *movers;   /* by path, or NULL: these may be looked for on such disks */
    const bool *taken_in; /* likewise: these are whatever their keys name */
};

struct finding {
    struct candidate candidates[MAX_PATHS]; /* by path, from the first metadata device on */
    const struct label *label; /* the newest of the chosen array; NULL if none is ours */
    bool by_name_only;         /* no data member's path or inode speaks for it */
    bool tie;                  /* two arrays have an equal claim */
};

/* Opens it for reading, unless we already hold the disk that is at its path. Waits; 0 or -errno. */
int path_open(struct array *array, struct disk *disk);
/* Opens it for writing, unless it is. Waits; 0 or -errno. */
int path_lock(struct disk *disk);
/* If `error` from opening the disk is the host's, halts the array and returns true. To go on would
 * leave a sound member behind. */
bool path_halts(struct array *array, const struct disk *disk, int error);

/* Opens every data path and metadata device. Waits. */
void find_labels(struct array *array, struct finding *finding);
/* Reads the labels of the candidates that are `read_unlocked` again, and chooses anew. Waits. */
void finding_renew(struct array *array, struct finding *finding);
void finding_clear(struct finding *finding);
/* The key of the configuration that contradicts the labels, with `error` set; or NULL. The members
 * must still be at their configured paths. `last` is a label from elsewhere, or NULL. */
const char *finding_contradiction(const struct array *array, const struct finding *finding,
                                  const struct label *last, struct error *error);
/* Whether its metadata device is whole, and not discarded. Others lead only if there is no such
 * metadata device. */
bool is_authoritative(const struct array *array, const struct candidate *candidate);
/* Opens a metadata device and reads its labels, which the caller frees. Waits. */
void candidate_read(struct array *array, struct candidate *candidate, unsigned path);
/* Gives a label from before a change of shape the adopted one's, so that its numbers mean the same.
 */
void candidate_recast(const struct array *array, struct candidate *candidate);
bool same_array(const struct label *a, const struct label *b);
