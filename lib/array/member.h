/* One member: its name, its state, its stamp, and what the label notes of it. */
#pragma once

#include "array/state.h"

/* The key of a path, in an array with this many data members and columns. */
void member_name(enum layout layout, unsigned k, unsigned columns, unsigned path, char *name,
                 size_t size);
/* Gives it a configured path, with its name and disks. */
void member_attach(const struct array *array, struct member *member, unsigned path);
/* Lets the two members trade their paths, and all that is known of the disks there. */
void members_swap(struct member *a, struct member *b);
/* Notes in the label in memory that it takes no more writes. */
void member_leave_behind(struct array *array, const struct member *member, enum entry_state state);
void member_set(struct member *member, enum member_state state, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* The same, with the usual words. `error` is -errno. */
void member_set_stale(struct member *member);
void member_set_rebuilding(struct member *member);
void member_set_unwritable(struct member *member, int error);
/* Its blocks have to come from the others. */
bool member_is_out(const struct member *member);
unsigned members_out(const struct array *array);
/* Out, and with nothing to offer a rebuild; unlike one that is only stale, or was taken out. */
bool member_is_absent(const struct array *array, const struct member *member);
/* Whether all that are absent are half built. The operator has then given up the old disks. */
bool only_half_built_are_absent(const struct array *array);
unsigned members_absent(const struct array *array);
/* Such as "data1, parity2". */
void members_list(const struct array *array,
                  bool (*test)(const struct array *, const struct member *), char *names,
                  size_t size);
/* How many bytes of a row's block lie on the member. */
uint64_t member_bytes(const struct array *array, const struct member *member, uint64_t row);
uint64_t member_offset(const struct array *array, const struct member *member, uint64_t row);
/* Of a data member: it lacks writes that were made through its export. */
bool member_missed_writes(const struct array *array, const struct member *member);
/* Whether new parity must be written to it. */
bool member_takes_parity(const struct array *array, const struct member *member);
/* Puts its paths in the label, for `examine`. */
void member_note_paths(struct array *array, const struct member *member);
/* Puts in the label which file or device we are about to write to. */
void member_note_target(struct array *array, const struct member *member);
/* For a member that a volume is about to go on without, so that a later edit to it shows. */
void member_note_leaving(struct array *array, const struct member *member);
/* The same for a data member that is already gone when a volume starts: its stamp says which disk
 * it is, and when it was last written to. */
void member_note_absence(struct array *array, const struct member *member);
bool member_is_noted_target(const struct array *array, const struct member *member);

bool same_disk(const struct disk_info *a, const struct disk_info *b);
/* Whether it is another file than the one in its stamp, and at another path. Copying can misread a
 * block and gives a new mtime, so the mtime of such a file does not explain a difference. */
bool member_is_copy(const struct array *array, const struct member *member);
/* And its size or mtime is not the original's, so it may have been edited as well. */
bool member_is_edited_copy(const struct array *array, const struct member *member);
/* Of a data member, from the last stat of its disk. */
enum trust member_trust(const struct array *array, const struct member *member);
/* Whether a file may have been written to since `member->stamp` was taken. Waits. */
bool member_has_moved(const struct member *member);
/* Waits until any further write to the file would change its stamp. */
void member_settle(struct array *array, const struct member *member);

/* Whether any of a few scattered pages can be read: tells bad sectors from a dead disk. Waits. */
bool disk_answers(struct array *array, struct disk *disk);
const char *dead_cause(const struct disk *disk);
/* Stops reading from a member that has hung or died. The labels do not change. */
void member_lose(struct array *array, struct member *member);
