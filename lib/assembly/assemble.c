#include "assembly/assemble.h"

#include "assembly/identify.h"
#include "assembly/last_label.h"
#include "journal/redo.h"
#include "membership/former.h"
#include "membership/listed.h"
#include "membership/probe.h"
#include "policy/condition.h"
#include "policy/mounts.h"
#include "policy/protection.h"
#include "policy/seen.h"
#include "policy/stamps.h"
#include "policy/tally.h"
#include "store/saved.h"
#include "stripe/stripe.h"

struct array *array_open(struct array_env *env, const struct array_spec *spec)
{
    struct array *array = array_new(env, spec);

    array->records = records_new();
    array->log = log_new(array);
    array->saved = NEW(struct saved, 1);
    array->stripes = stripes_new(array);
    array->policy = NEW(struct policy, 1);
    return array;
}

void array_close(struct array *array)
{
    assemble_reset(array);
    free(array->policy);
    stripes_free(array->stripes);
    free(array->saved);
    free(array->log);
    records_free(array->records);
    array_free(array);
}

static void renew_stripes(struct array *array)
{
    stripes_free(array->stripes);
    array->stripes = stripes_new(array);
}

void array_respecify(struct array *array, const struct array_spec *spec)
{
    assemble_reset(array);
    array_replace_spec(array, spec);
    renew_stripes(array);
}

static void fit(struct array *array, const struct label *label)
{
    assemble_reset(array);
    array_fit(array, label);
    renew_stripes(array);
}

void assemble_reset(struct array *array)
{
    array_reset(array);
    log_reset(array->log);
    tally_clear(&array->policy->tally);
    memset(array->policy->evidence, 0, sizeof array->policy->evidence);
}

int array_check_spec(struct array_env *env, const struct array_spec *spec, const char **key,
                     struct error *error)
{
    struct array *array = array_open(env, spec);
    struct finding finding;
    struct error unused;

    find_labels(array, &finding);

    /* Only a label can say that a member has retired, and the only parity may be waiting to move.
     */
    struct label *last = !finding.label && spec_has_gap(spec, NULL, &unused)
                             ? last_label_find(array, &finding, true)
                             : NULL;

    *key = finding_contradiction(array, &finding, last, error);
    free(last);
    finding_clear(&finding);
    array_close(array);
    return *key ? -1 : 0;
}

bool spec_leads_to_label(struct array_env *env, const struct array_spec *spec)
{
    struct array *array = array_new(env, spec);
    struct finding finding;

    find_labels(array, &finding);

    bool found = finding.label;

    finding_clear(&finding);
    array_free(array);
    return found;
}

void assemble_fit(struct array *array, bool moves)
{
    struct finding finding;

    if (!array->layout->bare_data)
        return;
    assemble_reset(array);
    find_labels(array, &finding);

    struct label *last = moves && !finding.label ? last_label_find(array, &finding, true) : NULL;

    if (array_needs_fitting(array, finding.label ?: last))
        fit(array, finding.label ?: last);
    free(last);
    finding_clear(&finding);
}

/* The label was taken on its name alone, and every data member that could speak denies it. */
static bool data_disowns(const struct array *array)
{
    bool denied = false;

    FOR_EACH_BARE_DATA (array, member) {
        if (is_retired(array, member))
            continue;
        if (member->identified)
            return false;
        denied |= member->readable && !member->blank;
    }
    return denied;
}

void assemble_judge_stamp(struct array *array, const struct member *member)
{
    *evidence_of(array, member) = (struct evidence){0};
    if (array->label && is_bare_data(array, member) && member->readable)
        evidence_of(array, member)->trust = member_trust(array, member);
}

static void examine_members(struct array *array, const struct finding *finding)
{
    probe_members(array, finding);
    FOR_EACH_BARE_DATA (array, member)
        assemble_judge_stamp(array, member);
    if (!array->label) {
        identify_strays(array);
        return;
    }
    if (!probe_is_usable(array))
        return;
    if (array->layout->bare_data) {
        redo_find(array);
        identify_members(array);
        mounts_find(array);
        probe_lock_bare_parity(array);
    }
    if (array->layout->bare_data || !array->view->suspended)
        tally_take(array);
}

static void examine_paths(struct array *array, struct finding *finding, struct waivers waivers)
{
    finding_clear(finding);
    assemble_reset(array);
    probe_labels(array, finding, waivers);
    if (!waivers.shape && array_needs_fitting(array, finding->label)) {
        fit(array, finding->label);
        finding_clear(finding);
        probe_labels(array, finding, waivers);
    }
    examine_members(array, finding);
    if (array->label && finding->by_name_only && data_disowns(array)) {
        assemble_reset(array);
        examine_members(array, finding);
    }
}

static bool find_formers(struct array *array, struct finding *finding, struct waivers waivers)
{
    const bool *movers = waivers.movers;
    struct label *last = NULL;

    if (!array->label && !array->view->suspended)
        last = last_label_find(
            array, finding, movers || formers_are_known(array) || last_label_is_unrivalled(array));
    if (array_needs_fitting(array, last)) {
        fit(array, last);
        examine_paths(array, finding, waivers);
    }

    const struct label *label = array->label ?: last;

    if (label && formers_may_be_recalled(array, label) && last_label_was_seen(array, label))
        formers_recall(array, label);

    bool any = formers_take(array, label, movers);

    free(last);
    return any;
}

/* After a crash only the replay can show an edit. Parity with a meta file has no label that a new
 * use of its disk would have overwritten, so there a differing sample is the sign of one. */
static bool seems_edited(const struct array *array, const struct member *member)
{
    if (!array->label || (array->label->live && is_served(&array->spec)))
        return false;
    if (!is_bare_data(array, member))
        return evidence_of(array, member)->samples_differing;
    return is_ahead_of_parity(array, member) || is_unknown(array, member) || member->rewritten;
}

static bool drop_formers(struct array *array, const bool *movers)
{
    bool edited[MAX_COLUMNS] = {0};

    FOR_EACH_MEMBER (array, member)
        edited[member->index] = seems_edited(array, member);
    return formers_drop_unfit(array, edited, movers);
}

/* The configured disks come first, since the operator may have copied a member to its new path. */
void assemble(struct array *array, struct waivers waivers)
{
    struct finding finding = {0};

    if (waivers.shape)
        fit(array, NULL);
    formers_set_aside(array);
    examine_paths(array, &finding, waivers);
    /* No member can move while no label can be written, but one can be rebuilt at its key. */
    if (waivers.shape || array->view->read_only ? formers_take(array, NULL, NULL)
                                                : find_formers(array, &finding, waivers))
        do
            examine_paths(array, &finding, waivers);
        while (drop_formers(array, waivers.movers));
    finding_clear(&finding);
    probe_unlock_strangers(array);
    seen_update(array);
    protection_claim(array);
    probe_end(array);
}
