/* From paths to an array that can be used. Only one fiber at a time, and everything here waits. */
#pragma once

#include "membership/find.h"

/* With all its parts. Copies `spec`, and touches no member yet. */
struct array *array_open(struct array_env *env, const struct array_spec *spec);
/* These four need the array offline. The first lets the members go. */
void array_close(struct array *array);
/* Takes on other members. */
void array_respecify(struct array *array, const struct array_spec *spec);
/* Gives each member its configured disks, and forgets all else. Does not wait. */
void assemble_reset(struct array *array);
/* Finds out anew what is at every path, and locks the metadata devices. Writes nothing. It leaves
 * the array suspended if no job may run. */
void assemble(struct array *array, struct waivers waivers);

/* Only gives an offline array its label's shape, as assemble() does too. For a job that `moves` a
 * member, that label may be on a disk that is no longer listed. */
void assemble_fit(struct array *array, bool moves);

/* Forgets what was known of edits to a member whose disk has just been opened, and judges its
 * stamp. */
void assemble_judge_stamp(struct array *array, const struct member *member);

/* Refuses, with OUTCOME_USAGE, a spec that contradicts its members' labels, and points `key` at the
 * key to blame ("data", "parity", "block_size", "chunk_size", "layout", "meta" or "path"). Takes no
 * lock. */
int array_check_spec(struct array_env *env, const struct array_spec *spec, const char **key,
                     struct error *error);
/* Whether any of its paths has a label of the array. Takes no lock. */
bool spec_leads_to_label(struct array_env *env, const struct array_spec *spec);
