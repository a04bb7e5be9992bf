#include "policy/condition.h"

#include "membership/health.h"
#include "membership/member.h"
#include "membership/room.h"
#include "policy/policy.h"
#include "policy/protection.h"

bool is_damaged(const struct array *array, const struct member *member)
{
    return tally_of(array)->damaged[member->index] || member_is_unreliable(array, member) ||
           entry_of(array, member)->flags & ENTRY_BAD_RECORDS;
}

/* A block device cannot be known to have changed until it is read. */
bool is_changed(const struct array *array, const struct member *member)
{
    if (!is_bare_data(array, member) || member->state != MEMBER_OK || array->label->live)
        return false;
    if (member->disk->info.can.keep_mtime)
        return member->stamp.size != entry_of(array, member)->stamp.size ||
               member->stamp.mtime != entry_of(array, member)->stamp.mtime;
    return member->stamp.size < entry_of(array, member)->size ||
           entry_of(array, member)->flags & ENTRY_ACCEPTED;
}

bool is_shrunk(const struct array *array, const struct member *member)
{
    return is_changed(array, member) && array->label->recorded_rows &&
           member->stamp.size < entry_of(array, member)->size;
}

bool is_grown_copy(const struct array *array, const struct member *member)
{
    return member->state == MEMBER_OK && member_is_copy(array, member) &&
           member->stamp.size > entry_of(array, member)->size;
}

/* chmod and mv move ctime alone, but so does an edit whose mtime is put back. */
bool is_touched(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && member->state == MEMBER_OK &&
           member->disk->info.can.keep_mtime &&
           evidence_of(array, member)->trust == TRUST_UNKNOWN && !array->label->live &&
           array->label->recorded_rows && !is_changed(array, member);
}

/* What a scrub has read proves nothing here, since the writer may have written after it. */
bool had_writer(const struct array *array, const struct member *member)
{
    return is_touched(array, member) && entry_of(array, member)->stamp.ctime == DOUBTED_CTIME;
}

bool is_touched_since_scrub(const struct array *array, const struct member *member)
{
    return is_touched(array, member) && member->stamp.ctime / SECOND > array->label->last_scrub;
}

/* A rebuild renews the stamp, unless parity was read-only. Then it has not recorded what it lost
 * either. A device's number and path can each change at a reboot, but its serial number cannot. */
static bool is_unstamped_device(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    if (!is_bare_data(array, member) || member->state != MEMBER_OK ||
        !member->disk->info.can.renumber)
        return false;
    if (entry->stamp.birth && member->stamp.birth)
        return entry->stamp.birth != member->stamp.birth;
    return entry->stamp.inode != member->stamp.inode &&
           strcmp(entry->path, member->disk->path) != 0;
}

bool is_another_device(const struct array *array, const struct member *member)
{
    return is_unstamped_device(array, member) && !entry_of(array, member)->stamp.mtime &&
           !array->spec.export && !array->label->live;
}

/* A copy may be outdated between its ends. A block device has no mtime to show that, and after a
 * crash no stamp shows anything: it may even be that of a disk that has been replaced since. */
bool may_be_outdated_copy(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    if (member_is_noted_target(array, member))
        return false;
    return is_unstamped_device(array, member) ||
           (array->label->live && ((entry->birth && member->stamp.birth) ||
                                   strcmp(entry->path, member->disk->path) != 0));
}

/* Samples are few, so they speak only of a change to most of a member. */
bool seems_overwritten(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && member->state == MEMBER_OK && !array->label->live &&
           evidence_of(array, member)->samples_differing * 100 >
               evidence_of(array, member)->samples * MAX(array->spec.max_change, 50U);
}

bool is_unknown(const struct array *array, const struct member *member)
{
    return tally_of(array)->unknown[member->index] > 0;
}

bool is_rewritten(const struct array *array, const struct member *member)
{
    (void)array;
    return member->rewritten && !member_is_out(member);
}

bool has_lost(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && tally_of(array)->lost[member->index].count;
}

bool is_partly_covered(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && member->state == MEMBER_OK &&
           !member->disk->info.can.resize && member->stamp.size > entry_of(array, member)->size;
}

bool outgrows_parity(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && member->state == MEMBER_OK &&
           member->stamp.size > entry_of(array, member)->size &&
           !parity_fits(array, divide_up(member->stamp.size, array->label->block_size));
}

/* An export ends where parity does, so only a direct edit can use the rest of an exported device. A
 * file that has grown is merely edited, as long as the next sync can follow it. */
uint64_t uncovered_bytes(const struct array *array, const struct member *member)
{
    bool is_out_of_reach = (array->spec.export || array->label->live) &&
                           !(entry_of(array, member)->flags & ENTRY_OUTGROWN);

    if (is_out_of_reach || !(is_partly_covered(array, member) || outgrows_parity(array, member)))
        return 0;
    return member->stamp.size - entry_of(array, member)->size;
}

bool is_uncovered(const struct array *array, const struct member *member)
{
    return uncovered_bytes(array, member) > 0;
}

uint64_t added_bytes(const struct array *array, const struct member *member)
{
    if (!is_changed(array, member))
        return uncovered_bytes(array, member);
    return member->stamp.size - MIN(member->stamp.size, entry_of(array, member)->size);
}

static bool is_offline_data(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && !member_is_out(member) && !array->label->live &&
           array->label->recorded_rows;
}

bool is_mounted(const struct array *array, const struct member *member)
{
    return is_offline_data(array, member) && evidence_of(array, member)->mounted[0];
}

/* A mount writes to the superblock, and the kernel leaves no sign of that on a block device. A
 * file's stamp shows it, except to a volume that has crashed. */
bool was_mounted(const struct array *array, const struct member *member)
{
    return is_offline_data(array, member) && evidence_of(array, member)->seen_mounted &&
           (member->disk->info.can.protect || array->spec.export);
}

bool differs_in_samples(const struct array *array, const struct member *member)
{
    return is_offline_data(array, member) && (evidence_of(array, member)->samples_differing ||
                                              evidence_of(array, member)->ends_differ);
}

bool is_ahead_of_parity(const struct array *array, const struct member *member)
{
    return (is_released(array, member) && !member_is_out(member)) || is_changed(array, member) ||
           is_rewritten(array, member) || is_mounted(array, member) || was_mounted(array, member) ||
           differs_in_samples(array, member);
}
