#include "stripe/locks.h"

#include "stripe/stripe.h"

static struct lock_bucket *bucket_of(const struct array *array, uint64_t group)
{
    unsigned shard = row_shard(array, group * array->stripes->group_rows);

    assert(loop_owns(array->loop, shard));
    return &array->stripes->locks[shard - 1][group % LOCK_BUCKETS];
}

static struct group_lock *look_up(const struct array *array, uint64_t group)
{
    struct group_lock *lock;

    LIST_FOREACH (lock, bucket_of(array, group), link)
        if (lock->group == group)
            break;
    return lock;
}

struct group_lock *group_find(struct array *array, uint64_t group)
{
    struct group_lock *lock = look_up(array, group);

    if (!lock) {
        lock = loop_take(array->loop, sizeof *lock);
        lock->group = group;
        STAILQ_INIT(&lock->fragments);
        LIST_INSERT_HEAD(bucket_of(array, group), lock, link);
    }
    lock->users++;
    return lock;
}

void group_lock(struct array *array, struct group_lock *lock, bool exclusive)
{
    for (uint64_t ticket = lock->next_ticket++;
         lock->serving != ticket || lock->written || (exclusive && lock->readers);)
        loop_wait(array->loop, &lock->waiters, NEVER);
    lock->serving++;
    lock->written = exclusive;
    lock->readers += !exclusive;
    if (!exclusive)
        loop_wake(&lock->waiters);
}

void group_unlock(struct array *array, struct group_lock *lock)
{
    lock->readers -= !lock->written;
    lock->written = false;
    loop_wake(&lock->waiters);
    if (--lock->users)
        return;
    LIST_REMOVE(lock, link);
    loop_give(array->loop, lock, sizeof *lock);
}

bool group_has_writer(const struct array *array, uint64_t group)
{
    const struct group_lock *lock = look_up(array, group);

    return lock && (lock->written || !STAILQ_EMPTY(&lock->fragments));
}

bool groups_in_use(const struct array *array, uint64_t first, uint64_t last)
{
    const struct group_lock *lock;

    for (unsigned n = 0; n < array->records->cache_count; n++)
        for (unsigned bucket = 0; bucket < LOCK_BUCKETS; bucket++)
            LIST_FOREACH (lock, &array->stripes->locks[n][bucket], link)
                if (lock->group >= first && lock->group <= last)
                    return true;
    return false;
}
