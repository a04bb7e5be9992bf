/* One schedule: an array of a random shape, and the random steps of its life. */
#include "runtime/util.h"
#include "tests/rig/copies.h"
#include "tests/rig/keeper.h"
#include "tests/rig/mishaps.h"
#include "tests/rig/oracle.h"
#include "tests/rig/process.h"
#include "tests/rig/replacement.h"

/* The operator knows what the user has edited, and vouches for it wherever that may be needed. */
static bool needs_naming(const struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];
    unsigned differing = 0, filled = 0;

    for (unsigned i = 0; i < member->size_count; i++)
        if (member->size < member->sizes[i])
            return true;
    for (unsigned row = 0; row * model->block < member->size; row++) {
        const uint8_t *bytes = truth_at(model, column, row);

        if (!oracle_synced(model, column, row) || member->blocks[row].given_up)
            differing++;
        else
            filled += bytes[0] != 0;
    }
    return !member->is_file || member->doubtful || differing >= filled;
}

static void sync_array(struct model *model)
{
    struct job_request request = {.kind = JOB_SYNC};

    if (oracle_absent(model))
        process_look(model);

    for (unsigned d = 0; d < model->k; d++) {
        const struct model_member *member = &model->members[d];

        request.named[d] = member->presence == PRESENT && member->edited && needs_naming(model, d);
        if (!member->is_file && !model->calm && sim_one_in(model->sim, 8))
            request.named[d] = false;
    }
    process_run(model, &request);
}

static void repair(struct model *model)
{
    struct job_request request = {.kind = JOB_SCRUB, .repair = true};

    for (unsigned d = 0; d < model->k; d++) {
        const struct model_member *member = &model->members[d];

        request.named[d] = member->presence == PRESENT && !member->edited &&
                           (!member->is_file || member->doubtful) &&
                           (model->calm || !sim_one_in(model->sim, 4));
    }
    process_run(model, &request);
}

static void scrub(struct model *model)
{
    process_run(model,
                &(struct job_request){.kind = sim_one_in(model->sim, 3) ? JOB_DIFF : JOB_SCRUB});
}

static void prepare_target(struct model *model, struct job_request *request, unsigned column)
{
    const struct model_member *member = &model->members[column];

    if (!bed_medium(model->bed, column) && (!member->is_file || sim_one_in(model->sim, 4)))
        mishap_insert_blank(model, column);
    /* Bare parity has no label to vouch for it. */
    request->wipe[column] = member->wrecked ||
                            (member->scribbled && (model->calm || sim_one_in(model->sim, 2))) ||
                            metadev_path(model, column) != model->bed->spec.path[column];
}

static void rebuild(struct model *model)
{
    struct job_request request = {.kind = JOB_REBUILD};
    bool any = false, all = true;

    if (oracle_absent(model))
        process_look(model);

    for (unsigned c = 0; c < columns(model); c++) {
        const struct model_member *member = &model->members[c];
        bool needs_it = member->presence == GONE || member->stale;

        request.named[c] = needs_it && member->presence != AWAY;
        if (request.named[c])
            prepare_target(model, &request, c);
        any |= request.named[c];
        /* With no names it would make a new file for one that is only unplugged. */
        all &= member->presence != AWAY && !member->stale &&
               (member->presence != GONE || !bed_medium(model->bed, c));
    }
    model->rebuild_all = all && !model->calm && sim_one_in(model->sim, 2);
    if (model->rebuild_all)
        memset(request.named, 0, sizeof request.named);
    if (any)
        process_run(model, &request);
}

static void bring_back(struct model *model)
{
    for (unsigned c = 0; c < columns(model); c++)
        mishap_end(model, c);
}

static void edit(struct model *model)
{
    mishap_edit(model, any_data(model));
}

static void resize(struct model *model)
{
    mishap_resize(model, any_data(model));
}

static void rot(struct model *model)
{
    for (uint64_t left = 1 + sim_below(model->sim, 4); left; left--)
        (sim_one_in(model->sim, 4) ? mishap_bad_sector : mishap_rot)(model, any_column(model));
}

static void rot_metadata(struct model *model)
{
    mishap_rot_metadata(model, model->k + sim_below(model->sim, model->m));
}

static void lose(struct model *model)
{
    for (uint64_t left = 1 + sim_below(model->sim, model->m); left; left--)
        if (oracle_absent(model) < model->m)
            mishap_lose(model, any_column(model));
}

static void lose_and_rebuild(struct model *model)
{
    lose(model);
    rebuild(model);
}

static void wreck_and_sync(struct model *model)
{
    if (oracle_absent(model) < model->m)
        mishap_wreck(model, any_data(model));
    sync_array(model);
}

static void take_out(struct model *model)
{
    struct job_request request = {.kind = JOB_FAIL};
    unsigned column = any_column(model);

    if (oracle_absent(model) >= model->m || model->members[column].presence != PRESENT ||
        !oracle_can_spare(model, column))
        return;
    request.named[column] = model->members[column].stale = true;
    model->tallies[TALLY_TAKEN_OUT]++;
    process_run(model, &request);
}

