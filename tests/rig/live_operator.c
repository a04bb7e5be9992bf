#include "supervisor/supervisor.h"
#include "tests/rig/live_model.h"
#include "tests/rig/oracle.h"

#include <stdio.h>

/* Longer than the array takes to notice a member, or the end of a timeout. */
#define PAUSE (3 * SECOND)
#define MOST_PAUSES 20

static const char *const job_words[] = {
    [JOB_SYNC] = "sync",       [JOB_SCRUB] = "scrub", [JOB_REBUILD] = "rebuild",
    [JOB_REPLACE] = "replace", [JOB_FAIL] = "fail",   [JOB_ADD_SPARE] = "add-spare"};

/* What a job came to. */
struct result {
    bool undisturbed; /* by faults and by the operator */
    bool failed;
    struct reply report;
};

static void choose_engines(struct live_model *model)
{
    struct bed *bed = model->bed;
    enum engine_fault fault = sim_below(model->sim, FAULT_COUNT);

    bed->with_device = sim_one_in(model->sim, 3);
    bed->options.cpu_helps = sim_one_in(model->sim, 3);
    bed->options.verify_all = fault == FAULT_ONE_BIT;
    live_boot_tuned(model);
    if (bed->with_device) {
        trace(TRACE_STEPS, "a device, with the fault: %s", fault_name(fault));
        bed->device.fault = fault;
        bed->device.sound_works = sim_below(model->sim, 10);
    }
}

/* Until the array is seen whole again, a column that may be moving may be on either disk. */
static void resume(struct live_model *model)
{
    job_resume_interrupted(model->bed->array);
    FOR_EACH_IN (model->moving & model->holders, index) {
        live_suspect(model, index);
        model->manual |= MEMBER(index);
    }
    while ((model->moving || model->bed->new_path) && !live_job_running(model->bed) &&
           supervisor_activity(model->bed->array) != ACTIVITY_NONE)
        sim_sleep(model->sim, MILLISECOND);
}

void live_start_process(struct live_model *model)
{
    trace(TRACE_STEPS, "a new process starts");
    for (unsigned i = 0; i < model->paths; i++)
        model->members[i].last_log_write = model->members[i].returns = 0;
    model->tallies[LIVE_LYING_STARTS] += model->crashed && model->liars;
    live_hang_again(model);
    choose_engines(model);
    model->starting = true;
    model->replayed = false;
    if (model->reshape)
        live_reshape_look(model);
    else
        live_look(model);
    model->starting = false;
    live_start_clients(model);
    if (!model->calm && sim_one_in(model->sim, 2) && live_within(model, model->moving))
        resume(model);
}

void live_end_process(struct live_model *model)
{
    live_dismiss_clients(model);
    bed_stop_array(model->bed);
    live_wait_for_dismissal(model);
    model->until_fault = model->until_death = 0;

    bool clean = !live_died(model);

    model->crashed = !clean;
    if (clean && sim_one_in(model->sim, 2)) {
        trace(TRACE_STEPS, "the power is switched off");
        disks_cut_power(model->bed->disks);
    }
    live_shut_down(model->bed);
    model->tallies[LIVE_STOPS] += clean;
    if (clean && !model->reshape && live_must_serve(model))
        live_read_plain_members(model);
}

static void trace_status(const struct live_model *model, struct reply status)
{
    if (!tracing(TRACE_STEPS))
        return;
    fprintf(stderr, "    status %d, %s:", status.outcome,
            json_string_value(json_object_get(status.json, "state")));
    for (unsigned i = 0; i < model->paths; i++)
        fprintf(stderr, " %s/%s", json_string_value(reply_member(status, i, "role")),
                json_string_value(reply_member(status, i, "state")));
    fputc('\n', stderr);
}

/* Those whose bytes differ, by an edit or by damage. */
static member_set find_changed(const struct live_model *model, struct reply status)
{
    member_set found = 0;

    for (unsigned i = 0; i < model->paths; i++)
        found |= json_says(reply_member(status, i, "state"), "changed") ? MEMBER(i) : 0;
    return found;
}

