/*
 * Whether a metadata device still holds the labels that were last written to it. Labels are
 * rewritten every few seconds, so without this look a disk that had been emptied would soon pass
 * for whole again. Calls wait. Loop thread only.
 */
#pragma once

#include "membership/array.h"

enum label_loss {
    LOSS_NONE,
    LOSS_ONE_COPY,
    LOSS_EMPTIED,     /* zeros, or older labels of its own: it has lost writes */
    LOSS_OVERWRITTEN, /* something else is there, which may be somebody's data */
};

/* What the first page of a label is known by. Never 0. */
uint64_t label_page_sum(const uint8_t *page);
/* Of each active metadata device, by column. The caller holds `label_lock`, and no metadata
 * buffer. */
void labels_check(struct array *array, enum label_loss *losses);
/* Gives an emptied member, which has since been failed, its size and a label again. It then returns
 * like any stale member, and is rebuilt whole. */
void label_put_back(struct array *array, const struct member *member);
