#include "job/shape.h"
#include "layout/geometry.h"
#include "membership/listed.h"
#include "supervisor/status.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_reshape.h"

#define MOST_FAULTY_ROUNDS 8
#define MOST_ROUNDS 14

static unsigned path_count(const struct reshape *reshape)
{
    const struct array_spec *spec = &reshape->model->bed->spec;

    return spec->k + spec->m + spec->spares;
}

member_set reshape_holders(const struct live_model *model)
{
    member_set holders = 0;

    FOR_EACH_MEMBER (supervisor_array(model->bed->array), member)
        holders |= MEMBER(member->path);
    return holders;
}

uint64_t reshape_largest_disk(const struct live_model *model)
{
    const struct array_spec *spec = &model->bed->spec;
    uint64_t size = 0;

    for (unsigned i = 0; i < spec->k + spec->m + spec->spares; i++)
        if (bed_medium(model->bed, i))
            size = MAX(size, bed_medium(model->bed, i)->current.size);
    return size;
}

static bool is_labelled(const struct reshape *reshape, unsigned index)
{
    return reshape->model->striped || index >= reshape->model->bed->spec.k;
}

static bool may_fail(const struct reshape *reshape, unsigned index)
{
    unsigned out = 1, labelled = is_labelled(reshape, index);

    for (unsigned i = 0; i < path_count(reshape); i++) {
        out += reshape->members[i].absence != PRESENT;
        labelled += reshape->members[i].absence != PRESENT && is_labelled(reshape, i);
    }
    return reshape->members[index].absence == PRESENT && bed_medium(reshape->model->bed, index) &&
           out <= reshape->tolerance && 2 * labelled < reshape->metadevs;
}

static void rot(struct reshape *reshape, unsigned index)
{
    struct live_model *model = reshape->model;
    struct medium *medium = bed_medium(model->bed, index);

    for (uint64_t at = MIB; at < geometry_label_offset(1, medium->current.size); at += PAGE_BYTES)
        if (medium_written(medium, at) && sim_one_in(model->sim, 8))
            medium_rot(medium, at + sim_below(model->sim, PAGE_BYTES));
}

static void strike(struct reshape *reshape, enum absence absence)
{
    static const char *const words[] = {[VANISHED] = "vanishes",
                                        [REFUSING] = "fails its writes",
                                        [LOST] = "is lost",
                                        [ROTTEN] = "rots"};
    struct live_model *model = reshape->model;
    unsigned index = sim_below(model->sim, path_count(reshape));
    struct reshaped_member *member = &reshape->members[index];
    const char *path = model->bed->spec.path[index];

    if (!may_fail(reshape, index))
        return;
    if ((absence == LOST && member->irreplaceable) || (absence == ROTTEN && !model->striped))
        absence = VANISHED;
    trace(TRACE_STEPS, "%s %s", path, words[absence]);
    member->medium = bed_medium(model->bed, index);
    member->size = member->medium->current.size;
    member->absence = absence;
    member->ever_faulted = true;
    if (absence == REFUSING)
        member->medium->write_errors = (struct span){0, UINT64_MAX / 2};
    else if (absence == ROTTEN)
        rot(reshape, index);
    else
        disks_unplug(model->bed->disks, path);
    model->tallies[LIVE_RESHAPE_FAULTS]++;
}

void live_reshape_fault(struct live_model *model)
{
    static const enum absence kinds[] = {VANISHED, VANISHED, REFUSING, LOST, LOST, ROTTEN};

    strike(model->reshape, kinds[sim_below(model->sim, COUNT_OF(kinds))]);
}

static const struct label *label_of(const struct live_model *model)
{
    return supervisor_array(model->bed->array)->label;
}

void live_reshape_cut(struct live_model *model)
{
    const struct label *label = model->closing ? NULL : label_of(model);

    model->tallies[LIVE_RESHAPE_CUTS]++;
    if (label && label->widening.stage)
        model->tallies[label->widening.stage == WIDENING_MOVING ? LIVE_CUTS_IN_RESTRIPING
                                                                : LIVE_CUTS_IN_CLEARING]++;
    else if (shape_unfinished(label))
        model->tallies[shape_unfinished(label) == JOB_GROW ? LIVE_CUTS_IN_JOINING
                                                           : LIVE_CUTS_IN_LEAVING]++;
}

static void calm_down(struct live_model *model)
{
    model->until_fault = model->until_death = model->until_copy = 0;
}

/* A switch takes some hundred writes, and a step some dozens. */
static void arm(struct live_model *model, unsigned scales)
{
    uint64_t most = (uint64_t)8 * model->paths << sim_below(model->sim, scales);

    model->count_reads = false;
    model->until_fault = sim_one_in(model->sim, 4) ? 1 + sim_below(model->sim, most) : 0;
    model->until_death = sim_one_in(model->sim, 5) ? 0 : 1 + sim_below(model->sim, most);
}

