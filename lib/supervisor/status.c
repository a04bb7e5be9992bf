/* A key for a disk, whose place a spare has taken: the array does not lack it. */
#include "supervisor/status.h"

#include "job/shape.h"
#include "layout/geometry.h"
#include "membership/former.h"
#include "membership/health.h"
#include "membership/listed.h"
#include "membership/mirror.h"
#include "membership/slowness.h"
#include "policy/condition.h"
#include "supervisor/private.h"
#include "supervisor/supervisor.h"

#include <inttypes.h>

static bool is_replaced(const struct array *array, const struct member *member)
{
    return member->index >= array->columns && member->path < array->listed.k + array->listed.m &&
           !member->readable && !member_waits(array, member);
}

const char *member_state_word(const struct array *array, const struct member *member)
{
    static const char *const words[] = {
        [MEMBER_OK] = "ok",       [MEMBER_MISSING] = "missing", [MEMBER_FOREIGN] = "foreign",
        [MEMBER_STALE] = "stale", [MEMBER_FAILED] = "failed",   [MEMBER_REBUILDING] = "rebuilding",
        [MEMBER_SPARE] = "spare",
    };

    if (is_retired(array, member))
        return "retired";
    if (member_waits(array, member) && member->readable)
        return "waiting";
    if (member->state == MEMBER_MISSING && member->blank)
        return "blank";
    if (is_replaced(array, member))
        return "replaced";
    if (member->state != MEMBER_OK || !array->label || member->index >= array->columns)
        return words[member->state];
    if (is_damaged(array, member) || mirror_is_amiss(array, member) || has_lost(array, member))
        return "damaged";
    return is_ahead_of_parity(array, member) || is_unknown(array, member) ? "changed" : "ok";
}

enum advice_kind standby_advice(const struct array *array, const struct member *member)
{
    if (member_waits(array, member))
        return ADVISE_NOTHING;
    if (member->displaced && member->state == MEMBER_STALE && !member->was_failing)
        return ADVISE_REUSE_AS_SPARE;
    return member->blank && array->label && member->index >= array->columns ? ADVISE_MAKE_SPARE
                                                                            : ADVISE_NOTHING;
}

static const char *role_word(const struct array *array, const struct member *member)
{
    if (is_retired(array, member) || member_waits(array, member))
        return "none";
    if (member->index >= array->columns)
        return member->spare || !array->label ? "spare" : "none";
    return array->layout->keys[array->layout->bare_data && !is_bare_data(array, member)];
}

__attribute__((format(printf, 2, 3))) static void say(struct member_status *status,
                                                      const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (vasprintf(&status->detail, format, args) < 0)
        abort();
    va_end(args);
}

/* The gravest thing that is amiss with a member in service. */
static void describe_condition(const struct array *array, const struct member *member,
                               struct member_status *status)
{
    const struct evidence *evidence = evidence_of(array, member);
    const struct entry *entry = entry_of(array, member);
    const struct mirror *mirror = mirror_of(array, member);
    unsigned c = member->index;

