/* Finds where in an array a mounted filesystem lies. Blocks. */
#pragma once

#include "daemon/config.h"
#include "runtime/error.h"

#include <jansson.h>
#include <sys/types.h>

struct location {
    char member[MAX_NAME_BYTES + 1]; /* as in the lost ranges: a data member, or a striped array */
    bool exact;                      /* if not, only the member is known, and there may be more */
    int64_t offset;                  /* of the filesystem's device in the member */
    uint64_t size;                   /* of that device */
    bool through_export;
    bool by_size; /* only its size says which export the device is */
};

struct location_query {
    const char *folder;
    dev_t device;                  /* that holds it */
    const struct array_spec *spec; /* the array */
    const json_t *status;          /* its object from `status` */
    bool only_served;              /* no other array of the configuration has exports */
    const char *export;            /* the one that the operator says the device is, or NULL */
};

/* Fails unless the filesystem is on one of the array's data members or exports. */
int locate_filesystem(const struct location_query *query, struct location *location,
                      struct error *error);
