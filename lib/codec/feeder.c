/*
 * The thread touches a call, or a caller's memory, only between begin_touch() and end_touch(). It
 * calls no driver in between, and it cannot begin once the device is dropped. So a caller that has
 * seen the device dropped and the thread not touching has its memory back, wherever the thread is.
 */
#include "codec/feeder.h"

#include "codec/piece.h"
#include "runtime/thread.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <time.h>

#define PIECES 4 /* so that the link has work while one piece is delivered and another loaded */
#define DEFAULT_TIMEOUT (30 * SECOND)
/* Drivers spin a core while they wait for an event, so the thread polls, less often as time goes.
 */
#define MIN_NAP (MILLISECOND / 100)
#define MAX_NAP (4 * MILLISECOND)

static const char hung[] = "it hung: it finished nothing within the timeout";

struct pin {
    struct pinned pinned;
    size_t bytes;
    bool answered;
    LIST_ENTRY(pin) link;
};

LIST_HEAD(pins, pin);

struct feeder {
    pthread_t thread;
    int64_t timeout; /* the caller's own */

    /* The thread's own. Pieces are delivered in order, so the busy ones are a ring. */
    struct device *device;
    struct piece pieces[PIECES];
    unsigned oldest, busy;
    bool proven; /* the CPU has checked all of one piece */

    _Atomic int64_t moved_at; /* when the thread last got anything done */

    pthread_mutex_t mutex; /* guards the rest, though `dropped` may be read without it */
    pthread_cond_t wanted, answered;
    _Atomic(const char *) dropped;
    STAILQ_HEAD(, call) calls; /* that are not yet wholly loaded */
    struct pin *asked;
    struct pins held, unwanted;
    bool touching, stopping, stopped, orphaned;
};

/* With the mutex held. The first cause stands. */
static void set_dropped(struct feeder *feeder, const char *why)
{
    if (!feeder->dropped)
        feeder->dropped = why;
    STAILQ_INIT(&feeder->calls);
    pthread_cond_signal(&feeder->answered);
}

static void drop_if(struct feeder *feeder, const char *why)
{
    if (!why)
        return;
    pthread_mutex_lock(&feeder->mutex);
    set_dropped(feeder, why);
    pthread_mutex_unlock(&feeder->mutex);
}

/* Returns `call`, or if that is NULL the next to be loaded. NULL if there is none to be touched. */
static struct call *begin_touch(struct feeder *feeder, struct call *call)
{
    pthread_mutex_lock(&feeder->mutex);
    call = feeder->dropped ? NULL : call ?: STAILQ_FIRST(&feeder->calls);
    feeder->touching = call != NULL;
    pthread_mutex_unlock(&feeder->mutex);
    return call;
}

static void end_touch(struct feeder *feeder, struct call *call, size_t delivered)
{
    pthread_mutex_lock(&feeder->mutex);
    if (call == STAILQ_FIRST(&feeder->calls) && call->loaded == call->bytes)
        STAILQ_REMOVE_HEAD(&feeder->calls, link);
    call->done += delivered;
    feeder->touching = false;
    if (call->done == call->bytes || feeder->dropped)
        pthread_cond_signal(&feeder->answered);
    pthread_mutex_unlock(&feeder->mutex);
}

static struct piece *piece_at(struct feeder *feeder, unsigned age)
{
    return &feeder->pieces[(feeder->oldest + age) % PIECES];
}

/* These four return whether they got anything done. */
static bool load_next(struct feeder *feeder)
{
    struct call *call = feeder->busy < PIECES ? begin_touch(feeder, NULL) : NULL;

    if (!call)
        return false;

    struct piece *piece = piece_at(feeder, feeder->busy++);

    piece_load(piece, call);
    end_touch(feeder, call, 0);
    drop_if(feeder, piece_start(piece, feeder->device));
    return true;
}

static bool advance_all(struct feeder *feeder)
{
    bool moved = false;

    for (unsigned age = 0; age < feeder->busy && !feeder->dropped; age++) {
        struct piece *piece = piece_at(feeder, age);
        enum piece_state before = piece->state;

        drop_if(feeder, piece_advance(piece, feeder->device));
        moved |= piece->state != before;
    }
    return moved;
}

