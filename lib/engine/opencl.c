#include "engine/opencl.h"

#include "engine/lane.h"
#include "engine/selftest.h"
#include "engine/special.h"
#include "engine/works.h"
#include "runtime/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define LANES 5      /* one for each stage, from reading to writing */
#define HOST_LANES 2 /* for a device that takes its memory from the host */
/* As many slots, and as many again if the CPU is to take some over. More would only be smaller. */
#define LEAST_SLOT_BYTES (4 * MIB)
#define MOST_SLOT_BYTES (96 * MIB)
#define CLOSE_SECONDS 5

/*
 * Drivers spin a core while they wait for an event, and callbacks stall their queues, so the thread
 * polls. It naps for a fraction of the time that the fastest link would need for what is in flight:
 * the queues never run dry, and each waking serves several works. Naps grow while nothing finishes,
 * and are longer where the callers are in no hurry.
 */
#define NAP_BYTES_PER_NANOSECOND 100
#define NAPS_IN_PATIENCE 8
#define MIN_NAP (MILLISECOND / 20)
#define PATIENT_NAP (MILLISECOND / 4)
#define MAX_NAP (4 * MILLISECOND)

struct opencl {
    struct engine engine;
    struct loop *loop;
    pthread_t thread;

    /* The thread's own. Works finish in order, so the busy lanes are a ring. */
    struct device *device;
    struct pinned arena, live;
    struct specials *specials;
    struct lane lanes[LANES];
    unsigned lane_count, oldest, busy;
    size_t busy_bytes;
    int64_t waited; /* since a work last finished */
    struct works finished;
    bool unflushed, failed;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t wanted;
    struct works queue;
    bool stopping;
};

/* Waits only if every lane is idle, and then NULL means stop. */
static struct work *next_work(struct opencl *opencl)
{
    pthread_mutex_lock(&opencl->mutex);
    while (STAILQ_EMPTY(&opencl->queue) && !opencl->busy && !opencl->stopping)
        pthread_cond_wait(&opencl->wanted, &opencl->mutex);

    struct work *work = works_take(&opencl->queue);

    pthread_mutex_unlock(&opencl->mutex);
    return work;
}

static void finish(struct opencl *opencl, struct lane *lane, cl_int status)
{
    struct work *work = lane->work;

    if (status && !opencl->failed)
        log_line(LOG_ERR, "engine %s: OpenCL error %d", opencl->engine.name, status);
    opencl->failed |= status != CL_SUCCESS;
    lane_end(lane, opencl->device, status);
    if (specials_caught(opencl->specials))
        work->result = -EILSEQ;
    STAILQ_INSERT_TAIL(&opencl->finished, &work->done, link);
}

static void start(struct opencl *opencl, struct work *work)
{
    struct lane *lane = &opencl->lanes[(opencl->oldest + opencl->busy) % opencl->lane_count];
    cl_int status = lane_start(lane, opencl->device, specials_choose(opencl->specials, work), work);

    if (status) {
        finish(opencl, lane, status);
        return;
    }
    opencl->unflushed = true;
    opencl->busy++;
    opencl->busy_bytes += work_input_bytes(work);
}

static void finish_ready(struct opencl *opencl)
{
    while (opencl->busy) {
        struct lane *lane = &opencl->lanes[opencl->oldest];
        cl_int status = lane_poll(lane);

        if (status == LANE_BUSY)
            return;
        opencl->oldest = (opencl->oldest + 1) % opencl->lane_count;
        opencl->busy--;
        opencl->busy_bytes -= work_input_bytes(lane->work);
        opencl->waited = 0;
        finish(opencl, lane, status);
    }
}

static void nap(struct opencl *opencl)
{
    int64_t time = MAX((int64_t)opencl->busy_bytes / NAP_BYTES_PER_NANOSECOND, opencl->waited / 8);
    int64_t patience = NEVER;

    for (unsigned n = 0; n < opencl->busy; n++)
        patience =
            MIN(patience, opencl->lanes[(opencl->oldest + n) % opencl->lane_count].work->patience);
    time = MAX(time, MIN(patience / NAPS_IN_PATIENCE, PATIENT_NAP));
    time = MIN(MAX(time, MIN_NAP), MAX_NAP);
    nanosleep(&(struct timespec){.tv_nsec = time}, NULL);
    opencl->waited += time;
}

static void close_device(struct opencl *opencl)
{
    specials_free(opencl->specials);
    for (unsigned i = 0; i < opencl->lane_count; i++)
        lane_free(&opencl->lanes[i], opencl->device);
    device_unpin(opencl->device, &opencl->arena);
    device_unpin(opencl->device, &opencl->live);
    device_close(opencl->device);
}

