#include "assembly/identify.h"

#include "journal/log.h"
#include "membership/blank.h"
#include "membership/find.h"
#include "membership/former.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/transitions.h"
#include "policy/policy.h"
#include "records/records.h"

#include <errno.h>
#include <xxhash.h>

#define STRATA 16
#define STRATUM_PAGES 4 /* of records, searched for a telling row */

struct sample {
    struct array *array;
    struct member *member; /* a draft */
    struct memo *memo;     /* or NULL */
    struct record_hold window;
    unsigned telling;                /* rows read whose block should not be zeros */
    unsigned matches[MAX_COLUMNS];   /* of those, how many are each column's */
    unsigned unique, unique_matches; /* the same, for blocks that no data member shares */
    unsigned not_zeros;              /* rows that should be zeros, and are not */
    unsigned errors;
    bool outdated; /* it still has the parity that the last sync replaced */
    bool owed;     /* some block is marked as differing, and should not be zeros */
    uint64_t owed_row;
};

/* If the label does not say when a failed member left, it is sampled in all rows, or it would pass
 * whatever it holds. */
static bool was_written_without(const struct sample *sample, uint64_t row)
{
    const struct entry *entry = entry_of(sample->array, sample->member);

    return entry->flags & ENTRY_MISSED_WRITES && entry->state != ENTRY_REBUILDING &&
           (entry->missed_after || entry->state != ENTRY_FAILED) &&
           record_txn(sample->array, row) > entry->missed_after;
}

/* 0: useless. 1: zeros. 2: shared with a data member, as in cloned images. 3: its own. */
static unsigned row_worth(const struct sample *sample, uint64_t row)
{
    const struct array *array = sample->array;
    const struct block_record *blocks = record_of(array, row);
    unsigned own = sample->member->index;

    if (blocks[own].state != BLOCK_GOOD || (own >= array->k && log_awaits_row(array, row)) ||
        was_written_without(sample, row))
        return 0;
    if (blocks[own].sum == array->zero_sum)
        return 1;
    for (unsigned c = 0; c < array->k; c++)
        if (c != own && blocks[c].sum == blocks[own].sum)
            return 2;
    return 3;
}

static void compare_row(struct sample *sample, uint64_t row, uint64_t sum)
{
    const struct array *array = sample->array;
    const struct block_record *blocks = record_of(array, row);
    const struct block_record *own = &blocks[sample->member->index];

    if (own->sum == array->zero_sum)
        sample->not_zeros += sum != own->sum;
    else
        sample->telling++;
    sample->unique += row_worth(sample, row) == 3;
    sample->unique_matches += row_worth(sample, row) == 3 && sum == own->sum;
    for (unsigned c = 0; c < array->columns; c++)
        sample->matches[c] += sum != array->zero_sum && sum == blocks[c].sum;
    sample->outdated |= sum != own->sum && sum != array->zero_sum &&
                        fingerprint_of(sum) == own->fingerprint &&
                        !is_bare_data(array, sample->member);
}

/* Gives the checksum of the member's block. Returns 0 or -errno. */
static int read_row(struct sample *sample, uint64_t row, uint64_t *sum)
{
    struct array *array = sample->array;

    if (sample->memo && memo_find(sample->memo, row, sum)) {
        sample->member->has_content |= *sum != array->zero_sum;
        return 0;
    }

    size_t size = array->label->block_size;
    uint8_t *bytes = arena_take_surely(array->env->metadata, size);
    uint64_t used = member_bytes(array, sample->member, row);
    int result = disk_read(sample->member->disk, bytes, row * size, size);

    if (!result) {
        memset(bytes + used, 0, size - used);
        *sum = XXH3_64bits(bytes, size);
        sample->member->has_content |= *sum != array->zero_sum;
    }
    if (!result && sample->memo)
        memo_add(sample->memo, row, *sum);
    arena_give(array->env->metadata, bytes, size);
    return result;
}

static void sample_stratum(struct sample *sample, uint64_t first, uint64_t end)
{
    struct array *array = sample->array;
    uint64_t best = first, sum;

    end = MIN(end, first + (uint64_t)STRATUM_PAGES * records_per_page(array->label));
    if (first >= end || sample->member->disk->dead)
        return;
    if ((first < sample->window.first || end > sample->window.end) &&
        records_hold_zone(&sample->window, array, first, end))
        return;
    for (uint64_t row = first; row < MIN(end, sample->window.end); row++) {
        const struct block_record *own = &record_of(array, row)[sample->member->index];

        if ((own->state == BLOCK_DAMAGED || own->state == BLOCK_UNKNOWN) &&
            own->sum != array->zero_sum) {
            sample->owed = true;
            sample->owed_row = row;
        }
        if (row_worth(sample, row) > row_worth(sample, best))
            best = row;
    }
    if (!row_worth(sample, best))
        return;
    if (read_row(sample, best, &sum))
        sample->errors++;
    else
        compare_row(sample, best, sum);
}