static void call(struct reshape *reshape, unsigned most)
{
    struct live_model *model = reshape->model;

    if (reshape->offline)
        return;
    model->hot_spot =
        sim_below(model->sim, model->row_count * model->block * (model->striped ? model->k : 1));
    /* Half the time they work where the rows are moving. */
    if (label_of(model) && label_of(model)->widening.stage && sim_one_in(model->sim, 2))
        model->hot_spot = widening_position(label_of(model));
    model->bursts = sim_below(model->sim, most);
    live_add_calls(model, 1 + sim_below(model->sim, 8));
}

static void restart(struct reshape *reshape)
{
    struct live_model *model = reshape->model;

    while (live_died(model)) {
        model->bursts = 0;
        live_end_process(model);
        for (uint64_t left = sim_one_in(model->sim, 3) ? reshape->tolerance : 0; left; left--)
            strike(reshape, sim_one_in(model->sim, 2) ? VANISHED : LOST);
        if (sim_one_in(model->sim, 3))
            arm(model, 4);
        model->until_fault = 0;
        live_start_process(model);
    }
    calm_down(model);
}

void live_reshape_look(struct live_model *model)
{
    struct reply status = bed_status(model->bed);

    require(live_died(model) || model->reshape->offline || live_serving(model->bed),
            "it does not serve, within the promises: %s", reply_text(status));
    require(live_died(model) || model->reshape->offline || !model->striped ||
                !json_array_size(json_object_get(status.json, "lost")),
            "data is lost within the promises: %s", reply_text(status));
    json_decref(status.json);
}

/* True if it has not failed. Its report replaces `kept`. */
static bool run(struct reshape *reshape, const struct job_request *request, bool may_cancel,
                struct reply *kept)
{
    struct live_model *model = reshape->model;
    struct job *job = live_start_job(model->bed, request);
    struct error error;

    trace(TRACE_STEPS, "%s", job_word(request->kind));
    if (may_cancel &&
        !job_wait(job, model->sim->now +
                           (int64_t)sim_below(model->sim,
                                              100 * MILLISECOND << sim_below(model->sim, 6)))) {
        trace(TRACE_STEPS, "cancel");
        supervisor_control(model->bed->array, JOB_CANCEL, &error);
    }
    json_decref(kept->json);
    *kept = bed_finish_job(model->bed, job);
    return !json_object_get(kept->json, "error");
}

static void bring_back(struct reshape *reshape)
{
    struct bed *bed = reshape->model->bed;

    for (unsigned i = 0; i < path_count(reshape); i++) {
        struct reshaped_member *member = &reshape->members[i];

        if (member->absence == LOST) {
            /* A spare may have been too small, or a file that was yet to be extended. */
            if (bed->spec.spares)
                member->size = MAX(member->size, reshape_largest_disk(reshape->model));
            disks_add(bed->disks, bed->spec.path[i], member->is_file, member->size);
            member->absence = REPLACED;
        } else if (member->absence == VANISHED || member->absence == REFUSING) {
            member->medium->write_errors.length = 0;
            disks_bind(bed->disks, bed->spec.path[i], member->medium);
        }
    }
}

static const char *state_of(const struct bed *bed, struct reply status, unsigned index)
{
    const json_t *member;
    size_t n;

    json_array_foreach (json_object_get(status.json, "members"), n, member)
        if (json_says(json_object_get(member, "path"), bed->spec.path[index]))
            return json_string_value(json_object_get(member, "state"));
    return "waiting";
}

/* What the members need: a rebuild, a repair, or nothing. */
static struct job_request find_needs(struct reshape *reshape)
{
    struct bed *bed = reshape->model->bed;
    struct reply status = bed_status(bed);
    struct job_request request = {.as_listed = true};
    member_set holders = reshape_holders(reshape->model);
    bool damaged = false;

    for (unsigned i = 0; i < path_count(reshape); i++) {
        const char *state = state_of(bed, status, i);

        damaged |= !strcmp(state, "damaged") || reshape->members[i].absence == ROTTEN;
        if (!strcmp(state, "ok") || !strcmp(state, "waiting") || !strcmp(state, "damaged") ||
            !strcmp(state, "retired") || (bed->spec.spares && !(holders & MEMBER(i))))
            continue;
        request.kind = JOB_REBUILD;
        request.named[i] = true;
        /* No label vouches for parity beside a meta file, nor for a disk whose first one was torn.
         */
        request.wipe[i] =
            is_labelled(reshape, i) &&
            (!strcmp(state, "foreign") || live_metadev(reshape->model, i) != bed->spec.path[i]);
    }
    if (!request.kind && damaged)
        request = (struct job_request){.kind = JOB_SCRUB, .repair = true};
    json_decref(status.json);
    return request;
}