static member_set find_in_service(const struct live_model *model, struct reply status)
{
    member_set found = 0;

    for (unsigned i = 0; i < model->paths; i++) {
        const json_t *state = reply_member(status, i, "state");

        if ((!model->striped || json_says(reply_member(status, i, "role"), "disk")) &&
            (json_says(state, "ok") || json_says(state, "damaged")))
            found |= MEMBER(i);
    }
    return found;
}

/* Unprotected blocks are listed while their member is out. */
static bool may_list_losses(const struct live_model *model)
{
    for (uint64_t row = 0; row < model->row_count; row++)
        if (model->rows[row].unprotected && model->suspects & live_plain(model))
            return true;
    return !live_within(model, 0) || live_has_forfeits(model);
}

static void check_losses(const struct live_model *model, struct reply reply)
{
    bool lists =
        reply.outcome == OUTCOME_LOST || json_array_size(json_object_get(reply.json, "lost"));

    require(!lists || may_list_losses(model), "data is lost within the promises: %s",
            reply_text(reply));
}

/* Of a plain member that was away, or is tiny, the few blocks that can be sampled may all be
 * rotten. */
static void note_strangers(struct live_model *model, struct reply status)
{
    member_set tiny = 0;

    FOR_EACH_IN (live_plain(model), index)
        tiny |= model->members[index].size <= 4 * model->block ? MEMBER(index) : 0;
    FOR_EACH_IN (live_plain(model) & (model->suspects | tiny), index)
        for (uint64_t row = 0; row < model->row_count; row++)
            if (model->rows[row].rotten & MEMBER(index) &&
                json_says(reply_member(status, index, "state"), "foreign"))
                model->manual |= MEMBER(index);
}

/* The old blocks of a half-built member that has dropped writes look like a stranger's. */
static void note_occupied(struct live_model *model, struct reply status)
{
    const char *advice = json_string_value(json_object_get(status.json, "advice"));

    FOR_EACH_IN (advice &&strstr(advice, "may hold something else") ? model->liars : 0, index)
        if (json_says(reply_member(status, index, "state"), "failed")) {
            model->manual |= MEMBER(index);
            model->nameless |= MEMBER(index);
        }
}

/* The writes that a data member has dropped can pass for an edit. Then the exports wait for the
 * operator. */
static void note_undecided(struct live_model *model, struct reply status)
{
    const json_t *ranges = json_object_get(status.json, "undecided");
    member_set liars = live_serving(model->bed) ? 0 : model->liars & live_plain(model);

    model->undecided = false;
    for (size_t n = 0; n < json_array_size(ranges); n++)
        FOR_EACH_IN (liars, index)
            model->undecided |= json_says(json_object_get(json_array_get(ranges, n), "member"),
                                          bed_name(model->bed, index));
    model->lapses += model->undecided;
}

static void count_as_whole(struct live_model *model)
{
    member_set returned = model->suspects & model->in_service;

    if (model->suspects)
        trace(TRACE_STEPS, "it is whole again");
    model->tallies[LIVE_TAKEOVERS] += live_count(model->in_service & ~model->holders);
    if (model->reshapes)
        model->tallies[LIVE_TAKEOVERS_AFTER_RESHAPE] +=
            live_count(model->in_service & ~model->holders);
    model->tallies[LIVE_REBUILDS] += live_count(returned & model->spent);
    model->tallies[LIVE_CATCH_UPS] += live_count(returned & ~model->manual);
    for (uint64_t row = 0; row < model->row_count; row++)
        model->rows[row].rotten &= model->in_service;
    model->rotten_records &= model->in_service;
    model->holders = model->in_service;
    model->moving &= model->holders;
    model->spent &= ~model->holders;
    model->manual &= ~model->holders;
    model->nameless &= ~model->holders;
    model->flaked &= ~model->holders;
    model->liars = 0;
    model->suspects = model->confirmed = 0;
}

/* The daemon may move a failing member to a spare at any time. */
static void expect_moves(struct live_model *model, struct reply status)
{
    FOR_EACH_IN (model->bed->spec.spares ? model->holders : 0, index) {
        const char *detail = json_string_value(reply_member(status, index, "detail"));

        if (detail && strstr(detail, "is failing")) {
            live_suspect(model, index);
            model->manual |= MEMBER(index);
        }
    }
}

