#include "membership/transitions.h"

#include "membership/private.h"

#define KEEP (-1)
#define FROM(state) (1U << (state))
#define ANY (FROM(ENTRY_OK) | FROM(ENTRY_FAILED) | FROM(ENTRY_STALE) | FROM(ENTRY_REBUILDING))
#define ALL_BUT(flags) (~(uint32_t)((flags) | ENTRY_CHANGING))

#define STALE_WORDS "has missed writes to the array"
#define REBUILDING_WORDS "its rebuild has not finished"

struct rule {
    unsigned from;       /* the states of the entry in which it may happen */
    int entry;           /* the entry's new state, or KEEP */
    int state;           /* the member's new state, or KEEP */
    uint32_t set, clear; /* flags of the entry; those that are in both end up set */
    bool announced;      /* the operator should hear of it at once */
};

/* clang-format off */
static const struct rule rules[TRANSITIONS] = {
    [ON_ABSENCE]         = {FROM(ENTRY_OK), ENTRY_STALE, .state = KEEP},
    [ON_MISSED_WRITES]   = {ANY, ENTRY_STALE,  KEEP, .set = ENTRY_MISSED_WRITES},
    [ON_FAILURE]         = {ANY, ENTRY_FAILED, .state = KEEP},
    [ON_TAKE_OUT]        = {ANY & ~FROM(ENTRY_FAILED), ENTRY_FAILED, KEEP, .clear = ENTRY_GUARDED},
    [ON_FOREIGN_BYTES]   = {ANY, ENTRY_FAILED, KEEP, .set = ENTRY_GUARDED},
    [ON_LOSS_OF_RECORDS] = {ANY, KEEP, KEEP, .clear = ENTRY_HOLDS_RECORDS},
    [ON_ERROR]           = {ANY, KEEP, MEMBER_FAILED, .announced = true},
    [ON_LOST_FILESYSTEM] = {ANY, KEEP, .state = MEMBER_MISSING},
    [ON_UNFIT_TO_SERVE]  = {FROM(ENTRY_REBUILDING), KEEP, .state = MEMBER_STALE},
    [ON_REPLACEMENT]     = {ANY, KEEP, MEMBER_STALE, .announced = true},

    [ON_PRESUMPTION]     = {ANY, KEEP, .state = MEMBER_OK},
    [ON_READMISSION]     = {ANY, ENTRY_OK, .state = KEEP},
    [ON_REBUILD_START]   = {ANY, ENTRY_REBUILDING, KEEP,
                            .clear = ENTRY_GUARDED | ENTRY_WIPED | ENTRY_SAMPLED},
    [ON_JOIN]            = {FROM(ENTRY_REBUILDING), KEEP, MEMBER_REBUILDING, .announced = true},
    [ON_DATA_REBUILT]    = {FROM(ENTRY_REBUILDING), ENTRY_OK, MEMBER_OK,
                            .clear = ALL_BUT(ENTRY_FAILING | ENTRY_GAPS)},
    [ON_PARITY_REBUILT]  = {FROM(ENTRY_REBUILDING), ENTRY_OK, MEMBER_OK,
                            .clear = ENTRY_MISSED_WRITES | ENTRY_GUARDED | ENTRY_WIPED},
    [ON_CAUGHT_UP]       = {FROM(ENTRY_REBUILDING), ENTRY_OK, MEMBER_OK,
                            .clear = ALL_BUT(ENTRY_HAS_META | ENTRY_FAILING | ENTRY_SUSPECT |
                                             ENTRY_SAMPLED | ENTRY_OUTGROWN)},
    [ON_NEW_DISK]        = {FROM(ENTRY_REBUILDING), KEEP, KEEP, .clear = ENTRY_FAILING},
    [ON_RECORDS_REBUILT] = {FROM(ENTRY_OK), KEEP, KEEP, .set = ENTRY_HOLDS_RECORDS | ENTRY_WRITTEN,
                            .clear = ENTRY_JOINING},
    [ON_MOVE_START]      = {FROM(ENTRY_OK), KEEP, KEEP, .set = ENTRY_MOVING},
    [ON_MOVE_GIVEN_UP]   = {ANY, KEEP, KEEP, .clear = ENTRY_MOVING},
    [ON_MOVE]            = {FROM(ENTRY_OK), KEEP, KEEP,
                            .clear = ENTRY_FAILING | ENTRY_SUSPECT | ENTRY_BAD_RECORDS |
                                     ENTRY_SAMPLED | ENTRY_MOVING},
    [ON_MOVE_OF_BLOCKS]  = {FROM(ENTRY_OK), KEEP, KEEP,
                            .clear = ENTRY_FAILING | ENTRY_SAMPLED | ENTRY_MOVING},

    [ON_FAILING]            = {ANY, KEEP, KEEP, .set = ENTRY_FAILING, .announced = true},
    [ON_SUSPICION]          = {ANY, KEEP, KEEP, .set = ENTRY_SUSPECT, .announced = true},
    [ON_UNPROVEN]           = {ANY, KEEP, KEEP, .set = ENTRY_SUSPECT},
    [ON_SCRUBBED]           = {ANY, KEEP, KEEP, .clear = ENTRY_SUSPECT},
    [ON_SCRUBBED_FAULTLESS] = {ANY, KEEP, KEEP, .clear = ENTRY_SUSPECT | ENTRY_FAILING},
    [ON_BAD_RECORDS]        = {ANY, KEEP, KEEP, .set = ENTRY_BAD_RECORDS},
    [ON_SOUND_RECORDS]      = {ANY, KEEP, KEEP, .clear = ENTRY_BAD_RECORDS},

    [ON_PARITY_WRITE]    = {ANY, KEEP, KEEP, .set = ENTRY_WRITTEN},
    [ON_SAMPLED_BLANK]   = {ANY, KEEP, KEEP, .set = ENTRY_SAMPLED},
    [ON_GUARD_LIFTED]    = {ANY, KEEP, KEEP, .clear = ENTRY_SAMPLED},
    [ON_WIPE_ALLOWED]    = {FROM(ENTRY_REBUILDING), KEEP, KEEP,
                            .clear = ENTRY_GUARDED | ENTRY_SAMPLED},
    [ON_SAVING_WAIVED]   = {FROM(ENTRY_REBUILDING), KEEP, KEEP, .set = ENTRY_WIPED},
    [ON_REPAIR_START]    = {ANY, KEEP, KEEP, .set = ENTRY_REPAIRING},
    [ON_REPAIR_END]      = {ANY, KEEP, KEEP, .clear = ENTRY_REPAIRING},
    [ON_GAPS_LEFT]       = {FROM(ENTRY_REBUILDING), KEEP, KEEP, .set = ENTRY_GAPS},
    [ON_GAPS_FILLED]     = {ANY, KEEP, KEEP, .clear = ENTRY_GAPS},

    [ON_RELEASE]         = {ANY, KEEP, KEEP, .set = ENTRY_RELEASED},
    [ON_SYNC_START]      = {ANY, ENTRY_OK, KEEP, .clear = ENTRY_REPLACED | ENTRY_ACCEPTED},
    [ON_CHANGES_VOUCHED] = {FROM(ENTRY_OK), KEEP, KEEP, .set = ENTRY_ACCEPTED},
    [ON_CHANGES_FOUND]   = {FROM(ENTRY_OK), KEEP, KEEP, .set = ENTRY_HALF_SYNCED},
    [ON_CHANGES_TAKEN]   = {FROM(ENTRY_OK), KEEP, KEEP, .clear = ENTRY_ACCEPTED},
    [ON_STAMP_RENEWED]   = {FROM(ENTRY_OK), KEEP, KEEP,
                            .clear = ENTRY_REPAIRING | ENTRY_HALF_SYNCED | ENTRY_RELEASED},
    [ON_OUTGROWTH]       = {FROM(ENTRY_OK), KEEP, KEEP, .set = ENTRY_OUTGROWN},
    [ON_FULL_COVER]      = {ANY, KEEP, KEEP, .clear = ENTRY_OUTGROWN},

    [ON_JOINED]           = {FROM(ENTRY_OK), KEEP, KEEP, .clear = ENTRY_JOINING | ENTRY_OUTGROWN,
                             .announced = true},
    [ON_RETIREMENT_START] = {ANY, KEEP, KEEP, .set = ENTRY_LEAVING, .clear = ENTRY_JOINING,
                             .announced = true},
};
/* clang-format on */

