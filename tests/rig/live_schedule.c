#include "daemon/report/array_json.h"
#include "layout/geometry.h"
#include "tests/rig/live_model.h"

/* Each takes as long as many other steps, and leaves a larger array. */
static unsigned most_reshapes(void)
{
    return live_favours_reshapes() ? 4 : 2;
}

static member_set all_paths(const struct live_model *model)
{
    return MEMBER(model->paths) - 1;
}

static unsigned any_path(struct live_model *model)
{
    return live_pick(model, all_paths(model));
}

static void count_cut(struct live_model *model)
{
    json_t *progress = model->closing ? NULL : progress_json(model->bed->array);
    const json_t *job = json_object_get(progress, "kind");

    if (model->reshape)
        live_reshape_cut(model);
    model->tallies[LIVE_CUTS]++;
    model->tallies[LIVE_CUTS_WITH_SHARDS] += model->striped && model->bed->shards > 1;
    model->tallies[LIVE_CUTS_IN_WRITES] += model->writes_in_flight > 0;
    model->tallies[LIVE_CUTS_DEGRADED] += (model->suspects & (model->away | model->gone)) != 0;
    model->tallies[LIVE_CUTS_IN_RECOVERY] += model->starting;
    model->tallies[LIVE_CUTS_IN_REBUILD] += json_says(job, "rebuild");
    model->tallies[LIVE_CUTS_IN_REPLACE] += json_says(job, "replace");
    model->tallies[LIVE_CUTS_IN_SCRUB] += json_says(job, "scrub");
    model->tallies[LIVE_CUTS_IN_SYNC] += json_says(job, "sync");
    json_decref(progress);
}

static void cut_power(struct live_model *model)
{
    trace(TRACE_STEPS, "the power fails");
    count_cut(model);
    disks_cut_power(model->bed->disks);
}

static void die(struct live_model *model)
{
    if (sim_one_in(model->sim, 6)) {
        trace(TRACE_STEPS, "the process is killed");
        model->tallies[LIVE_KILLS]++;
        disks_kill(model->bed->disks);
    } else {
        cut_power(model);
    }
}

static void afflict(struct live_model *model)
{
    enum live_affliction how =
        sim_one_in(model->sim, 2) ? LIVE_VANISH : sim_below(model->sim, LIVE_AFFLICTIONS);

    if (sim_one_in(model->sim, 16))
        live_lose_enclosure(model);
    else
        live_afflict(model, any_path(model), how, sim_one_in(model->sim, 6));
}

/* Only to count: the oracle learns nothing here. */
static void see_write(struct live_model *model, unsigned index, const struct medium *medium,
                      uint64_t offset)
{
    struct live_member *member = &model->members[index];

    if (medium == bed_medium(model->bed, index) && model->starting && !model->replayed &&
        offset - member->data_offset < model->row_count * model->block &&
        !live_serving(model->bed)) {
        model->replayed = true;
        model->tallies[LIVE_REPLAYS]++;
        model->tallies[LIVE_DEGRADED_REPLAYS] += (model->away | model->gone) != 0;
    }
    if (!(live_plain(model) & MEMBER(index)) && offset >= LOG_OFFSET && offset < MIB &&
        medium == disks_find(model->bed->disks, live_metadev(model, index))) {
        model->tallies[LIVE_LOG_WRAPS] += offset + LOG_OFFSET / 2 < member->last_log_write;
        member->last_log_write = offset;
    }
}

static void observe(void *arg, struct medium *medium, const struct request *request)
{
    struct live_model *model = arg;
    bool writes = request->kind == REQUEST_WRITE;

    for (unsigned i = 0; i < model->paths && writes && medium && !model->reshape; i++)
        see_write(model, i, medium, request->offset);
    /* Whatever the array does by itself, such as catching a member up, meets clients too. */
    if (writes && model->bursts && !model->budget && !model->clients_busy && !model->closing) {
        model->bursts--;
        live_add_calls(model, 1 + sim_below(model->sim, 8));
    }
    if (!writes && request->kind != REQUEST_FLUSH &&
        !(model->count_reads && request->kind == REQUEST_READ))
        return;
    if (model->until_copy && --model->until_copy == 0)
        for (uint64_t left = 1 + sim_below(model->sim, model->m); left; left--)
            live_take_copy(model, any_path(model));
    if (model->until_fault && --model->until_fault == 0)
        (model->reshape ? live_reshape_fault : afflict)(model);
    if (model->until_death && --model->until_death == 0)
        die(model);
}

/* A number of requests, on a scale from a part of one transaction to `scales` doublings of that. */
static uint64_t countdown(struct live_model *model, unsigned scales)
{
    return 1 + sim_below(model->sim, (uint64_t)4 * model->paths << sim_below(model->sim, scales));
}

