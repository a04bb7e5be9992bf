#include "tests/rig/disks.h"

#include "runtime/util.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <xxhash.h>

struct binding {
    char *path;
    struct medium *medium;
    struct binding *next;
};

struct handle {
    char *path;
    struct medium *medium; /* while it is open */
    unsigned connection;
    bool writable;
    unsigned in_flight;
};

struct operation {
    struct occurrence occurrence;
    struct disks *disks;
    struct handle *handle;
    struct request *request;
    uint64_t changes;         /* a flush covers only what had completed when it was submitted */
    uint64_t checksum;        /* of a write's buffer */
    struct medium *parked_on; /* which is hung */
    bool cancelled;
    TAILQ_ENTRY(operation) link;
};

static struct binding *binding_of(const struct disks *disks, const char *path)
{
    struct binding *binding = disks->bindings;

    while (binding && strcmp(binding->path, path) != 0)
        binding = binding->next;
    return binding;
}

struct medium *disks_find(const struct disks *disks, const char *path)
{
    const struct binding *binding = binding_of(disks, path);

    return binding ? binding->medium : NULL;
}

void disks_bind(struct disks *disks, const char *path, struct medium *medium)
{
    struct binding *binding = binding_of(disks, path);

    if (!binding) {
        binding = NEW(struct binding, 1);
        *binding = (struct binding){.path = must(strdup(path)), .next = disks->bindings};
        disks->bindings = binding;
    }
    binding->medium = medium;
}

struct medium *disks_add(struct disks *disks, const char *path, bool is_file, uint64_t size)
{
    struct medium *medium = medium_new(disks->sim, is_file, size, ++disks->inodes);

    medium->next = disks->media;
    disks->media = medium;
    if (path)
        disks_bind(disks, path, medium);
    return medium;
}

struct medium *disks_unplug(struct disks *disks, const char *path)
{
    struct medium *medium = disks_find(disks, path);

    if (medium) {
        disks_bind(disks, path, NULL);
        medium->connection++;
        medium->locked_by = NULL;
        disks->writes_at_risk += medium_cut(medium);
    }
    return medium;
}

static bool connected(const struct handle *handle)
{
    return handle->medium && handle->connection == handle->medium->connection;
}

static void close_handle(struct handle *handle)
{
    if (handle->medium && handle->medium->locked_by == handle)
        handle->medium->locked_by = NULL;
    handle->medium = NULL;
}

static int open_handle(struct disks *disks, struct handle *handle, struct request *request)
{
    struct medium *medium = disks_find(disks, handle->path);

    close_handle(handle);
    if (request->mode == OPEN_CREATE) {
        if (medium)
            return -EEXIST;
        if (starts_with(handle->path, "/dev/") || path_is_remote(handle->path))
            return -ENODEV;
        medium = disks_add(disks, handle->path, true, 0);
    }
    if (!medium)
        return -ENOENT;
    handle->writable = request->mode != OPEN_READ;

    bool locks = handle->writable && !path_is_remote(handle->path);

    if (locks && medium->locked_by)
        return -EBUSY;
    if (locks)
        medium->locked_by = handle;
    handle->medium = medium;
    handle->connection = medium->connection;
    request->info = medium->info;
    return 0;
}

static int read_medium(const struct medium *medium, const struct request *request)
{
    if (medium->broken || !medium_readable(medium, request->offset, request->length))
        return -EIO;
    medium_read(medium, request->buffer, request->offset, request->length);
    return 0;
}

/* A sector that cannot be read is one that is allocated. */
static int find_holes(const struct medium *medium, const struct request *request)
{
    uint64_t size = request->holes->block_size;

    require(medium->info.can.resize, "a block device was asked for its holes");
    for (uint64_t block = 0; block < request->length / size; block++) {
        uint64_t offset = request->offset + block * size;
        bool hole = medium_readable(medium, offset, size);

        for (uint64_t page = offset; page < offset + size; page += PAGE_BYTES)
            hole &= !medium_written(medium, page);
        if (hole)
            setbit(request->holes->bits, block);
    }
    return medium->broken ? -EIO : 0;
}

static int write_medium(struct medium *medium, const struct request *request)
{
    uint64_t end = request->offset + request->length;
    const struct span *errors = &medium->write_errors;
    int result = 0;

    if (end > MAX(medium->capacity, medium->current.size)) {
        end = MAX(medium->capacity, medium->current.size);
        result = -ENOSPC;
    }
    if (errors->length && request->offset < errors->offset + errors->length &&
        errors->offset < end) {
        end = errors->offset;
        result = -EIO;
    }
    if (end > request->offset && !medium->drops_writes)
        medium_write(medium, request->buffer, request->offset, end - request->offset);
    return result;
}

