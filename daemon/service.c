#include "daemon/service.h"

#include "daemon/check_paths.h"
#include "daemon/hook.h"
#include "daemon/report/advice_words.h"
#include "daemon/scheduler.h"
#include "daemon/state_folder.h"
#include "daemon/suggest.h"
#include "runtime/log.h"
#include "runtime/loop.h"
#include "store/saved_store.h"

#include <errno.h>
#include <strings.h>
#include <unistd.h>

/* How long a stop waits for requests that are stuck on something other than an array. */
#define DRAIN_PATIENCE (10 * SECOND)
#define HASTY_TIMEOUT (10 * SECOND)

static void on_array_event(void *arg, enum event event, const char *array, const char *member,
                           const struct error *message)
{
    static const char *const names[] = {
        [EVENT_MEMBER_FAILED] = "member-failed", [EVENT_MEMBER_SLOW] = "member-slow",
        [EVENT_DEGRADED] = "degraded",           [EVENT_DAMAGE] = "damage",
        [EVENT_DATA_LOST] = "data-lost",         [EVENT_UNPROTECTED] = "unprotected",
        [EVENT_SYNC_REFUSED] = "sync-refused",   [EVENT_JOB_FINISHED] = "job-finished",
        [EVENT_JOB_FAILED] = "job-failed",
    };
    const struct service *service = arg;

    /* A command that runs the job itself prints its error anyway. */
    bool is_in_reply =
        !service->is_daemon && (event == EVENT_SYNC_REFUSED || event == EVENT_JOB_FAILED);
    struct error spelled = *message;

    error_spell_out(&spelled);
    log_line(event == EVENT_JOB_FINISHED || event == EVENT_NOTICE || is_in_reply ? LOG_INFO
             : event == EVENT_DATA_LOST                                          ? LOG_ERR
                                                                                 : LOG_WARNING,
             "%s: %s", array, spelled.text);
    if (service->config.on_event && event != EVENT_NOTICE)
        hook_run(&(struct hook_call){service->config.on_event, names[event], array, member,
                                     spelled.text, HOOK_TIME_LIMIT});
}

static bool on_overlap_check(void *arg, const char *a, const char *b)
{
    struct service *service = arg;

    return paths_overlap(&service->hasty_env.io, a, b);
}

static void on_exports_changed(void *arg)
{
    const struct service *service = arg;

    if (service->nbd)
        nbd_server_announce(service->nbd);
}

static void on_device_dropped(void *arg, const char *engine, const char *cause)
{
    const struct service *service = arg;

    if (service->config.on_event)
        hook_run(&(struct hook_call){service->config.on_event, "device-dropped", NULL, engine,
                                     cause, HOOK_TIME_LIMIT});
}

static struct arena *add_arena(struct service *service, uint8_t *memory, size_t bytes)
{
    return pool_add_arena(service->env.io.pool, memory, bytes);
}

/* Clients' bytes go straight to pinned memory, if a device has it, which saves a copy. */
static void add_live_arenas(struct service *service, size_t bytes)
{
    const struct budget *budget = &service->config.budget;
    uint8_t *memory = compute_live_memory(service->env.compute);

    if (!memory)
        memory = service->live_memory = must(aligned_alloc(PAGE_BYTES, bytes));
    service->env.payloads = add_arena(service, memory, budget->payloads);
    service->env.scratch = add_arena(service, memory + budget->payloads, budget->scratch);
    for (unsigned shard = 1; shard <= loop_shards(service->loop); shard++) {
        uint8_t *own = service->shard_memory + (shard - 1) * SHARD_BYTES;

        arena_add_part(service->env.metadata, shard, own, SHARD_METADATA_BYTES);
        arena_add_part(service->env.scratch, shard, own + SHARD_METADATA_BYTES,
                       SHARD_BYTES - SHARD_METADATA_BYTES);
    }
}

static void start_shards(struct service *service, unsigned count)
{
    int failure = loop_start_shards(service->loop, count);

    if (failure)
        log_line(LOG_WARNING, "cannot start threads for shards: %s; volumes go on without them",
                 strerror(failure));
    else
        service->shard_memory = must(aligned_alloc(PAGE_BYTES, count * SHARD_BYTES));
}

void service_share_caches(struct service *service, const struct config *config)
{
    service->env.cache_bytes = config->budget.caches / MAX(config->served_count, 1);
}

static struct saver *open_saver(struct service *service)
{
    char folder[PATH_MAX];

    state_folder_for(&service->config, "saved", folder);
    return saved_store_new(&service->env.io, folder, &service->config.saved_limit);
}

static bool free_drivers(struct io *io)
{
    for (unsigned i = 0; i < MAX_DRIVERS && io->drivers[i]; i++)
        if (!io->drivers[i]->free(io->drivers[i]))
            return false;
    return true;
}

struct service *service_new(struct config *config, bool is_daemon, struct error *error)
{
    struct loop *loop = loop_new(NULL);
    struct driver *driver = aio_driver_new(loop);

    if (!driver) {
        error_fail(error, "the kernel gives no AIO context: %s; see fs.aio-max-nr",
                   strerror(errno));
        loop_free(loop);
        config_free(config);
        return NULL;
    }

    struct service *service = NEW(struct service, 1);
    struct pool *pool = pool_new(loop);

