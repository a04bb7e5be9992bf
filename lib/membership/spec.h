/* An array as the configuration gives it. Any thread. */
#pragma once

#include "layout/layout.h"
#include "runtime/error.h"

#define MAX_SPARES 16

#define MAX_PATHS (MAX_COLUMNS + MAX_SPARES)

struct array_spec {
    char name[MAX_NAME_BYTES + 1];
    enum layout layout;
    unsigned k, m;
    unsigned spares;     /* striped */
    uint32_t chunk_size; /* striped: a power of two, from block_size to MAX_CHUNK_SIZE */
    int64_t spare_delay; /* striped: how long a member is out before a spare takes over */
    int64_t lease;       /* with remote members: see lease.h; 0 for the default */
    bool export;         /* inplace */
    bool no_copies;      /* inplace: parity keeps no copies of the data members' ends */
    /* Absolute, or empty for a gap among the data keys. inplace: the data, then the parity.
     * striped: k+m disks, then the spares. */
    char *path[MAX_PATHS];
    char *meta[MAX_PARITY];      /* absolute, or NULL */
    char *meta_copy[MAX_PARITY]; /* likewise; only beside a `meta` */
    uint32_t block_size;         /* a power of two */
    unsigned max_change;         /* per cent */
    uint64_t rate_limit;         /* bytes a second, or 0 */
    /* 0: never. */
    int64_t sync_every, scrub_every;
};

static inline bool is_served(const struct array_spec *spec)
{
    return !layout_of(spec->layout)->bare_data || spec->export;
}

/* Whether they differ in no more than limits and intervals. */
bool spec_same_members(const struct array_spec *a, const struct array_spec *b);

/* Whether a data member has no key, though the label, which may be NULL, has not retired it. */
bool spec_has_gap(const struct array_spec *spec, const struct label *label, struct error *error);
/* The spec may list more than the label has. If the label contradicts it, fills in `error` and
 * returns the key to blame. */
const char *spec_contradiction(const struct array_spec *spec, const struct label *label,
                               struct error *error);

/* The key of a path, such as "data1" or "spare2". */
void spec_key(enum layout layout, unsigned k, unsigned m, unsigned path, char *name, size_t size);
