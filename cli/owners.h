/* Asks a mounted filesystem what lies in some ranges of its device. Writes nothing. Blocks. */
#pragma once

#include "cli/spans.h"

#include <jansson.h>
#include <sys/types.h>

enum range_state {
    RANGE_LOST,
    RANGE_UNDECIDED,
    RANGE_STATES,
};

/* Where two claim a byte, the first one has it. */
enum owner {
    OWNER_FILE, /* or folder, and it has been named */
    OWNER_METADATA,
    OWNER_FREE,
    OWNER_OUTSIDE, /* not on the filesystem's device */
    OWNER_UNKNOWN,
};

/* Every offset here is in the member, in which the filesystem's device starts at `offset`. */
struct owners {
    dev_t device;        /* of the folder */
    struct btrfs *btrfs; /* or NULL */
    int64_t offset;
    struct spans wanted[RANGE_STATES]; /* settled, and all on the device */

    struct spans owned[OWNER_UNKNOWN]; /* not settled */
    json_t *files;                     /* each with its name, and the bytes of it in each state */
    json_t *unsearched;                /* each with its name, and the cause */
};

extern const char *const range_state_words[RANGE_STATES];

/* Gives `owner` the wanted bytes of an extent of the device, and counts them in `bytes`. With
 * OWNER_UNKNOWN it only counts. */
void owners_claim(struct owners *owners, enum owner owner, uint64_t physical, uint64_t length,
                  uint64_t bytes[static RANGE_STATES]);
/* Opens a folder so that reading it leaves its atime alone, if the caller may ask for that. */
int owners_open_folder(int parent, const char *name);
/* Finds the files under a folder, and the free space and metadata. `path` is its absolute one. */
void owners_find(struct owners *owners, int folder, const char *path);
