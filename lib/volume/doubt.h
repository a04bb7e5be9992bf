/*
 * Wrong blocks that a running volume meets, and that may hold an edit. Such a block is undecided:
 * clients get its checksummed bytes from parity, and its member keeps what it holds until the
 * operator keeps or undoes that. docs/volumes-safety.md has the rule. As span.h.
 */
#pragma once

#include "volume/span.h"

/* Sets the cells' `undecided`. Call it once the span's wrong blocks are restored in memory, and
 * before any is written back. */
int span_find_edits(struct span *span);
/* Makes the undecided cells of the `named` members good, with what those members hold, and sets
 * `renew` for their rows, which then need new parity. */
int span_take_edits(struct span *span, const bool *named, bool *renew);
/* A job has compared all of a member, after the kernel's count was `before`. `unmended` of its
 * blocks are still wrong, `undecided` of them perhaps by an edit. Does not wait. */
void doubt_note_compared(struct volume *volume, unsigned column, struct write_count before,
                         uint64_t unmended, uint64_t undecided);
