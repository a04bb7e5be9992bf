/*
 * What may be done to a member now. Each answer holds until the caller next waits.
 *
 * Online, one flag decides: a member is `serving` from the start of the volume, or from the start
 * of its rebuild, until it fails. Offline, jobs read whatever is open, since checksums decide which
 * blocks are used, and they write only to what they have locked for the purpose.
 *
 * That is about members. Whether a disk may become one, and so be overwritten, is for job/target.h.
 */
#pragma once

#include "membership/array.h"

static inline bool member_may_read(const struct array *array, const struct member *member)
{
    return array->view->online ? member->serving : member->readable;
}

/* Whether blocks may be written to `member->disk`. Offline, only a repair, a rebuild and a put-back
 * open a data member for writing. */
static inline bool member_may_write(const struct array *array, const struct member *member)
{
    if (array->view->suspended)
        return false;
    if (array->view->online)
        return member->serving;
    return member->disk->writable &&
           (is_data(array, member) ||
            (member->active && entry_of(array, member)->state != ENTRY_FAILED));
}

/* Whether a sync must give it new parity. One that is out gets its parity from its rebuild. */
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