/* Chooses what is to befall the next step. A cut soon after a fault is the hardest. */
static void arm(struct live_model *model, unsigned scales)
{
    model->count_reads = sim_one_in(model->sim, 4);
    model->bursts = sim_below(model->sim, 4);
    model->until_fault = sim_one_in(model->sim, 6) ? countdown(model, scales) : 0;
    model->until_death = 0;
    if (!sim_one_in(model->sim, 3))
        model->until_death = model->until_fault + countdown(model, model->until_fault ? 2 : scales);
    model->until_copy = model->until_death && sim_one_in(model->sim, 8)
                            ? 1 + sim_below(model->sim, model->until_death)
                            : 0;
}

static void lose(struct live_model *model)
{
    for (uint64_t left = 1 + sim_below(model->sim, model->m); left; left--)
        live_lose(model, any_path(model));
}

static void bring_back_some(struct live_model *model)
{
    FOR_EACH_IN (model->away, index)
        if (sim_one_in(model->sim, 2))
            live_bring_back(model, index);
}

static void make_liars(struct live_model *model)
{
    static void (*const faults[])(struct live_model *, unsigned) = {
        live_rot_journal, live_rot_journal, live_rot_journal, live_rot_labels, live_empty};

    for (uint64_t left = 1 + sim_below(model->sim, model->m); left; left--)
        faults[sim_below(model->sim, COUNT_OF(faults))](model, any_path(model));
}

static void shuffle_members(struct live_model *model)
{
    bring_back_some(model);
    FOR_EACH_IN (model->holders, index)
        if (model->members[index].copy_of && sim_one_in(model->sim, 2))
            live_put_back_copy(model, index);
    if (sim_one_in(model->sim, 8))
        make_liars(model);
    if (sim_one_in(model->sim, 12))
        lose(model);
    if (sim_one_in(model->sim, 4))
        for (uint64_t left = 1 + sim_below(model->sim, model->m); left; left--)
            live_afflict(model, any_path(model), LIVE_VANISH, sim_one_in(model->sim, 8));
}

/* Members come and go while no process runs, and the next may be cut off in its turn. */
static void restart(struct live_model *model)
{
    do {
        live_end_process(model);
        shuffle_members(model);
        if (sim_one_in(model->sim, 2))
            arm(model, 3);
        live_start_process(model);
    } while (live_died(model));
    model->until_fault = model->until_death = model->bursts = 0;
    if (sim_one_in(model->sim, 8))
        live_read_all(model);
    else if (!sim_one_in(model->sim, 4))
        live_read_doubtful(model);
}

static void call_a_little(struct live_model *model)
{
    live_add_calls(model, 1 + sim_below(model->sim, 16));
}

static void work(struct live_model *model)
{
    live_add_calls(model, 4 + sim_below(model->sim, 30));
    live_wait_for_calls(model);
}

/* Enough to wrap the log. */
static void work_long(struct live_model *model)
{
    model->until_death = model->paths * (100 + sim_below(model->sim, 400));
    model->until_fault = sim_one_in(model->sim, 4) ? sim_below(model->sim, model->until_death) : 0;
    live_add_calls(model, 400);
    live_wait_for_calls(model);
}

static void move_hot_spot(struct live_model *model)
{
    model->hot_spot = sim_below(model->sim, model->volumes[0].size);
    work(model);
}

static void stop(struct live_model *model)
{
    call_a_little(model);
    sim_sleep(model->sim, (int64_t)sim_below(model->sim, 40 * MILLISECOND));
    trace(TRACE_STEPS, "the process stops");
    restart(model);
}

static void idle(struct live_model *model)
{
    sim_sleep(model->sim, MILLISECOND << sim_below(model->sim, 16));
    if (!live_died(model) && sim_one_in(model->sim, 2))
        die(model);
}

static void afflict_and_work(struct live_model *model)
{
    afflict(model);
    work(model);
    bring_back_some(model);
}

static void lose_and_work(struct live_model *model)
{
    lose(model);
    work(model);
}

static void rot(struct live_model *model)
{
    for (uint64_t left = 1 + sim_below(model->sim, 4); left; left--)
        (sim_one_in(model->sim, 4) ? live_rot_records : live_rot)(model, any_path(model));
    work(model);
}

static void lie_and_work(struct live_model *model)
{
    make_liars(model);
    work(model);
}

