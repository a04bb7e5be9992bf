#include "tests/rig/sim.h"

#include "runtime/log.h"
#include "runtime/util.h"

#include <inttypes.h>
#include <malloc.h>
#include <sanitizer/common_interface_defs.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Defined only in a build with a sanitizer. */
#pragma weak __sanitizer_set_death_callback

#define WALL_AT_START (1700000000 * SECOND)
#define LONGEST_RUN (SECOND * 3600 * 24 * 30)

static char seed_line[128];
static size_t seed_line_bytes;
static uint64_t trace_level;

static void print_seed(void)
{
    if (write(STDERR_FILENO, seed_line, seed_line_bytes) < 0)
        _exit(EXIT_FAILURE);
}

static void on_fatal_signal(int number)
{
    print_seed();
    raise(number);
}

static void report_seed_on_failure(uint64_t seed)
{
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};

    seed_line_bytes = (size_t)snprintf(seed_line, sizeof seed_line,
                                       "replay with GPURAID_TEST_SEED=%" PRIu64
                                       " GPURAID_TEST_SCHEDULES=1 GPURAID_TEST_TRACE=1\n",
                                       seed);
    sigaction(SIGABRT, &action, NULL);
    if (__sanitizer_set_death_callback)
        __sanitizer_set_death_callback(print_seed);
    else
        sigaction(SIGSEGV, &action, NULL);
}

void sim_fail(const char *format, ...)
{
    va_list args;

    fflush(stdout);
    va_start(args, format);
    fputs("FAILED: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    print_seed();
    _exit(EXIT_FAILURE);
}

uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    char *end;

    if (!text)
        return otherwise;

    uint64_t value = strtoull(text, &end, 10);

    require(*text && !*end, "%s must be a number", name);
    return value;
}

bool tracing(enum trace_level level)
{
    return trace_level >= level;
}

void trace(enum trace_level level, const char *format, ...)
{
    va_list args;

    if (!tracing(level))
        return;
    va_start(args, format);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
}

/* SplitMix64, whose streams from neighbouring seeds are unrelated. */
static uint64_t next_random(struct loop_host *host)
{
    uint64_t value = CONTAINER_OF(host, struct sim, host)->state += 0x9e3779b97f4a7c15;

    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

uint64_t sim_below(struct sim *sim, uint64_t limit)
{
    return next_random(&sim->host) % limit;
}

bool sim_one_in(struct sim *sim, unsigned odds)
{
    return sim_below(sim, odds) == 0;
}

void sim_fill(struct sim *sim, void *bytes, size_t length)
{
    for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
        uint64_t value = next_random(&sim->host);

        if (length - done >= sizeof value)
            memcpy((char *)bytes + done, &value, sizeof value);
        else
            memcpy((char *)bytes + done, &value, length - done);
    }
}

static int64_t now(struct loop_host *host)
{
    return CONTAINER_OF(host, struct sim, host)->now;
}

static int64_t wall(struct loop_host *host)
{
    return WALL_AT_START + now(host);
}

static void idle(struct loop_host *host, int64_t deadline)
{
    struct sim *sim = CONTAINER_OF(host, struct sim, host);
    struct occurrence *next = TAILQ_FIRST(&sim->future);

    if (next && next->when <= deadline) {
        TAILQ_REMOVE(&sim->future, next, link);
        sim->now = next->when;
        loop_post(sim->loop, &next->completion);
    } else {
        sim->now = deadline;
    }
    require(sim->now < LONGEST_RUN, "stuck: the fibers wait for something that will never happen");
}

void sim_schedule(struct sim *sim, struct occurrence *occurrence)
{
    if (!sim->host.idle) {
        loop_post(sim->loop, &occurrence->completion);
        return;
    }

    /* Now and then one is slow enough to be overtaken by a whole chain of others. */
    int64_t longest = sim_one_in(sim, 16) ? 30 * MILLISECOND : MILLISECOND;
    struct occurrence *later;

    occurrence->when = sim->now + 1 + (int64_t)sim_below(sim, (uint64_t)longest);
    TAILQ_FOREACH (later, &sim->future, link) {
        if (later->when > occurrence->when) {
            TAILQ_INSERT_BEFORE(later, occurrence, link);
            return;
        }
    }
    TAILQ_INSERT_TAIL(&sim->future, occurrence, link);
}

void sim_sleep(struct sim *sim, int64_t duration)
{
    loop_wait(sim->loop, NULL, loop_now(sim->loop) + duration);
}

void sim_drain(struct sim *sim)
{
    do
        sim_sleep(sim, MILLISECOND);
    while (!TAILQ_EMPTY(&sim->future));
}

struct sim *sim_new(uint64_t seed, bool real_time)
{
    struct sim *sim = NEW(struct sim, 1);

    /* Or each schedule would spend a third of its time faulting the same pages in again. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);
    report_seed_on_failure(seed);
    trace_level = setting("GPURAID_TEST_TRACE", 0);
    log_setup(trace_level ? LOG_DEBUG : LOG_EMERG, false);
    sim->host = (struct loop_host){now, wall, next_random, real_time ? NULL : idle};
    sim->loop = loop_new(real_time ? NULL : &sim->host);
    sim->state = seed;
    TAILQ_INIT(&sim->future);
    return sim;
}

void sim_free(struct sim *sim)
{
    require(TAILQ_EMPTY(&sim->future), "an operation is still in flight at the end");
    loop_free(sim->loop);
    free(sim);
}