    if (is_bare_data(array, member) && tally_of(array)->lost[c].widened)
        say(status, "has too many lost ranges to list: some good bytes between are included");
    else if (member_is_failing(array, member))
        say(status, "is failing: it does not keep what is written, or keeps giving errors");
    else if (member_is_suspect(array, member))
        say(status, "may have wrong blocks until a scrub has ended");
    else if (is_unknown(array, member))
        say(status, "%" PRIu64 " %s, by an edit or by damage", tally_of(array)->unknown[c],
            plural(tally_of(array)->unknown[c], "block differs", "blocks differ"));
    else if (entry->flags & ENTRY_CHANGING)
        say(status, "is being %s, so parity covers only a part of it",
            entry->flags & ENTRY_JOINING ? "taken in" : "retired");
    else if (is_mounted(array, member))
        say(status, "is mounted read-write, so it counts as one loss");
    else if (is_release_suspended(array, member))
        say(status, "is released, but must not be changed until the other members are whole");
    else if (is_released(array, member))
        say(status, "is released, so it counts as one loss");
    else if (is_shrunk(array, member))
        say(status, "has shrunk");
    else if (mirror_is_amiss(array, member))
        say(status, "its meta file %s %s", mirror->disk->path, mirror->detail);
    else if (entry->flags & ENTRY_BAD_RECORDS)
        say(status, "some copies of the records are damaged");
    else if (is_partly_covered(array, member) || is_uncovered(array, member))
        say(status, "only its first %" PRIu64 " bytes are protected", entry->size);
    else if (differs_in_samples(array, member) && evidence->ends_differ)
        say(status, "differs where a mount leaves its traces");
    else if (differs_in_samples(array, member))
        say(status, "%u of %u sampled %s %s", evidence->samples_differing, evidence->samples,
            plural(evidence->samples, "block", "blocks"),
            plural(evidence->samples_differing, "differs", "differ"));
    else if (was_mounted(array, member))
        say(status, "has been mounted read-write, or written to, since the last sync");
    else if (had_writer(array, member))
        say(status, "was open for writing, so it may have changed unseen");
    else if (is_touched(array, member))
        say(status, "its ctime or inode has moved, but not its mtime; a sync finds out whether its "
                    "bytes have");
    else if (member_successor(array, member))
        say(status, "waits to move to %s", member_successor(array, member)->path);
    else if (member->bad_labels)
        say(status, "one of its labels is damaged; the next sync or scrub rewrites it");
    else if (member_is_slow(array, member))
        say(status, "answers slowly, so reads go round it");
    else if (is_bare_data(array, member) && array->saved->last_healed[c][0])
        status->advice = ADVISE_SEE_HEALED;
    if (status->advice)
        memcpy(status->healed_set, array->saved->last_healed[c], SAVED_ID_BYTES);
}

static void describe(const struct array *array, const struct member *member,
                     struct member_status *status)
{
    if (is_replaced(array, member)) {
        say(status, "a spare has taken its place");
        status->advice = ADVISE_NEW_SPARE;
    } else if (member->state != MEMBER_OK && member->state != MEMBER_SPARE) {
        if (member->state != MEMBER_MISSING || !member->blank || member->metadev != member->disk)
            say(status, "%s", member->detail);
        status->advice = standby_advice(array, member);
    } else if (array->label && member->index < array->columns) {
        describe_condition(array, member, status);
    } else if (array->label && standby_is_too_small(array, member)) {
        say(status, "is too small to take a member's place");
    }
}

static char *copy_text(const char *text)
{
    return text ? must(strdup(text)) : NULL;
}

static void fill_member(const struct array *array, const struct member *member,
                        struct member_status *status)
{
    const struct label *label = array->label;
    bool standby = member->index >= array->columns;

    memcpy(status->name, member->name, sizeof status->name);
    status->role = role_word(array, member);
    status->state = member_state_word(array, member);
    status->path = copy_text(member->disk->path);
    status->meta = copy_text(meta_path(array, member, false));
    status->meta_copy = copy_text(meta_path(array, member, true));
    describe(array, member, status);
    status->data_offset = label ? geometry_data_offset(label, standby ? 0 : member->index) : 0;
    status->size = member->readable ? member->disk->info.stamp.size : 0;
    if (label && is_bare_data(array, member) && member->state != MEMBER_OK)
        status->size = entry_of(array, member)->size;
    status->damaged_blocks = standby ? 0 : tally_of(array)->damaged[member->index];
    status->unprotected_bytes = label ? uncovered_bytes(array, member) : 0;
    status->mounted = evidence_of(array, member)->mounted[0];
    status->slow = member_is_slow(array, member);
    status->released = is_released(array, member);
}

void status_free(struct array_status *status)
{
    for (unsigned n = 0; n < status->member_count; n++) {
        free(status->members[n].path);
        free(status->members[n].meta);
        free(status->members[n].meta_copy);
        free(status->members[n].detail);
    }
    free(status->members);
    free(status->waiting);
    free(status->lost.items);
    free(status->undecided.items);
}