/* While a member is half copied, the array must survive the loss of m others. */
static void replace(struct model *model)
{
    unsigned column = any_column(model);

    if (!replacement_try(model, column))
        return;
    if (!oracle_absent(model) && sim_one_in(model->sim, 2)) {
        /* With no state folder, only another label may lead to a former parity disk. */
        unsigned guide = column < model->k ? column : model->k + (column - model->k + 1) % model->m;

        for (unsigned c = 0; c < columns(model) && oracle_absent(model) < model->m; c++)
            if (c != column && c != guide)
                mishap_lose(model, c);
        model->tallies[TALLY_LOSSES_IN_MOVE] += oracle_absent(model);
        model->calm = true;
        rebuild(model);
        model->calm = false;
    }
    replacement_settle(model, column);
}

static void edit_and_sync(struct model *model)
{
    (sim_one_in(model->sim, 4) ? resize : edit)(model);
    sync_array(model);
    if (model->torn_sync && sim_one_in(model->sim, 2))
        lose_and_rebuild(model);
}

static void rot_and_repair(struct model *model)
{
    rot(model);
    repair(model);
}

static void afflict(struct model *model)
{
    unsigned column = any_column(model);

    mishap_afflict(model, column, MISHAP_VANISH + sim_below(model->sim, 3));
}

static void use_copy(struct model *model)
{
    unsigned column = any_column(model);

    /* A second member to choose from, so that more of the copies are put back. */
    if (!model->members[column].old_copy)
        column = any_column(model);
    if (!model->members[column].old_copy)
        mishap_take_copy(model, column);
    else if (column < model->k || oracle_absent(model) < model->m)
        mishap_put_back_copy(model, column);
}

static void cut_while_idle(struct model *model)
{
    trace(TRACE_STEPS, "the power fails");
    model->tallies[TALLY_CUTS]++;
    disks_cut_power(model->bed->disks);
    process_restart(model);
}

static void take_step(struct model *model)
{
    static const struct {
        void (*run)(struct model *model);
        unsigned weight;
    } steps[] = {
        {edit_and_sync, 10}, {edit, 3},
        {resize, 1},         {sync_array, 3},
        {rot_and_repair, 4}, {rot, 3},
        {repair, 2},         {rot_metadata, 3},
        {scrub, 2},          {lose, 1},
        {rebuild, 2},        {lose_and_rebuild, 4},
        {afflict, 1},        {cut_while_idle, 2},
        {use_copy, 4},       {process_restart, 1},
        {process_look, 1},   {wreck_and_sync, 2},
        {take_out, 1},       {replace, 5},
    };
    unsigned total = 0;
    size_t i = 0;

    /* An operator does not leave an array degraded for long, or little else could happen. */
    if (sim_one_in(model->sim, 2))
        bring_back(model);
    for (unsigned tries = 0; tries < 10; tries++)
        mishap_scribble(model, any_data(model));
    if (sim_one_in(model->sim, 2))
        rebuild(model);
    for (size_t s = 0; s < COUNT_OF(steps); s++)
        total += steps[s].weight;
    for (uint64_t lot = sim_below(model->sim, total); lot >= steps[i].weight; i++)
        lot -= steps[i].weight;
    sim_sleep(model->sim, MILLISECOND << sim_below(model->sim, 14));
    steps[i].run(model);
}

static void make_data(struct model *model, unsigned column, bool is_file)
{
    struct model_member *member = &model->members[column];
    uint64_t most = model->rows * model->block;

    member->truth = NEW(uint8_t, most);
    member->size = most / 4 + sim_below(model->sim, most * 3 / 4);
    if (!is_file) {
        member->size = round_down(member->size, SECTOR_BYTES);
        bed_set_path(&model->bed->spec.path[column], "/dev", "data", column);
    }
    member->edited = true;
    member->sizes[member->size_count++] = member->size;
    sim_fill(model->sim, member->truth, member->size);
    medium_edit(disks_add(model->bed->disks, model->bed->spec.path[column], is_file, member->size),
                member->truth, 0, member->size);
    trace(TRACE_STEPS, "%s has %zu bytes", model->bed->spec.path[column], (size_t)member->size);
}

static void make_parity(struct model *model, unsigned column, bool is_file)
{
    struct array_spec *spec = &model->bed->spec;

    if (sim_one_in(model->sim, 3))
        bed_set_path(&spec->meta[column - model->k], "/srv", "meta", column - model->k);
    if (!is_file) {
        bed_set_path(&spec->path[column], "/dev", "parity", column - model->k);
        mishap_insert_blank(model, column);
    }
    trace(TRACE_STEPS, "%s has %s meta file", spec->path[column],
          spec->meta[column - model->k] ? "a" : "no");
}