bool live_look(struct live_model *model)
{
    uint64_t changes = model->changes;
    bool idle = !live_job_running(model->bed);

    /* While a job runs, the status goes on listing the losses from before it. */
    model->loss_rewritten &= !idle;

    struct reply status = bed_status(model->bed);
    bool whole = false;

    trace_status(model, status);
    model->in_service = find_in_service(model, status);
    model->changed = find_changed(model, status);
    note_strangers(model, status);
    note_occupied(model, status);
    note_undecided(model, status);
    if (!live_died(model) && changes == model->changes) {
        require(live_serving(model->bed) || !live_must_serve(model),
                "it does not serve, within the promises: %s", reply_text(status));
        if (!model->loss_rewritten)
            check_losses(model, status);
        whole = live_count(model->in_service) == model->k + model->m;
        require(whole || !json_says(json_object_get(status.json, "state"), "healthy"),
                "healthy with a member out: %s", reply_text(status));
        whole &=
            idle && live_serving(model->bed) && !(model->in_service & (model->away | model->gone));
    }
    model->complete = whole;
    whole &= !(model->liars & model->in_service);
    if (whole) {
        count_as_whole(model);
        expect_moves(model, status);
    }
    json_decref(status.json);
    return whole;
}

static void trace_job(const struct live_model *model, const struct job_request *request)
{
    if (!tracing(TRACE_STEPS))
        return;
    fprintf(stderr, "%s%s", job_words[request->kind], request->repair ? " --repair" : "");
    for (unsigned i = 0; i < model->paths; i++)
        if (request->named[i])
            fprintf(stderr, " %s%s", request->wipe[i] ? "--wipe " : "", bed_name(model->bed, i));
    fputc('\n', stderr);
}

/* The caller frees the report. */
static struct result run_job(struct live_model *model, const struct job_request *request,
                             bool may_cancel)
{
    uint64_t changes = model->changes;
    struct job *job = live_start_job(model->bed, request);
    struct error error;

    trace_job(model, request);
    if (may_cancel && !model->calm && sim_one_in(model->sim, 8) &&
        !job_wait(job, model->sim->now + (int64_t)sim_below(model->sim, 200 * MILLISECOND))) {
        trace(TRACE_STEPS, "cancel");
        supervisor_control(model->bed->array, JOB_CANCEL, &error);
        model->changes++;
        /* After that, no rebuild starts by itself. */
        model->manual |= request->kind == JOB_REBUILD ? model->suspects : 0;
    }

    struct result result = {.report = bed_finish_job(model->bed, job)};

    result.undisturbed = !live_died(model) && changes == model->changes;
    result.failed = json_object_get(result.report.json, "error");
    if (result.undisturbed)
        check_losses(model, result.report);
    return result;
}

static void require_success(struct result result, bool promised)
{
    require(!result.failed || !result.undisturbed || !promised, "a job fails for no reason: %s",
            reply_text(result.report));
}

static bool error_says(struct result result, const char *words)
{
    return result.failed &&
           strstr(json_string_value(json_object_get(result.report.json, "error")), words);
}

static bool was_resumed(struct result result)
{
    return json_integer_value(json_object_get(result.report.json, "resumed_bytes"));
}

void live_sync(struct live_model *model)
{
    bool whole = !model->suspects;
    struct result result = run_job(model, &(struct job_request){.kind = JOB_SYNC}, true);

    require_success(result, whole);
    for (uint64_t row = 0; row < model->row_count && whole && result.undisturbed; row++)
        model->rows[row].unprotected = false;
    json_decref(result.report.json);
}

void live_scrub(struct live_model *model, bool repair)
{
    bool whole = !model->suspects, sound = !live_has_rot(model) && !live_has_forfeits(model);
    struct result result =
        run_job(model, &(struct job_request){.kind = JOB_SCRUB, .repair = repair}, true);

    require_success(result, whole);
    if (whole && result.undisturbed && sound) {
        /* A read would hide this, by healing it. */
        require(!json_integer_value(json_object_get(result.report.json, "damaged_blocks")) &&
                    result.report.outcome != OUTCOME_DEGRADED,
                "damage, where no fault has made any: %s", reply_text(result.report));
        model->tallies[LIVE_CLEAN_SCRUBS]++;
    }
    if (whole && result.undisturbed && repair && !was_resumed(result)) {
        for (uint64_t row = 0; row < model->row_count; row++)
            model->rows[row].rotten = 0;
        model->rotten_records = 0;
    }
    json_decref(result.report.json);
}

