/* Finds and opens the real engines. */
#include "engine/cpu.h"
#include "engine/opencl.h"
#include "runtime/aside.h"
#include "runtime/cores.h"
#include "runtime/log.h"
#include "runtime/util.h"

#include <errno.h>
#include <stdio.h>

/* Starting a driver and compiling kernels can take far longer than any one work. */
#define MIN_OPEN_TIME (30 * SECOND)
#define MAX_OPEN_TIME (600 * SECOND)
#define USEFUL_BYTES (512 * MIB) /* pinning takes time, and larger batches save little more */

struct opening {
    struct loop *loop;
    const struct compute_options *options;
    struct engine *engines[1 + MAX_DEVICES]; /* the first place is kept for the CPU */
    unsigned count;
    const char *why_none;
};

struct request {
    struct loop *loop;
    struct device_info info;
    size_t memory;
    struct compute_options options;
    struct engine *engine;
    struct error error;
};

static void list_aside(void *arg)
{
    platform_list(arg);
}

static void open_aside(void *arg)
{
    struct request *request = arg;

    request->engine = opencl_engine_new(request->loop, &request->info, request->memory,
                                        &request->options, &request->error);
}

static int call_driver(const struct opening *opening, void (*call)(void *arg), void *arg)
{
    return run_aside(opening->loop, call, arg,
                     MIN(MAX(opening->options->timeout, MIN_OPEN_TIME), MAX_OPEN_TIME));
}

static void drop(const struct opening *opening, const char *name, const char *cause)
{
    log_line(LOG_ERR, "engine %s is dropped: %s", name, cause);
    if (opening->options->dropped)
        opening->options->dropped(opening->options->arg, name, cause);
}

static void open_device(struct opening *opening, const struct device_info *info, size_t memory)
{
    struct request *request = NEW(struct request, 1);

    *request = (struct request){
        .loop = opening->loop, .info = *info, .memory = memory, .options = *opening->options};
    if (opening->count > 1)
        request->options.live_bytes = 0;

    int result = call_driver(opening, open_aside, request);

    if (result == -ETIMEDOUT) {
        drop(opening, info->name, "its driver hung while opening it");
        return;
    }
    if (request->engine) {
        opening->engines[opening->count++] = request->engine;
        log_line(LOG_INFO, "computing on %s (%s, %s)", info->name, info->address,
                 info->kind == ENGINE_GPU ? "a GPU" : "not a GPU");
    } else {
        drop(opening, info->name, result < 0 ? strerror(-result) : request->error.text);
    }
    free(request);
}

static void drop_absent(const struct opening *opening, const struct device_list *list)
{
    const struct compute_options *options = opening->options;

    for (unsigned i = 0; options->choice == CHOOSE_LISTED && i < options->device_count; i++) {
        unsigned platform = options->devices[i].platform, device = options->devices[i].device;
        char name[32];

        snprintf(name, sizeof name, "opencl:%u.%u", platform, device);
        if (!platform_find(list, platform, device))
            drop(opening, name, "there is no such device");
    }
}

/* The CPU may have to take over, so it keeps half, or room for the widest row if that is less. */
static size_t device_share(const struct compute_options *options, unsigned count)
{
    size_t kept = MIN(options->memory / 2, (MAX_COLUMNS + MAX_PARITY) * MIB);

    return MIN((options->memory - kept) / count, options->device_memory ?: USEFUL_BYTES);
}

static void open_devices(struct opening *opening)
{
    struct device_list *list = NEW(struct device_list, 1);
    const struct device_info *chosen[MAX_DEVICES];
    unsigned count = 0;

    if (call_driver(opening, list_aside, list) == -ETIMEDOUT) {
        opening->why_none = "the OpenCL drivers do not answer";
        drop(opening, "opencl", "a driver hung while listing its devices");
        return;
    }
    drop_absent(opening, list);
    for (unsigned i = 0; i < list->count && count < MAX_DEVICES; i++)
        if (platform_chosen(opening->options, &list->devices[i]))
            chosen[count++] = &list->devices[i];
    for (unsigned i = 0; i < count; i++)
        open_device(opening, chosen[i], device_share(opening->options, count));
    opening->why_none =
        count ? "no chosen device works" : platform_why_none(opening->options, list);
    free(list);
}

struct compute *compute_open(struct loop *loop, struct pool *pool,
                             const struct compute_options *options, struct error *error)
{
    struct opening opening = {.loop = loop, .options = options, .count = 1};
    size_t memory = options->memory;

    if (options->choice != CHOOSE_CPU)
        open_devices(&opening);
    if (options->choice == CHOOSE_GPU && opening.count == 1) {
        error_advise(error, (struct advice){.kind = ADVISE_SEE_DEVICES}, "engine = gpu, but %s",
                     opening.why_none);
        return NULL;
    }
    for (unsigned i = 1; i < opening.count; i++)
        memory -= opening.engines[i]->memory_bytes;

    unsigned threads = cpu_threads(usable_cores(), options->cpu_threads, opening.count > 1);

    opening.engines[0] = cpu_engine_new(loop, memory, threads, error);
    if (!opening.engines[0]) {
        for (unsigned i = 1; i < opening.count; i++)
            opening.engines[i]->free(opening.engines[i]);
        return NULL;
    }
    if (options->choice == CHOOSE_CPU)
        log_line(LOG_INFO, "computing on the CPU");
    else if (opening.count == 1)
        log_line(LOG_NOTICE, "%s; computing on the CPU", opening.why_none);
    return compute_new(loop, pool, options, opening.engines, opening.count);
}
