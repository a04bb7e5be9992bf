#include "format/record.h"
#include "tests/rig/live_model.h"

#include <inttypes.h>

bool live_favours_reshapes(void)
{
    return setting("GPURAID_TEST_RESHAPES", 0);
}

static void make_striped(struct live_model *model, uint64_t rows)
{
    struct array_spec *spec = &model->bed->spec;
    unsigned spares = sim_one_in(model->sim, live_favours_reshapes() ? 2 : 3)
                          ? 1 + sim_below(model->sim, LIVE_MAX_SPARES)
                          : 0;
    uint32_t chunk = model->block << sim_below(model->sim, 4);
    bool is_file = sim_one_in(model->sim, 2);

    live_shape_striped(model->bed, model->k, model->m, spares, model->block, chunk);
    spec->spare_delay = (int64_t)sim_below(model->sim, 20) * SECOND;
    model->paths += spares;
    model->volume_count = 1;
    trace(TRACE_STEPS, "chunks of %u, and %u spares that wait %" PRId64 " s", chunk, spares,
          spec->spare_delay / SECOND);
    for (unsigned i = 0; i < model->paths; i++) {
        struct live_member *member = &model->members[i];

        member->is_file = is_file;
        member->size = live_member_bytes(round_up(rows * model->block, chunk)) +
                       sim_below(model->sim, 16) * SECTOR_BYTES;
        if (is_file)
            memcpy(spec->path[i], "/srv", strlen("/srv"));
        else if (model->remote && (!i || !sim_one_in(model->sim, 4)))
            bed_set_path(&spec->path[i], "nbd://shelf", i < model->k + model->m ? "disk" : "spare",
                         i < model->k + model->m ? i : i - model->k - model->m);
        live_insert_blank(model, i);
    }
}

static void make_data(struct live_model *model, unsigned index, uint64_t most)
{
    struct live_member *member = &model->members[index];
    char **path = &model->bed->spec.path[index];

    member->size = most / 2 + sim_below(model->sim, most / 2);
    if (!member->is_file || sim_one_in(model->sim, 2))
        member->size = round_down(member->size, SECTOR_BYTES);
    if (!member->is_file)
        bed_set_path(path, model->remote ? "nbd://shelf" : "/dev", "data", index);

    uint8_t *bytes = NEW(uint8_t, member->size);

    sim_fill(model->sim, bytes, member->size);
    medium_edit(disks_add(model->bed->disks, *path, member->is_file, member->size), bytes, 0,
                member->size);
    model->volumes[index] =
        (struct live_volume){shadow_new(member->size, model->block, bytes), member->size};
    model->row_count = MAX(model->row_count, divide_up(member->size, model->block));
    trace(TRACE_STEPS, "%s has %" PRIu64 " bytes", *path, member->size);
    free(bytes);
}

static void make_parity(struct live_model *model, unsigned index)
{
    struct array_spec *spec = &model->bed->spec;
    struct live_member *member = &model->members[index];
    unsigned parity = index - model->k;

    member->size = model->row_count * model->block;
    if (sim_one_in(model->sim, 3))
        bed_set_path(&spec->meta[parity], "/srv", "meta", parity);
    else
        member->size = live_member_bytes(member->size);
    if (!member->is_file) {
        bed_set_path(&spec->path[index], model->remote ? "nbd://shelf" : "/dev", "parity", parity);
        live_insert_blank(model, index);
    }
    trace(TRACE_STEPS, "%s has %s meta file", spec->path[index], spec->meta[parity] ? "a" : "no");
}

static void make_inplace(struct live_model *model, uint64_t rows)
{
    bool with_devices = sim_one_in(model->sim, 2);

    bed_shape(model->bed, model->k, model->m, model->block);
    model->bed->spec.export = true;
    model->volume_count = model->k;
    for (unsigned i = 0; i < model->paths; i++) {
        model->members[i].is_file = !with_devices || sim_one_in(model->sim, 2);
        if (i < model->k)
            make_data(model, i, rows * model->block);
        else
            make_parity(model, i);
    }
}

/* With this setting, every array is one that shards can serve, and has rows for several. */
static unsigned shards_asked(void)
{
    return (unsigned)MIN(setting("GPURAID_TEST_SHARDS", 0), MAX_SHARDS);
}

