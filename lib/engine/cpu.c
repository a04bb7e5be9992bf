#include "engine/cpu.h"

#include "engine/works.h"
#include "runtime/util.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#define MANY_CORES 8
#define FEW_SLOTS 8 /* enough to keep the members busy; many cores need up to twice that */
#define LEAST_SLOT_BYTES MIB
#define MOST_SLOT_BYTES (16 * MIB)
#define BUNCH_BYTES (256 * KIB) /* small works are taken together, up to this much input */
#define PART_BYTES MIB          /* large ones are shared out, in parts of this much */

/* A work of two parts or more. */
struct bulk {
    struct work *work;
    unsigned next_row, rows_left; /* to be taken, and to be finished */
    STAILQ_ENTRY(bulk) link;
};

struct cpu {
    struct engine engine;
    struct loop *loop;
    pthread_t workers[MAX_CPU_THREADS];
    unsigned worker_count;

    /* The loop's: a turn's works are handed over together, with one waking. */
    struct works staged;
    struct completion hand_over;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t wanted;
    struct works queue;
    STAILQ_HEAD(, bulk) bulks;
    bool stopping;
};

unsigned cpu_threads(unsigned cores, unsigned most, bool beside_device)
{
    unsigned spared = beside_device && cores >= MANY_CORES;

    return MIN(MIN(cores - spared, most ?: cores), MAX_CPU_THREADS);
}

static bool has_work(const struct cpu *cpu)
{
    return !STAILQ_EMPTY(&cpu->queue) || !STAILQ_EMPTY(&cpu->bulks);
}

/* A worker that leaves something behind wakes the next. */
static void unlock_and_pass_on(struct cpu *cpu)
{
    bool more = has_work(cpu);

    pthread_mutex_unlock(&cpu->mutex);
    if (more)
        pthread_cond_signal(&cpu->wanted);
}

/* These two are called with the mutex held, and drop it while they compute. */
static void do_bunch(struct cpu *cpu)
{
    struct works bunch = STAILQ_HEAD_INITIALIZER(bunch);
    struct completion *done;
    struct work *work;

    for (size_t bytes = 0; bytes < BUNCH_BYTES && (work = works_take(&cpu->queue));) {
        bytes += work_input_bytes(work);
        STAILQ_INSERT_TAIL(&bunch, &work->done, link);
    }
    unlock_and_pass_on(cpu);
    STAILQ_FOREACH (done, &bunch, link)
        cpu_work(CONTAINER_OF(done, struct work, done));
    works_post(cpu->loop, &bunch);
    pthread_mutex_lock(&cpu->mutex);
}

static void do_part(struct cpu *cpu)
{
    struct bulk *bulk = STAILQ_FIRST(&cpu->bulks);
    struct work *work = bulk->work;
    unsigned first = bulk->next_row;
    unsigned rows = MIN(divide_up(PART_BYTES, work->inputs * work->block_size), work->rows - first);

    bulk->next_row += rows;
    if (bulk->next_row == work->rows)
        STAILQ_REMOVE_HEAD(&cpu->bulks, link);
    unlock_and_pass_on(cpu);
    cpu_work_rows(work, first, rows);
    pthread_mutex_lock(&cpu->mutex);
    bulk->rows_left -= rows;
    if (bulk->rows_left)
        return;
    free(bulk);
    work->result = 0;
    loop_post(cpu->loop, &work->done);
}

/* Small works are clients' requests and checks, which so wait for one part at most. */
static void *work_on(void *arg)
{
    struct cpu *cpu = arg;

    pthread_mutex_lock(&cpu->mutex);
    while (!cpu->stopping) {
        if (!has_work(cpu))
            pthread_cond_wait(&cpu->wanted, &cpu->mutex);
        if (!STAILQ_EMPTY(&cpu->queue))
            do_bunch(cpu);
        if (!STAILQ_EMPTY(&cpu->bulks))
            do_part(cpu);
    }
    pthread_mutex_unlock(&cpu->mutex);
    return NULL;
}

static void hand_over(struct completion *completion)
{
    struct cpu *cpu = CONTAINER_OF(completion, struct cpu, hand_over);

    pthread_mutex_lock(&cpu->mutex);
    for (struct work *work; (work = works_take(&cpu->staged));) {
        if (work_input_bytes(work) < 2 * PART_BYTES) {
            STAILQ_INSERT_TAIL(&cpu->queue, &work->done, link);
        } else {
            struct bulk *bulk = NEW(struct bulk, 1);

            *bulk = (struct bulk){.work = work, .rows_left = work->rows};
            STAILQ_INSERT_TAIL(&cpu->bulks, bulk, link);
        }
    }
    unlock_and_pass_on(cpu);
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

static int start_workers(struct cpu *cpu, unsigned count, struct error *error)
{
    for (; cpu->worker_count < count; cpu->worker_count++) {
        int failure = pthread_create(&cpu->workers[cpu->worker_count], NULL, work_on, cpu);

        if (failure)
            return error_fail(error, "cannot start the CPU's workers: %s", strerror(failure));
    }
    return 0;
}

struct engine *cpu_engine_new(struct loop *loop, size_t memory, unsigned threads,
                              struct error *error)
{
    size_t bytes = round_down(memory, PAGE_BYTES);
    void *arena = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (arena == MAP_FAILED) {
        error_fail(error, "cannot map %zu bytes for slots: %s; check the memory setting", bytes,
                   strerror(errno));
        return NULL;
    }

    /* Columns lie whole blocks apart. In huge pages they would all want the same few cache sets. */
    madvise(arena, bytes, MADV_NOHUGEPAGE);

    struct cpu *cpu = NEW(struct cpu, 1);

    cpu->engine = (struct engine){
        .id = "cpu",
        .name = "cpu",
        .kind = ENGINE_CPU,
        .memory = arena,
        .memory_bytes = bytes,
        .threads = threads,
        .submit = cpu_submit,
        .free = cpu_free,
    };
    engine_cut_slots(&cpu->engine, MIN(MAX(threads, FEW_SLOTS), 2 * FEW_SLOTS), LEAST_SLOT_BYTES,
                     MOST_SLOT_BYTES);
    cpu->loop = loop;
    pthread_mutex_init(&cpu->mutex, NULL);
    pthread_cond_init(&cpu->wanted, NULL);
    STAILQ_INIT(&cpu->queue);
    STAILQ_INIT(&cpu->bulks);
    STAILQ_INIT(&cpu->staged);
    cpu->hand_over.run = hand_over;
    if (start_workers(cpu, threads, error) < 0) {
        cpu_free(&cpu->engine);
        return NULL;
    }
    return &cpu->engine;
}