static bool deliver_oldest(struct feeder *feeder)
{
    struct piece *piece = piece_at(feeder, 0);

    if (piece->state != PIECE_AUDITED || !begin_touch(feeder, piece->call))
        return false;

    bool right = piece_deliver(piece, !feeder->proven);

    drop_if(feeder, right ? NULL : MISCALCULATED_FOR_CPU);
    end_touch(feeder, piece->call, right ? piece->bytes : 0);
    feeder->proven = true;
    feeder->oldest = (feeder->oldest + 1) % PIECES;
    feeder->busy--;
    return true;
}

static bool pin_asked(struct feeder *feeder)
{
    pthread_mutex_lock(&feeder->mutex);

    struct pin *pin = feeder->asked;

    feeder->asked = NULL;
    pthread_mutex_unlock(&feeder->mutex);
    if (!pin)
        return false;
    device_pin_for_disks(feeder->device, &pin->pinned, pin->bytes);
    pthread_mutex_lock(&feeder->mutex);
    pin->answered = true;
    pthread_cond_signal(&feeder->answered);
    pthread_mutex_unlock(&feeder->mutex);
    return true;
}

static void free_pins(struct feeder *feeder, struct pins *pins)
{
    pthread_mutex_lock(&feeder->mutex);

    struct pin *pin = LIST_FIRST(pins);

    LIST_INIT(pins);
    pthread_mutex_unlock(&feeder->mutex);
    for (struct pin *next; pin; pin = next) {
        next = LIST_NEXT(pin, link);
        device_unpin(feeder->device, &pin->pinned);
        free(pin);
    }
}

static void discard_pieces(struct feeder *feeder)
{
    for (size_t i = 0; i < PIECES; i++)
        piece_discard(&feeder->pieces[i], feeder->device);
    feeder->busy = 0;
}

/* Sleeps while there is nothing to do. False means stop. */
static bool await_task(struct feeder *feeder)
{
    pthread_mutex_lock(&feeder->mutex);
    while (!feeder->busy && STAILQ_EMPTY(&feeder->calls) && !feeder->asked &&
           LIST_EMPTY(&feeder->unwanted) && !feeder->stopping)
        pthread_cond_wait(&feeder->wanted, &feeder->mutex);

    bool going_on = !feeder->stopping;

    pthread_mutex_unlock(&feeder->mutex);
    return going_on;
}

static void nap(const struct feeder *feeder)
{
    int64_t time = MIN(MAX((monotonic_now() - feeder->moved_at) / 4, MIN_NAP), MAX_NAP);

    nanosleep(&(struct timespec){.tv_nsec = time}, NULL);
}

static void close_device(struct feeder *feeder)
{
    discard_pieces(feeder);
    free_pins(feeder, &feeder->unwanted);
    free_pins(feeder, &feeder->held);
    for (size_t i = 0; i < PIECES; i++)
        piece_free(&feeder->pieces[i], feeder->device);
    device_close(feeder->device);
}

static void destroy(struct feeder *feeder)
{
    pthread_cond_destroy(&feeder->answered);
    pthread_cond_destroy(&feeder->wanted);
    pthread_mutex_destroy(&feeder->mutex);
    free(feeder);
}

/* A dropped device may still be reading a pin for a piece, so pins are freed only with none busy.
 */
static void *feed(void *arg)
{
    struct feeder *feeder = arg;

    prctl(PR_SET_TIMERSLACK, MIN_NAP / 2); /* the default is five times the shortest nap */
    while (await_task(feeder)) {
        bool moved = advance_all(feeder);

        moved |= load_next(feeder);
        moved |= deliver_oldest(feeder);
        moved |= pin_asked(feeder);
        if (feeder->dropped)
            discard_pieces(feeder);
        if (moved)
            feeder->moved_at = monotonic_now();
        if (!feeder->busy)
            free_pins(feeder, &feeder->unwanted);
        else if (!moved)
            nap(feeder);
    }
    close_device(feeder);
    pthread_mutex_lock(&feeder->mutex);

    bool orphaned = feeder->orphaned;

    feeder->stopped = true;
    pthread_cond_signal(&feeder->answered);
    pthread_mutex_unlock(&feeder->mutex);
    if (orphaned)
        destroy(feeder);
    return NULL;
}

struct feeder *feeder_new(struct device *device)
{
    struct feeder *feeder = NEW(struct feeder, 1);
    cl_int status = CL_SUCCESS;

