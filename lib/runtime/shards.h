/*
 * Shards: more threads for a loop, without locks on its data.
 *
 * Each thread runs its fibers in *turns*. Shards take their turns side by side, and each touches
 * only what is its own: its rows' locks and records, its buffers and its disk queues. They may read
 * everything else, because the main thread's fibers are *exclusive*: while one runs, no shard is in
 * a turn. So an exclusive fiber may touch anything, a shard's own data included, and on any thread
 * what a fiber has read holds until it next waits.
 *
 * A shard does only the usual case. A fiber that meets anything else, such as an error, calls
 * loop_exclusive(), and goes on in the main thread, where the ordinary code deals with it.
 *
 * With a simulated clock there are no threads. The loop then gives out the turns itself, in an
 * order that comes from the seed.
 */
#pragma once

#include "runtime/loop.h"

/* Shards are numbered from 1, and 0 stands for the main thread. */
#define MAX_SHARDS 16
/* What two shards write to lies at least this far apart. */
#define CACHE_LINE_BYTES 64

/* Once, before it runs; with a simulated clock, whenever it has none. Returns 0 or an errno. */
int loop_start_shards(struct loop *loop, unsigned count);
/* No fiber may be left on them. */
void loop_stop_shards(struct loop *loop);
unsigned loop_shards(const struct loop *loop);
/* The one that the caller is on. */
unsigned loop_shard(struct loop *loop);

/* Work for a shard. `suits` is asked before each of its fibers' turns, if anything may have
 * changed. Once it says no, the fiber goes on in the main thread. The fibers that it spawns do
 * likewise. */
struct errand {
    void (*run)(void *arg);
    void *arg;
    bool (*suits)(const void *subject);
    const void *subject;
};

/* From the main thread. Waits until `run` has returned. */
void loop_run_on_shard(struct loop *loop, unsigned shard, const struct errand *errand);

/* Lets shards run beside this fiber of the main thread, and beside those that it spawns. It must
 * then neither touch what is theirs nor change what they read. */
void loop_share(struct loop *loop);
/* Makes the fiber exclusive. On a shard that waits; on the main thread no other fiber runs first.
 */
void loop_exclusive(struct loop *loop);
/* Has `run` called exclusively, and waits until it has returned. A caller on a shard stays there,
 * so what it does next does not stop the others. */
void loop_run_exclusively(struct loop *loop, void (*run)(void *arg), void *arg);
/* Whether the caller may change what all shards read; and what belongs to that shard. */
bool loop_is_exclusive(struct loop *loop);
bool loop_owns(struct loop *loop, unsigned shard);

/* On a shard: runs it at the start of every turn from now on. Returns an eventfd that starts one.
 */
int loop_watch(struct loop *loop, struct completion *completion);