static void take_sample(struct sample *sample, uint64_t rows)
{
    const struct array *array = sample->array;
    uint64_t witness = array->label->witness_row;

    if (is_bare_data(array, sample->member))
        rows = MIN(rows, divide_up(sample->member->extent, array->label->block_size));
    else if (witness < rows)
        sample_stratum(sample, witness, witness + 1);
    for (unsigned i = 0; i < STRATA; i++) {
        uint64_t first = rows * i / STRATA;
        uint64_t end = rows * (i + 1) / STRATA;

        /* Edits can be as regular as the strata, so all but the first start at a scattered row. */
        sample_stratum(
            sample, first + (i ? XXH3_64bits(&i, sizeof i) % MAX((end - first) / 2, 1) : 0), end);
    }
    records_release(&sample->window);
}

/* The column that it resembles more than its own, or -1. */
static int rival(const struct sample *sample)
{
    unsigned best = sample->member->index;

    for (unsigned c = 0; c < sample->array->columns; c++)
        if (sample->matches[c] > sample->matches[best])
            best = c;
    return best == sample->member->index ? -1 : (int)best;
}

static bool is_stamped(const struct member *member, const struct entry *entry)
{
    return member->stamp.birth == entry->stamp.birth && member->stamp.inode == entry->stamp.inode;
}

/* Clones can be too alike for samples to tell apart. The data column that it was, or -1. */
static int former_column(const struct array *array, const struct member *member)
{
    for (unsigned c = 0; member->stamp.birth && !member->disk->info.can.renumber && c < array->k;
         c++)
        if (c != member->index && is_stamped(member, &array->label->entries[c]) &&
            array->label->recorded_rows)
            return (int)c;
    return -1;
}

static bool is_blank(const struct array *array, const struct member *member)
{
    return !member->has_content && disk_is_blank(array->env, member->disk) == 1;
}

/* A marked block says nothing of whose disk this is, but it does say where a blank would differ. */
static bool lacks_what_is_owed(struct sample *sample)
{
    uint64_t sum;

    return sample->owed && !read_row(sample, sample->owed_row, &sum) &&
           is_blank(sample->array, sample->member);
}

/* Whether it is the whole disk, and the member was last at a partition of that disk. */
static bool encloses_last_path(const struct array *array, const struct member *member)
{
    const struct disk_info *info = &member->disk->info;
    const char *path = entry_of(array, member)->path;
    struct disk_info last;

    if (!info->can.protect || strcmp(path, member->disk->path) == 0)
        return false;

    struct disk *disk = disk_new(&array->env->io, path, NULL);
    bool encloses = starts_with(path, "/dev/") && !disk_look(disk, &last) && last.can.protect &&
                    last.whole == info->stamp.inode && last.stamp.inode != last.whole;

    disk_free(disk);
    return encloses;
}

static void describe_foreign_disk(struct array *array, struct member *member, bool half_built)
{
    const struct entry *entry = entry_of(array, member);
    struct labels labels = {0};

    member->blank = is_blank(array, member);
    if (!member->blank && !labels_read(array->env, member->disk, &labels) &&
        same_array(labels.newest, array->label) && labels.newest->self < array->columns &&
        !array->members[labels.newest->self].labelled)
        member->holds = (int)labels.newest->self;
    free(labels.newest);
    member->rewritten =
        is_bare_data(array, member) && !member->blank && !half_built && is_stamped(member, entry);

    /* A file says so itself that it has been edited. */
    member->identified = member->rewritten && evidence_of(array, member)->trust == TRUST_CHANGED &&
                         member->holds < 0;
    if (member->identified)
        return;
    if (encloses_last_path(array, member)) {
        member->encloses = true;
        draft_set(member, MEMBER_FOREIGN,
                  "is the whole disk of %.150s, where the member was; give that path, or to use "
                  "all of the disk, delete that partition",
                  entry->path);
        return;
    }
    draft_set(member, MEMBER_FOREIGN, "%s",
              member->blank ? blank_words(member->disk)
              : entry->state == ENTRY_REBUILDING
                  ? "is not the copy that was being rebuilt"
                  : "matches none of the checksums that were sampled");
}

