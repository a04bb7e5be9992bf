#include "tests/rig/oracle.h"

#include "layout/geometry.h"
#include "layout/label_decode.h"
#include "runtime/util.h"
#include "tests/rig/copies.h"

static uint64_t offset_of(const struct model *model, unsigned column, unsigned row)
{
    return model->members[column].data_offset + row * model->block;
}

const uint8_t *oracle_held(const struct model *model, unsigned column, unsigned row)
{
    static uint8_t bytes[LARGEST_BLOCK];

    medium_read(bed_medium(model->bed, column), bytes, offset_of(model, column, row), model->block);
    return bytes;
}

bool oracle_readable(const struct model *model, unsigned column, unsigned row)
{
    return medium_readable(bed_medium(model->bed, column), offset_of(model, column, row),
                           model->block);
}

bool oracle_has_version(const struct model *model, const struct model_block *block,
                        const uint8_t *bytes, size_t length)
{
    for (unsigned v = 0; v < block->version_count; v++)
        if (memcmp(block->versions + v * model->block, bytes, length) == 0)
            return true;
    return false;
}

static void add_version(const struct model *model, struct model_block *block, const uint8_t *bytes)
{
    if (oracle_has_version(model, block, bytes, model->block))
        return;
    block->versions = must(reallocarray(block->versions, block->version_count + 1, model->block));
    memcpy(block->versions + block->version_count++ * model->block, bytes, model->block);
}

static bool only_version(const struct model *model, const struct model_block *block,
                         const uint8_t *bytes)
{
    return !block->unprotected && block->version_count == 1 &&
           oracle_has_version(model, block, bytes, model->block);
}

bool oracle_damaged(const struct model *model, unsigned column, unsigned row)
{
    return !oracle_readable(model, column, row) ||
           memcmp(oracle_held(model, column, row), truth_at(model, column, row), model->block) != 0;
}

bool oracle_synced(const struct model *model, unsigned column, unsigned row)
{
    return only_version(model, block_at(model, column, row), truth_at(model, column, row));
}

bool oracle_intact(const struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];

    return member->presence == PRESENT && !member->records_rotten &&
           (!member->stale || model->m == 1);
}

struct label *oracle_label(const struct medium *metadev, unsigned copy)
{
    static uint8_t bytes[LABEL_AREA_BYTES];
    uint64_t offset = geometry_label_offset(copy, metadev->current.size);
    struct label *label = NULL;

    medium_read(metadev, bytes, offset, PAGE_BYTES);

    size_t span = label_span(bytes);

    medium_read(metadev, bytes, offset, span);
    if (medium_readable(metadev, offset, span))
        label_decode(bytes, span, &label);
    return label;
}

bool oracle_labels_valid(const struct model *model, unsigned column)
{
    const struct medium *metadev = disks_find(model->bed->disks, metadev_path(model, column));
    bool valid = true;

    for (unsigned copy = 0; valid && copy < 2; copy++) {
        struct label *label = oracle_label(metadev, copy);

        valid = label;
        free(label);
    }
    return valid;
}

/* An array that loses every copy of its checksums is promised nothing. */
bool oracle_can_spare(const struct model *model, unsigned column)
{
    for (unsigned c = model->k; c < columns(model); c++)
        if (c != column && oracle_intact(model, c))
            return true;
    return column < model->k;
}

unsigned oracle_absent(const struct model *model)
{
    unsigned count = 0;

    for (unsigned c = 0; c < columns(model); c++)
        count += model->members[c].presence != PRESENT || model->members[c].stale;
    return count;
}

/* "Missing, unreadable, wrong or changed since the last sync", in any state that the row may be. */
static bool counts_against_row(const struct model *model, unsigned column, unsigned row)
{
    const struct model_member *member = &model->members[column];
    const struct model_block *block = block_at(model, column, row);

    if (member->presence != PRESENT || member->stale || block->listed || block->written_off ||
        !oracle_readable(model, column, row))
        return true;
    if (column >= model->k)
        return block->bad;
    return !only_version(model, block, oracle_held(model, column, row));
}

bool oracle_within_promise(const struct model *model, unsigned row)
{
    unsigned count = 0;

    for (unsigned c = 0; c < columns(model); c++)
        count += counts_against_row(model, c, row) && !block_at(model, c, row)->copied;
    return count <= model->m && !block_at(model, 0, row)->unprotected;
}

/* A plain edit of a file is never lost data, however many there are in a row. */
bool oracle_may_be_listed(const struct model *model, unsigned column, unsigned row)
{
    const struct model_member *member = &model->members[column];

    if (column < model->k && member->presence == PRESENT && member->is_file && !member->doubtful &&
        !member->stale && !oracle_damaged(model, column, row))
        return false;
    return counts_against_row(model, column, row);
}

