#include "membership/health.h"

#include "layout/geometry.h"
#include "membership/label_notes.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/private.h"
#include "membership/transitions.h"

/* A few bad sectors are normal for a disk, and a rewrite repairs them. */
#define MAX_READ_ERRORS 20
#define MAX_ROTTEN_SCRUBS 3
#define ERROR_HALF_LIFE (3600 * SECOND)

static bool has_flag(const struct array *array, const struct member *member, enum entry_flag flag)
{
    return array->label && member->index < array->columns && member->state == MEMBER_OK &&
           entry_of(array, member)->flags & flag;
}

bool member_is_occupied(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return entry->state == ENTRY_FAILED && entry->flags & ENTRY_GUARDED && !member->spare &&
           member_is_noted_target(array, member) && (member->labelled || !member->blank);
}

bool member_is_occupied_by_edit(const struct array *array, const struct member *member)
{
    return member_is_occupied(array, member) && is_bare_data(array, member) &&
           member_missed_writes(array, member) &&
           !(entry_of(array, member)->flags & ENTRY_REPLACED);
}

bool member_wipe_has_lapsed(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return is_bare_data(array, member) && entry->state != ENTRY_OK &&
           (entry->flags & ENTRY_LICENCE) == ENTRY_WIPED && !entry->left_mtime &&
           (!member->readable || member->disk->info.can.keep_mtime);
}

bool member_is_failing(const struct array *array, const struct member *member)
{
    return has_flag(array, member, ENTRY_FAILING);
}

bool member_is_suspect(const struct array *array, const struct member *member)
{
    return has_flag(array, member, ENTRY_SUSPECT);
}

bool member_is_unreliable(const struct array *array, const struct member *member)
{
    return has_flag(array, member, ENTRY_FAILING | ENTRY_SUSPECT);
}

unsigned members_unreliable(const struct array *array)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member)
        count += member_is_unreliable(array, member);
    return count;
}

unsigned members_suspect(const struct array *array)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member)
        count += member_is_suspect(array, member);
    return count;
}

bool standby_is_too_small(const struct array *array, const struct member *standby)
{
    const struct disk_info *info = &standby->disk->info;

    return standby->spare && !info->can.resize &&
           info->stamp.size < geometry_metadev_bytes(array->label, array->label->entries);
}

bool standby_is_free(const struct array *array, const struct member *standby)
{
    return !member_waits(array, standby) && !standby_is_too_small(array, standby);
}

const struct member *spare_for_move(const struct array *array)
{
    FOR_EACH_STANDBY (array, standby)
        if (standby->spare && standby_is_free(array, standby) &&
            !array->membership->troubles[standby->path].failed_as_spare)
            return standby;
    return NULL;
}

static void raise_flag(struct array *array, const struct member *member, enum transition flag)
{
    member_change(array, member, flag);
    label_note_urgent(array);
}

void member_flag_failing(struct array *array, const struct member *member, const char *cause)
{
    if (entry_of(array, member)->flags & ENTRY_FAILING)
        return;
    own_view(array)->failings++;
    array_event(array, EVENT_MEMBER_FAILED, member, "%s (%s) is failing, since %s; replace it",
                member->name, member->disk->path, cause);
    raise_flag(array, member, ON_FAILING);
}

void member_note_read_error(struct array *array, const struct member *member)
{
    struct troubles *score = &array->membership->troubles[member->path];
    int64_t halvings = (loop_now(array->loop) - score->halved_at) / ERROR_HALF_LIFE;

    score->halved_at += halvings * ERROR_HALF_LIFE;
    score->read_errors = (score->read_errors >> MIN(halvings, 31)) + 1;
    if (score->read_errors < MAX_READ_ERRORS)
        return;
    score->read_errors = 0;
    member_flag_failing(array, member, "its reads keep giving errors");
}

/* A failing member would have the array scrubbed without end. A scrub that is already owed covers
 * the rows that it has yet to reach; otherwise one must start from the first row. */
void member_flag_suspect(struct array *array, const struct member *member, uint64_t row)
{
    /* Its rebuild may have passed the place. The flag counts once that has ended. */
    if (member->state == MEMBER_REBUILDING && is_bare_data(array, member) &&
        !(entry_of(array, member)->flags & ENTRY_SUSPECT))
        raise_flag(array, member, ON_UNPROVEN);
    if (member->state != MEMBER_OK || member_is_failing(array, member) ||
        (member_is_suspect(array, member) && row >= array->label->job_row))
        return;
    own_view(array)->suspicions++;
    own_label(array)->job_row = 0;
    raise_flag(array, member, ON_SUSPICION);
}

void member_note_repaired(struct array *array, const struct member *member, uint64_t damaged)
{
    unsigned *scrubs = &array->membership->troubles[member->path].rotten_scrubs;

    *scrubs = damaged >= MAX_READ_ERRORS ? *scrubs + 1 : 0;
    if (*scrubs < MAX_ROTTEN_SCRUBS || member->state != MEMBER_OK)
        return;
    *scrubs = 0;
    member_flag_failing(array, member, "scrub after scrub finds many wrong blocks on it");
}

void member_note_scrubbed(struct array *array, const struct member *member, bool faultless)
{
    if (member->state == MEMBER_OK)
        member_change(array, member, faultless ? ON_SCRUBBED_FAULTLESS : ON_SCRUBBED);
}

void spare_note_move(struct array *array, const struct member *standby, bool failed)
{
    array->membership->troubles[standby->path].failed_as_spare = failed;
}
