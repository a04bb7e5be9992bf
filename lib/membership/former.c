#include "membership/former.h"

#include "membership/blank.h"
#include "membership/member.h"
#include "membership/private.h"

#include <xxhash.h>

/* The configured path for which the member's disk stands. */
static unsigned slot_of(const struct array *array, const struct member *member)
{
    unsigned slot = 0;

    while (array->membership->disks[slot] != member->disk)
        slot++;
    return slot;
}

/* The counters go with the disk that is in use. */
static void use_disk(struct membership *own, unsigned slot, struct disk *disk)
{
    disks_trade_counters(own->disks[slot], disk);
    own->disks[slot] = disk;
}

void member_change_disk(struct array *array, struct member *member, struct disk *disk)
{
    use_disk(array->membership, slot_of(array, member), disk);
    if (member->metadev == member->disk)
        member->metadev = disk;
    member->disk = disk;
}

struct disk *member_successor(const struct array *array, const struct member *member)
{
    for (unsigned slot = 0; slot < array->paths; slot++)
        if (array->membership->formers[slot] == member->disk)
            return array->membership->configured[slot];
    return NULL;
}

bool path_is_configured(const struct array *array, const char *path)
{
    for (unsigned slot = 0; slot < array->paths; slot++)
        if (strcmp(array->spec.path[slot], path) == 0)
            return true;
    return false;
}

uint64_t path_sum(const char *path)
{
    return XXH3_64bits(path, strlen(path)) | 1;
}

bool formers_are_known(const struct array *array)
{
    return !is_all_zeros((const uint8_t *)array->membership->used_at,
                         sizeof array->membership->used_at);
}

/* A device with no serial number may have another device number after a boot. Its path is then all
 * that is left to know it by. */
bool disk_has_half_copy(const struct array *array, const struct member *member,
                        const struct disk *disk)
{
    const struct half_copy *noted = &entry_of(array, member)->half_copy;

    return noted->path_sum &&
           (disk_may_have_been(&disk->info, noted->inode, noted->birth) ||
            (disk->info.can.renumber && !noted->birth && noted->path_sum == path_sum(disk->path)));
}

static bool is_configured_disk(const struct array *array, const struct disk *disk)
{
    for (unsigned slot = 0; slot < array->paths; slot++)
        if (same_disk(&disk->info, &array->membership->configured[slot]->info))
            return true;
    return false;
}

static bool is_noted_disk(const struct array *array, const struct member *member,
                          const struct entry *entry, const struct disk *disk)
{
    return disk_may_have_been(&disk->info, entry->inode, entry->birth) ||
           (is_bare_data(array, member) &&
            disk_may_have_been(&disk->info, entry->stamp.inode, entry->stamp.birth));
}

static bool has_identity(struct array *array, const struct label *label,
                         const struct member *member, struct disk *disk)
{
    const struct entry *entry = &label->entries[member->index];
    struct labels labels = {0};

    if (member->metadev != member->disk)
        return is_noted_disk(array, member, entry, disk) && disk_answers(array, disk);
    if (entry->birth && !is_noted_disk(array, member, entry, disk))
        return false;

    bool own = !labels_read(array->env, disk, &labels) && same_array(labels.newest, label) &&
               labels.newest->self == member->index;

    free(labels.newest);
    return own;
}

/* A disk that has been away since its key changed may have been put to another use. Samples can
 * miss that, so it takes a label on the disk. */
static bool may_come_back(const struct member *member)
{
    return member->metadev == member->disk;
}

/* A member that needs more than a volume's catch-up is rebuilt where its key says. */
static bool may_be_on_former(const struct array *array, const struct label *label,
                             const struct member *member)
{
    if (member->index >= array->columns || label->entries[member->index].flags & ENTRY_RETIRED)
        return false;

    const struct entry *entry = &label->entries[member->index];

    return entry->state == ENTRY_OK ||
           (entry->state == ENTRY_STALE && is_served(&array->spec) && may_come_back(member));
}

/* Leaves it open only if so. */
static bool is_there(struct array *array, const struct label *label, const struct member *member,
                     struct disk *former)
{
    bool there = may_be_on_former(array, label, member) &&
                 strcmp(label->entries[member->index].path, former->path) == 0 &&
                 !path_open(array, former) && !is_configured_disk(array, former) &&
                 has_identity(array, label, member, former);