static bool recognise_half_built(struct sample *sample)
{
    struct member *member = sample->member;
    const struct entry *entry = entry_of(sample->array, member);

    if (!member_is_noted_target(sample->array, member) ||
        (entry->left_mtime && member->stamp.mtime != entry->left_mtime))
        return false;
    take_sample(sample, entry->rebuilt_rows);

    unsigned own = sample->matches[member->index];

    if (own == sample->telling && !sample->not_zeros && !sample->errors && (own || entry->birth)) {
        member->rebuilt_rows = entry->rebuilt_rows;
        return true;
    }
    if (!own)
        take_sample(sample, sample->array->label->recorded_rows); /* no checkpoint was reached */
    return sample->matches[member->index] > 0;
}

/* Of a data member that no sample tells anything about. Once it has been served, it may hold rows
 * that a volume would repair, or lack some that it would fill in, so another disk will not do. */
static bool passes_unsampled(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    if (!(entry->flags & ENTRY_MISSED_WRITES) && !array->label->map_bytes)
        return true;
    return member_is_noted_target(array, member) ||
           (!entry->birth && !member->stamp.birth && entry->state == ENTRY_OK &&
            !disk_is_blank(array->env, member->disk));
}

/* Clients can write rows before any sync has got there, and the samples do not reach those. */
static bool has_unsampled_rows(const struct label *label)
{
    return label->map_bytes && !is_all_zeros(label_map(label), label->map_bytes);
}

static bool recognise(struct sample *sample)
{
    struct array *array = sample->array;
    struct member *member = sample->member;

    take_sample(sample, array->label->recorded_rows);
    member->holds = rival(sample);
    evidence_of(array, member)->samples = sample->telling;
    evidence_of(array, member)->samples_differing =
        sample->telling - MIN(sample->telling, sample->matches[member->index]);
    /* Where parity equals a data member, a copy of that member would match too. */
    if (sample->unique && !is_bare_data(array, member))
        return sample->unique_matches > 0 || sample->outdated;
    if (sample->telling)
        return sample->matches[member->index] > 0 || sample->outdated;
    if (is_bare_data(array, member))
        return !lacks_what_is_owed(sample) && passes_unsampled(array, member);

    /* Parity is written to, so with nothing to go by it must be blank, or the very same disk. */
    return (entry_of(array, member)->flags & ENTRY_WRITTEN && !sample->not_zeros &&
            member_is_noted_target(array, member)) ||
           (is_blank(array, member) && !has_unsampled_rows(array->label));
}

/* A disk at a parity path that has no label may be a data member that has strayed there. */
static void sample_unlabelled_metadev(struct sample *sample)
{
    take_sample(sample, sample->array->label->recorded_rows);
    sample->member->holds = rival(sample);
}

/* The original may come back while its replacement is being built. */
static bool should_be_half_built(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return entry->state == ENTRY_REBUILDING && evidence_of(array, member)->trust != TRUST_CLEAN &&
           !(is_bare_data(array, member) && is_stamped(member, entry) &&
             !member_is_noted_target(array, member));
}

/* Until the journal is replayed, neither its blocks nor the records are up to date. */
static bool was_being_served(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return array->label->live && !array->view->online && entry->state == ENTRY_OK && entry->birth &&
           member_is_noted_target(array, member) && member->stamp.size >= entry->size;
}

/* Catching it up would undo the edit, and a sync that took the edit in would undo the writes. */
static bool was_edited_while_out(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);
    bool missed = entry->flags & ENTRY_MISSED_WRITES;

    if (!is_bare_data(array, member) || entry->state == ENTRY_REBUILDING)
        return false;
    if (!member->identified)
        return member->rewritten &&
               (missed || (entry->state == ENTRY_FAILED && array->spec.export));
    return missed && member->disk->info.can.keep_mtime &&
           (member->stamp.size > entry->size ||
            (entry->left_mtime && member->stamp.mtime > entry->left_mtime));
}

static void describe_known(struct member *member, const struct sample *sample, bool half_built)
{
    const struct array *array = sample->array;
    bool occupied = entry_of(array, member)->flags & ENTRY_GUARDED;

    if (is_bare_data(array, member) && half_built)
        draft_set_rebuilding(member);
    else if (is_bare_data(array, member) && entry_of(array, member)->state == ENTRY_STALE)
        draft_set_stale(member);
    else if (is_bare_data(array, member) && entry_of(array, member)->state != ENTRY_OK)
        draft_set(member, MEMBER_FAILED, "%s", failure_cause(occupied ? -ENOTEMPTY : -ECANCELED));
    else if (is_bare_data(array, member) || member->state != MEMBER_OK)
        return;
    else if (sample->outdated)
        draft_set(member, MEMBER_STALE, "is an old copy");
    else if (member->stamp.size < array->label->recorded_rows * array->label->block_size)
        draft_set(member, MEMBER_FAILED, "has been cut short");
}

/* A job goes by what the disk gives now. The looks that follow it have what its last look read. */
static struct memo *memo_of(struct array *array, const struct member *member)
{
    if (!is_bare_data(array, member))
        return NULL;

