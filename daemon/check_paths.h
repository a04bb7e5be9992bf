/*
 * Holds the paths of a configuration against each other. Opens nothing, and a path that does not
 * answer passes. These wait, and the configuration may be freed while they do.
 */
#pragma once

#include "daemon/config.h"
#include "device/disk.h"
#include "runtime/error.h"

/* Refuses two members that share any bytes, within an array or across arrays. */
int check_paths(const struct config *config, struct io *io, struct error *error);
/* The same, only where one of the two belongs to this array. Links and loop devices can change
 * under a daemon, so it asks again before it overwrites a disk, or advises that. */
int check_paths_of(const struct config *config, const char *array, struct io *io,
                   struct error *error);
/* Whether any two paths, configured or not, share any bytes. */
bool paths_overlap(struct io *io, const char *a, const char *b);
/* As check_paths(), and refuses what can never be a member. A start does not ask this, since there
 * such a member is only missing. */
int check_members(const struct config *config, struct io *io, struct error *error);