    if (!there)
        disk_close(former);
    return there;
}

/* A move that was cut short can leave a stale label at the key. And a blank disk passes for a
 * member with no label whose samples are all zeros. */
static bool is_at_its_key(const struct array *array, const struct member *member)
{
    if (!array->label)
        return false;
    if (member->metadev == member->disk)
        return member->labelled && member->state != MEMBER_STALE;
    if (!member->identified)
        return member->rewritten;
    return member->has_content || !(array->label->recorded_rows || array->label->map_bytes) ||
           disk_is_blank(array->env, member->disk) != 1;
}

/* Whether some member has been found on another disk than the label's, and at another path. */
static bool is_a_copy(const struct array *array, const struct label *label)
{
    FOR_EACH_MEMBER (array, member) {
        const struct entry *entry = &label->entries[member->index];
        bool is_elsewhere = strcmp(entry->path, member->disk->path) != 0 &&
                            entry->half_copy.path_sum != path_sum(member->disk->path);

        if (member->identified && is_elsewhere && is_at_its_key(array, member) &&
            !is_noted_disk(array, member, entry, member->disk))
            return true;
    }
    return false;
}

static bool has_new_key(const struct label *label, const struct member *member)
{
    const struct entry *entry = &label->entries[member->index];

    return !(entry->flags & ENTRY_RETIRED) && strcmp(entry->path, member->disk->path) != 0;
}

/* Stricter than is_a_copy(), since a snapshot of a filesystem has the original's inodes. With no
 * label at any key, no data member has been identified. */
static bool may_be_a_copy(const struct array *array, const struct label *label,
                          const struct member *member)
{
    const struct entry *entry = &label->entries[member->index];

    if (member->labelled && member->metadev == member->disk)
        return has_new_key(label, member) ||
               (entry->birth && !is_noted_disk(array, member, entry, member->disk));
    if (member->labelled && strcmp(entry->meta, meta_path(array, member, false)) != 0)
        return true;
    return has_new_key(label, member) &&
           (array->label ? is_at_its_key(array, member) : is_bare_data(array, member));
}

bool formers_may_be_recalled(const struct array *array, const struct label *label)
{
    bool any = false;

    FOR_EACH_MEMBER (array, member) {
        if (array->view->suspended || may_be_a_copy(array, label, member))
            return false;
        any |= has_new_key(label, member);
    }
    return any;
}

/* After a crash, parity beside a meta file can show neither a label nor samples. It would be taken
 * on trust, though the operator may have put the unlisted disk to another use. */
void formers_recall(struct array *array, const struct label *label)
{
    FOR_EACH_MEMBER (array, member) {
        const struct entry *entry = &label->entries[member->index];

        if (entry->state == ENTRY_OK && has_new_key(label, member) &&
            !(label->live && entry->flags & ENTRY_HAS_META))
            array->membership->used_at[member->index] = path_sum(entry->path);
    }
}

static bool is_ordered_to(const struct entry *entry, const struct member *member,
                          const struct disk *successor, const bool *movers)
{
    return (movers && movers[member->path] && entry->state == ENTRY_OK) ||
           entry->half_copy.path_sum == path_sum(successor->path);
}

/* The user may edit such a member, so a sync can be told to take in whatever its key names. */
static bool is_editable(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && !is_served(&array->spec);
}

static bool may_look_for_former(const struct array *array, const struct entry *entry,
                                const struct member *member, const bool *movers)
{
    const bool *taken_in = array->membership->waivers.taken_in;

    if (is_ordered_to(entry, member, member->disk, movers))
        return true;
    if (taken_in && taken_in[member->path] && is_editable(array, member))
        return false;
    return array->membership->used_at[member->index] == path_sum(entry->path) &&
           (!is_editable(array, member) || !member->readable ||
            disk_is_blank(array->env, member->disk) == 1);
}

/* NULL if the member can have no former disk. */
static const char *former_path(const struct array *array, const struct label *label,
                               const struct member *member, const bool *movers)
{
    if (!label || !may_be_on_former(array, label, member) || member->encloses)
        return NULL;

    const struct entry *entry = &label->entries[member->index];
    const char *path = entry->path;

    /* Hosts can know one export by different URIs, so one that does not answer is no new disk. */
    if (path_is_remote(path) && path_is_remote(member->disk->path) && !member->readable &&
        !entry->half_copy.path_sum)
        return NULL;
    /* The tests after this one may read the disk at the key, and so wake it. */
    if (!*path || path_is_configured(array, path))
        return NULL;
    return may_look_for_former(array, entry, member, movers) && !is_at_its_key(array, member)
               ? path
               : NULL;
}