static void *drive(void *arg)
{
    struct opencl *opencl = arg;

    for (;;) {
        struct work *work = opencl->busy < opencl->lane_count ? next_work(opencl) : NULL;

        if (work) {
            start(opencl, work);
        } else if (opencl->busy) {
            if (opencl->unflushed)
                device_flush(opencl->device);
            opencl->unflushed = false;
            nap(opencl);
            finish_ready(opencl);
        } else {
            close_device(opencl);
            return NULL;
        }
        works_post(opencl->loop, &opencl->finished);
    }
}

static void opencl_submit(struct engine *engine, struct work *work)
{
    struct opencl *opencl = CONTAINER_OF(engine, struct opencl, engine);

    pthread_mutex_lock(&opencl->mutex);
    STAILQ_INSERT_TAIL(&opencl->queue, &work->done, link);
    pthread_mutex_unlock(&opencl->mutex);
    pthread_cond_signal(&opencl->wanted);
}

static bool is_compiling(struct engine *engine)
{
    return specials_building(CONTAINER_OF(engine, struct opencl, engine)->specials);
}

static void destroy(struct opencl *opencl)
{
    pthread_cond_destroy(&opencl->wanted);
    pthread_mutex_destroy(&opencl->mutex);
    free(opencl);
}

/* A driver that hangs while closing is left behind. Its thread has nothing more to post. */
static void opencl_free(struct engine *engine)
{
    struct opencl *opencl = CONTAINER_OF(engine, struct opencl, engine);
    struct timespec deadline = {.tv_sec = time(NULL) + CLOSE_SECONDS};

    pthread_mutex_lock(&opencl->mutex);
    opencl->stopping = true;
    pthread_mutex_unlock(&opencl->mutex);
    pthread_cond_signal(&opencl->wanted);
    if (pthread_timedjoin_np(opencl->thread, NULL, &deadline) == 0) {
        destroy(opencl);
        return;
    }
    log_line(LOG_WARNING, "engine %s: its driver hung while closing", engine->name);
    pthread_detach(opencl->thread);
}

static int set_up(struct opencl *opencl, size_t memory, const struct compute_options *options,
                  struct error *error)
{
    const struct device_info *info = &opencl->device->info;
    size_t bytes = round_down(MIN(memory, info->largest_buffer - 2 * PAGE_BYTES), PAGE_BYTES);
    cl_int status = device_pin_for_disks(opencl->device, &opencl->arena, bytes);

    if (status)
        return device_fail(error, "pin memory", status);
    if (!info->unified && !opencl->arena.buffer)
        log_line(
            LOG_NOTICE,
            "engine %s: its driver's pinned memory cannot take direct I/O, so it gets ordinary "
            "memory, from which transfers are slower",
            info->name);
    if (options->live_bytes &&
        device_pin_for_disks(opencl->device, &opencl->live, options->live_bytes))
        log_line(LOG_WARNING,
                 "engine %s cannot pin the volumes' buffers, so the CPU computes for their clients",
                 info->name);
    opencl->engine = (struct engine){
        .kind = info->kind,
        .memory = opencl->arena.memory,
        .memory_bytes = bytes,
        .live_memory = opencl->live.memory,
        .live_bytes = opencl->live.bytes,
        .submit = opencl_submit,
        .is_compiling = is_compiling,
        .free = opencl_free,
    };
    engine_cut_slots(&opencl->engine, options->cpu_helps ? 2 * LANES : LANES, LEAST_SLOT_BYTES,
                     MOST_SLOT_BYTES);
    snprintf(opencl->engine.id, sizeof opencl->engine.id, "%s", info->address);
    snprintf(opencl->engine.name, sizeof opencl->engine.name, "%s", info->name);
    opencl->lane_count = info->kind == ENGINE_GPU && !info->unified ? LANES : HOST_LANES;
    for (unsigned i = 0; i < opencl->lane_count && !info->unified && !status; i++)
        status = lane_reserve(&opencl->lanes[i], opencl->device, opencl->engine.slot_bytes);
    if (status)
        return device_fail(error, "allocate its memory", status);

    int failure = pthread_create(&opencl->thread, NULL, drive, opencl);

    return failure ? error_fail(error, "cannot start its thread: %s", strerror(failure)) : 0;
}

struct engine *opencl_engine_new(struct loop *loop, const struct device_info *info, size_t memory,
                                 const struct compute_options *options, struct error *error)
{
    struct device *device = device_open_tested(info, error);

    if (!device)
        return NULL;

    struct opencl *opencl = NEW(struct opencl, 1);

    opencl->loop = loop;
    opencl->device = device;
    /* PoCL, for one, stops all its queues while it compiles. */
    opencl->specials = specials_new(device, info->kind == ENGINE_GPU ? options->special_bytes : 0);
    pthread_mutex_init(&opencl->mutex, NULL);
    pthread_cond_init(&opencl->wanted, NULL);
    STAILQ_INIT(&opencl->queue);
    STAILQ_INIT(&opencl->finished);
    if (set_up(opencl, memory, options, error) < 0) {
        close_device(opencl);
        destroy(opencl);
        return NULL;
    }
    return &opencl->engine;
}