void live_make_members(struct live_model *model)
{
    model->striped = !sim_one_in(model->sim, 3) || shards_asked();
    model->k = 1 + sim_below(model->sim, LIVE_MAX_DATA);
    model->m = 1 + sim_below(model->sim, LIVE_MAX_PARITY);
    model->block = sim_one_in(model->sim, 6) ? 8192 << sim_below(model->sim, 2) : 4096;
    model->runs_long = sim_one_in(model->sim, 4);
    model->remote = sim_one_in(model->sim, 3) && !shards_asked();
    model->paths = model->k + model->m;
    model->holders = MEMBER(model->paths) - 1;
    trace(TRACE_STEPS, "%s %u+%u, with blocks of %zu", model->striped ? "striped" : "inplace",
          model->k, model->m, model->block);
    model->tallies[model->striped ? LIVE_STRIPED : LIVE_INPLACE]++;

    /* Often the records fill several pages, and each of those may be a granule. */
    uint64_t page_rows = records_per_page(&(struct label){.k = model->k, .m = model->m});
    uint64_t rows = sim_one_in(model->sim, 3) || shards_asked()
                        ? page_rows * (2 + sim_below(model->sim, 3))
                        : 20;
    struct tuning *tuning = &model->bed->tuning;

    rows += sim_below(model->sim, 16);
    *tuning = (struct tuning){.min_granule_pages = (1 << sim_below(model->sim, 4)) / 2,
                              .reach = &model->reach};
    model->tallies[LIVE_SEVERAL_GRANULES] +=
        tuning->min_granule_pages && rows > page_rows * tuning->min_granule_pages;
    (model->striped ? make_striped : make_inplace)(model, rows);
    model->tallies[LIVE_REMOTE] += path_is_remote(model->bed->spec.path[0]);
}

/* The default, or else a power of two from `least`. */
static uint64_t choose_size(struct live_model *model, uint64_t least, unsigned choices)
{
    return sim_one_in(model->sim, 2) ? 0 : least << sim_below(model->sim, choices);
}

void live_boot_tuned(struct live_model *model)
{
    struct bed *bed = model->bed;
    struct tuning *tuning = &bed->tuning;

    bed->slot_rows = 1 + sim_below(model->sim, sim_one_in(model->sim, 4) ? 100 : 12);
    bed->slots = 1 + sim_below(model->sim, 4);
    tuning->min_cache_pages = choose_size(model, 1, 2);
    tuning->sparse_granules = !sim_one_in(model->sim, 3);
    tuning->most_owed_granules = choose_size(model, 1, 2);
    tuning->group_bytes = choose_size(model, model->block, 3);
    tuning->share_bytes = choose_size(model, 16 * KIB, 5);
    tuning->step_bytes = choose_size(model, model->block, 5);
    tuning->clears_areas = !sim_one_in(model->sim, 4);
    tuning->most_changed_units = (unsigned)choose_size(model, 1, 1);
    bed->least_slot_columns = 2 * LIVE_MAX_DATA + 3 * LIVE_MAX_PARITY;
    tuning->txn_gap = model->runs_long ? choose_size(model, 1 << 28, 12) : 0;
    bed->shards = sim_one_in(model->sim, 4) ? 0 : 1 + sim_below(model->sim, 4);
    if (shards_asked()) {
        bed->shards = shards_asked();
        tuning->group_bytes = model->block << sim_below(model->sim, 2);
    }
    tuning->all_streams = sim_one_in(model->sim, 4);
    trace(TRACE_STEPS, "%u shards%s", bed->shards, tuning->all_streams ? ", and streams" : "");
    trace(TRACE_STEPS,
          "%u slots of %u rows; cache %zu, owed %zu, group %zu, share %zu, gap %" PRIu64,
          bed->slots, bed->slot_rows, tuning->min_cache_pages, tuning->most_owed_granules,
          tuning->group_bytes, tuning->share_bytes, tuning->txn_gap);
    model->tallies[LIVE_LONG_SPANS] +=
        tuning->group_bytes && bed->slot_rows * model->block > tuning->group_bytes;
    live_boot(bed, 0);
}

void live_learn_shape(struct live_model *model, struct reply status)
{
    if (model->striped) {
        uint64_t size = (uint64_t)json_integer_value(json_object_get(status.json, "size"));

        require(size, "the volume has no size: %s", reply_text(status));
        model->volumes[0] = (struct live_volume){shadow_new(size, model->block, NULL), size};
        model->row_count = size / model->k / model->block;
    }
    trace(TRACE_STEPS, "%" PRIu64 " rows", model->row_count);
    model->rows = NEW(struct live_row, model->row_count);
    for (uint64_t row = 0; row < model->row_count; row++)
        model->rows[row].unprotected = !model->striped;
    for (unsigned i = 0; i < model->paths; i++)
        model->members[i].data_offset = (uint64_t)json_integer_value(
            reply_member(status, model->striped ? 0 : i, "data_offset"));
}

void live_free_shape(struct live_model *model)
{
    for (unsigned v = 0; v < model->volume_count; v++)
        shadow_free(model->volumes[v].shadow);
    free(model->rows);
}
