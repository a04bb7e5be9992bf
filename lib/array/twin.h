/*
 * A parity member can have two meta files. The one with the newer label is its home, and the other
 * is that home's twin, which gets every write and flush. If the home fails, io/disk.h has the two
 * change places. docs/architecture.md says why either one is enough. Loop thread only.
 */
#pragma once

#include "array/find.h"

/* These do not wait. The first gives NULL for a member with no second meta file. */
struct twin *twin_of(const struct array *array, const struct member *member);
/* Its path under the key metaN, or under meta_copyN; or NULL. */
const char *meta_path(const struct array *array, const struct member *member, bool copy);
/* "meta" or "meta_copy", for one of the array's meta files. */
const char *meta_key(const struct array *array, const struct disk *disk);
/* The twin, if it takes the home's writes and has missed none; else NULL. */
struct disk *twin_in_step(const struct array *array, const struct member *member);
/* Whether a member in service lacks a sound twin. */
bool twin_is_amiss(const struct array *array, const struct member *member);
/* Whether the labels say that it has two meta files, and only one is here to say so. */
bool twin_is_doubted(const struct array *array, const struct member *member);
void twin_set(struct array *array, struct twin *twin, enum twin_state state, const char *format,
              ...) __attribute__((format(printf, 4, 5)));
/* From now on the twin gets the home's writes; those of labels only `with_labels`. */
void twin_link(struct member *member, struct twin *twin, bool with_labels);
void twins_unlink(struct array *array);
/* Gives up the twins that have failed a request. True if there was one: the labels must leave it
 * behind before anything else is written. */
bool twins_drop_failed(struct array *array);
/* Before the first write: notes an only home that may be the outdated one of two. */
void twins_note_unproven(struct array *array);
/* The other file is gone for good, so such a home is suspect until a whole scrub has ended. */
void twin_give_up_proof(struct array *array, const struct member *member);
/* Brings the label in memory up to date, before it is written. */
void twins_note(struct array *array);
void twins_advise(const struct array *array, const struct member *member, char *text, size_t size);
/* Raises an event for each twin that is newly amiss. */
void twins_tell(struct array *array);

/* The rest wait. Of a site that has just been read: makes the better of its two files the home. */
void twin_choose_home(struct array *array, struct site *site);
/* Lets each home that cannot be written to give way to its twin. True if the labels must be found
 * again. */
bool twins_replace_unwritable(struct array *array, const struct finding *finding);
/* Once the homes are admitted: links the twins that are in step. */
void twins_admit(struct array *array);
/* Finds out what is at the path of a twin that is not linked. */
void twin_examine(struct array *array, const struct member *member);
/* Halts the array if its only home may be the outdated one of two. */
void twins_refuse_doubtful(struct array *array);
/* For an array whose volume runs: notices a twin that has gone, or come. */
void twins_look(struct array *array);
