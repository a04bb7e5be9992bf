/*
 * Members that answer, but far more slowly than the others, as a disk does that retries its reads.
 * Clients' reads go round such a member through parity. It still takes every write, and is still
 * read where parity cannot stand in for it, so it counts as no loss. Nothing of this is on disk.
 */
#pragma once

#include "membership/array.h"

/* Flags the members that have become slow. With `probe`, it tries those that were, and clears the
 * ones that are quick again. Online; waits. */
void members_judge_speed(struct array *array, bool probe);
void member_set_slow(struct array *array, const struct member *member, bool slow);

static inline bool member_is_slow(const struct array *array, const struct member *member)
{
    return member->slow && array->view->online && member->state == MEMBER_OK;
}
