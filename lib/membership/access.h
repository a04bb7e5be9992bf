/*
 * What may be done to a member now. Each answer holds until the caller next waits.
 *
 * Online, one flag decides: a member is `serving` from the start of the volume, or from the start
 * of its rebuild, until it fails. Offline, jobs read whatever is open, since checksums decide which
 * blocks are used, and they write only to what they have locked for the purpose.
 *
 * That is about a member's state. Whether the bytes at some place may be overwritten is for
 * lib/policy, and whether a disk may become a member is for job/target.h.
 */
#pragma once

#include "membership/array.h"

static inline bool member_may_read(const struct array *array, const struct member *member)
{
    return array->view->online ? member->serving : member->readable;
}

/* Whether its state lets blocks be written to `member->disk`. Offline, a bare data member is open
 * for writing only while a repair, a rebuild or a put-back has decided to write to it. */
static inline bool member_may_write(const struct array *array, const struct member *member)
{
    if (array->view->suspended)
        return false;
    if (array->view->online)
        return member->serving;
    return member->disk->writable &&
           (is_bare_data(array, member) ||
            (member->active && entry_of(array, member)->state != ENTRY_FAILED));
}

/* Whether a sync must give it new parity. One that is out gets its parity from its rebuild. With
 * this and with `active`, the caller must also test `view->suspended`. */
static inline bool member_takes_parity(const struct array *array, const struct member *member)
{
    return member->active && entry_of(array, member)->state == ENTRY_OK;
}

/* Labels, records and the log are written to the metadata device of each member that is `active`.
 * They may be read from it only once its rebuild has ended. */
static inline bool holds_records(const struct array *array, const struct member *member)
{
    return member->active && entry_of(array, member)->flags & ENTRY_HOLDS_RECORDS;
}
