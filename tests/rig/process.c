#include "tests/rig/process.h"

#include "daemon/report/array_json.h"
#include "layout/geometry.h"
#include "supervisor/supervisor.h"
#include "tests/rig/judge.h"
#include "tests/rig/keeper.h"
#include "tests/rig/mishaps.h"
#include "tests/rig/oracle.h"
#include "tests/rig/replacement.h"

#include <stdio.h>

#define POLL (20 * MILLISECOND)

static const char *const job_words[] = {
    [JOB_SYNC] = "sync",       [JOB_SCRUB] = "scrub", [JOB_REBUILD] = "rebuild",
    [JOB_REPLACE] = "replace", [JOB_DIFF] = "diff",   [JOB_FAIL] = "fail"};

static void count_cut(struct model *model)
{
    enum job_kind kind = model->request.kind;

    model->tallies[TALLY_CUTS]++;
    model->tallies[TALLY_CUTS_IN_SYNC] += kind == JOB_SYNC;
    model->tallies[TALLY_CUTS_IN_REPAIR] += model->request.repair;
    model->tallies[TALLY_CUTS_IN_REBUILD] += kind == JOB_REBUILD;
    model->tallies[TALLY_CUTS_IN_REPLACE] += kind == JOB_REPLACE;
    model->tallies[TALLY_CUTS_IN_RECOVERY] += model->recovering;
}

static void strike(struct model *model)
{
    model->disturbed = true;
    switch (model->mishap) {
    case MISHAP_CUT:
        trace(TRACE_STEPS, "the power fails");
        count_cut(model);
        disks_cut_power(model->bed->disks);
        break;
    case MISHAP_KILL:
        trace(TRACE_STEPS, "the process is killed");
        model->tallies[TALLY_KILLS]++;
        disks_kill(model->bed->disks);
        break;
    case MISHAP_STOP:
    case MISHAP_CANCEL:
        break;
    case MISHAP_ENCLOSURE:
        mishap_enclosure(model);
        break;
    case MISHAP_EDIT:
        if (model->request.kind == JOB_SYNC)
            oracle_sync_may_take(model);
        mishap_edit(model, any_data(model));
        break;
    default:
        /* With no names, a rebuild makes a new file for one that has just been unplugged. */
        if (model->mishap == MISHAP_VANISH && model->request.kind == JOB_REBUILD &&
            model->rebuild_all && !model->writes)
            break;
        mishap_afflict(model, any_column(model), model->mishap);
    }
    oracle_reckon(model);
}

/* It need not be the job that was cut off, which may have died before it left a trace. */
static void learn_resumed_job(struct model *model)
{
    json_t *progress = progress_json(model->bed->array);
    const char *word = json_string_value(json_object_get(progress, "kind"));

    for (enum job_kind kind = JOB_SYNC; word && kind <= JOB_REPLACE; kind++)
        if (strcmp(word, job_words[kind]) == 0)
            model->request = (struct job_request){.kind = kind, .repair = kind == JOB_SCRUB};
    json_decref(progress);
}

static void observe(void *arg, struct medium *medium, const struct request *request)
{
    struct model *model = arg;
    bool writes = request->kind == REQUEST_WRITE || request->kind == REQUEST_RESERVE ||
                  request->kind == REQUEST_TRUNCATE || request->kind == REQUEST_REMOVE;

    if (model->recovering && writes)
        learn_resumed_job(model);
    if (medium && writes) {
        model->writes++;
        judge_write(model, medium, request);
    }
    if (medium && request->kind == REQUEST_WRITE && request->offset &&
        request->offset != geometry_label_offset(1, medium->current.size))
        model->held_up = false;
    if (model->countdown && !model->held_up &&
        (writes || request->kind == REQUEST_FLUSH || model->count_reads) && --model->countdown == 0)
        strike(model);
}

void process_start(struct model *model)
{
    struct bed *bed = model->bed;

    bed->slot_rows = 1 + sim_below(model->sim, 6);
    bed->slots = 1 + sim_below(model->sim, 4);
    bed->with_device = sim_one_in(model->sim, 3);

    enum engine_fault fault = sim_below(model->sim, FAULT_COUNT);

    bed->options.cpu_helps = sim_one_in(model->sim, 3);
    bed->options.verify_all = fault == FAULT_ONE_BIT;
    bed->disks->observe = observe;
    bed->disks->arg = model;
    bed_boot(bed);
    bed->env.saver = keeper_saver(model->keeper);
    if (bed->with_device) {
        trace(TRACE_STEPS, "a device, with the fault: %s", fault_name(fault));
        bed->device.fault = fault;
        bed->device.sound_works = sim_below(model->sim, 30);
    }
}

void process_restart(struct model *model)
{
    trace(TRACE_STEPS, "a new process starts");
    bed_shut_down(model->bed);
    bed_drop_unnoted_path(model->bed);
    process_start(model);
}

