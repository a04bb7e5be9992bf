#include "volume/upkeep.h"

#include "array/assemble.h"
#include "array/health.h"
#include "array/identify.h"
#include "array/member.h"
#include "array/protection.h"
#include "array/status.h"
#include "array/tally.h"
#include "array/tripwire.h"
#include "volume/inspect.h"
#include "volume/volume.h"

void upkeep_stop(struct array *array)
{
    if (array->volume)
        volume_stop(array);
}

/* Half of the homes or fewer could be a set that the others have left behind. */
static void check_quorum(struct array *array)
{
    const struct member *absent = NULL;
    unsigned expected = 0, present = 0;

    FOR_EACH_HOME (array, member) {
        if (!(entry_of(array, member)->flags & ENTRY_HOLDS_RECORDS))
            continue;
        expected++;
        present += member->active;
        absent = absent || member->active ? absent : member;
    }
    if (2 * present > expected || !absent || members_out(array) > array->m)
        return;
    array->awaits_fail = true;
    array_halt(array, OUTCOME_FAILED,
               "only %u of the %u labelled members of %s are here, and they may be out of date. "
               "Reconnect %s, or if it is gone, run gpuraid fail %s %s",
               present, expected, array->spec.name, absent->name, array->word, absent->name);
}

/* Serving it would take an edit for damage, and undo it. */
static bool was_edited(const struct array *array)
{
    FOR_EACH_DATA (array, member)
        if (!member_is_out(member) &&
            (member->trust == TRUST_CHANGED || member->rewritten ||
             member_is_edited_copy(array, member) || array->tally.unknown[member->column] ||
             member->stamp.size < member->extent || member->seen_mounted ||
             entry_of(array, member)->flags &
                 (ENTRY_HALF_SYNCED | ENTRY_ACCEPTED | ENTRY_RELEASED)))
            return true;
    return array->tally.rewritten;
}

static bool needs_volume(const struct array *array)
{
    bool missed = false;

    FOR_EACH_DATA (array, member)
        missed |= member_missed_writes(array, member);
    return is_striped(array) || array->label->live || array->label->map_bytes || missed;
}

/* Returns as volume_start(). */
static bool try_start(struct array *array, enum look look)
{
    struct error swap;
    bool wanted =
        look != LOOK_ONLY && (array->served || (look == LOOK_TO_WORK && needs_volume(array)));

    if (is_striped(array) || array->label->map_bytes) {
        struct volume *volume = volume_new(array);

        volume_tally(volume, &array->tally);
        volume_free(volume);
    }
    if (array->spec.export || needs_volume(array))
        check_quorum(array);
    if (wanted && !array->halted && !array->read_only && !array->closing &&
        members_out(array) <= array->m && !refuse_swaps(array, &swap) &&
        (array->label->live || !was_edited(array)) && volume_start(array))
        return true;
    if (!array->volume && array->label->live)
        tally_clear(&array->tally); /* the journal may overrule any record */
    return false;
}

static bool assemble_and_start(struct array *array, enum look look)
{
    assemble(array);
    return array->label && !array->halted && try_start(array, look);
}

void upkeep_look(struct array *array, enum look look)
{
    if (array->volume && !array->halted && look != LOOK_ONLY)
        inspect_members(array, look);
    if (array->volume && array->halted) {
        array_event(array, EVENT_DEGRADED, NULL, "it has stopped: %s", array->fault.text);
        volume_stop(array);
    }
    if (look == LOOK_ONLY)
        upkeep_stop(array);
    if (!array->volume && assemble_and_start(array, look))
        assemble_and_start(array, LOOK_ONLY);

    struct volume *volume = array->volume;

    if (volume && !array->halted &&
        (volume->tallied_marks != volume->marks || volume->tallied_out != members_out(array) ||
         volume->tallied_unreliable != members_unreliable(array))) {
        volume->tallied_marks = volume->marks;
        volume->tallied_out = members_out(array);
        volume->tallied_unreliable = members_unreliable(array);
        volume_tally(volume, &array->tally);
    }
    if (array->label && !volume && !array->halted)
        (look == LOOK_TO_WORK ? tripwire_recall : tripwire_check)(array);
    protection_update(array);
    status_publish(array);
}