void formers_set_aside(struct array *array)
{
    for (unsigned slot = 0; slot < array->paths; slot++)
        use_disk(array->membership, slot, array->membership->configured[slot]);
}

/* One that was in use before is kept, and so is its lock. One that is not there is kept too, since
 * it may only be late. */
static bool take_former(struct array *array, const struct label *label, const struct member *member,
                        const bool *movers)
{
    struct membership *own = array->membership;
    unsigned slot = slot_of(array, member);
    const char *path = former_path(array, label, member, movers);
    struct disk *former = own->formers[slot];

    own->unfit[slot] = false;
    if (former && (!path || strcmp(former->path, path) != 0)) {
        own->formers[slot] = NULL;
        disk_free(former);
    }
    if (path && !own->formers[slot])
        own->formers[slot] = disk_new(&array->env->io, path, NULL);
    if (!path || !is_there(array, label, member, own->formers[slot]))
        return false;
    disk_close(member->disk);
    use_disk(own, slot, own->formers[slot]);
    return true;
}

bool formers_take(struct array *array, const struct label *label, const bool *movers)
{
    bool any = false;

    if (label && is_a_copy(array, label)) {
        memset(array->membership->used_at, 0, sizeof array->membership->used_at);
        label = NULL;
    }
    FOR_EACH_PATH (array, member)
        any |= take_former(array, label, member, movers);
    return any;
}

void formers_disown(struct array *array)
{
    if (!is_a_copy(array, array->label))
        return;
    FOR_EACH_MEMBER (array, member) {
        struct entry *entry = own_entry(array, member);

        if (member->state != MEMBER_OK && strcmp(entry->path, member->disk->path) != 0)
            memset(entry->path, 0, sizeof entry->path);
    }
}

static bool may_stay(const struct array *array, const struct member *member, const bool *edited,
                     const bool *movers)
{
    if (!member->identified || member->state == MEMBER_FAILED)
        return false;
    return !edited[member->index] ||
           is_ordered_to(entry_of(array, member), member, member_successor(array, member), movers);
}

bool formers_drop_unfit(struct array *array, const bool *edited, const bool *movers)
{
    bool any = false;

    FOR_EACH_PATH (array, member) {
        struct disk *successor = member_successor(array, member);

        if (!successor || may_stay(array, member, edited, movers))
            continue;

        unsigned slot = slot_of(array, member);

        /* A volume would take it back to catch up, and a rebuild would then overwrite it. */
        if (member->readable) {
            array->membership->unfit[slot] = true;
            array->membership->used_at[member->index] = 0;
        }
        disk_close(member->disk);
        use_disk(array->membership, slot, successor);
        any = true;
    }
    return any;
}

/* After a move the label has the new path, and the old disk is nobody's. */
static bool has_former(const struct array *array, const struct member *member)
{
    unsigned slot = slot_of(array, member);
    const struct disk *former = array->membership->formers[slot];

    return former && !array->membership->unfit[slot] && member->index < array->columns &&
           strcmp(entry_of(array, member)->path, former->path) == 0;
}

static bool is_awaited(const struct array *array, const struct member *member)
{
    return has_former(array, member) && may_be_on_former(array, array->label, member) &&
           may_come_back(member);
}

bool former_is_passed_over(const struct array *array, const struct member *member)
{
    return array->view->online && has_former(array, member) && !may_come_back(member) &&
           entry_of(array, member)->state == ENTRY_STALE;
}

bool former_may_be_back(const struct array *array, const struct member *member)
{
    struct disk *former = array->membership->formers[slot_of(array, member)];
    struct disk_info unused;

    return former != member->disk && is_awaited(array, member) && !disk_look(former, &unused);
}

void former_reconsider(struct array *array, const struct member *member)
{
    struct membership *own = array->membership;
    unsigned slot = slot_of(array, member);
    struct disk *former = own->formers[slot], *configured = own->configured[slot];

    if (!former)
        return;

    bool there = is_awaited(array, member) && is_there(array, array->label, member, former);

    member_change_disk(array, own_member(array, member), there ? former : configured);
    disk_close(there ? configured : former);
}