static int resize_medium(struct medium *medium, uint64_t size)
{
    if (size > MAX(medium->capacity, medium->current.size))
        return -ENOSPC;
    if (medium->info.can.resize)
        medium_resize(medium, size);
    return 0;
}

static int change_medium(struct disks *disks, struct handle *handle, const struct request *request)
{
    struct medium *medium = handle->medium;

    require(handle->writable, "%s was opened for reading, and is being changed", handle->path);
    if (medium->broken)
        return -EIO;
    if (request->kind == REQUEST_WRITE)
        return write_medium(medium, request);
    if (request->kind == REQUEST_RESERVE)
        return resize_medium(medium, MAX(medium->current.size, request->offset + request->length));
    if (!medium->info.can.resize)
        return -EINVAL;
    if (request->kind == REQUEST_TRUNCATE)
        return resize_medium(medium, request->offset);
    if (disks_find(disks, handle->path) != medium)
        return -ESTALE;
    disks_bind(disks, handle->path, NULL);
    return 0;
}

static bool transfers(const struct request *request)
{
    return request->kind == REQUEST_READ || request->kind == REQUEST_WRITE ||
           request->kind == REQUEST_FLUSH;
}

static int use_open_medium(const struct operation *operation)
{
    struct request *request = operation->request;
    struct medium *medium = operation->handle->medium;

    if (!connected(operation->handle))
        return medium ? -EIO : -EBADF;
    if (medium->flaky && transfers(request) && sim_one_in(medium->sim, medium->flaky))
        return -EIO;
    switch (request->kind) {
    case REQUEST_STAT:
        request->info = medium->info;
        return 0;
    case REQUEST_PROBE:
        *request->probe = medium->probe;
        return 0;
    case REQUEST_PROTECT:
    case REQUEST_UNPROTECT:
        return 0; /* the schedules' edits stand for those that the flag does not reach */
    case REQUEST_READ:
        return read_medium(medium, request);
    case REQUEST_HOLES:
        return find_holes(medium, request);
    case REQUEST_FLUSH:
        if (medium->broken)
            return -EIO;
        medium_flush(medium, operation->changes);
        return 0;
    default:
        return change_medium(operation->disks, operation->handle, request);
    }
}

/* The medium that it will meet, if any. */
static struct medium *target_of(const struct operation *operation)
{
    enum request_kind kind = operation->request->kind;

    if (operation->cancelled || operation->disks->stopped)
        return NULL;
    if (kind == REQUEST_LOOK || kind == REQUEST_OPEN)
        return disks_find(operation->disks, operation->handle->path);
    return connected(operation->handle) ? operation->handle->medium : NULL;
}

static int perform(const struct operation *operation)
{
    struct request *request = operation->request;
    const struct medium *medium = target_of(operation);

    if (operation->cancelled)
        return -ECANCELED;
    if (request->kind == REQUEST_CLOSE) {
        close_handle(operation->handle);
        return 0;
    }
    if (operation->disks->stopped)
        return -EIO;
    if (operation->disks->reaches &&
        !operation->disks->reaches(operation->disks->arg, operation->handle->path, request)) {
        operation->handle->connection = UINT_MAX;
        return -ENOTCONN;
    }
    if (request->kind == REQUEST_OPEN)
        return open_handle(operation->disks, operation->handle, request);
    if (request->kind != REQUEST_LOOK)
        return use_open_medium(operation);
    if (medium)
        request->info = medium->info;
    return medium ? 0 : -ENOENT;
}

static uint64_t checksum_of(const struct request *request)
{
    return request->kind == REQUEST_WRITE ? XXH3_64bits(request->buffer, request->length) : 0;
}

static void trace_request(const struct operation *operation, const char *remark)
{
    static const char *const names[REQUEST_HOLES + 1] = {
        "look",    "open",     "stat",   "probe", "read",    "write",     "flush",
        "reserve", "truncate", "remove", "close", "protect", "unprotect", "holes"};
    const struct request *request = operation->request;

    if (!operation->disks->stopped)
        trace(TRACE_REQUESTS, "        %s %s %" PRIu64 "+%" PRIu64 " %s", names[request->kind],
              operation->handle->path, request->offset, request->length, remark);
}