/* Chooses what, if anything, is to befall the next job. Cuts are the likeliest. */
static void arm(struct model *model, unsigned odds)
{
    /* Nothing can keep an edit safe that falls between a repair's read and its write. */
    enum mishap last = model->request.repair || model->request.kind == JOB_REBUILD ||
                               model->request.kind == JOB_REPLACE
                           ? MISHAP_ENCLOSURE
                           : MISHAP_EDIT;

    model->disturbed = false;
    model->writes = 0;
    model->countdown = 0;
    model->mishap = MISHAP_NONE;
    if (model->calm || !sim_one_in(model->sim, odds))
        return;
    model->mishap = sim_one_in(model->sim, 2) ? MISHAP_CUT : 1 + sim_below(model->sim, last);
    model->count_reads = sim_one_in(model->sim, model->mishap == MISHAP_CUT ? 8 : 2);
    model->held_up = !model->count_reads && sim_one_in(model->sim, 2);

    uint64_t reach = (model->count_reads ? 40 : model->held_up ? 4 : 10) * model->m;

    if (model->request.kind == JOB_REPLACE)
        reach *= 3;
    model->countdown = 1 + sim_below(model->sim, reach << sim_below(model->sim, 3));
}

static bool died(const struct model *model)
{
    return model->bed->disks->stopped;
}

void process_look(struct model *model)
{
    model->request = (struct job_request){0};
    model->countdown = 0;
    bed_drop_unnoted_path(model->bed);
    oracle_reckon(model);

    struct reply status = bed_status(model->bed);

    if (tracing(TRACE_STEPS)) {
        fprintf(stderr, "    status %d:", status.outcome);
        for (unsigned c = 0; c < columns(model); c++)
            fprintf(stderr, " %s", json_string_value(reply_member(status, c, "state")));
        fputc('\n', stderr);
    }
    replacement_see(model, status);
    judge_status(model, status);
    json_decref(status.json);
}

static bool job_is_running(const struct model *model)
{
    json_t *progress = progress_json(model->bed->array);
    bool running = !json_is_null(progress);

    json_decref(progress);
    return running;
}

/* As the daemon does when it starts. The job's result reaches nobody. */
static void resume(struct model *model)
{
    trace(TRACE_STEPS, "the interrupted job is resumed");
    model->tallies[TALLY_RESUMES]++;
    job_resume_interrupted(model->bed->array);
    json_decref(bed_status(model->bed).json);
    while (job_is_running(model))
        sim_sleep(model->sim, POLL);
    judge_interruption(model);
}

/* The next process may be cut off in its turn, as it recovers. */
static void recover(struct model *model)
{
    judge_interruption(model);
    process_restart(model);
    while (sim_one_in(model->sim, 3)) {
        arm(model, 2);
        if (model->mishap != MISHAP_KILL)
            model->mishap = MISHAP_CUT;
        model->recovering = true;
        oracle_reckon(model);
        resume(model);
        model->recovering = false;
        model->countdown = 0;
        if (!died(model))
            return;
        process_restart(model);
    }
}

static void trace_request(const struct model *model)
{

    if (!tracing(TRACE_STEPS))
        return;
    fprintf(stderr, "%s%s", job_words[model->request.kind],
            model->request.repair ? " --repair" : "");
    for (unsigned c = 0; c < columns(model); c++)
        if (model->request.named[c] || model->request.wipe[c])
            fprintf(stderr, " %s%s", model->request.wipe[c] ? "--wipe " : "",
                    bed_name(model->bed, c));
    fputc('\n', stderr);
}

/* Returns true if the process was told to stop. */
static bool interfere(struct model *model, struct job *job)
{
    struct error error;

    if (model->mishap != MISHAP_STOP && model->mishap != MISHAP_CANCEL)
        return false;
    while (!model->disturbed)
        if (job_wait(job, loop_now(model->sim->loop) + MILLISECOND))
            return false;
    model->tallies[TALLY_STOPS]++;
    trace(TRACE_STEPS, model->mishap == MISHAP_STOP ? "the process stops" : "cancel");
    if (model->mishap == MISHAP_CANCEL)
        supervisor_control(model->bed->array, JOB_CANCEL, &error);
    else
        bed_stop_array(model->bed);
    return model->mishap == MISHAP_STOP;
}

void process_run(struct model *model, const struct job_request *request)
{
    model->request = *request;
    trace_request(model);
    arm(model, request->kind == JOB_REPLACE ? 2 : 3);
    oracle_reckon(model);

    struct job *job = bed_start_job(model->bed, request);
    bool stopped = interfere(model, job);
    struct reply report = bed_finish_job(model->bed, job);

    model->countdown = 0;
    if (died(model) || stopped) {
        recover(model);
    } else {
        judge_report(model, report);
        process_look(model);
    }
    json_decref(report.json);
}
