/* What the user and the hardware do to the members. Rows and bytes are chosen at random. */
#pragma once

#include "tests/rig/model.h"

/* Each does nothing if it would take the array outside all that is promised. */
void mishap_edit(struct model *model, unsigned column);
/* The user writes anew whatever is damaged or lost. */
void mishap_rewrite_damage(struct model *model, unsigned column);
void mishap_resize(struct model *model, unsigned column);
void mishap_rot(struct model *model, unsigned column);
void mishap_rot_metadata(struct model *model, unsigned column);
void mishap_bad_sector(struct model *model, unsigned column);
void mishap_lose(struct model *model, unsigned column);
/* Zeroes, scrambles or empties a data member where it lies, or swaps a blank for it. */
void mishap_wreck(struct model *model, unsigned column);
/* Writes to the replacement of a data member whose rebuild was cut short. */
void mishap_scribble(struct model *model, unsigned column);
void mishap_take_copy(struct model *model, unsigned column);
void mishap_put_back_copy(struct model *model, unsigned column);
/* Makes a member vanish, hang or fail, until mishap_end(). */
void mishap_afflict(struct model *model, unsigned column, enum mishap mishap);
/* Every member vanishes at once. */
void mishap_enclosure(struct model *model);
void mishap_end(struct model *model, unsigned column);
/* Puts a blank file or device at a member's path, of a size that fits. */
void mishap_insert_blank(struct model *model, unsigned column);