bool live_any_is_damaged(struct live_model *model)
{
    struct reply status = bed_status(model->bed);
    bool any = live_died(model);

    for (unsigned i = 0; i < model->paths; i++)
        any |= json_says(reply_member(status, i, "state"), "damaged");
    json_decref(status.json);
    return any;
}

static void fail_member(struct live_model *model, unsigned index)
{
    struct job_request request = {.kind = JOB_FAIL};
    bool waiting = !live_serving(model->bed);
    member_set members = MEMBER(index);

    request.named[index] = true;
    live_suspect(model, index);
    model->manual |= members;

    /* A client may give the last row its parity between the refusal and the job's end. */
    bool was_exposed = may_list_losses(model);
    struct result result = run_job(model, &request, false);
    bool doubts =
        error_says(result, "would lose data") && (was_exposed || live_any_is_damaged(model));

    /* A spare may have taken the column, and an unprotected member cannot be spared. */
    require_success(result, !doubts && live_within(model, 0) && !model->bed->spec.spares &&
                                !may_list_losses(model) &&
                                !(model->suspects & ~members & ~model->confirmed));
    if (result.undisturbed && !result.failed) {
        model->confirmed |= members;
        model->tallies[waiting ? LIVE_CONFIRMATIONS : LIVE_TAKEN_OUT]++;
    }
    json_decref(result.report.json);
}

void live_fail(struct live_model *model, member_set members)
{
    FOR_EACH_IN (members, index)
        if (!live_died(model))
            fail_member(model, index);
    live_look(model);
}

void live_add_spares(struct live_model *model)
{
    FOR_EACH_IN (model->manual & ~model->holders & ~model->away, index) {
        struct job_request request = {.kind = JOB_ADD_SPARE};

        if (model->suspects || live_died(model))
            return;
        live_insert_blank(model, index);
        request.named[index] = request.wipe[index] = true;

        struct result result = run_job(model, &request, false);

        if (result.undisturbed && !result.failed) {
            model->manual &= ~MEMBER(index);
            model->spent &= ~MEMBER(index);
            model->tallies[LIVE_ADDED_SPARES]++;
        }
        json_decref(result.report.json);
    }
}

static bool has_lost_labels(const struct live_model *model, unsigned index)
{
    const struct medium *metadev = disks_find(model->bed->disks, live_metadev(model, index));
    bool lost = metadev;

    for (unsigned copy = 0; lost && copy < 2; copy++) {
        struct label *label = oracle_label(metadev, copy);

        lost = !label;
        free(label);
    }
    return lost;
}

static void rebuild(struct live_model *model, member_set members)
{
    struct job_request request = {.kind = JOB_REBUILD};

    FOR_EACH_IN (members, index) {
        request.named[index] = true;
        /* No label vouches for bare parity, nor for a data member that was only taken out. */
        request.wipe[index] =
            live_metadev(model, index) != model->bed->spec.path[index] ||
            ((live_plain(model) & ~model->spent) | model->nameless) & MEMBER(index);
        if (request.wipe[index])
            live_forfeit(model, index);
    }

    struct result result = run_job(model, &request, true);

    /* A half-built data member that has been away may have no block left that is current. */
    member_set unproven =
        error_says(result, "is not blank") ? members & live_plain(model) & ~model->nameless : 0;

    /* So may one that has dropped writes. */
    if (error_says(result, "passed for blank") || error_says(result, "may hold something else"))
        unproven |= members & model->liars & ~model->nameless;
    /* Failed writes and cuts can tear both labels of a flaky member. */
    FOR_EACH_IN (members & model->flaked & ~live_plain(model) & ~model->nameless, index)
        if (error_says(result, "is not blank") && has_lost_labels(model, index))
            unproven |= MEMBER(index);
    model->nameless |= unproven;
    /* With spares, a path need not have a column any more. */
    require_success(result, !model->bed->spec.spares && live_must_serve(model) && !unproven);
    json_decref(result.report.json);
}