    struct memo *memo = &array->policy->memos[member->index];

    if (array->policy->in_job || array->view->online)
        memo->count = 0;
    memo_check(memo, &member->disk->info, member->extent, array->label->block_size);
    return array->view->online ? NULL : memo;
}

void identify_member(struct array *array, struct member *member)
{
    struct sample sample = {.array = array, .member = member};

    member->has_content = false;
    member->identified |= is_retired(array, member);
    if (!member->readable || is_retired(array, member))
        return;
    if (member->metadev == member->disk) {
        if (!member->labelled)
            sample_unlabelled_metadev(&sample);
        return;
    }

    if (disk_has_half_copy(array, member, member->disk)) {
        member->identified = false;
        member->blank = is_blank(array, member);
        draft_set(member, MEMBER_FOREIGN, "holds a copy that a replace did not finish");
        return;
    }

    bool half_built = should_be_half_built(array, member);

    sample.memo = memo_of(array, member);
    member->identified = half_built ? recognise_half_built(&sample)
                                    : evidence_of(array, member)->trust == TRUST_CLEAN ||
                                          was_being_served(array, member) || recognise(&sample);
    /* Parity can equal a data member, but the very disk that we wrote it to has not strayed. */
    if (!is_bare_data(array, member) && entry_of(array, member)->birth &&
        member_is_noted_target(array, member))
        member->holds = -1;
    else if (member->holds < 0)
        member->holds = former_column(array, member);
    if (member->disk->dead || (sample.errors && !disk_answers(array, member->disk))) {
        member->readable = member->identified = false;
        draft_set(member, MEMBER_FAILED, "%s", dead_cause(member->disk));
        return;
    }
    if (!member->identified)
        describe_foreign_disk(array, member, half_built);
    if (was_edited_while_out(array, member)) {
        if (member->identified || entry_of(array, member)->missed_after)
            draft_set(member, MEMBER_FOREIGN,
                      "has been written to while its export went on without it");
        member->identified = member->rewritten = false;
    }
    if (member->identified)
        describe_known(member, &sample, half_built);
}

static void identify_column(void *arg, unsigned column)
{
    struct array *array = arg;

    struct member draft = array->members[column];

    identify_member(array, &draft);
    draft_adopt(array, &draft);
}

void identify_members(struct array *array)
{
    bool at_metadev[MAX_COLUMNS];

    parallel(array->loop, array->columns, identify_column, array);

    /* To resemble a member that is in its own place is to be a copy of it, not a swap. */
    FOR_EACH_MEMBER (array, member)
        at_metadev[member->index] = member->identified && member->holds < 0;
    FOR_EACH_MEMBER (array, member) {
        struct member draft = *member;

        if (member->holds < 0)
            continue;
        if (at_metadev[member->holds]) {
            draft.holds = -1;
        } else {
            draft.identified = draft.rewritten = false;
            draft_set(&draft, MEMBER_FOREIGN, "holds what belongs at the path of %s",
                      array->members[member->holds].name);
        }
        draft_adopt(array, &draft);
    }
}

void identify_strays(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member) {
        struct labels labels = {0};

        if (array->view->suspended || !member->readable ||
            labels_read(array->env, member->disk, &labels))
            continue;
        if (labels.newest && labels.newest->layout == array->spec.layout &&
            strcmp(labels.newest->name, array->spec.name) == 0) {
            struct member draft = *member;
            unsigned parity = labels.newest->self - labels.newest->k + 1;

            draft_set(&draft, MEMBER_FOREIGN, "carries the label of parity%u", parity);
            draft_adopt(array, &draft);
            array_halt(array, OUTCOME_FAILED,
                       "%s (%s) carries the label of parity%u of %s; swap the paths in the "
                       "configuration, or the disks",
                       member->name, member->disk->path, parity, array->spec.name);
        }
        free(labels.newest);
    }
    FOR_EACH_METADEV (array, member) {
        struct member draft = *member;

        if (member->metadev == member->disk || !member->readable)
            continue;
        draft.has_content = disk_is_blank(array->env, member->disk) == 0;
        draft_adopt(array, &draft);
    }
}

int refuse_swaps(const struct array *array, struct error *error)
{
    char list[sizeof error->text / 2] = "";

    FOR_EACH_MEMBER (array, member) {
        size_t used = strlen(list);

        if (member->holds >= 0)
            snprintf(list + used, sizeof list - used, "the path of %s (%s) holds %s; ",
                     member->name, member->disk->path, array->members[member->holds].name);
    }
    if (!list[0])
        return 0;
    return error_fail(error, "%sswap the paths in the configuration, or the disks, and try again",
                      list);
}