static void add_size(struct model_member *member)
{
    for (unsigned i = 0; i < member->size_count; i++)
        if (member->sizes[i] == member->size)
            return;
    require(member->size_count < COUNT_OF(member->sizes), "the model has too many sizes");
    member->sizes[member->size_count++] = member->size;
}

static unsigned rows_in_use(const struct model *model)
{
    uint64_t longest = 0;

    for (unsigned d = 0; d < model->k; d++)
        longest = MAX(longest, model->members[d].size);
    return divide_up(longest, model->block);
}

/* What was appended after the last whole sync is unprotected, even in a row that is not. */
static bool is_lost_growth(const struct model *model, unsigned column, unsigned row)
{
    const struct model_member *member = &model->members[column];

    for (unsigned i = 0;
         member->presence != PRESENT && member->size_count > 1 && i < member->size_count; i++)
        if (row * model->block >= member->sizes[i])
            return true;
    return false;
}

/* The only labels that know of its finished rebuild may be on the parity that is away. */
static bool may_seem_half_built(const struct model *model, unsigned column)
{
    for (unsigned c = model->k; model->members[column].barely_rebuilt && c < columns(model); c++)
        if (model->members[c].presence == AWAY)
            return true;
    return false;
}

void oracle_reckon(struct model *model)
{
    for (unsigned c = model->k; c < columns(model); c++) {
        if (model->members[c].presence == AWAY && model->members[c].may_fail)
            model->members[c].stale = true;
    }
    copies_reckon(model);
    for (unsigned row = 0; row < model->rows; row++) {
        bool within = oracle_within_promise(model, row);
        unsigned marks = 0;

        for (unsigned c = 0; c < columns(model); c++) {
            struct model_block *block = block_at(model, c, row);
            bool listable = oracle_may_be_listed(model, c, row);

            block->excused |=
                (listable && !within && !block->copied) || is_lost_growth(model, c, row);
            block->marked |=
                listable && model->members[c].presence == PRESENT && !model->members[c].stale;
            marks +=
                block->marked || counts_against_row(model, c, row) || may_seem_half_built(model, c);
        }
        for (unsigned c = 0; marks > model->m && c < model->k; c++)
            block_at(model, c, row)->feared |= block_at(model, c, row)->marked ||
                                               oracle_may_be_listed(model, c, row) ||
                                               may_seem_half_built(model, c);
    }
}

void oracle_sync_may_take(struct model *model)
{
    unsigned used = rows_in_use(model);

    for (unsigned d = 0; d < model->k; d++) {
        if (model->members[d].presence == GONE)
            continue;
        add_size(&model->members[d]);
        for (unsigned row = 0; row < model->rows; row++) {
            struct model_block *block = block_at(model, d, row);

            if (row < used || block->version_count)
                add_version(model, block, truth_at(model, d, row));
            if (block->version_count > 1 || model->members[d].size_count > 1)
                block->copied = 0;
            block->unprotected |= row >= used;
            block->written_off |= block->excused;
        }
    }
    model->torn_sync = true;
}

bool oracle_sync_takes(const struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];

    return model->request.named[column] || !member->edited ||
           (member->is_file && !member->doubtful);
}

/* A row that cannot be restored, and holds what may be an edit, must be left for the operator. */
static bool holds_back_a_row(const struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];

    if (model->request.named[column] || (member->is_file && !member->doubtful))
        return false;
    for (unsigned row = 0; row < model->rows; row++)
        if (oracle_damaged(model, column, row) && block_at(model, column, row)->excused)
            return true;
    return false;
}

void oracle_sync_took_all(struct model *model)
{
    unsigned used = rows_in_use(model);
    bool all_taken = true;

    for (unsigned d = 0; d < model->k; d++)
        all_taken &= model->members[d].presence == PRESENT && oracle_sync_takes(model, d) &&
                     !holds_back_a_row(model, d);
    if (!all_taken)
        return;
    for (unsigned d = 0; d < model->k; d++) {
        struct model_member *member = &model->members[d];

        /* A block that cannot be read may hide an edit, so such a member is not wholly synced. */
        if (medium_readable(bed_medium(model->bed, d), 0, member->size)) {
            member->doubtful &= !member->edited;
            member->edited = false;
            member->size_count = 0;
        }
        add_size(member);
        for (unsigned row = 0; row < model->rows; row++) {
            struct model_block *block = block_at(model, d, row);

            if (block->version_count && !block->given_up) {
                block->version_count = 0;
                add_version(model, block, truth_at(model, d, row));
            }
            block->unprotected = row >= used;
            block->written_off &= block->listed || oracle_damaged(model, d, row);
        }
    }
    model->torn_sync = false;
    model->tallies[TALLY_SYNCS]++;
}
