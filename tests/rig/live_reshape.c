#include "tests/rig/live_reshape.h"

#include "layout/geometry.h"
#include "membership/array.h"
#include "membership/health.h"
#include "supervisor/supervisor.h"

#include <inttypes.h>

#define FILL_BYTES (64 * KIB)

static struct reshape begin(struct live_model *model, enum job_kind kind)
{
    return (struct reshape){model,
                            {.kind = kind, .as_listed = true},
                            model->m,
                            .metadevs = model->striped ? model->k + model->m : model->m};
}

/* Clients connect anew, to whatever the array then exports. */
static void reconnect(struct live_model *model)
{
    live_wait_for_calls(model);
    live_dismiss_clients(model);
    live_wait_for_dismissal(model);
    live_start_clients(model);
}

static void carry_out(struct reshape *reshape)
{
    struct live_model *model = reshape->model;
    struct array_spec *spec = &model->bed->spec;

    for (unsigned i = 0; i < spec->k + spec->m + spec->spares; i++)
        reshape->members[i].is_file = model->members[i].is_file;
    reshape->offline = !model->striped && sim_one_in(model->sim, 3);
    model->tallies[LIVE_OFFLINE_RESHAPES] += reshape->offline;
    model->reshape = reshape;
    model->moving = 0;
    spec->export = !model->striped && !reshape->offline;
    reconnect(model);
    reshape_reload(model);
    reshape_run(reshape);
    spec->export = !model->striped;
    reshape->offline = false;
    reshape_reload(model);
    reconnect(model);
    live_read_all(model);
}

/* Takes on the export as it now is. Its old bytes have just been checked; `rest` is what must
 * follow them, or NULL for zeros. */
static void learn_volume(struct live_model *model, unsigned index, const uint8_t *rest)
{
    struct live_volume *volume = &model->volumes[index];
    struct export *export = export_open(supervisor_volume(model->bed->array), index);

    require(export && export_limits(export)->size >= volume->size, "export %u is gone, or shorter",
            index);

    uint64_t size = export_limits(export)->size;
    uint8_t *bytes = NEW(uint8_t, size);

    for (uint64_t at = 0; at < size; at += FILL_BYTES) {
        struct payload payload;

        require(!export_read(export, at, MIN(FILL_BYTES, size - at), &payload), "a read fails");
        memcpy(bytes + at, payload.data, payload.length);
        payload_give(export, &payload);
    }
    require(rest ? !memcmp(bytes + volume->size, rest, size - volume->size)
                 : size == volume->size || is_all_zeros(bytes + volume->size, size - volume->size),
            "wrong bytes in what export %u has gained", index);
    if (volume->shadow)
        shadow_free(volume->shadow);
    *volume = (struct live_volume){shadow_new(size, model->block, bytes), size};
    export_close(export);
    free(bytes);
}

/* Any path may hold a column by now. One that holds none and is no spare waits for add-spare. */
static void learn_roles(struct live_model *model, struct reply status)
{
    const struct array *array = supervisor_array(model->bed->array);

    model->holders = reshape_holders(model);
    model->manual = model->spent = model->nameless = model->flaked = 0;
    FOR_EACH_MEMBER (array, member)
        if (entry_of(array, member)->flags & ENTRY_MOVING)
            model->moving |= MEMBER(member->path);
    FOR_EACH_STANDBY (array, standby) {
        model->manual |= standby->spare ? 0 : MEMBER(standby->path);
        model->tallies[LIVE_SPARES_OUTGROWN] += standby_is_too_small(array, standby);
    }
    for (unsigned i = 0; i < model->paths; i++) {
        model->members[i].size = reshape_largest_disk(model);
        model->members[i].data_offset = (uint64_t)json_integer_value(
            reply_member(status, array->members[0].path, "data_offset"));
    }
}

static void learn_shape(struct live_model *model)
{
    const struct array_spec *spec = &model->bed->spec;
    struct reply status = bed_status(model->bed);
    uint64_t rows = geometry_rows(supervisor_array(model->bed->array)->label);

    require(json_integer_value(json_object_get(status.json, "data")) == spec->k &&
                json_integer_value(json_object_get(status.json, "tolerates")) == spec->m &&
                status.outcome == OUTCOME_OK,
            "not healthy in its new shape: %s", reply_text(status));
    model->k = spec->k;
    model->m = spec->m;
    model->paths = spec->k + spec->m + spec->spares;
    model->holders = MEMBER(model->paths) - 1;
    model->volume_count = model->striped ? 1 : model->k;
    model->row_count = rows;
    free(model->rows);
    model->rows = NEW(struct live_row, rows);
    for (unsigned i = 0; i < model->paths; i++)
        model->members[i] = (struct live_member){
            model->members[i].is_file, bed_medium(model->bed, i)->current.size,
            .data_offset = (uint64_t)json_integer_value(reply_member(status, i, "data_offset"))};
    if (spec->spares)
        learn_roles(model, status);
    model->reshape = NULL;
    json_decref(status.json);
}

