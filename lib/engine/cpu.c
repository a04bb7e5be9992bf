#include "engine/cpu.h"

#include "base/util.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#define MAX_THREADS 16
#define MIN_SLOTS 8
#define SLOT_BYTES (16 * MIB)
#define BRIEF_BYTES MIB /* a work this small is over before another worker could wake */

struct cpu {
    struct engine engine;
    struct loop *loop;
    pthread_t threads[MAX_THREADS];
    unsigned thread_count;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t wanted;
    STAILQ_HEAD(, completion) queue; /* a work's link is free until it is posted */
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

/* Waking a thread costs more than checking a sample, so a submission wakes only one worker, and a
 * worker wakes the next only if there is enough for two. */
static struct work *next_work(struct cpu *cpu)
{
    struct work *work = NULL;
    bool share = false;

    pthread_mutex_lock(&cpu->mutex);
    while (STAILQ_EMPTY(&cpu->queue) && !cpu->stopping)
        pthread_cond_wait(&cpu->wanted, &cpu->mutex);
    if (!cpu->stopping) {
        work = CONTAINER_OF(STAILQ_FIRST(&cpu->queue), struct work, done);
        STAILQ_REMOVE_HEAD(&cpu->queue, link);
        share = !STAILQ_EMPTY(&cpu->queue) && work_input_bytes(work) > BRIEF_BYTES;
    }
    pthread_mutex_unlock(&cpu->mutex);
    if (share)
        pthread_cond_signal(&cpu->wanted);
    return work;
}

static void *worker(void *arg)
{
    struct cpu *cpu = arg;

    for (struct work *work; (work = next_work(cpu));) {
        cpu_work(work);
        loop_post(cpu->loop, &work->done);
    }
    return NULL;
}

static void cpu_submit(struct engine *engine, struct work *work)
{
    struct cpu *cpu = CONTAINER_OF(engine, struct cpu, engine);

    pthread_mutex_lock(&cpu->mutex);
    bool first = STAILQ_EMPTY(&cpu->queue);
    STAILQ_INSERT_TAIL(&cpu->queue, &work->done, link);
    pthread_mutex_unlock(&cpu->mutex);
    if (first)
        pthread_cond_signal(&cpu->wanted);
}

static void cpu_free(struct engine *engine)
{
    struct cpu *cpu = CONTAINER_OF(engine, struct cpu, engine);

    pthread_mutex_lock(&cpu->mutex);
    cpu->stopping = true;
    pthread_cond_broadcast(&cpu->wanted);
    pthread_mutex_unlock(&cpu->mutex);
    for (unsigned i = 0; i < cpu->thread_count; i++)
        pthread_join(cpu->threads[i], NULL);
    pthread_cond_destroy(&cpu->wanted);
    pthread_mutex_destroy(&cpu->mutex);
    munmap(engine->memory, engine->memory_bytes);
    free(cpu);
}

static int start_workers(struct cpu *cpu, struct error *error)
{
    for (unsigned count = cpu_threads(); cpu->thread_count < count; cpu->thread_count++) {
        int failure = pthread_create(&cpu->threads[cpu->thread_count], NULL, worker, cpu);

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
    pthread_cond_init(&cpu->wanted, NULL);
    STAILQ_INIT(&cpu->queue);
    if (start_workers(cpu, error) < 0) {
        cpu_free(&cpu->engine);
        return NULL;
    }
    return &cpu->engine;
}
