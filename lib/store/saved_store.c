#include "store/saved_store.h"

#include "runtime/aside.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>

/* All that the thread touches, since after a timeout it outlives its caller. */
struct call {
    void (*run)(struct call *call);
    char folder[PATH_MAX];
    uint64_t limit, position, bytes;
    struct saved_set set;
    struct saved_chunk chunk;
    struct saved_list list;
    int result;
    struct error error;
    atomic_bool running;
};

struct store {
    struct saver saver;
    const struct io *io;
    const uint64_t *limit;
    struct lock lock; /* for `call` */
    struct call *call;
};

static struct store *store_of(struct saver *saver)
{
    return CONTAINER_OF(saver, struct store, saver);
}

static void run_call(void *arg)
{
    struct call *call = arg;

    call->run(call);
    atomic_store(&call->running, false);
}

static int fail_as_hung(const struct store *store, struct error *error)
{
    return error_fail(error, "%s does not answer within io_timeout; check its disk",
                      store->saver.folder);
}

/* NULL while an earlier call is hung. Otherwise the caller gives the lock back. */
static struct call *take_call(struct store *store, struct error *error)
{
    lock_take(store->io->loop, &store->lock);
    if (!atomic_load(&store->call->running))
        return store->call;
    lock_give(&store->lock);
    fail_as_hung(store, error);
    return NULL;
}

static int make_call(struct store *store, void (*run)(struct call *call), struct error *error)
{
    struct call *call = store->call;

    free(call->list.sets);
    call->list = (struct saved_list){0};
    call->run = run;
    atomic_store(&call->running, true);

    int result = run_aside(store->io->loop, run_call, call, store->io->timeout);

    if (result == -ETIMEDOUT)
        return fail_as_hung(store, error);
    atomic_store(&call->running, false);
    if (result)
        return error_fail(error, "no thread can be made to use %s: %s", call->folder,
                          strerror(-result));
    if (call->result)
        *error = call->error;
    return call->result;
}

static void run_append(struct call *call)
{
    call->result =
        saved_file_append(call->folder, call->limit, &call->set, &call->chunk, &call->error);
}

static int append(struct saver *saver, const struct saved_set *set,
                  const struct saved_extent *extents, unsigned count, struct error *error)
{
    struct store *store = store_of(saver);
    struct call *call = take_call(store, error);
    unsigned i = 0;
    int result;

    if (!call)
        return -1;
    call->set = *set;
    call->limit = *store->limit;
    do {
        call->chunk.length = 0;
        while (i < count && saved_chunk_add(&call->chunk, &extents[i]))
            i++;
        result = make_call(store, run_append, error);
    } while (!result && i < count);
    lock_give(&store->lock);
    return result;
}

static void run_check_room(struct call *call)
{
    call->result = saved_file_check_room(call->folder, call->limit, call->bytes, &call->error);
}

static int check_room(struct saver *saver, uint64_t bytes, struct error *error)
{
    struct store *store = store_of(saver);
    struct call *call = take_call(store, error);

    if (!call)
        return -1;
    call->limit = *store->limit;
    call->bytes = bytes;

    int result = make_call(store, run_check_room, error);

    lock_give(&store->lock);
    return result;
}

static void run_remove(struct call *call)
{
    saved_file_remove(call->folder, &call->set);
    call->result = 0;
}

static void discard(struct saver *saver, const struct saved_set *set)
{
    struct store *store = store_of(saver);
    struct error ignored;
    struct call *call = take_call(store, &ignored);

    if (!call)
        return;
    call->set = *set;
    make_call(store, run_remove, &ignored);
    lock_give(&store->lock);
}

static void run_read(struct call *call)
{
    call->result =
        saved_file_read(call->folder, &call->set, &call->position, &call->chunk, &call->error);
}

int saved_store_read(struct saver *saver, struct saved_set *set, uint64_t *position,
                     struct saved_chunk *chunk, struct error *error)
{
    struct store *store = store_of(saver);
    struct call *call = take_call(store, error);

    if (!call)
        return -1;
    call->set = *set;
    call->position = *position;

    int result = make_call(store, run_read, error);

    if (!result) {
        *set = call->set;
        *position = call->position;
        chunk->length = call->chunk.length;
        memcpy(chunk->bytes, call->chunk.bytes, chunk->length);
    }
    lock_give(&store->lock);
    return result;
}

static void run_list(struct call *call)
{
    call->result = saved_file_list(call->folder, &call->list, &call->error);
}

int saved_store_list(struct saver *saver, struct saved_list *list, struct error *error)
{
    struct store *store = store_of(saver);
    struct call *call = take_call(store, error);

    if (!call)
        return -1;

    int result = make_call(store, run_list, error);

    if (!result) {
        *list = call->list;
        call->list = (struct saved_list){0};
    }
    lock_give(&store->lock);
    return result;
}

struct saver *saved_store_new(const struct io *io, const char *folder, const uint64_t *limit)
{
    struct store *store = NEW(struct store, 1);

    *store = (struct store){.io = io, .limit = limit, .call = NEW(struct call, 1)};
    snprintf(store->call->folder, sizeof store->call->folder, "%s", folder);
    store->saver =
        (struct saver){append, discard, check_room, store->call->folder, saved_store_list};
    return &store->saver;
}

void saved_store_free(struct saver *saver)
{
    struct store *store = store_of(saver);

    if (!atomic_load(&store->call->running)) {
        free(store->call->list.sets);
        free(store->call);
    }
    free(store);
}
