#include "policy/stamps.h"

#include "membership/label_notes.h"
#include "membership/member.h"

void writers_find(struct array *array, const struct member *member)
{
    evidence_of(array, member)->has_writer = member->readable &&
                                             member->disk->info.can.keep_mtime &&
                                             disk_find_writers(member->disk) == WRITERS_SOME;
    if (!evidence_of(array, member)->has_writer)
        return;

    struct disk_probe probe = {0};

    evidence_of(array, member)->doubted_ctime =
        !disk_probe(member->disk, &probe) && probe.under_loop ? LOOP_CTIME : DOUBTED_CTIME;

    struct stamp noted = entry_of(array, member)->stamp;

    if (noted.ctime != DOUBTED_CTIME)
        noted.ctime = evidence_of(array, member)->doubted_ctime;
    member_note_stamp(array, member, noted);
    if (evidence_of(array, member)->trust == TRUST_CLEAN)
        evidence_of(array, member)->trust = TRUST_UNKNOWN;
}

void writers_find_all(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member)
        writers_find(array, member);
}

void stamp_record(struct array *array, const struct member *member)
{
    struct stamp stamp = member->stamp;

    if (evidence_of(array, member)->has_writer)
        stamp.ctime = evidence_of(array, member)->doubted_ctime;
    member_note_paths(array, member);
    member_note_stamp(array, member, stamp);
}

bool member_is_stamped_disk(const struct array *array, const struct member *member)
{
    const struct stamp *then = &entry_of(array, member)->stamp;

    return disk_may_have_been(&member->disk->info, then->inode, then->birth);
}

bool member_is_edited_copy(const struct array *array, const struct member *member)
{
    const struct stamp *now = &member->disk->info.stamp;

    return member_is_copy(array, member) && (now->size != entry_of(array, member)->stamp.size ||
                                             now->mtime != entry_of(array, member)->stamp.mtime);
}

enum trust member_trust(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);
    const struct stamp *then = &entry->stamp;
    const struct stamp *now = &member->disk->info.stamp;

    if (member->disk->info.can.protect && entry->flags & ENTRY_RELEASED &&
        now->birth == then->birth)
        return TRUST_CHANGED;
    if (!member->disk->info.can.keep_mtime || array->label->live || member_is_copy(array, member))
        return TRUST_UNKNOWN;
    if (now->size != then->size)
        return array->policy->paused ? TRUST_UNKNOWN : TRUST_CHANGED;
    if (now->mtime != then->mtime)
        return entry->flags & ENTRY_REPAIRING || array->policy->paused ? TRUST_UNKNOWN
                                                                       : TRUST_CHANGED;
    return now->ctime == then->ctime && now->inode == then->inode ? TRUST_CLEAN : TRUST_UNKNOWN;
}

bool member_has_moved(const struct member *member)
{
    const struct stamp *now = &member->disk->info.stamp;

    return member->disk->info.can.keep_mtime &&
           (disk_stat(member->disk) || now->size != member->stamp.size ||
            now->mtime != member->stamp.mtime || now->ctime != member->stamp.ctime);
}

/* Timestamps move in ticks: up to 10 ms as a rule, and up to 2 s where they are whole seconds. */
void member_await_mtime_tick(struct array *array, const struct member *member)
{
    int64_t tick = member->stamp.mtime % SECOND ? 20 * MILLISECOND : 2 * SECOND + 20 * MILLISECOND;
    int64_t age = loop_wall(array->loop) - member->stamp.ctime;

    if (member->disk->info.can.keep_mtime && age < tick)
        loop_wait(array->loop, NULL, loop_now(array->loop) + MIN(tick - age, tick));
}
