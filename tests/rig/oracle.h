/* What is true of the members, and so what the array is bound to restore. */
#pragma once

#include "tests/rig/model.h"

/* What the member holds there. Good until the next call. */
const uint8_t *oracle_held(const struct model *model, unsigned column, unsigned row);
bool oracle_readable(const struct model *model, unsigned column, unsigned row);
/* Whether what a present data member holds there is unreadable, or not what the user wrote. */
bool oracle_damaged(const struct model *model, unsigned column, unsigned row);
/* Whether parity surely holds what the user last wrote there. */
bool oracle_synced(const struct model *model, unsigned column, unsigned row);
bool oracle_has_version(const struct model *model, const struct model_block *block,
                        const uint8_t *bytes, size_t length);
/* Whether the row has at most m bad blocks that have no copy, in every state that it may be in. */
bool oracle_within_promise(const struct model *model, unsigned row);
/* Whether the block would be lost data in a row that is not. */
bool oracle_may_be_listed(const struct model *model, unsigned column, unsigned row);

/* Whether a parity member surely has all the records, and the newest label. */
bool oracle_intact(const struct model *model, unsigned column);
/* NULL unless that copy is valid. The caller frees it. */
struct label *oracle_label(const struct medium *metadev, unsigned copy);
bool oracle_labels_valid(const struct model *model, unsigned column);
/* Whether the checksums would outlive this member. */
bool oracle_can_spare(const struct model *model, unsigned column);
unsigned oracle_absent(const struct model *model);

/* Takes account of the members as they are now. Called before a job, and after a mishap in one. */
void oracle_reckon(struct model *model);
/* Whether the sync in hand is bound to take in the member's edits. */
bool oracle_sync_takes(const struct model *model, unsigned column);
/* A sync may have taken in any part of what the user has written so far. */
void oracle_sync_may_take(struct model *model);
/* It has run to its end undisturbed, so parity holds the new state and no other. */
void oracle_sync_took_all(struct model *model);