/* Each absence may be too short for the array to notice. */
static void flap(struct live_model *model)
{
    unsigned index = any_path(model);

    live_add_calls(model, 4 + sim_below(model->sim, 30));
    for (uint64_t left = 2 + sim_below(model->sim, 4); left && !live_died(model); left--) {
        live_afflict(model, index, LIVE_VANISH, false);
        sim_sleep(model->sim, MILLISECOND << sim_below(model->sim, 8));
        if (!(model->away & MEMBER(index)))
            return;
        live_bring_back(model, index);
        model->tallies[LIVE_FLAPS] += left == 1;
        sim_sleep(model->sim, MILLISECOND << sim_below(model->sim, 13));
    }
}

static void scrub(struct live_model *model)
{
    if (sim_one_in(model->sim, 2))
        call_a_little(model);
    live_scrub(model, !sim_one_in(model->sim, 3));
}

static void sync_rows(struct live_model *model)
{
    if (sim_one_in(model->sim, 2))
        live_spoil_unsynced(model, any_path(model));
    call_a_little(model);
    if (model->may_sync)
        live_sync(model);
}

static void take_out(struct live_model *model)
{
    member_set member = MEMBER(live_pick(model, model->holders));

    call_a_little(model);
    if (live_must_serve(model) && live_within(model, member))
        live_fail(model, member);
}

static void confirm(struct live_model *model)
{
    member_set absent = model->holders & ~live_plain(model) & (model->away | model->gone);

    /* If those that were called gone came back as a majority, they would start without the rest. */
    if (live_count(absent & model->away) >
        live_count(model->holders & ~live_plain(model) & ~model->suspects))
        return;
    if (absent && !live_quorate(model) && live_within(model, 0))
        live_fail(model, absent);
}

static void make_whole(struct live_model *model)
{
    if (sim_one_in(model->sim, 2))
        call_a_little(model);
    if (!live_make_whole(model))
        return;
    live_add_spares(model);
    if (!live_died(model) && sim_one_in(model->sim, 2))
        live_scrub(model, true);
}

static void move(struct live_model *model)
{
    call_a_little(model);
    if (model->suspects)
        make_whole(model);
    if (!live_died(model))
        (model->bed->spec.spares ? live_move : live_move_to_new_disk)(model);
}

static void restore_health(struct live_model *model);

static void reshape(struct live_model *model)
{
    if (model->reshapes == most_reshapes())
        return;
    model->until_fault = model->until_death = model->until_copy = model->bursts = 0;
    model->calm = true;
    restore_health(model);
    model->calm = false;
    live_reshape(model);
    model->reshapes++;
}

static void look(struct live_model *model)
{
    call_a_little(model);
    live_look(model);
}

typedef void step_function(struct live_model *model);

static step_function *choose_step(struct live_model *model)
{
    static const struct {
        step_function *run;
        unsigned weight;
    } steps[] = {
        {work, 24},   {work_long, 1},        {move_hot_spot, 3}, {stop, 3},
        {idle, 2},    {afflict_and_work, 4}, {lose_and_work, 2}, {rot, 3},
        {scrub, 5},   {sync_rows, 3},        {take_out, 1},      {live_read_all, 1},
        {look, 1},    {lie_and_work, 2},     {flap, 2},          {move, 6},
        {reshape, 3},
    };
    unsigned total = 0;
    size_t i = 0;

    /* An operator does not leave an array stopped for long, or little else could happen. */
    if (model->suspects && sim_one_in(model->sim, live_must_serve(model) ? 4 : 2))
        return make_whole;
    if (!live_quorate(model) && sim_one_in(model->sim, 2))
        return confirm;
    if (live_favours_reshapes() && model->reshapes < most_reshapes() && sim_one_in(model->sim, 2))
        return reshape;
    for (size_t s = 0; s < COUNT_OF(steps); s++)
        total += steps[s].weight;
    for (uint64_t lot = sim_below(model->sim, total); lot >= steps[i].weight; i++)
        lot -= steps[i].weight;
    return steps[i].run;
}

static void take_step(struct live_model *model)
{
    step_function *step = choose_step(model);

    arm(model, 5);
    if (step == make_whole && sim_one_in(model->sim, 2))
        model->until_fault = model->until_death = 0;
    step(model);
    live_wait_for_calls(model);
    while (live_died(model))
        restart(model);
}

/* No earlier sync can have got to an unreadable block, so this one gives it up. That must leave the
 * rest of its row with all its protection. */
static void sync_first(struct live_model *model)
{
    member_set unharmed = live_plain(model);

    live_sync(model);
    for (uint64_t row = 0; row < model->row_count; row++) {
        unharmed &= ~model->rows[row].forfeit;
        model->rows[row].rotten = 0;
    }
    if (unharmed == live_plain(model))
        return;
    FOR_EACH_IN (unharmed, index)
        live_afflict(model, index, LIVE_VANISH, false);
    live_read_all(model);
}