/* A change that goes on by itself is stopped, or it would often end before the next fault. */
static void await_idle(struct reshape *reshape)
{
    struct live_model *model = reshape->model;
    const struct job_progress *job = &supervisor_status(model->bed->array)->job;
    struct error error;

    if (job->kind == JOB_GROW || job->kind == JOB_RETIRE)
        supervisor_control(model->bed->array, JOB_CANCEL, &error);
    live_wait_for_job(model->bed);
}

static void make_whole(struct reshape *reshape)
{
    struct live_model *model = reshape->model;
    struct reply report = {0};

    bring_back(reshape);
    for (unsigned round = 0;; round++) {
        await_idle(reshape);

        struct job_request request = find_needs(reshape);

        if (!request.kind)
            break;
        require(round < MOST_ROUNDS, "it does not become whole: %s", reply_text(report));
        call(reshape, 3);
        await_idle(reshape);
        if (!run(reshape, &request, false, &report) || request.kind != JOB_SCRUB ||
            json_integer_value(json_object_get(report.json, "resumed_bytes")))
            continue;
        for (unsigned i = 0; i < path_count(reshape); i++)
            reshape->members[i].absence = PRESENT;
    }
    for (unsigned i = 0; i < path_count(reshape); i++)
        reshape->members[i].absence = PRESENT;
    json_decref(report.json);
    model->bursts = 0;
    live_wait_for_calls(model);
}

/* A power cut can tear one copy. A volume rewrites that as it starts, but offline a scrub does. */
static unsigned count_torn_labels(const struct reshape *reshape)
{
    const struct bed *bed = reshape->model->bed;
    unsigned torn = 0;

    for (unsigned i = bed->spec.k; reshape->offline && i < path_count(reshape); i++)
        torn += bed_valid_labels(bed, i) == 1;
    return torn;
}

/* A client's read would heal a wrong block, and so hide it. */
static void require_sound(struct reshape *reshape)
{
    struct reply report = {0};

    await_idle(reshape);

    unsigned torn = count_torn_labels(reshape);

    require(run(reshape, &(struct job_request){.kind = JOB_SCRUB}, false, &report) &&
                json_integer_value(json_object_get(report.json, "damaged_blocks")) <= torn &&
                report.outcome != OUTCOME_DEGRADED,
            "damage, where no fault has made any: %s", reply_text(report));
    json_decref(report.json);
}

/* Wherever the change has got to, as many members can go as before it. */
static void lose_what_is_promised(struct reshape *reshape)
{
    struct live_model *model = reshape->model;

    for (unsigned tries = 0; tries < 4 * reshape->tolerance; tries++)
        strike(reshape, sim_one_in(model->sim, 2) ? VANISHED : LOST);
    if (!reshape->offline)
        live_read_all(model);
    model->tallies[LIVE_LOSSES_HALF_WAY] += shape_unfinished(label_of(model)) != JOB_NONE;
}

static bool any_fault(const struct reshape *reshape)
{
    for (unsigned i = 0; i < path_count(reshape); i++)
        if (reshape->members[i].absence != PRESENT)
            return true;
    return false;
}

static bool is_half_widened(const struct live_model *model)
{
    return label_of(model) && label_of(model)->widening.stage;
}

/* The widening must not need the disks whose places the spares have taken. */
static void finish_on_spares(struct reshape *reshape)
{
    struct live_model *model = reshape->model;
    struct reply report = {0};

    FOR_EACH_IN (reshape_holders(model), index)
        if (reshape->members[index].absence != PRESENT)
            return;
    if (find_needs(reshape).kind)
        return;
    call(reshape, 30);
    require(run(reshape, &reshape->request, false, &report) && !is_half_widened(model),
            "a widening does not finish on a spare: %s", reply_text(report));
    model->tallies[LIVE_FINISHED_ON_SPARES]++;
    json_decref(report.json);
}

/* Nobody attends to the members that are out, so spares take over, and the change goes on. */
static void leave_to_spares(struct reshape *reshape)
{
    struct live_model *model = reshape->model;
    member_set before = reshape_holders(model);
    bool half_way = is_half_widened(model);

    trace(TRACE_STEPS, "it is left to the spares");
    call(reshape, 10);
    if (sim_one_in(model->sim, 2))
        arm(model, 6);
    for (int64_t left = model->bed->spec.spare_delay + 10 * SECOND; left > 0 && !live_died(model);
         left -= SECOND)
        sim_sleep(model->sim, SECOND);
    model->bursts = 0;
    live_wait_for_calls(model);
    restart(reshape);
    await_idle(reshape);
    live_read_doubtful(model);
    if (!half_way || before == reshape_holders(model))
        return;
    model->tallies[LIVE_TAKEOVERS_HALF_WAY]++;
    if (sim_one_in(model->sim, 2))
        finish_on_spares(reshape);
}