static void fill_protection(const struct array *array, struct array_status *status)
{
    FOR_EACH_PATH (array, member)
        status->members[member->path].write_protected = is_write_protected(array, member);
    status->protection = (struct protection_status){0};
    protection_describe(array, &status->protection);
}

/* All but the verdict. */
static void fill(const struct array *array, struct array_status *status)
{
    const struct label *label = array->label;

    status_free(status);
    status->labelled = label;
    if (label)
        memcpy(status->uuid, label->uuid, UUID_BYTES);
    status->last_sync = label ? label->last_sync : 0;
    status->last_scrub = label ? label->last_scrub : 0;
    status->size = label ? geometry_export_bytes(label, 0) : 0;
    status->tolerates = tolerated_losses(array);
    status->member_count = array->paths;
    status->members = NEW(struct member_status, array->paths);
    FOR_EACH_PATH (array, member)
        fill_member(array, member, &status->members[member->path]);
    status->waiting_count = 0;
    status->waiting = label ? shape_list_waiting(array, &status->waiting_count) : NULL;
    status->lost = tally_list(array, tally_of(array)->lost);
    status->undecided = tally_list(array, tally_of(array)->undecided);
    status->ends = copies_describe(array);
    fill_protection(array, status);
    status->read_only = array->view->read_only;
    status->suspended = array->view->suspended;
    status->fault = array->view->fault;
}

void status_reset(struct supervisor *supervisor)
{
    struct array_status *status = &supervisor->status;

    fill(supervisor->array, status);
    for (unsigned n = 0; n < status->member_count; n++)
        status->members[n].state = "missing";
    status->verdict =
        (struct array_verdict){ARRAY_FAILED, OUTCOME_FAILED, .advice.outcome = OUTCOME_FAILED};
    status->looked = false;
    status->suspended = true;
    error_fail(&status->fault, "its members have not all answered yet");
}

void status_publish(struct supervisor *supervisor)
{
    supervisor->status_epoch = supervisor->array->view->epoch;
    supervisor->status.looked = true;
    verdict_reach(supervisor, &supervisor->status.verdict);
    fill(supervisor->array, &supervisor->status);
    events_raise(supervisor);
}

static int64_t next_due(struct supervisor *supervisor, enum job_kind kind)
{
    int64_t due = supervisor_due(supervisor, kind), now = loop_now(supervisor->loop);

    return due == NEVER ? 0 : (loop_wall(supervisor->loop) + MAX(due, now) - now) / SECOND;
}

const struct array_status *supervisor_status(struct supervisor *supervisor)
{
    struct array_status *status = &supervisor->status;
    const struct array_verdict *verdict = &status->verdict;
    const struct view *view = supervisor->array->view;
    bool suspected = verdict->advice.outcome != verdict->confirmed;

    status->job = job_progress(supervisor->job);
    if (view->awaited_host[0]) {
        status->suspended = true;
        error_fail(&status->fault, "it waits out the lease of %s, which has stopped writing",
                   view->awaited_host);
        error_fail(&status->verdict.advice,
                   "wait for twice its lease; the members show as missing until then");
    }
    /* A repair or a rebuild lifts the flag of its target between two looks. */
    if (supervisor->job && !supervisor->job_assembling)
        fill_protection(supervisor->array, status);

    /* An operator's sync is the decision that the verdict, which is older, asks for. */
    bool decided = status->job.kind == JOB_SYNC && !status->job.scheduled;

    status->outcome = decided && suspected ? OUTCOME_UNSYNCED : verdict->advice.outcome;
    status->sync_blocked = !decided && suspected && verdict->advice.outcome == OUTCOME_DEGRADED;
    status->exports_off = supervisor->volume.served && (!view->online || view->suspended) &&
                          verdict->state != ARRAY_NEW;
    status->next_sync = next_due(supervisor, JOB_SYNC);
    status->next_scrub = next_due(supervisor, JOB_SCRUB);
    return status;
}
