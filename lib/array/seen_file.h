/*
 * What has been seen of an array, as a file in the state folder. A file that is absent, damaged or
 * cannot be written only means that nothing has been seen. Calls block. Any thread.
 */
#pragma once

#include "array/array.h"

/* Of one configured path. */
struct sighting {
    char path[MAX_PATH_BYTES + 1];
    char mount_point[MAX_PATH_BYTES + 1]; /* of the filesystem that held the file; or empty */
    uint8_t mounted;                      /* a filesystem on it has been mounted read-write */
};

struct sightings {
    unsigned count;
    struct sighting items[MAX_PATHS + MAX_PARITY];
};

void seen_file_read(const char *folder, const char *array, struct sightings *sightings);
/* With no sightings, it removes the file. */
void seen_file_write(const char *folder, const char *array, const struct sightings *sightings);
/* Or NULL. */
const struct sighting *sighting_of(const struct sightings *sightings, const char *path);