static void finish(struct completion *completion)
{
    struct operation *operation = CONTAINER_OF(completion, struct operation, occurrence.completion);
    struct request *request = operation->request;
    struct disks *disks = operation->disks;

    if (disks->observe && !disks->stopped)
        disks->observe(disks->arg, target_of(operation), request);

    struct medium *medium = target_of(operation);

    if (medium && medium->hung) {
        trace_request(operation, "hangs");
        operation->parked_on = medium;
        return;
    }
    require(!medium || checksum_of(request) == operation->checksum,
            "the buffer of a write to %s changed while it was in flight", operation->handle->path);
    request->result = perform(operation);
    if (request->kind == REQUEST_READ && request->result && request->length)
        memset(request->buffer, 0xbd, request->length);
    trace_request(operation, request->result ? strerror(-request->result) : "");
    operation->handle->in_flight--;
    TAILQ_REMOVE(&disks->operations, operation, link);
    free(operation);
    if (request->done.shard)
        loop_post(disks->sim->loop, &request->done);
    else
        request->done.run(&request->done);
}

static void submit(struct driver *driver, struct handle *handle, struct request *request)
{
    struct disks *disks = CONTAINER_OF(driver, struct disks, driver);
    struct operation *operation = NEW(struct operation, 1);

    *operation = (struct operation){.occurrence.completion.run = finish,
                                    .disks = disks,
                                    .handle = handle,
                                    .request = request,
                                    .changes = handle->medium ? handle->medium->changes : 0,
                                    .checksum = checksum_of(request)};
    handle->in_flight++;
    TAILQ_INSERT_TAIL(&disks->operations, operation, link);
    sim_schedule(disks->sim, &operation->occurrence);
}

static void unpark(struct operation *operation)
{
    operation->parked_on = NULL;
    sim_schedule(operation->disks->sim, &operation->occurrence);
}

/* The oldest has started for certain. Any of the others may not have. */
static void cancel(struct driver *driver, struct handle *handle)
{
    struct disks *disks = CONTAINER_OF(driver, struct disks, driver);
    struct operation *operation;
    unsigned seen = 0;

    TAILQ_FOREACH (operation, &disks->operations, link) {
        if (operation->handle == handle && seen++ && sim_one_in(disks->sim, 2)) {
            operation->cancelled = true;
            if (operation->parked_on)
                unpark(operation);
        }
    }
}

void disks_wake(struct disks *disks, struct medium *medium)
{
    struct operation *operation;

    medium->hung = false;
    TAILQ_FOREACH (operation, &disks->operations, link)
        if (operation->parked_on == medium)
            unpark(operation);
}

void disks_kill(struct disks *disks)
{
    struct operation *operation;

    TAILQ_FOREACH (operation, &disks->operations, link) {
        struct medium *medium = target_of(operation);

        if (!medium || operation->request->kind != REQUEST_WRITE || sim_one_in(disks->sim, 3))
            continue;
        trace_request(operation, "was in flight");
        perform(operation);
    }
    disks->stopped = true;
}

void disks_cut_power(struct disks *disks)
{
    disks_kill(disks);
    for (struct medium *medium = disks->media; medium; medium = medium->next)
        disks->writes_at_risk += medium_cut(medium);
}

void disks_restart(struct disks *disks)
{
    for (struct medium *medium = disks->media; medium; medium = medium->next)
        disks_wake(disks, medium);
    do
        sim_drain(disks->sim);
    while (!TAILQ_EMPTY(&disks->operations));
    require(!disks->handles, "%u disks have not been freed", disks->handles);
    disks->stopped = false;
}

static struct handle *handle_new(struct driver *driver, const char *path)
{
    struct handle *handle = NEW(struct handle, 1);

    CONTAINER_OF(driver, struct disks, driver)->handles++;
    handle->path = must(strdup(path));
    return handle;
}

static void handle_free(struct driver *driver, struct handle *handle)
{
    require(!handle->in_flight, "%s is freed with a request in flight", handle->path);
    CONTAINER_OF(driver, struct disks, driver)->handles--;
    close_handle(handle);
    free(handle->path);
    free(handle);
}

struct disks *disks_new(struct sim *sim)
{
    struct disks *disks = NEW(struct disks, 1);

    disks->driver =
        (struct driver){NULL, handle_new, submit, cancel, handle_free, NULL, NULL, submit};
    disks->sim = sim;
    TAILQ_INIT(&disks->operations);
    return disks;
}

void disks_free(struct disks *disks)
{
    require(!disks->handles, "%u disks have not been freed", disks->handles);
    for (struct medium *medium = disks->media, *next; medium; medium = next) {
        next = medium->next;
        medium_free(medium);
    }
    for (struct binding *binding = disks->bindings, *next; binding; binding = next) {
        next = binding->next;
        free(binding->path);
        free(binding);
    }
    free(disks);
}