static void change_entry(struct array *array, struct entry *entry, const struct rule *rule)
{
    assert(rule->from & FROM(entry->state));
    entry->flags = (entry->flags & ~rule->clear) | rule->set;
    /* A stale member is taken back unasked, so a failed one must never become merely stale. */
    if (rule->entry == KEEP || (rule->entry == ENTRY_STALE && entry->state == ENTRY_FAILED))
        return;
    /* A whole member has every retired transaction, so its catch-up can start after those. Offline,
     * rows get higher numbers too, which a data member would seem to have missed. */
    if (entry->state == ENTRY_OK && rule->entry != ENTRY_OK) {
        bool is_data = entry < array->label->entries + array->first_metadev;

        entry->missed_after = is_data && !array->label->live ? 0 : array->label->retired;
    }
    if (rule->entry == ENTRY_OK)
        entry->rebuilt_rows = 0;
    entry->state = (uint32_t)rule->entry;
}

void member_change(struct array *array, const struct member *member, enum transition transition)
{
    const struct rule *rule = &rules[transition];

    assert(rule->from && member == own_member(array, member));
    if (array->label && member->index < array->columns)
        change_entry(array, own_entry(array, member), rule);
    else
        assert(rule->entry == KEEP && !rule->set && !rule->clear);
    if (rule->state != KEEP)
        own_member(array, member)->state = (enum member_state)rule->state;
    if (rule->state == MEMBER_REBUILDING || transition == ON_UNFIT_TO_SERVE)
        snprintf(own_member(array, member)->detail, sizeof member->detail, "%s",
                 rule->state == MEMBER_STALE ? STALE_WORDS : REBUILDING_WORDS);
    if (rule->announced)
        view_announce(array);
}

