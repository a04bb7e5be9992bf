/*
 * What has been seen of an array, as a file in the state folder. A file that is absent, damaged or
 * cannot be written only means that nothing has been seen. Calls block. Any thread.
 */
#pragma once

#include "membership/spec.h"

/* Of one configured path. */
struct sighting {
    char path[MAX_PATH_BYTES + 1];
    char mount_point[MAX_PATH_BYTES + 1]; /* of the filesystem that held the file; or empty */
    uint8_t mounted;                      /* it has been mounted read-write, or written to */
    uint8_t write_protected;
    char split_edit[SAVED_ID_BYTES]; /* see policy/policy.h */
    uint64_t serial, size; /* of the device that is write-protected; 0 for no serial number */
    uint64_t generation;   /* of the array's labels, beside a parity member with two meta files */
};

struct sightings {
    unsigned count;
    struct sighting items[MAX_PATHS + MAX_PARITY];
};

void seen_file_read(const char *folder, const char *array, struct sightings *sightings);
/* The same for each array that has been seen, from 0 on. False after the last. */
bool seen_file_read_nth(const char *folder, unsigned n, struct sightings *sightings);
/* With no sightings, it removes the file. */
void seen_file_write(const char *folder, const char *array, const struct sightings *sightings);
/* Whether it says that this device, which is at its path, is write-protected. */
bool sighting_protects(const struct sighting *sighting, const struct stamp *device);
/* Or NULL. */
const struct sighting *sighting_of(const struct sightings *sightings, const char *path);
