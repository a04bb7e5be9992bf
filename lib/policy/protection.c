#include "policy/protection.h"

#include "membership/member.h"
#include "policy/condition.h"
#include "policy/policy.h"
#include "policy/seen.h"

static bool is_open_device(const struct member *member)
{
    return member->disk->open && !member->disk->dead && member->disk->info.can.protect;
}

static bool has_parity(const struct array *array)
{
    FOR_EACH_METADEV (array, member)
        if (entry_of(array, member)->flags & ENTRY_WRITTEN)
            return true;
    return array->label->recorded_rows;
}

bool is_released(const struct array *array, const struct member *member)
{
    return array->label && is_bare_data(array, member) &&
           entry_of(array, member)->flags & ENTRY_RELEASED;
}

const struct member *endangered_by_edits(const struct array *array, const bool *named)
{
    const struct member *lacking = NULL;
    unsigned losses = 0;

    FOR_EACH_MEMBER (array, member) {
        bool edited = (named && named[member->index]) || is_released(array, member);
        bool lacks = member_is_out(member) || (tally_of(array)->damaged[member->index] && !edited);

        if (is_bare_data(array, member) && lacks)
            lacking = member;
        losses += lacks || edited || is_ahead_of_parity(array, member);
    }
    return losses > array->m ? lacking : NULL;
}

bool is_release_suspended(const struct array *array, const struct member *member)
{
    return is_released(array, member) && !member_is_out(member) && endangered_by_edits(array, NULL);
}

/* A stranger at a member's path is left as it is. */
static bool is_ours(const struct member *member)
{
    return member->identified || member->rewritten || member->serving || member->state == MEMBER_OK;
}

static void protect(struct array *array, const struct member *member)
{
    evidence_of(array, member)->protection_error = disk_protect(member->disk, true);
    evidence_of(array, member)->write_protected = !evidence_of(array, member)->protection_error;
}

int protection_lift(struct array *array, const struct member *member)
{
    int result = is_open_device(member) ? disk_protect(member->disk, false) : 0;

    evidence_of(array, member)->write_protected &= result != 0;
    return result;
}

/* A label that cannot be written cannot note a release either. */
static bool label_decides(const struct array *array)
{
    return array->label && !array->view->read_only &&
           (!array->view->suspended || array->spec.export);
}

static enum protection choose(const struct array *array, const struct member *member)
{
    if (!label_decides(array))
        return PROTECTION_AS_BEFORE;
    if (!has_parity(array) || (is_released(array, member) && !is_release_suspended(array, member)))
        return PROTECTION_OFF;
    return is_open_device(member) && is_ours(member) ? PROTECTION_ON : PROTECTION_AS_BEFORE;
}

void protection_claim(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member)
        member->disk->owns_flag = is_ours(member) || evidence_of(array, member)->seen_protected;
}

/* Under a running array, a member's path may have been given another disk since it was seen. */
static bool is_news(const struct array *array, const struct member *member)
{
    if (evidence_of(array, member)->protection == PROTECTION_ON)
        return !evidence_of(array, member)->seen_protected || array->view->online;
    return is_released(array, member);
}

/* The state folder comes first, since udev goes by it, and may look at any moment. */
void protection_update(struct array *array)
{
    bool news = false;

    FOR_EACH_BARE_DATA (array, member) {
        enum protection before = evidence_of(array, member)->protection;

        evidence_of(array, member)->protection = choose(array, member);
        news |= evidence_of(array, member)->protection != before && is_news(array, member);
    }
    if (news && !array->view->locked_out)
        seen_note_protection(array);
    protection_claim(array);
    FOR_EACH_BARE_DATA (array, member) {
        bool wanted = evidence_of(array, member)->protection == PROTECTION_ON ||
                      (!label_decides(array) &&
                       evidence_of(array, member)->protection == PROTECTION_AS_BEFORE &&
                       evidence_of(array, member)->seen_protected);

        if (!is_open_device(member))
            continue;
        evidence_of(array, member)->write_protected =
            member->disk->info.read_only || member->disk->protects;
        if (array->view->locked_out || (wanted && member->disk->protects))
            continue;
        if (wanted)
            protect(array, member);
        else if (is_released(array, member) && is_ours(member))
            protection_lift(array, member);
    }
}

void protection_extend_to_released(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member)
        if (is_open_device(member) && is_released(array, member) &&
            (member->identified || member->rewritten))
            protect(array, member);
}

/* A device that we have open for writing cannot have the flag, and gets it at the close. */
bool is_write_protected(const struct array *array, const struct member *member)
{
    return evidence_of(array, member)->write_protected && !member->disk->writable;
}

static bool is_protected_later(const struct array *array, const struct member *member)
{
    return evidence_of(array, member)->write_protected && member->disk->writable;
}

static bool is_data_device(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && member->readable && member->disk->info.can.protect;
}

void protection_describe(const struct array *array, struct protection_status *status)
{
    status->exported = array->spec.export;
    status->served = array->spec.export && array->view->online;
    members_list(array, is_write_protected, status->protected, sizeof status->protected);
    members_list(array, is_protected_later, status->lifted, sizeof status->lifted);
    members_list(array, is_data_device, status->devices, sizeof status->devices);
    FOR_EACH_BARE_DATA (array, member)
        status->errors[member->index] = evidence_of(array, member)->protection_error;
}
