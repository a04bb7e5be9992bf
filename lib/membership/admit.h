/* What the disk at a member's path is to the array. These describe it in a draft: transitions.h. */
#pragma once

#include "membership/find.h"

/* Whether it holds a former member, which keeps its label after another disk has taken its
 * place. */
bool candidate_is_displaced(const struct array *array, const struct candidate *candidate);
/* By the labels of its metadata device. While a volume runs, none is admitted as current. Waits. */
void admit_candidate(struct array *array, struct member *member, const struct candidate *candidate);
/* A member without labels, from the `error` of opening it. It has yet to be identified. */
void admit_unlabelled(struct array *array, struct member *member, int error);