static void make_array(struct model *model)
{
    bool with_devices = sim_one_in(model->sim, 2);

    model->k = 1 + sim_below(model->sim, MODEL_MAX_DATA);
    model->m = 1 + sim_below(model->sim, MODEL_MAX_PARITY);
    model->rows = sim_one_in(model->sim, 16) ? 90 : 6 + sim_below(model->sim, 14);
    model->block = sim_one_in(model->sim, 8) ? 8192 : 4096;
    trace(TRACE_STEPS, "%u+%u, up to %u rows of %zu", model->k, model->m, model->rows,
          model->block);
    bed_shape(model->bed, model->k, model->m, model->block);
    copies_choose_shape(model);
    for (unsigned c = 0; c < columns(model); c++) {
        struct model_member *member = &model->members[c];

        member->is_file = !with_devices || sim_one_in(model->sim, 2);
        member->blocks = NEW(struct model_block, model->rows);
        for (unsigned row = 0; row < model->rows; row++)
            member->blocks[row].unprotected = c < model->k;
        (c < model->k ? make_data : make_parity)(model, c, member->is_file);
    }
}

/* With every fault over, the operator's usual steps must end in a healthy array. */
static void restore_health(struct model *model)
{
    model->calm = true;
    bring_back(model);
    rebuild(model);
    repair(model);
    for (unsigned d = 0; d < model->k; d++)
        mishap_rewrite_damage(model, d);
    sync_array(model);
    repair(model);

    struct reply status = bed_status(model->bed);

    require(status.outcome == OUTCOME_OK, "not healthy in the end: %s", reply_text(status));
    copies_require_all_that_fit(model, status);
    json_decref(status.json);
}

/* A job sees the file open. The write that follows moves no time, and no repair may undo it. */
static void write_through_mapping(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];
    struct medium *medium = bed_medium(model->bed, column);
    uint64_t offset = sim_below(model->sim, member->size);

    trace(TRACE_STEPS, "%s is mapped, and written to after a job", name_of(model, column));
    medium->info.writers = WRITERS_SOME;
    process_run(model,
                &(struct job_request){.kind = sim_one_in(model->sim, 2) ? JOB_SYNC : JOB_SCRUB});
    medium_rot(medium, offset);
    medium_read(medium, member->truth + offset, offset, 1);
    member->edited = member->doubtful = true;
    medium->info.writers = WRITERS_NONE;
    process_look(model);
    model->tallies[TALLY_MAPPED_WRITES]++;
}

static void drop_repair(struct model *model, unsigned column)
{
    struct medium *medium = bed_medium(model->bed, column);
    uint64_t rotten = model->tallies[TALLY_ROT];

    mishap_rot(model, column);
    if (model->tallies[TALLY_ROT] == rotten)
        return;
    trace(TRACE_STEPS, "%s drops the writes of a repair", name_of(model, column));
    model->request = (struct job_request){.kind = JOB_SCRUB, .repair = true};
    model->request.named[column] = medium->drops_writes = true;

    struct reply report = bed_job(model->bed, &model->request);

    require(!json_integer_value(json_object_get(report.json, "repaired_blocks")) &&
                report.outcome != OUTCOME_OK,
            "a repair that did not last passes for done: %s", reply_text(report));
    json_decref(report.json);
    medium->drops_writes = false;
    model->members[column].doubtful = true;
    model->tallies[TALLY_DROPPED_REPAIRS]++;
}

/* What leaves no trace is tried on a healthy array, where nothing else could explain it. */
static void deceive(struct model *model)
{
    unsigned column = any_data(model);

    if (!model->members[column].size)
        return;
    if (model->members[column].is_file && sim_one_in(model->sim, 2))
        write_through_mapping(model, column);
    else
        drop_repair(model, column);
    restore_health(model);
}

static void play(struct bed *bed, void *tallies)
{
    struct model model = {.bed = bed, .sim = bed->sim, .tallies = tallies};

    model.keeper = keeper_new(&model);
    make_array(&model);
    process_start(&model);
    json_decref(bed_job(bed, &(struct job_request){.kind = JOB_CREATE}).json);
    process_look(&model);
    sync_array(&model);
    for (uint64_t left = 4 + sim_below(model.sim, 12); left; left--)
        take_step(&model);
    restore_health(&model);
    if (sim_one_in(model.sim, 4))
        deceive(&model);

    /* What it calls healthy must survive the worst that is promised. */
    cut_while_idle(&model);
    for (unsigned tries = 0; tries < 20 && oracle_absent(&model) < model.m; tries++)
        mishap_lose(&model, any_column(&model));
    rebuild(&model);

    bed_shut_down(bed);
    keeper_free(model.keeper);
    model.tallies[TALLY_WRITES_AT_RISK] += bed->disks->writes_at_risk;
    model.tallies[TALLY_COPIES_SERVED] += model.reach.copies_served;
    model.tallies[TALLY_COPIES_STOOD_IN] += model.reach.copies_stood_in;
    model.tallies[TALLY_ENGINES_DROPPED] += bed->engines_dropped;
    for (unsigned c = 0; c < columns(&model); c++) {
        for (unsigned row = 0; row < model.rows; row++)
            free(model.members[c].blocks[row].versions);
        free(model.members[c].blocks);
        free(model.members[c].truth);
    }
}

void model_run(uint64_t seed, uint64_t tallies[TALLY_COUNT])
{
    bed_run(seed, false, play, tallies);
}
