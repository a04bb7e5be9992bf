/*
 * Row locks, by group of rows, first come first served. Several are taken in ascending order. A
 * lock belongs to the shard of its rows.
 */
#pragma once

#include "membership/array.h"

struct fragment;

/* Exists while anyone holds it or waits for it. */
struct group_lock {
    uint64_t group;
    unsigned users, readers;
    bool written;
    uint64_t next_ticket, serving;
    struct waiters waiters;
    struct lock marking;               /* held by the reader that is changing the rows' records */
    STAILQ_HEAD(, fragment) fragments; /* writes that the next writer may take along */
    bool expects_more; /* the last of those is likely to be followed by the rest of its rows */
    struct waiters gathering;
    LIST_ENTRY(group_lock) link;
};

/* The first step of taking it. Does not wait. */
struct group_lock *group_find(struct array *array, uint64_t group);
void group_lock(struct array *array, struct group_lock *lock, bool exclusive);
/* Whether it is held for writing, or a client's write waits for it. */
bool group_has_writer(const struct array *array, uint64_t group);
/* Whether any group from `first` to `last` is held or awaited. */
bool groups_in_use(const struct array *array, uint64_t first, uint64_t last);
/* Undoes both steps. */
void group_unlock(struct array *array, struct group_lock *lock);