    service->config = *config;
    service->loop = loop;
    service->started = loop_now(loop);
    service->is_daemon = is_daemon;
    service->env = (struct array_env){
        .io = {.loop = loop,
               .drivers = {null_driver_new(loop), remote_driver_new(loop), driver},
               .pool = pool,
               .timeout = config->compute.timeout},
        .stripe_bytes = MIN(config->budget.scratch / 8, 16 * MIB),
        .eager_shards = config->eager_shards,
        .event = on_array_event,
        .exports_changed = on_exports_changed,
        .paths_overlap = on_overlap_check,
        .arg = service,
    };
    service->metadata_memory = must(aligned_alloc(PAGE_BYTES, config->budget.metadata));
    service->env.metadata = add_arena(service, service->metadata_memory, config->budget.metadata);
    if (is_daemon && config->budget.shards)
        start_shards(service, config->budget.shards);
    if (is_daemon && config->eager_shards && config->served_count &&
        config->budget.shards < config->shards)
        log_line(
            LOG_NOTICE,
            "%u of the %u shards run; each needs 48M of memory, and only a striped array has any",
            config->budget.shards, config->shards);
    service->env.saver = open_saver(service);
    state_folder_for(config, "seen", service->seen_folder);
    service->env.seen_folder = service->seen_folder;
    service_share_caches(service, config);
    service->hasty_env = service->env;
    service->hasty_env.io.timeout = MIN(config->compute.timeout, HASTY_TIMEOUT);
    for (unsigned i = 0; i < config->array_count; i++)
        service_add_array(service, &config->arrays[i].spec);
    if (is_daemon)
        scheduler_start(service);
    return service;
}

void service_free(struct service *service, int status)
{
    /* A compiler cannot be stopped, and its kernel is no longer wanted. */
    if (service->env.compute && compute_is_compiling(service->env.compute)) {
        fflush(stdout);
        _exit(status);
    }
    loop_stop_shards(service->loop);
    /* Members first: a hung read still owns part of an engine's memory. */
    if (service->tasks || !free_drivers(&service->env.io) ||
        (service->env.compute && !compute_free(service->env.compute))) {
        log_line(LOG_WARNING, "a member or a device has not answered; the kernel may keep this "
                              "process until it does");
        fflush(stdout);
        _exit(status);
    }
    saved_store_free(service->env.saver);
    pool_free(service->env.io.pool);
    loop_free(service->loop);
    free(service->metadata_memory);
    free(service->live_memory);
    free(service->shard_memory);
    config_free(&service->config);
    free(service);
}

int service_open_engines(struct service *service, struct error *error)
{
    struct compute_options options = service->config.compute;

    if (service->env.compute)
        return 0;
    options.dropped = on_device_dropped;
    options.arg = service;
    options.large_bytes = LARGE_WORK_BYTES;
    options.special_bytes = SPECIAL_BYTES;
    if (service->is_daemon)
        options.live_bytes = service->config.budget.payloads + service->config.budget.scratch;
    service->env.compute = compute_open(service->loop, service->env.io.pool, &options, error);
    if (!service->env.compute)
        error_spell_out(error);
    else if (options.live_bytes)
        add_live_arenas(service, options.live_bytes);
    return service->env.compute ? 0 : -1;
}

void service_add_array(struct service *service, const struct array_spec *spec)
{
    struct served_array *served = &service->arrays[service->array_count++];

    memcpy(served->name, spec->name, sizeof served->name);
    served->array = supervisor_new(&service->env, spec);
}

void service_free_array(struct service *service, struct supervisor *array)
{
    if (service->nbd)
        nbd_server_withdraw(service->nbd, array);
    supervisor_free(array);
}

struct supervisor *service_array(const struct service *service, const char *name,
                                 struct error *error)
{
    struct suggestion suggestion = {.word = name};

    for (unsigned i = 0; i < service->array_count; i++)
        if (!strcasecmp(service->arrays[i].name, name))
            return service->arrays[i].array;
    for (unsigned i = 0; i < service->array_count; i++)
        suggest(&suggestion, service->arrays[i].name);
    if (error && service->stopping)
        error_fail(error, "array %.200s: gpuraid is stopping", name);
    else if (error)
        error_set(error, OUTCOME_USAGE, "there is no [array %.200s]%s in %s%s", name,
                  suggestion.text, service->config.file,
                  service->is_daemon ? " as the daemon read it; after an edit, run `reload`" : "");
    return NULL;
}

struct task {
    struct service *service;
    void (*run)(void *arg);
    void *arg;
};

static void run_task(void *arg)
{
    struct task *task = arg;

    task->run(task->arg);
    task->service->tasks--;
    loop_wake(&task->service->task_ended);
    free(task);
}

void service_spawn(struct service *service, void (*run)(void *arg), void *arg)
{
    struct task *task = NEW(struct task, 1);

    *task = (struct task){service, run, arg};
    service->tasks++;
    loop_spawn(service->loop, run_task, task);
}

static void free_array(void *arg, unsigned index)
{
    struct service *service = arg;

    service_free_array(service, service->arrays[index].array);
}

void service_stop(struct service *service)
{
    service->stopping = true;
    loop_wake(&service->task_ended);
    lock_take(service->loop, &service->changing);

    unsigned count = service->array_count;

    service->array_count = 0;
    lock_give(&service->changing);
    parallel(service->loop, count, free_array, service);
    if (service->nbd)
        nbd_server_free(service->nbd);
    service->nbd = NULL;
}

void service_drain(struct service *service)
{
    int64_t deadline = loop_now(service->loop) + DRAIN_PATIENCE;

    while (service->tasks && loop_wait(service->loop, &service->task_ended, deadline))
        ;
    hook_linger(service->loop);
}