static void enlarge(struct live_model *model, unsigned index, uint64_t bytes)
{
    struct medium *medium = bed_medium(model->bed, index);

    trace(TRACE_STEPS, "%s gains %" PRIu64 " bytes", model->bed->spec.path[index], bytes);
    medium_edit(medium, NULL, medium->current.size + bytes, 0);
}

/* The new keys come before those of the spares. */
static void add_disk_key(struct live_model *model, unsigned index, uint64_t size)
{
    struct array_spec *spec = &model->bed->spec;
    bool is_file = model->members[0].is_file;

    memmove(spec->path + index + 1, spec->path + index, spec->spares * sizeof *spec->path);
    spec->path[index] = NULL;
    model->members[index + spec->spares].is_file = is_file;
    bed_set_path(&spec->path[index],
                 is_file         ? "/srv"
                 : model->remote ? "nbd://shelf"
                                 : "/dev",
                 "disk", index);
    disks_add(model->bed->disks, spec->path[index], is_file, size);
}

static void widen(struct live_model *model)
{
    struct array_spec *spec = &model->bed->spec;
    struct reshape reshape = begin(model, JOB_GROW);
    unsigned k = model->k + sim_below(model->sim, LIVE_MAX_DATA - model->k + 1);
    unsigned m =
        model->m +
        (sim_one_in(model->sim, 2) ? sim_below(model->sim, LIVE_MAX_PARITY - model->m + 1) : 0);
    unsigned disks = model->k + model->m;
    uint64_t size = reshape_largest_disk(model);

    trace(TRACE_STEPS, "it is to be %u+%u", k, m);
    for (uint64_t left = sim_below(model->sim, 40); left; left--) {
        model->hot_spot = sim_one_in(model->sim, 4) ? model->volumes[0].size - model->block
                                                    : sim_below(model->sim, model->volumes[0].size);
        live_add_calls(model, 3);
        live_wait_for_calls(model);
    }
    /* A spare is left behind only if the members gain more than the slack. */
    for (unsigned i = 0; k + m == disks && i < model->paths; i++)
        if (model->holders & MEMBER(i) || sim_one_in(model->sim, 4))
            enlarge(model, i,
                    (8 + sim_below(model->sim, 8)) * spec->chunk_size +
                        (spec->spares ? SLACK_BYTES : 0));
    for (unsigned i = disks; i < k + m; i++)
        add_disk_key(model, i, size);
    model->tallies[LIVE_RESHAPES_WITH_SPARES] += spec->spares > 0;
    model->tallies[LIVE_RESHAPES_AFTER_TAKEOVER] += model->holders != MEMBER(disks) - 1;
    model->tallies[k + m == disks ? LIVE_LARGER_DISKS
                   : m > model->m ? LIVE_WIDER_PARITY
                                  : LIVE_WIDER_DATA]++;
    spec->k = k;
    spec->m = m;
    carry_out(&reshape);
    learn_volume(model, 0, NULL);
    learn_shape(model);
}

/* A parity device has little room to spare. */
static void make_room(struct live_model *model, uint64_t rows)
{
    const struct array_spec *spec = &model->bed->spec;

    for (unsigned i = spec->k; i < spec->k + spec->m; i++)
        if (!model->members[i].is_file && rows > model->row_count)
            enlarge(model, i, (rows - model->row_count) * model->block);
}

static uint8_t *make_data(struct live_model *model, unsigned index, const char *folder)
{
    uint64_t size =
        round_up(1 + sim_below(model->sim, 3 * model->row_count * model->block / 2), SECTOR_BYTES);
    uint8_t *bytes = NEW(uint8_t, size);
    char **path = &model->bed->spec.path[index];

    for (uint64_t at = 0; at < size; at += model->block)
        if (!at || !sim_one_in(model->sim, 4))
            sim_fill(model->sim, bytes + at, MIN(model->block, size - at));
    model->members[index].is_file = sim_one_in(model->sim, 2);
    bed_set_path(path, folder ?: model->members[index].is_file ? "/srv" : "/dev", "data", index);
    medium_edit(disks_add(model->bed->disks, *path, model->members[index].is_file, size), bytes, 0,
                size);
    model->volumes[index] = (struct live_volume){0};
    make_room(model, divide_up(size, model->block));
    trace(TRACE_STEPS, "%s is new, with %" PRIu64 " bytes", *path, size);
    return bytes;
}

static void add_data_key(struct live_model *model)
{
    struct array_spec *spec = &model->bed->spec;

    memmove(spec->path + spec->k + 1, spec->path + spec->k, spec->m * sizeof *spec->path);
    memmove(model->members + spec->k + 1, model->members + spec->k,
            spec->m * sizeof *model->members);
    spec->path[spec->k++] = NULL;
}