static void create(struct live_model *model)
{
    live_make_members(model);
    live_boot_tuned(model);

    struct reply report = bed_job(model->bed, &(struct job_request){.kind = JOB_CREATE});
    struct reply status = bed_status(model->bed);

    require(!json_object_get(report.json, "error"), "no array: %s", reply_text(report));
    require(live_serving(model->bed), "a new array does not serve: %s", reply_text(status));
    live_learn_shape(model, status);
    json_decref(report.json);
    json_decref(status.json);
    live_start_clients(model);

    /* An inplace array is synced first, or by and by, or only at the end. */
    model->may_sync = !model->striped && !sim_one_in(model->sim, 4);
    model->calm = true;
    if (sim_one_in(model->sim, 2))
        live_spoil_unsynced(model, sim_below(model->sim, model->k));
    if (model->may_sync && !sim_one_in(model->sim, 3))
        sync_first(model);
    model->calm = false;
}

/* With every fault over, the operator's usual steps must end in a healthy array. */
static void restore_health(struct live_model *model)
{
    require(live_make_whole(model), "a fault strikes after the last");
    live_rewrite_forfeits(model);
    if (!model->striped)
        live_sync(model);
    live_scrub(model, true);
    /* That one may have resumed in the middle. And a member that was called failing is cleared
     * only by a scrub that finds nothing. */
    if (live_any_is_damaged(model) || live_has_rot(model))
        live_scrub(model, true);

    struct reply status = bed_status(model->bed);

    require(status.outcome == OUTCOME_OK, "not healthy in the end: %s", reply_text(status));
    json_decref(status.json);
}

/* An inplace array must keep a parity member, or it has no checksums. */
static void lose_all_that_is_promised(struct live_model *model)
{
    cut_power(model);
    live_end_process(model);
    while (live_count(model->suspects) < model->m)
        live_lose(model, live_pick(model, model->holders));
    live_start_process(model);
    confirm(model);
    live_read_all(model);
}

static void count_reach(const struct live_model *model)
{
    const struct reach *reach = &model->reach;

    model->tallies[LIVE_EVICTIONS] += reach->evictions;
    model->tallies[LIVE_CACHE_WAITS] += reach->cache_waits;
    model->tallies[LIVE_SHARE_WAITS] += reach->share_waits;
    model->tallies[LIVE_GRANULES] += reach->granules;
    model->tallies[LIVE_GRANULE_WAITS] += reach->granule_waits;
    model->tallies[LIVE_PAGES_MADE_PRESENT] += reach->pages_made_present;
    model->tallies[LIVE_SINGLE_COPIES] += reach->single_copies;
    model->tallies[LIVE_BYPASSES] += reach->bypasses;
    model->tallies[LIVE_HALVES_JOINED] += reach->halves_joined;
    model->tallies[LIVE_SHARD_COMMITS] += reach->shard_commits;
    model->tallies[LIVE_SHARD_LOADS] += reach->shard_loads;
    model->tallies[LIVE_SHARD_STORES] += reach->shard_stores;
    model->tallies[LIVE_SHARD_EXITS] += reach->shard_exits;
    model->tallies[LIVE_OVERFLOWS] += reach->generations_outrun;
    model->tallies[LIVE_AREAS_CLEARED] += reach->areas_cleared;
    model->tallies[LIVE_STEPS_PARKED] += reach->steps_parked;
    model->tallies[LIVE_STEPS_DIRECT] += reach->steps_direct;
    model->tallies[LIVE_UNITS_REWRITTEN] += reach->units_rewritten;
    model->tallies[LIVE_ROWS_RESTORED] += reach->rows_restored;
    model->tallies[LIVE_ROWS_SKIPPED] += reach->rows_skipped;
    model->tallies[LIVE_WRITES_AT_RISK] += model->bed->disks->writes_at_risk;
}

static void play(struct bed *bed, void *tallies)
{
    struct live_model model = {.bed = bed, .sim = bed->sim, .tallies = tallies};

    create(&model);
    bed->disks->observe = observe;
    bed->disks->arg = &model;
    for (uint64_t left = 10 + sim_below(model.sim, 40); left; left--)
        take_step(&model);

    model.until_fault = model.until_death = model.until_copy = model.bursts = 0;
    model.calm = true;
    live_wait_for_calls(&model);
    restore_health(&model);
    lose_all_that_is_promised(&model);
    restore_health(&model);
    live_read_all(&model);
    live_end_process(&model);
    count_reach(&model);
    live_free_shape(&model);
}

void live_model_run(uint64_t seed, uint64_t tallies[LIVE_TALLIES])
{
    live_run(seed, play, tallies);
}