/* With every member in. A disk that has been replaced becomes a spare, and a member moves there. */
static void use_standby(struct reshape *reshape)
{
    struct live_model *model = reshape->model;
    const struct array *array = supervisor_array(model->bed->array);
    const struct member *standby = NULL;
    struct job_request request = {.kind = JOB_ADD_SPARE};
    struct reply report = {0};

    await_idle(reshape);
    FOR_EACH_STANDBY (array, each)
        if (!member_waits(array, each) && (!standby || sim_one_in(model->sim, 2)))
            standby = each;

    unsigned to = standby->path, from = live_pick(model, reshape_holders(model));
    bool half_way = is_half_widened(model);
    bool fits = bed_medium(model->bed, to)->current.size >=
                geometry_metadev_bytes(array->label, array->label->entries);

    request.named[to] = request.wipe[to] = true;
    require(standby->spare || run(reshape, &request, false, &report) || !fits,
            "no spare is added: %s", reply_text(report));
    if (sim_one_in(model->sim, 2)) {
        request = (struct job_request){.kind = JOB_REPLACE};
        request.named[from] = request.named[to] = true;
        call(reshape, 10);
        if (sim_one_in(model->sim, 2))
            arm(model, 6);
        require(run(reshape, &request, false, &report) || !fits || live_died(model) ||
                    any_fault(reshape),
                "a member does not move to a spare: %s", reply_text(report));
        model->bursts = 0;
        live_wait_for_calls(model);
        restart(reshape);
        make_whole(reshape);
        model->tallies[LIVE_MOVES_HALF_WAY] += half_way && reshape_holders(model) & MEMBER(to);
    }
    json_decref(report.json);
}

static bool has_retired(const struct reshape *reshape)
{
    const struct array *array = supervisor_array(reshape->model->bed->array);

    for (unsigned i = 0; reshape->request.kind == JOB_RETIRE && i < path_count(reshape); i++)
        if (reshape->request.named[i])
            return array_path_of(array, bed_name(reshape->model->bed, i)) < 0;
    return false;
}

/* True if it has succeeded. A new disk with a torn label, or with rot, needs --wipe. */
static bool attempt(struct reshape *reshape, bool calm)
{
    struct live_model *model = reshape->model;
    struct job_request request = reshape->request;
    struct reply report = {0};

    await_idle(reshape);
    if (has_retired(reshape))
        return true;
    for (unsigned i = 0; request.kind == JOB_GROW && i < path_count(reshape); i++)
        request.wipe[i] = reshape->members[i].ever_faulted && is_labelled(reshape, i);
    call(reshape, 30);
    if (!calm)
        arm(model, 8);

    bool cancels = !calm && sim_one_in(model->sim, 6);
    bool done = run(reshape, &request, cancels, &report);

    require(done || cancels || live_died(model) || any_fault(reshape),
            "a job fails for no reason: %s", reply_text(report));
    json_decref(report.json);
    return done && !live_died(model);
}

void reshape_run(struct reshape *reshape)
{
    struct live_model *model = reshape->model;
    bool done = false;

    for (unsigned round = 0; !done; round++) {
        done = attempt(reshape, round >= MOST_FAULTY_ROUNDS);
        model->bursts = 0;
        live_wait_for_calls(model);
        restart(reshape);
        if (!reshape->offline && sim_one_in(model->sim, 2))
            live_read_doubtful(model);
        if (!any_fault(reshape) && !find_needs(reshape).kind && sim_one_in(model->sim, 4))
            require_sound(reshape);
        if (done || sim_one_in(model->sim, 3))
            lose_what_is_promised(reshape);
        if (model->bed->spec.spares && any_fault(reshape) && !sim_one_in(model->sim, 3))
            leave_to_spares(reshape);
        make_whole(reshape);
        if (model->bed->spec.spares && round < MOST_FAULTY_ROUNDS && !sim_one_in(model->sim, 3))
            use_standby(reshape);
        require(round < MOST_ROUNDS, "the change of shape does not end");
    }
    require(!shape_unfinished(label_of(model)), "it has ended half way");
    require_sound(reshape);
}

void reshape_reload(struct live_model *model)
{
    struct error error;

    require(!supervisor_respecify(model->bed->array, &model->bed->spec, false, &error),
            "no reload: %s", error.text);
    supervisor_serve(model->bed->array);
    live_reshape_look(model);
}