    feeder->device = device;
    feeder->timeout = DEFAULT_TIMEOUT;
    pthread_mutex_init(&feeder->mutex, NULL);
    pthread_cond_init(&feeder->wanted, NULL);
    pthread_cond_init(&feeder->answered, NULL);
    STAILQ_INIT(&feeder->calls);
    for (size_t i = 0; i < PIECES && !status; i++)
        status = piece_init(&feeder->pieces[i], device);
    if (!status && !thread_start(&feeder->thread, 0, feed, feeder))
        return feeder;
    close_device(feeder);
    destroy(feeder);
    return NULL;
}

/* With the mutex held, by a caller that began to wait at `since`. Returns false once the thread has
 * had its time. It may return true early. */
static bool await_answer(struct feeder *feeder, int64_t since)
{
    int64_t deadline = MAX(since, (int64_t)feeder->moved_at) + feeder->timeout;

    if (monotonic_now() >= deadline)
        return false;
    pthread_cond_clockwait(&feeder->answered, &feeder->mutex, CLOCK_MONOTONIC,
                           &(struct timespec){deadline / SECOND, deadline % SECOND});
    return true;
}

void feeder_free(struct feeder *feeder)
{
    pthread_t thread = feeder->thread;
    int64_t since = monotonic_now();

    pthread_mutex_lock(&feeder->mutex);
    feeder->stopping = true;
    pthread_cond_signal(&feeder->wanted);
    while (!feeder->stopped && !feeder->orphaned)
        feeder->orphaned = feeder->dropped == hung || !await_answer(feeder, since);

    bool orphaned = feeder->orphaned;

    pthread_mutex_unlock(&feeder->mutex);
    if (orphaned) {
        pthread_detach(thread);
    } else {
        pthread_join(thread, NULL);
        destroy(feeder);
    }
}

const char *feeder_name(const struct feeder *feeder)
{
    return feeder->device->info.name;
}

const char *feeder_why_dropped(const struct feeder *feeder)
{
    return feeder->dropped;
}

void feeder_set_timeout(struct feeder *feeder, int64_t timeout)
{
    feeder->timeout = timeout;
}

void feeder_submit(struct feeder *feeder, struct call *call)
{
    assert(call->bytes > 0);
    pthread_mutex_lock(&feeder->mutex);
    if (!feeder->dropped)
        STAILQ_INSERT_TAIL(&feeder->calls, call, link);
    pthread_mutex_unlock(&feeder->mutex);
    pthread_cond_signal(&feeder->wanted);
}

void feeder_wait(struct feeder *feeder, const struct call *call)
{
    int64_t since = monotonic_now();

    pthread_mutex_lock(&feeder->mutex);
    while (call->done < call->bytes && !feeder->dropped)
        if (!await_answer(feeder, since))
            set_dropped(feeder, hung);
    while (feeder->dropped && feeder->touching)
        pthread_cond_wait(&feeder->answered, &feeder->mutex);
    pthread_mutex_unlock(&feeder->mutex);
}

struct pin *feeder_pin(struct feeder *feeder, size_t bytes)
{
    if (feeder->dropped)
        return NULL;

    struct pin *pin = NEW(struct pin, 1);
    int64_t since = monotonic_now();

    pin->bytes = bytes;
    pthread_mutex_lock(&feeder->mutex);
    LIST_INSERT_HEAD(&feeder->held, pin, link);
    feeder->asked = pin;
    pthread_cond_signal(&feeder->wanted);
    while (!pin->answered && !feeder->dropped)
        if (!await_answer(feeder, since))
            set_dropped(feeder, hung);
    feeder->asked = NULL;

    bool given = pin->answered && pin->pinned.memory;

    pthread_mutex_unlock(&feeder->mutex);
    if (given)
        return pin;
    feeder_unpin(feeder, pin);
    return NULL;
}

uint8_t *pin_memory(const struct pin *pin)
{
    return pin->pinned.memory;
}

void feeder_unpin(struct feeder *feeder, struct pin *pin)
{
    pthread_mutex_lock(&feeder->mutex);
    LIST_REMOVE(pin, link);
    LIST_INSERT_HEAD(&feeder->unwanted, pin, link);
    pthread_mutex_unlock(&feeder->mutex);
    pthread_cond_signal(&feeder->wanted);
}