void member_change_because(struct array *array, const struct member *member,
                           enum transition transition, const char *format, ...)
{
    va_list args;

    member_change(array, member, transition);
    va_start(args, format);
    vsnprintf(own_member(array, member)->detail, sizeof member->detail, format, args);
    va_end(args);
}

void draft_set(struct member *draft, enum member_state state, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(draft->detail, sizeof draft->detail, format, args);
    va_end(args);
    draft->state = state;
}

void draft_set_stale(struct member *draft)
{
    draft_set(draft, MEMBER_STALE, STALE_WORDS);
}

void draft_set_rebuilding(struct member *draft)
{
    draft_set(draft, MEMBER_REBUILDING, REBUILDING_WORDS);
}

void draft_set_unwritable(struct member *draft, int error)
{
    draft_set(draft, MEMBER_FAILED, "cannot be opened for writing: %s", strerror(-error));
}

void draft_adopt(struct array *array, const struct member *draft)
{
    struct member *member = own_member(array, draft);
    struct member before = *member;

    assert(!member->serving && !draft->serving);
    *member = *draft;
    member->left_at = before.left_at;
    member->left_whole = before.left_whole;
    if (!array->view->online)
        return;
    if (member->state == MEMBER_OK || member->state == MEMBER_REBUILDING)
        draft_set(member,
                  entry_of(array, member)->state == ENTRY_FAILED ? MEMBER_FAILED : MEMBER_STALE,
                  STALE_WORDS);
    /* A meta file stays in service without its parity disk, and labels have been written to it. */
    member->active = before.active;
    if (before.active) {
        member->older_label = before.older_label;
        member->label_sum = before.label_sum;
    }
}
