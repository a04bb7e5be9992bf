/*
 * The pool lends every buffer that a member or a device may touch, out of a few fixed arenas. It
 * counts holds page by page, so an operation that timed out keeps only its own pages while the rest
 * of the slot goes back. Loop thread only.
 */
#pragma once

#include "runtime/shards.h"

#include <stddef.h>

struct pool;
struct arena;

struct pool *pool_new(struct loop *loop);
void pool_free(struct pool *pool);

/* Adds page-aligned memory, which the caller keeps alive as long as the pool. */
struct arena *pool_add_arena(struct pool *pool, void *memory, size_t bytes);
/* Gives a shard an arena of its own, to use instead of that one. */
void arena_add_part(struct arena *arena, unsigned shard, void *memory, size_t bytes);
/* For shard 0, the arena itself. */
struct arena *arena_part(struct arena *arena, unsigned shard);
/* The shard whose part a loan is from, or 0. */
unsigned arena_lender(const struct arena *arena, const void *buffer);
size_t arena_bytes(const struct arena *arena);
/* Whether anyone is waiting for a loan. */
bool arena_is_awaited(const struct arena *arena);

/* Lends page-aligned, dirty memory, at the lowest address that fits, so that a light load touches
 * little of the arena. Waits, first come first served, while other loans are out. NULL if it would
 * not fit even with none out. Never ask an arena for a second loan while holding one from it. */
void *arena_take(struct arena *arena, size_t bytes);
/* The same, but never NULL: if hung requests have left no room, the pool adds as much again. */
void *arena_take_surely(struct arena *arena, size_t bytes);
void arena_give(struct arena *arena, void *buffer, size_t bytes);

/* Keeps part of a loan from being lent again, after arena_give(), until pool_release(). */
void pool_hold(struct pool *pool, const void *buffer, size_t bytes);
void pool_release(struct pool *pool, const void *buffer, size_t bytes);
