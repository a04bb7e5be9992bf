#include "engine/cpu.h"

#include "base/util.h"
#include "engine/works.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#define MAX_THREADS 16
#define MIN_SLOTS 8
#define SLOT_BYTES (16 * MIB)

struct cpu {
    struct engine engine;
    struct loop *loop;
    pthread_t workers[MAX_THREADS];
    unsigned worker_count;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t wanted;
    struct works queue;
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

/* NULL means stop. */
static struct work *next_work(struct cpu *cpu)
{
    pthread_mutex_lock(&cpu->mutex);
    while (STAILQ_EMPTY(&cpu->queue) && !cpu->stopping)
        pthread_cond_wait(&cpu->wanted, &cpu->mutex);

    struct work *work = works_take(&cpu->queue);

    pthread_mutex_unlock(&cpu->mutex);
    return work;
}

static void *work_on(void *arg)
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
    STAILQ_INSERT_TAIL(&cpu->queue, &work->done, link);
    pthread_mutex_unlock(&cpu->mutex);
    pthread_cond_signal(&cpu->wanted);
}

static void cpu_free(struct engine *engine)
{
    struct cpu *cpu = CONTAINER_OF(engine, struct cpu, engine);

    pthread_mutex_lock(&cpu->mutex);
    cpu->stopping = true;
    pthread_mutex_unlock(&cpu->mutex);
    pthread_cond_broadcast(&cpu->wanted);
    for (unsigned i = 0; i < cpu->worker_count; i++)
        pthread_join(cpu->workers[i], NULL);
    pthread_cond_destroy(&cpu->wanted);
    pthread_mutex_destroy(&cpu->mutex);
    munmap(engine->memory, engine->memory_bytes);
    free(cpu);
}

static int start_workers(struct cpu *cpu, struct error *error)
{
    for (unsigned count = cpu_threads(); cpu->worker_count < count; cpu->worker_count++) {
        int failure = pthread_create(&cpu->workers[cpu->worker_count], NULL, work_on, cpu);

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
