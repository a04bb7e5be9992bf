/*
 * A shard's own AIO context. Waking a worker and then the reaper costs more than a small request,
 * so a shard submits and reaps by itself wherever that cannot block it: on a block device, with
 * RWF_NOWAIT, and on tmpfs. Files on a disk are left to the workers, since even with that flag a
 * write may wait for the filesystem's journal. So is whatever the kernel turns down, or does only
 * in part.
 */
#pragma once

#include "device/task.h"

struct direct;

/* On the shard's thread, as is the next. `pass_on` takes the tasks that are for the workers. */
struct direct *direct_new(struct loop *loop, void (*pass_on)(void *arg, struct tasks *tasks),
                          void *arg);
/* It starts when the turn ends. */
void direct_submit(struct direct *direct, struct task *task);

/* These two only once the shard has stopped. Both take NULL. */
bool direct_is_idle(const struct direct *direct);
void direct_free(struct direct *direct);