/* Parity that was retired may still lie at the usual paths. */
static void add_parity_key(struct live_model *model)
{
    struct array_spec *spec = &model->bed->spec;
    unsigned index = spec->k + spec->m;
    bool is_file = model->members[index].is_file = sim_one_in(model->sim, 2);
    uint64_t size = live_member_bytes(3 * model->row_count * model->block);

    bed_set_path(&spec->path[index], is_file ? "/srv" : "/dev", "parity", spec->m);
    disks_bind(model->bed->disks, spec->path[index],
               is_file ? NULL : disks_add(model->bed->disks, NULL, false, size));
    if (sim_one_in(model->sim, 3)) {
        bed_set_path(&spec->meta[spec->m], "/srv", "meta", spec->m);
        disks_bind(model->bed->disks, spec->meta[spec->m], NULL);
    }
    spec->m++;
    model->tallies[LIVE_ADDED_PARITY]++;
}

static void grow_inplace(struct live_model *model)
{
    struct array_spec *spec = &model->bed->spec;
    struct reshape reshape = begin(model, JOB_GROW);
    uint8_t *contents[LIVE_MAX_DATA] = {0};
    unsigned larger = sim_below(model->sim, model->k);

    /* A file that has grown counts as edited. */
    if (!model->members[larger].is_file && sim_one_in(model->sim, 2)) {
        uint64_t size = model->volumes[larger].size, end = round_up(size, model->block),
                 more = model->block * (1 + sim_below(model->sim, 12));

        contents[larger] = NEW(uint8_t, end + more - size);
        sim_fill(model->sim, contents[larger] + end - size, more);
        enlarge(model, larger, end + more - size);
        medium_edit(bed_medium(model->bed, larger), contents[larger], size, end + more - size);
        make_room(model, (end + more) / model->block);
        model->tallies[LIVE_LARGER_DISKS]++;
    }
    for (unsigned i = spec->k; i < LIVE_MAX_DATA && sim_one_in(model->sim, 2); i++) {
        add_data_key(model);
        contents[i] = make_data(model, i, NULL);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of which entry has it. */
        model->tallies[LIVE_ADDED_DATA]++;
    }
    while (spec->m < LIVE_MAX_PARITY && sim_one_in(model->sim, 2))
        add_parity_key(model);
    for (unsigned i = 0; i < spec->k; i++)
        reshape.members[i].irreplaceable = contents[i];
    carry_out(&reshape);
    for (unsigned i = 0; i < LIVE_MAX_DATA; i++) {
        if (contents[i])
            learn_volume(model, i, contents[i]);
        free(contents[i]);
    }
    learn_shape(model);
}

static void retire_parity(struct live_model *model)
{
    struct array_spec *spec = &model->bed->spec;
    struct reshape reshape = begin(model, JOB_RETIRE);

    reshape.tolerance = reshape.metadevs = model->m - 1;
    reshape.request.named[model->paths - 1] = true;
    carry_out(&reshape);
    spec->m--;
    free(spec->path[spec->k + spec->m]);
    free(spec->meta[spec->m]);
    spec->path[spec->k + spec->m] = spec->meta[spec->m] = NULL;
    reshape_reload(model);
    model->tallies[LIVE_RETIRED_PARITY]++;
    learn_shape(model);
}

/* A new member then takes the number, since the rest of the model knows no gaps. */
static void retire_data(struct live_model *model)
{
    struct reshape reshape = begin(model, JOB_RETIRE);
    unsigned index = sim_below(model->sim, model->k);
    const struct medium *old = bed_medium(model->bed, index);
    uint64_t size = old->current.size;
    uint8_t *before = NEW(uint8_t, size), *after = NEW(uint8_t, size);
    char folder[32];

    medium_read(old, before, 0, size);
    shadow_free(model->volumes[index].shadow);
    model->volumes[index] = (struct live_volume){0};
    reshape.request.named[index] = reshape.members[index].irreplaceable = true;
    carry_out(&reshape);
    medium_read(old, after, 0, size);
    require(!memcmp(before, after, size), "wrong bytes on a member that has retired");
    model->tallies[LIVE_RETIRED_DATA]++;
    free(before);
    free(after);

    snprintf(folder, sizeof folder, "/srv/%u", ++model->retirements);

    uint8_t *bytes = make_data(model, index, folder);

    reshape = begin(model, JOB_GROW);
    reshape.members[index].irreplaceable = true;
    carry_out(&reshape);
    learn_volume(model, index, bytes);
    free(bytes);
    learn_shape(model);
}

void live_reshape(struct live_model *model)
{
    if (model->striped)
        widen(model);
    else if (model->m > 1 && sim_one_in(model->sim, 4))
        retire_parity(model);
    else if (model->k > 1 && sim_one_in(model->sim, 3))
        retire_data(model);
    else
        grow_inplace(model);
}
