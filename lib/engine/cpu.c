#include "engine/cpu.h"

#include "base/util.h"
#include "engine/works.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#define MAX_THREADS 16
#define MIN_SLOTS 8
#define SLOT_BYTES (16 * MIB)
#define BRIEF_BYTES (256 * KIB) /* a work this small is over before another worker could wake */

/*
 * Waking a thread costs more than checking a sample of a device's work. So one worker, the scout,
 * does all the brief works in the queue and posts them together. It calls another to be the scout
 * only when it takes a long work. The last to sleep is the first called: its cache is still warm.
 */
struct worker {
    struct cpu *cpu;
    pthread_t thread;
    pthread_cond_t called;
    struct works finished;
};

struct cpu {
    struct engine engine;
    struct loop *loop;
    struct worker workers[MAX_THREADS];
    unsigned worker_count;

    pthread_mutex_t mutex; /* guards the rest */
    struct works queue;
    struct worker *scout, *sleepers[MAX_THREADS];
    unsigned sleeper_count;
    bool stopping;
};

unsigned cpu_threads(void)
{
    cpu_set_t cores;

    /* It fails only if there are more cores than the set can hold. */
    if (sched_getaffinity(0, sizeof cores, &cores) < 0)
        return MAX_THREADS;
    return MIN(CPU_COUNT(&cores), MAX_THREADS);
}

static void unlock_and_call_scout(struct cpu *cpu)
{
    struct worker *called = NULL;

    if (!cpu->scout && cpu->sleeper_count && !STAILQ_EMPTY(&cpu->queue))
        called = cpu->scout = cpu->sleepers[--cpu->sleeper_count];
    pthread_mutex_unlock(&cpu->mutex);
    if (called)
        pthread_cond_signal(&called->called);
}

static bool brief(const struct work *work)
{
    return work_input_bytes(work) <= BRIEF_BYTES;
}

/* With `wait`, NULL means stop. */
static struct work *next_work(struct worker *worker, bool wait)
{
    struct cpu *cpu = worker->cpu;
    struct work *work;

    pthread_mutex_lock(&cpu->mutex);
    while (wait && STAILQ_EMPTY(&cpu->queue) && !cpu->stopping) {
        if (cpu->scout == worker)
            cpu->scout = NULL;
        cpu->sleepers[cpu->sleeper_count++] = worker;
        while (cpu->scout != worker && !cpu->stopping)
            pthread_cond_wait(&worker->called, &cpu->mutex);
    }
    work = works_take(&cpu->queue);
    if (work && cpu->scout == worker && !brief(work))
        cpu->scout = NULL;
    unlock_and_call_scout(cpu);
    return work;
}

static void *work_on(void *arg)
{
    struct worker *worker = arg;

    for (;;) {
        bool wait = STAILQ_EMPTY(&worker->finished);
        struct work *work = next_work(worker, wait);

        if (!work || !brief(work))
            works_post(worker->cpu->loop, &worker->finished);
        if (work) {
            cpu_work(work);
            STAILQ_INSERT_TAIL(&worker->finished, &work->done, link);
        } else if (wait) {
            return NULL;
        }
    }
}

static void cpu_submit(struct engine *engine, struct work *work)
{
    struct cpu *cpu = CONTAINER_OF(engine, struct cpu, engine);

    pthread_mutex_lock(&cpu->mutex);
    STAILQ_INSERT_TAIL(&cpu->queue, &work->done, link);
    unlock_and_call_scout(cpu);
}

static void cpu_free(struct engine *engine)
{
    struct cpu *cpu = CONTAINER_OF(engine, struct cpu, engine);
    struct worker *end = cpu->workers + cpu->worker_count;

    pthread_mutex_lock(&cpu->mutex);
    cpu->stopping = true;
    pthread_mutex_unlock(&cpu->mutex);
    for (struct worker *worker = cpu->workers; worker < end; worker++) {
        pthread_cond_signal(&worker->called);
        pthread_join(worker->thread, NULL);
    }
    for (struct worker *worker = cpu->workers; worker < end; worker++)
        pthread_cond_destroy(&worker->called);
    pthread_mutex_destroy(&cpu->mutex);
    munmap(engine->memory, engine->memory_bytes);
    free(cpu);
}

static int start_workers(struct cpu *cpu, struct error *error)
{
    for (unsigned count = cpu_threads(); cpu->worker_count < count; cpu->worker_count++) {
        struct worker *worker = &cpu->workers[cpu->worker_count];

        *worker = (struct worker){.cpu = cpu, .called = PTHREAD_COND_INITIALIZER};
        STAILQ_INIT(&worker->finished);

        int failure = pthread_create(&worker->thread, NULL, work_on, worker);

        if (failure)
            return error_fail(error, "cannot start the CPU's workers: %s", strerror(failure));
    }
    return 0;
}

struct engine *cpu_engine_new(struct loop *loop, size_t memory, struct error *error)
{
    size_t bytes = round_down(memory, PAGE_BYTES);
    unsigned slots = MAX(MIN_SLOTS, cpu_threads());
    void *arena = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (arena == MAP_FAILED) {
        error_fail(error, "cannot map %zu bytes for slots: %s; check the memory setting", bytes,
                   strerror(errno));
        return NULL;
    }

    struct cpu *cpu = NEW(struct cpu, 1);

    cpu->engine = (struct engine){
        .name = "cpu",
        .kind = ENGINE_CPU,
        .memory = arena,
        .memory_bytes = bytes,
        .slot_bytes = MIN(bytes / slots, SLOT_BYTES),
        .slots = slots,
        .submit = cpu_submit,
        .free = cpu_free,
    };
    cpu->loop = loop;
    pthread_mutex_init(&cpu->mutex, NULL);
    STAILQ_INIT(&cpu->queue);
    if (start_workers(cpu, error) < 0) {
        cpu_free(&cpu->engine);
        return NULL;
    }
    return &cpu->engine;
}
