/*
 * Edits that the comparison of the ends did not settle, and that a running volume meets. Such a
 * block is not mended: the volume takes no more requests, and upkeep_look() stops it. As span.h.
 */
#pragma once

#include "volume/span.h"

/* Call it once the span's wrong blocks are restored in memory, and before any is written back.
 * -EIO if one of them holds an edit. */
int span_find_edit(struct span *span);