/* Until the array is seen whole again, the column may be on either disk. */
void live_move(struct live_model *model)
{
    member_set idle = (MEMBER(model->paths) - 1) & ~(model->holders | model->manual | model->away);
    struct job_request request = {.kind = sim_one_in(model->sim, 2) ? JOB_REPLACE : JOB_REBUILD};

    if (!idle || model->suspects)
        return;

    unsigned from = live_pick(model, model->holders);

    if (!live_within(model, MEMBER(from)))
        return;
    request.named[from] = request.named[live_pick(model, idle)] = true;
    live_suspect(model, from);
    model->manual |= MEMBER(from);
    model->tallies[LIVE_MOVES]++;
    model->moving |= MEMBER(from);
    json_decref(run_job(model, &request, true).report.json);
}

void live_replace(struct live_model *model, unsigned index, bool wipe)
{
    struct job_request request = {.kind = JOB_REPLACE};

    request.named[index] = true;
    request.wipe[index] = wipe;

    struct result result = run_job(model, &request, !wipe);

    require_success(result, !live_has_forfeits(model));
    json_decref(result.report.json);
}

/* With every member in service, a whole repair leaves none wrong. */
static void correct_liars(struct live_model *model)
{
    struct result result =
        run_job(model, &(struct job_request){.kind = JOB_SCRUB, .repair = true}, false);

    if (result.undisturbed && !result.failed && !was_resumed(result))
        model->liars = 0;
    json_decref(result.report.json);
}

/* A data member that has dropped several writes to a block looks edited, and its export waits. The
 * operator knows better, and follows the advice: rebuild what is out, then undo the difference. */
static void undo_dropped_writes(struct live_model *model)
{
    bool any_out = live_count(model->in_service | model->changed) < model->k + model->m;
    struct job_request request = {.kind = any_out ? JOB_REBUILD : JOB_SCRUB, .repair = !any_out};

    FOR_EACH_IN (any_out ? 0 : model->liars &live_plain(model), index)
        request.named[index] = true;

    struct result result = run_job(model, &request, false);
    member_set unproven = 0;

    /* As in rebuild(), a data member that has been away may have to be wiped. */
    FOR_EACH_IN (live_plain(model) & ~model->in_service, index)
        if (error_says(result, "is not blank") && error_says(result, bed_name(model->bed, index)))
            unproven |= MEMBER(index);
    json_decref(result.report.json);
    model->nameless |= unproven;
    if (unproven && !live_died(model))
        rebuild(model, unproven);
}

/* Some may have been replaced for good, and chance alone could keep picking those. */
static unsigned pick_needy(struct live_model *model, member_set needy, unsigned pauses)
{
    if (pauses < MOST_PAUSES / 2)
        return live_pick(model, needy);
    for (unsigned skipped = pauses % (unsigned)__builtin_popcountll(needy); skipped; skipped--)
        needy &= needy - 1;
    return (unsigned)__builtin_ctzll(needy);
}

static void help_along(struct live_model *model, unsigned pauses)
{
    member_set needy = model->manual & ~model->in_service;
    member_set unconfirmed = (model->spent | (model->liars & ~model->in_service)) &
                             ~live_plain(model) & ~model->confirmed;

    if (model->complete) {
        correct_liars(model);
    } else if (live_serving(model->bed)) {
        if (needy)
            rebuild(model,
                    model->bed->spec.spares ? MEMBER(pick_needy(model, needy, pauses)) : needy);
    } else if (!live_quorate(model) && unconfirmed) {
        live_fail(model, unconfirmed);
    } else if (model->liars & live_plain(model)) {
        undo_dropped_writes(model);
    }
}

bool live_make_whole(struct live_model *model)
{
    FOR_EACH_IN (model->away, index)
        live_bring_back(model, index);
    FOR_EACH_IN (model->gone, index)
        live_insert_blank(model, index);
    live_restore_sizes(model);
    sim_sleep(model->sim, 100 * MILLISECOND); /* for hung requests to come in */
    for (unsigned pauses = 0; pauses < MOST_PAUSES; pauses++) {
        live_wait_for_job(model->bed);
        if (live_look(model))
            return true;
        if (!live_died(model) && !model->away)
            help_along(model, pauses);
        if (!live_died(model) && !model->away && !model->complete)
            sim_sleep(model->sim, PAUSE);
        if (live_died(model) || model->away)
            return false;
    }
    sim_fail("every member is back, and it does not become whole: %s",
             reply_text(bed_status(model->bed)));
}
