/* A stream of writes that each cover half a row, on the simulator's clock. */
#include "membership/array.h"
#include "membership/counters.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_steps.h"
#include "tests/rig/unit.h"

#define CHUNK (128 * KIB)
#define WRITES 24

struct stream {
    struct bed *bed;
    struct export *export;
    unsigned depth, next;
    uint8_t bytes[CHUNK];
    uint64_t read_bytes;
    struct reach reach;
};

/* The writes come apart, as a socket gives them. */
static void send_writes(void *arg, unsigned index)
{
    struct stream *stream = arg;

    sim_sleep(stream->bed->sim, index * MILLISECOND / 4);
    while (stream->next < WRITES) {
        require(!live_write(stream->export, stream->next++ * CHUNK, CHUNK, stream->bytes),
                "a write fails");
        sim_sleep(stream->bed->sim, index % 2 * MILLISECOND / 4);
    }
}

static uint64_t bytes_read(const struct bed *bed)
{
    const struct disk_counters *disks = supervisor_array(bed->array)->counters->disks;

    return disks[0].read_bytes + disks[1].read_bytes + disks[2].read_bytes;
}

static void overwrite(struct bed *bed, void *arg)
{
    struct stream *stream = arg;

    bed->tuning.reach = &stream->reach;
    live_shape_striped(bed, 2, 1, 0, BLOCK, CHUNK);
    for (unsigned c = 0; c < 3; c++)
        disks_add(bed->disks, bed->spec.path[c], false, live_member_bytes(WRITES * CHUNK));
    step_start(bed);
    step_job(bed, JOB_CREATE);
    require(!step_fill(bed, 0, WRITES * CHUNK / BLOCK, 1), "a write fails");
    stream->bed = bed;
    stream->export = export_open(supervisor_volume(bed->array), 0);
    stream->read_bytes = bytes_read(bed);
    parallel(bed->sim->loop, stream->depth, send_writes, stream);
    stream->read_bytes = bytes_read(bed) - stream->read_bytes;
    export_close(stream->export);
    live_shut_down(bed);
}

/* Apart, each half reads the other. */
static void halves_are_joined_only_if_the_client_does_not_wait_for_each(void **state)
{
    static struct stream waiting = {.depth = 1}, streaming = {.depth = 6};

    (void)state;
    live_run(1, overwrite, &waiting);
    live_run(1, overwrite, &streaming);
    assert_true(waiting.read_bytes >= WRITES * CHUNK);
    assert_int_equal(waiting.reach.halves_awaited, 0);
    assert_true(streaming.reach.halves_joined >= WRITES / 3);
    assert_true(streaming.read_bytes < waiting.read_bytes / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_are_joined_only_if_the_client_does_not_wait_for_each),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
