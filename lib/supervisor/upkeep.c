/* When an array is assembled, and when it is online. */
#include "assembly/assemble.h"
#include "assembly/identify.h"
#include "membership/lease.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/quorum.h"
#include "policy/stamps.h"
#include "policy/tripwire.h"
#include "supervisor/private.h"
#include "volume/inspect.h"

/* Serving it would take an edit for damage, and undo it. */
static bool was_edited(const struct array *array)
{
    FOR_EACH_BARE_DATA (array, member)
        if (!member_is_out(member) &&
            (evidence_of(array, member)->trust == TRUST_CHANGED || member->rewritten ||
             member_is_edited_copy(array, member) || tally_of(array)->unknown[member->index] ||
             member->stamp.size < member->extent || evidence_of(array, member)->seen_mounted ||
             entry_of(array, member)->flags &
                 (ENTRY_HALF_SYNCED | ENTRY_ACCEPTED | ENTRY_RELEASED)))
            return true;
    return tally_of(array)->rewritten;
}

static bool needs_volume(const struct array *array)
{
    bool missed = false;

    FOR_EACH_BARE_DATA (array, member)
        missed |= member_missed_writes(array, member);
    return !array->layout->bare_data || array->label->live || array->label->map_bytes || missed;
}

/* Returns as volume_start(). */
static bool assemble_and_start(struct supervisor *supervisor, enum look look,
                               struct waivers waivers)
{
    struct array *array = supervisor->array;
    struct error swap;

    assemble(array, waivers);
    if (!array->label || array->view->suspended)
        return false;

    bool wanted = look != LOOK_ONLY &&
                  (supervisor->volume.served || (look == LOOK_TO_WORK && needs_volume(array)));

    if (array->spec.export || needs_volume(array) || lease_is_held(array))
        quorum_check(array, array->policy->agreed);
    if (wanted && !array->view->suspended && !array->view->read_only && !supervisor->closing &&
        members_out(array) <= array_tolerance(array) && !refuse_swaps(array, &swap) &&
        (service_was_interrupted(array) || !was_edited(array)) && volume_start(&supervisor->volume))
        return true;
    if (!array->view->online && array->label->live)
        tally_clear(&array->policy->tally); /* the journal may overrule any record */
    return false;
}

void upkeep_look(struct supervisor *supervisor, enum look look, struct waivers waivers)
{
    static const enum depth depths[] = {[LOOK_TO_SERVE] = DEPTH_LABELS,
                                        [LOOK_TO_WORK] = DEPTH_ALL,
                                        [LOOK_IN_PASSING] = DEPTH_PATHS};
    struct array *array = supervisor->array;
    const struct view *view = array->view;

    if (view->online && look != LOOK_IN_PASSING)
        mirrors_look(array);
    if (view->online && !view->suspended && look != LOOK_ONLY)
        inspect_members(&supervisor->volume, depths[look]);
    if (view->online && view->suspended)
        array_event_with(array, EVENT_DEGRADED, NULL, view->fault.advice, "it has stopped: %s",
                         view->fault.text);
    if (view->suspended || look == LOOK_ONLY)
        volume_stop(&supervisor->volume);

    bool edited = !view->online && assemble_and_start(supervisor, look, waivers);

    array->policy->paused = array->policy->agreed = false;
    if (edited)
        assemble_and_start(supervisor, LOOK_ONLY, waivers);
    if (view->online && !view->suspended)
        tally_refresh(array);
    if (array->label && !view->online && !view->suspended)
        (look == LOOK_TO_WORK ? tripwire_recall : tripwire_check)(array);
    protection_update(array);
    status_publish(supervisor);
}
