/*
 * Each request in hand takes a fiber and a small buffer, and neither comes from the pool. So all
 * connections borrow from one stock of such buffers, whose size follows `memory`. Any thread.
 */
#pragma once

#include "runtime/util.h"

/* A write up to this size comes with its request. Copying it costs less than asking for room. */
#define SMALL_BYTES (16 * KIB)

/* A connection begins, or ends. */
void credit_join(void);
void credit_leave(void);
/* SMALL_BYTES, for a connection that has `borrowed` already. NULL if that is its share, or if the
 * stock is used up. */
void *credit_borrow(size_t payload_room, unsigned borrowed);
void credit_return(void *buffer);
