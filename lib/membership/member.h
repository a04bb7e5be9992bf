/* Questions about members, and what is known of their disks. Loop thread only. */
#pragma once

#include "membership/array.h"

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
bool member_is_noted_target(const struct array *array, const struct member *member);

/* Whether it is another file than the one in its stamp, and at another path. Copying can misread a
 * block and gives a new mtime, so the mtime of such a file does not explain a difference. */
bool member_is_copy(const struct array *array, const struct member *member);

/* Whether any of a few scattered pages can be read: tells bad sectors from a dead disk. Waits. */
bool disk_answers(struct array *array, struct disk *disk);
const char *dead_cause(const struct disk *disk);
/* Why a member that is failed with that -errno is out. */
const char *failure_cause(int error);

/* Lets two members that are out of service trade their paths, and all that is known of the
 * disks. */
void members_swap(struct array *array, const struct member *a, const struct member *b);
/* For the job at hand, so many bytes of a bare data member count. */
void member_set_extent(struct array *array, const struct member *member, uint64_t extent);
/* Takes its `stamp` anew, from the last stat of its disk. */
void member_restamp(struct array *array, const struct member *member);
/* `lacking_at` is where the filesystem of one of its files should be mounted and is not; or
 * NULL. */
void member_note_filesystem(struct array *array, const struct member *member, const char *whose,
                            const char *lacking_at);
/* As disk_extend(), but it leaves a thin volume's file sparse, apart from its second label. */
int metadev_extend(const struct array *array, struct disk *metadev, uint64_t size);
/* Extends a metadata device that is a file, or with no `size`, notes that it has grown. Its labels
 * must be written before the new room is. Waits; 0 or -errno. */
int member_grow_metadev(struct array *array, const struct member *member, uint64_t size);

struct metadev_growth {
    struct array *array;
    bool all_or_none;           /* if one fails, the others give their room back */
    uint64_t sizes[MAX_PARITY]; /* 0 leaves that one alone */
    int errors[MAX_PARITY];
};

/* Extends the parity members' metadata devices likewise, side by side. Waits. */
void parity_grow_metadevs(struct metadev_growth *growth);

/* Some block has shown that a member which seemed `rewritten` is itself. */
void member_note_recognised(struct array *array, const struct member *member);
