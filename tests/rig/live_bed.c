#include "tests/rig/live_bed.h"

#include "daemon/report/array_json.h"
#include "layout/geometry.h"
#include "supervisor/supervisor.h"

#define ARENA_BYTES (4 * MIB)
#define PART_BYTES (128 * KIB) /* so small that some loans do not fit */
#define POLL (20 * MILLISECOND)

/* Of the one bed that runs at a time. */
static uint8_t *arena_memory;

void live_run(uint64_t seed, void (*main)(struct bed *bed, void *arg), void *arg)
{
    arena_memory = must(aligned_alloc(PAGE_BYTES, 2 * (ARENA_BYTES + MAX_SHARDS * PART_BYTES)));
    bed_run(seed, false, main, arg);
    free(arena_memory);
}

void live_shape_striped(struct bed *bed, unsigned k, unsigned m, unsigned spares,
                        uint32_t block_size, uint32_t chunk_size)
{
    bed->spec = (struct array_spec){.name = "bed",
                                    .layout = LAYOUT_STRIPED,
                                    .k = k,
                                    .m = m,
                                    .spares = spares,
                                    .block_size = block_size,
                                    .chunk_size = chunk_size};
    for (unsigned i = 0; i < k + m; i++)
        bed_set_path(&bed->spec.path[i], "/dev", "disk", i);
    for (unsigned i = 0; i < spares; i++)
        bed_set_path(&bed->spec.path[k + m + i], "/dev", "spare", i);
}

uint64_t live_member_bytes(uint64_t bytes)
{
    uint64_t records = 8 * PAGE_BYTES + round_up(bytes / 16, PAGE_BYTES);

    return MIB + bytes + records + SLACK_BYTES + LABEL_AREA_BYTES;
}

void live_boot(struct bed *bed, size_t cache_bytes)
{
    bed_boot(bed);
    bed_stop_array(bed);
    bed->device.engine.live_memory = arena_memory;
    bed->device.engine.live_bytes = 2 * ARENA_BYTES;
    bed->env.payloads = pool_add_arena(bed->env.io.pool, arena_memory, ARENA_BYTES);
    bed->env.scratch = pool_add_arena(bed->env.io.pool, arena_memory + ARENA_BYTES, ARENA_BYTES);
    require(!loop_start_shards(bed->sim->loop, bed->shards), "the shards do not start");
    for (unsigned shard = 1; shard <= bed->shards; shard++) {
        uint8_t *own = arena_memory + 2 * (ARENA_BYTES + (shard - 1) * PART_BYTES);

        arena_add_part(bed->env.metadata, shard, own, PART_BYTES);
        arena_add_part(bed->env.scratch, shard, own + PART_BYTES, PART_BYTES);
    }
    bed->env.eager_shards = true;
    bed->env.cache_bytes = cache_bytes;

    struct array_spec spec = bed_configured(bed);

    bed->array = supervisor_new(&bed->env, &spec);
    supervisor_serve(bed->array);
}

void live_shut_down(struct bed *bed)
{
    bed_stop_array(bed);
    sim_engine_wake(&bed->device);
    disks_restart(bed->disks);
    require(arena_take(bed->env.payloads, ARENA_BYTES), "a payload's page is still held");
    require(arena_take(bed->env.scratch, ARENA_BYTES), "a scratch page is still held");
    for (unsigned shard = 1; shard <= loop_shards(bed->sim->loop); shard++)
        require(arena_take(arena_part(bed->env.metadata, shard), PART_BYTES) &&
                    arena_take(arena_part(bed->env.scratch, shard), PART_BYTES),
                "a shard's page is still held");
    bed_shut_down(bed);
    loop_stop_shards(bed->sim->loop);
}

bool live_serving(const struct bed *bed)
{
    char name[MAX_EXPORT_NAME_BYTES + 1];
    const struct volume *volume = supervisor_volume(bed->array);
    bool any = exports_are_paused(volume);

    for (unsigned index = 0; index < export_count(volume); index++)
        any |= export_name(volume, index, name, sizeof name);
    return any;
}

bool live_job_running(const struct bed *bed)
{
    json_t *progress = progress_json(bed->array);
    bool running = !json_is_null(progress);

    json_decref(progress);
    return running;
}

void live_wait_for_job(struct bed *bed)
{
    int64_t deadline = bed->sim->now + LIVE_PATIENCE;

    while (live_job_running(bed)) {
        require(bed->sim->now < deadline, "stuck: a job does not end");
        sim_sleep(bed->sim, POLL);
    }
}

struct job *live_start_job(struct bed *bed, const struct job_request *request)
{
    live_wait_for_job(bed);
    return bed_start_job(bed, request);
}

int live_write(struct export *export, uint64_t offset, uint32_t length, const uint8_t *bytes)
{
    struct payload payload;

    payload_take(export, offset, length, &payload);
    memcpy(payload.data, bytes, length);

    int result = export_write(export, &payload);

    payload_give(export, &payload);
    return result;
}

bool json_says(const json_t *value, const char *word)
{
    return json_is_string(value) && strcmp(json_string_value(value), word) == 0;
}
