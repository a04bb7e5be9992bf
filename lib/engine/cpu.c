#include "engine/cpu.h"

#include "base/util.h"
#include "engine/works.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#define MAX_THREADS 16
#define MIN_SLOTS 8
#define SLOT_BYTES (16 * MIB)
#define BUNCH_BYTES (256 * KIB) /* small works are taken together, up to this much input */

struct cpu {
    struct engine engine;
    struct loop *loop;
    pthread_t workers[MAX_THREADS];
    unsigned worker_count;

    /* The loop's: a turn's works are handed over together, with one waking. */
    struct works staged;
    struct completion hand_over;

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

/* False means stop. A worker that leaves works behind wakes the next. */
static bool take_bunch(struct cpu *cpu, struct works *bunch)
{
    struct work *work;

    pthread_mutex_lock(&cpu->mutex);
    while (STAILQ_EMPTY(&cpu->queue) && !cpu->stopping)
        pthread_cond_wait(&cpu->wanted, &cpu->mutex);
    for (size_t bytes = 0; bytes < BUNCH_BYTES && (work = works_take(&cpu->queue));) {
        bytes += work_input_bytes(work);
        STAILQ_INSERT_TAIL(bunch, &work->done, link);
    }

    bool more = !STAILQ_EMPTY(&cpu->queue);

    pthread_mutex_unlock(&cpu->mutex);
    if (more)
        pthread_cond_signal(&cpu->wanted);
    return !STAILQ_EMPTY(bunch);
}

static void *work_on(void *arg)
{
    struct cpu *cpu = arg;
    struct works bunch = STAILQ_HEAD_INITIALIZER(bunch);
    struct completion *done;

    while (take_bunch(cpu, &bunch)) {
        STAILQ_FOREACH (done, &bunch, link)
            cpu_work(CONTAINER_OF(done, struct work, done));
        works_post(cpu->loop, &bunch);
    }
    return NULL;
}

static void hand_over(struct completion *completion)
{
    struct cpu *cpu = CONTAINER_OF(completion, struct cpu, hand_over);

    pthread_mutex_lock(&cpu->mutex);
    STAILQ_CONCAT(&cpu->queue, &cpu->staged);
    pthread_mutex_unlock(&cpu->mutex);
    pthread_cond_signal(&cpu->wanted);
}

static void cpu_submit(struct engine *engine, struct work *work)
{
    struct cpu *cpu = CONTAINER_OF(engine, struct cpu, engine);

    if (STAILQ_EMPTY(&cpu->staged))
        loop_defer(cpu->loop, &cpu->hand_over);
    STAILQ_INSERT_TAIL(&cpu->staged, &work->done, link);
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
    STAILQ_INIT(&cpu->staged);
    cpu->hand_over.run = hand_over;
    if (start_workers(cpu, error) < 0) {
        cpu_free(&cpu->engine);
        return NULL;
    }
    return &cpu->engine;
}
