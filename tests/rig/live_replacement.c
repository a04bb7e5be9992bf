/*
 * A key names a new disk while clients work, and the member moves there. The rest of the model
 * knows one disk for each path, so this step does not end until it is plain which disk that is.
 */
#include "membership/array.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_model.h"

static void calm_down(struct live_model *model)
{
    model->until_fault = model->until_death = model->until_copy = 0;
}

/* The daemon holds its clients' requests back during a reload, and the model has no daemon. */
static void await_quiet(struct live_model *model)
{
    calm_down(model);
    model->bursts = 0;
    live_wait_for_calls(model);
    live_wait_for_job(model->bed);
}

/* Neither the edit of the file nor a power cut may cost a member. */
static void require_whole(struct live_model *model)
{
    live_look(model);
    require(live_died(model) || model->suspects ||
                live_count(model->in_service) == model->k + model->m,
            "a replace has cost redundancy: %s", reply_text(bed_status(model->bed)));
}

static void restart(struct live_model *model)
{
    while (live_died(model)) {
        live_end_process(model);
        bed_drop_unnoted_path(model->bed);
        if (sim_one_in(model->sim, 3))
            model->until_death = 1 + sim_below(model->sim, 100 * model->paths);
        live_start_process(model);
        require_whole(model);
        live_wait_for_job(model->bed);
        calm_down(model);
    }
}

static bool uses_new_disk(struct live_model *model)
{
    struct reply status = bed_status(model->bed);
    bool uses = bed_uses_new_path(model->bed, status);

    json_decref(status.json);
    return uses;
}

/* If the old disk has failed, the new one may be anything from blank to whole. The old one is then
 * disconnected, or it could catch up and be the member again, which the model does not follow. */
static void follow(struct live_model *model, unsigned index)
{
    if (model->suspects & MEMBER(index) && bed_medium(model->bed, index))
        disks_unplug(model->bed->disks, model->bed->spec.path[index]);
    bed_keep_new_path(model->bed);
    model->members[index].copy_of = NULL;
    if (model->suspects & MEMBER(index)) {
        model->manual |= MEMBER(index);
        model->nameless |= MEMBER(index);
        model->spent |= MEMBER(index);
        live_forfeit(model, index);
        return;
    }
    model->tallies[model->striped                      ? LIVE_MOVED_DISKS
                   : live_plain(model) & MEMBER(index) ? LIVE_MOVED_DATA
                                                       : LIVE_MOVED_PARITY]++;
    /* A client's read would heal a write that the new disk has missed, and so hide it. */
    live_scrub(model, false);
}

static void settle(struct live_model *model, unsigned index)
{
    restart(model);
    calm_down(model);
    FOR_EACH_IN (model->away, other)
        live_bring_back(model, other);
    if (model->suspects)
        sim_sleep(model->sim, 2 * BED_TIMEOUT);
    live_wait_for_job(model->bed);
    require_whole(model);
    if (!model->bed->new_path)
        return;
    if (!model->suspects && !uses_new_disk(model) && sim_one_in(model->sim, 2))
        live_replace(model, index, true);
    await_quiet(model);
    if (uses_new_disk(model)) {
        follow(model, index);
    } else {
        bed_drop_new_path(model->bed);
        live_look(model);
    }
}

/* A member with no label is known by samples. One whose only block is rotten is out already, and a
 * rotten sample makes a former parity disk look as if it had been put to another use. */
static bool rot_may_cost_a_member(struct live_model *model, unsigned index)
{
    member_set rotten = 0;

    for (uint64_t row = 0; row < model->row_count; row++)
        rotten |= model->rows[row].rotten;
    FOR_EACH_IN (live_plain(model) & rotten, plain)
        if (model->members[plain].size <= model->block)
            return true;
    return !model->striped && index >= model->k && rotten & MEMBER(index) &&
           model->bed->spec.meta[index - model->k];
}

/* With no state folder, nothing leads to the only metadata device once its key has changed. */
void live_move_to_new_disk(struct live_model *model)
{
    unsigned index = live_pick(model, model->holders);
    const struct array_spec *spec = &model->bed->spec;
    bool sole = !model->striped && model->m == 1 && index == model->k && !spec->meta[0];
    const struct label *label = supervisor_array(model->bed->array)->label;
    uint64_t until_fault = model->until_fault, until_death = model->until_death;

    /* Before the first sync, only the data members' paths tie the labels to the configuration. */
    sole |= !model->striped && model->k == 1 && !index && !(label && label->recorded_rows);
    if (sole || model->suspects || !live_within(model, MEMBER(index)))
        return;
    await_quiet(model);
    if (rot_may_cost_a_member(model, index))
        return;

    uint64_t size = bed_medium(model->bed, index)->current.size;

    if (!(live_plain(model) & MEMBER(index)))
        size += sim_below(model->sim, 2) * MIB;
    disks_add(model->bed->disks, bed_rekey(model->bed, index), model->members[index].is_file, size);
    require_whole(model);
    live_add_calls(model, 1 + sim_below(model->sim, 16));
    model->bursts = sim_below(model->sim, 12);
    model->until_fault = 2 * until_fault;
    model->until_death = sim_one_in(model->sim, 2) ? until_death : 4 * until_death;
    live_replace(model, index, false);
    settle(model, index);
}
