#include "tests/rig/judge.h"

#include "runtime/util.h"
#include "tests/rig/copies.h"
#include "tests/rig/keeper.h"
#include "tests/rig/oracle.h"
#include "tests/rig/reference.h"

#include <inttypes.h>

static void check_write(const struct model *model, unsigned column, const struct request *request)
{
    const struct model_member *member = &model->members[column];
    const uint8_t *bytes = request->buffer;

    if (request->kind != REQUEST_WRITE) {
        require(request->offset + request->length == member->size ||
                    (request->kind == REQUEST_RESERVE &&
                     request->offset + request->length < member->size),
                "edit undone: %s is being resized or removed", name_of(model, column));
        return;
    }
    require(request->offset + request->length <= member->size,
            "wrong bytes: a write goes past the end of %s", name_of(model, column));
    for (uint64_t at = 0; at < request->length; at += PAGE_BYTES) {
        unsigned row = (request->offset + at) / model->block;

        require(block_at(model, column, row)->given_up ||
                    memcmp(bytes + at, member->truth + request->offset + at,
                           MIN(request->length - at, PAGE_BYTES)) == 0,
                "wrong bytes or edit undone: row %u of %s is being overwritten with what the user "
                "did not last write",
                row, name_of(model, column));
    }
}

/* Whatever a write or a truncation destroys must have been saved. Only on a replacement do zeros
 * count as nothing. */
static void check_saved(const struct model *model, unsigned column, const struct medium *medium,
                        const struct request *request)
{
    bool writes = request->kind == REQUEST_WRITE;
    bool spares_zeros = model->members[column].presence == GONE;
    uint64_t end =
        MIN(writes ? request->offset + request->length : UINT64_MAX, medium->current.size);

    if (!model->bed->env.saver || (!writes && request->kind != REQUEST_TRUNCATE))
        return;
    for (uint64_t at = request->offset, length; at < end; at += length) {
        uint8_t held[SECTOR_BYTES];

        length = MIN(SECTOR_BYTES - at % SECTOR_BYTES, end - at);
        medium_read(medium, held, at, length);
        require(!medium_readable(medium, round_down(at, PAGE_BYTES), PAGE_BYTES) ||
                    (spares_zeros && is_all_zeros(held, length)) ||
                    (writes &&
                     !memcmp(held, (uint8_t *)request->buffer + (at - request->offset), length)) ||
                    keeper_holds(model->keeper, column, at, held, length),
                "destroyed on a guess: the bytes at %" PRIu64 " of %s were not saved", at,
                name_of(model, column));
    }
}

void judge_write(struct model *model, const struct medium *medium, const struct request *request)
{
    enum job_kind kind = model->request.kind;

    for (unsigned d = 0; d < model->k; d++) {
        if (medium != bed_medium(model->bed, d))
            continue;
        /* A write that hung may land during any later job. */
        require(kind == JOB_REBUILD || model->request.repair || model->members[d].afflicted,
                "%s is written to by a job that must not touch data", name_of(model, d));
        check_saved(model, d, medium, request);
        model->members[d].wrecked = false;
        if (model->members[d].presence != GONE)
            check_write(model, d, request);
    }
}

static void mark_listed(struct model *model, struct reply reply, const json_t *range)
{
    const char *name = json_string_value(json_object_get(range, "member"));
    uint64_t offset = json_integer_value(json_object_get(range, "offset"));
    uint64_t end = offset + json_integer_value(json_object_get(range, "length"));
    unsigned column = 0;

    while (column < columns(model) && strcmp(name, name_of(model, column)) != 0)
        column++;
    require(column < columns(model) && offset < end && end <= model->rows * model->block,
            "a lost range makes no sense: %s", reply_text(reply));
    for (unsigned row = offset / model->block; row * model->block < end; row++) {
        struct model_block *block = block_at(model, column, row);

        require(block->excused || block->feared,
                "loss inside the promises: row %u of %s is listed: %s", row, name,
                reply_text(reply));
        block->listed = block->excused;
    }
}

static void take_lost_list(struct model *model, struct reply reply)
{
    json_t *ranges = json_object_get(reply.json, "lost"), *range;
    size_t i;

    for (unsigned c = 0; c < columns(model); c++)
        for (unsigned row = 0; row < model->rows; row++)
            block_at(model, c, row)->listed = false;
    json_array_foreach (ranges, i, range)
        mark_listed(model, reply, range);
    require(!json_array_size(ranges) || reply.outcome == OUTCOME_LOST ||
                reply.outcome == OUTCOME_FAILED || model->request.kind == JOB_FAIL,
            "lost ranges go with the wrong exit status: %s", reply_text(reply));
}

/* The edits that the old member took with it are gone, so the rebuilt one is the truth now. */
static void accept_rebuilt_data(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];
    uint64_t size = bed_medium(model->bed, column)->current.size;
    bool known = false;

    /* With nothing synced and nothing rebuilt, a replacement passes for the user's own. */
    if (block_at(model, column, 0)->unprotected && !(size && block_at(model, column, 0)->listed) &&
        !model->request.kind && !bed_medium(model->bed, column)->changes) {
        member->size = size;
        memset(member->truth, 0, model->rows * model->block);
        member->edited = member->doubtful = true;
        member->presence = PRESENT;
        oracle_sync_may_take(model);
        return;
    }

    for (unsigned i = 0; i < member->size_count; i++)
        known |= member->sizes[i] == size;
    require(known,
            "wrong bytes: %s was rebuilt to %" PRIu64 " bytes, a size it was never synced at",
            name_of(model, column), size);
    member->size = size;
    memset(member->truth + size, 0, model->rows * model->block - size);
    for (unsigned row = 0; row * model->block < size; row++) {
        struct model_block *block = block_at(model, column, row);
        const uint8_t *bytes = oracle_held(model, column, row);

        block->given_up = block->listed;
        model->tallies[TALLY_LISTED_BLOCKS] += block->listed;
        if (block->listed)
            continue;
        require(
            oracle_has_version(model, block, bytes, MIN(model->block, size - row * model->block)),
            "wrong bytes: row %u of %s was rebuilt to something never synced, and not listed", row,
            name_of(model, column));
        memcpy(truth_at(model, column, row), bytes, model->block);
    }
    member->edited = model->torn_sync;
    /* A rebuild that was cut short may not have read it back. */
    member->doubtful = model->torn_sync || member->half_built;
}

static void accept_rebuilt(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];

    require(bed_medium(model->bed, column), "%s was not rebuilt", name_of(model, column));
    if (column < model->k && member->presence == GONE)
        accept_rebuilt_data(model, column);
    if (column >= model->k && (member->presence == GONE || member->stale)) {
        for (unsigned row = 0; row < model->rows; row++)
            block_at(model, column, row)->bad = block_at(model, column, row)->excused;
        member->stale = false;
    }
    if (member->presence == GONE) {
        model->tallies[TALLY_REBUILDS]++;
        model->tallies[TALLY_REBUILDS_AFTER_TORN_SYNC] += model->torn_sync;
        member->records_rotten = false;
    }
    member->presence = PRESENT;
    member->half_built = member->stale = member->wrecked = member->barely_rebuilt = false;
    member->scribbled = false;
}

/* A given-up block has the right bytes again only by chance, or by a later repair. */
static void adopt_if_restored(struct model *model, struct reply status, unsigned column,
                              unsigned row)
{
    struct model_block *block = block_at(model, column, row);
    const uint8_t *bytes = oracle_held(model, column, row);
    size_t length = MIN(model->block, model->members[column].size - row * model->block);

    if (!block->given_up || block->listed)
        return;

    bool marked = json_integer_value(reply_member(status, column, "damaged_blocks"));
    /* An edit that went with the old disk may have been zeros, like those that are there now. */
    bool is_gap = marked && is_all_zeros(bytes, length);

    if (is_gap ||
        (!oracle_has_version(model, block, bytes, length) && oracle_damaged(model, column, row))) {
        /* Once more parity is back, it is only damage. */
        require(marked && status.outcome != OUTCOME_OK && status.outcome != OUTCOME_UNSYNCED,
                "wrong bytes: row %u of %s was never restored, and is no longer listed", row,
                name_of(model, column));
        return;
    }
    memcpy(truth_at(model, column, row), bytes, model->block);
    block->given_up = false;
}

/* Whether there is just one thing that the row's parity can be of. */
static bool is_settled(const struct model *model, unsigned row)
{
    for (unsigned d = 0; d < model->k; d++) {
        const struct model_block *block = block_at(model, d, row);

        if (block->unprotected || block->version_count != 1 || block->excused)
            return false;
    }
    return true;
}

static void check_parity(struct model *model, unsigned column, unsigned row, bool must_be_repaired)
{
    struct model_block *block = block_at(model, column, row);
    uint8_t expected[LARGEST_BLOCK] = {0};

    for (unsigned d = 0; d < model->k; d++)
        reference_add(expected, column - model->k, d, block_at(model, d, row)->versions,
                      model->block);

    bool right = memcmp(oracle_held(model, column, row), expected, model->block) == 0;

    require(right || block->bad, "wrong bytes: row %u of %s is not the parity of the last sync",
            row, name_of(model, column));
    require(!must_be_repaired || (right && oracle_readable(model, column, row)),
            "loss inside the promises: row %u of %s was not mended", row, name_of(model, column));
    model->tallies[TALLY_REPAIRED_BLOCKS] += must_be_repaired && block->bad;
    /* A repaired block that is still in the cache may yet go bad again. */
    if (right && oracle_readable(model, column, row) &&
        STAILQ_EMPTY(&bed_medium(model->bed, column)->unflushed))
        block->bad = false;
}

static void check_all_parity(struct model *model, bool repaired)
{
    for (unsigned row = 0; row < model->rows; row++) {
        bool mendable = repaired && oracle_within_promise(model, row);

        for (unsigned c = model->k; c < columns(model) && is_settled(model, row); c++) {
            const struct model_member *member = &model->members[c];

            if (member->presence == PRESENT && !member->stale)
                check_parity(model, c, row, mendable);
        }
    }
}

/* Damage is what differs in a file whose stamp has not moved, or in a member that was named. */
static void check_scrubbed_data(struct model *model, unsigned column, struct reply report)
{
    struct model_member *member = &model->members[column];
    bool mendable = model->request.repair && !member->edited && !member->stale &&
                    (model->request.named[column] || (member->is_file && !member->doubtful));

    member->doubtful &= !mendable;
    for (unsigned row = 0; row < model->rows; row++) {
        member->doubtful |= model->request.repair && oracle_damaged(model, column, row);
        if (!oracle_damaged(model, column, row) || member->stale ||
            block_at(model, column, row)->given_up)
            continue;
        require(report.outcome != OUTCOME_OK &&
                    (report.outcome != OUTCOME_UNSYNCED || member->edited),
                "wrong bytes: a scrub passed over row %u of %s: %s", row, name_of(model, column),
                reply_text(report));
        require(!mendable || !oracle_within_promise(model, row) ||
                    block_at(model, column, row)->excused,
                "loss inside the promises: row %u of %s was not mended: %s", row,
                name_of(model, column), reply_text(report));
    }
}

static void accept_scrub(struct model *model, struct reply report)
{
    for (unsigned d = 0; d < model->k; d++)
        if (model->members[d].presence == PRESENT)
            check_scrubbed_data(model, d, report);
    for (unsigned c = 0; c < columns(model); c++) {
        for (unsigned row = 0; row < model->rows; row++) {
            struct model_block *block = block_at(model, c, row);

            block->marked &= model->members[c].presence != PRESENT || model->members[c].stale;
            block->feared = false;
        }
    }
    if (!model->request.repair)
        return;
    for (unsigned c = model->k; c < columns(model); c++) {
        struct model_member *member = &model->members[c];

        if (member->presence != PRESENT || member->stale)
            continue;
        require(oracle_labels_valid(model, c), "a label of %s was not mended", name_of(model, c));
        member->records_rotten = false;
    }
}

/* Whether nothing gives this job a reason to refuse or fail. */
static bool must_succeed(const struct model *model)
{
    bool rebuilding = model->request.kind == JOB_REBUILD;

    for (unsigned c = 0; c < columns(model); c++) {
        const struct model_member *member = &model->members[c];

        if (member->presence == AWAY ||
            (!rebuilding && (member->stale || member->presence == GONE)))
            return false;
        if (rebuilding && member->scribbled && !model->request.wipe[c])
            return false;
        if (rebuilding && model->rebuild_all && member->edited && member->presence == PRESENT)
            return false;
        if (model->request.kind == JOB_SYNC && c < model->k && !oracle_sync_takes(model, c))
            return false;
    }
    return !model->disturbed && !model->bad_new_disk && model->request.kind != JOB_FAIL &&
           oracle_absent(model) <= model->m;
}

/* A rebuild that takes a data member back in repairs it, and the others too. */
static bool repairs(const struct model *model)
{
    bool readmits = false;

    for (unsigned d = 0; d < model->k; d++)
        readmits |= model->members[d].stale;
    return model->request.repair || (model->request.kind == JOB_REBUILD && readmits);
}

/* A file is trusted again after a repair only if all of it could be read and matched. */
static void doubt_unrepaired(struct model *model)
{
    for (unsigned d = 0; d < model->k; d++)
        for (unsigned row = 0; model->members[d].presence == PRESENT && row < model->rows; row++)
            model->members[d].doubtful |= oracle_damaged(model, d, row);
}

static void note_interruption(struct model *model)
{
    for (unsigned c = 0; c < columns(model); c++) {
        struct model_member *member = &model->members[c];

        member->half_built |= model->request.kind == JOB_REBUILD && member->presence == GONE;
        /* Nobody can tell now whether it was the repair or the user that moved its mtime. */
        member->doubtful |= repairs(model);
    }
}

void judge_interruption(struct model *model)
{
    if (model->request.kind == JOB_SYNC && model->writes)
        oracle_sync_may_take(model);
    note_interruption(model);
}

void judge_report(struct model *model, struct reply report)
{
    enum job_kind kind = model->request.kind;
    bool whole = !json_object_get(report.json, "error");

    require(whole || !must_succeed(model), "a job was refused or failed with no cause: %s",
            reply_text(report));
    require(whole || report.outcome != OUTCOME_OK, "an error exits 0: %s", reply_text(report));
    require(kind != JOB_DIFF || !model->writes || model->torn_sync || model->disturbed,
            "diff wrote to a member");
    for (unsigned d = 0; d < model->k; d++)
        require(kind != JOB_SYNC || !model->members[d].wrecked || (!whole && !model->writes) ||
                    model->torn_sync || model->disturbed || model->members[d].half_built,
                "a guess: sync does not refuse the wrecked %s: %s", name_of(model, d),
                reply_text(report));
    if (!whole) {
        model->tallies[TALLY_REFUSED_SYNCS] += kind == JOB_SYNC && !model->disturbed;
        judge_interruption(model);
        return;
    }
    take_lost_list(model, report);
    if (kind == JOB_SYNC) {
        oracle_sync_may_take(model);
        if (!model->disturbed)
            oracle_sync_took_all(model);
    }
    if (model->disturbed || kind == JOB_FAIL) {
        note_interruption(model);
        return;
    }
    if (kind == JOB_REBUILD && repairs(model))
        doubt_unrepaired(model);
    for (unsigned c = 0; kind == JOB_REBUILD && c < columns(model); c++)
        if (model->members[c].presence != AWAY && (model->request.named[c] || model->rebuild_all))
            accept_rebuilt(model, c);

    /* A scrub that resumed has not seen what befell its earlier rows meanwhile. */
    bool from_the_start = !json_integer_value(json_object_get(report.json, "resumed_bytes"));

    if (kind == JOB_SCRUB && from_the_start)
        accept_scrub(model, report);
    model->parity_due = true;
    model->parity_repaired = kind == JOB_SCRUB && from_the_start && model->request.repair;
}

static bool state_is(struct reply status, unsigned column, const char *state)
{
    return strcmp(json_string_value(reply_member(status, column, "state")), state) == 0;
}

static bool in_service(struct reply status, unsigned column)
{
    return state_is(status, column, "ok") || state_is(status, column, "changed") ||
           state_is(status, column, "damaged");
}

/* Parity with a meta file is known only by its blocks, and those of a torn sync tell nothing. */
static bool may_be_unrecognisable(const struct model *model, unsigned column)
{
    bool bad = false;

    for (unsigned row = 0; row < model->rows; row++)
        bad |= block_at(model, column, row)->bad;
    return bad && model->torn_sync && model->bed->spec.meta[column - model->k];
}

static void see_member(struct model *model, struct reply status, unsigned column)
{
    struct model_member *member = &model->members[column];
    const json_t *offset = reply_member(status, column, "data_offset");

    if (column >= model->k && in_service(status, column))
        member->data_offset = json_integer_value(offset);
    /* A rebuild that was cut short, or resumed, may have finished all the same. */
    if (member->presence == GONE && member->half_built && !member->wrecked &&
        in_service(status, column) &&
        (bed_medium(model->bed, column)->current.size || block_at(model, column, 0)->unprotected)) {
        accept_rebuilt(model, column);
        member->barely_rebuilt = true;
    }
    /* It cannot say whether it holds an entry that is to be replayed, so it is dropped. */
    if (column >= model->k && member->presence == PRESENT && state_is(status, column, "failed"))
        member->stale |=
            !medium_readable(disks_find(model->bed->disks, metadev_path(model, column)),
                             LABEL_AREA_BYTES, PAGE_BYTES);
    if (column >= model->k && member->presence == PRESENT && state_is(status, column, "foreign"))
        member->stale |= may_be_unrecognisable(model, column);
    if (column < model->k && member->presence == PRESENT)
        member->stale = (member->stale && state_is(status, column, "failed")) ||
                        (member->barely_rebuilt && state_is(status, column, "rebuilding"));
    require(status.outcome != OUTCOME_OK || bed_medium(model->bed, column),
            "healthy without %s: %s", name_of(model, column), reply_text(status));
    if (member->presence != PRESENT)
        return;
    for (unsigned row = 0; row < model->rows; row++) {
        struct model_block *block = block_at(model, column, row);

        if (column < model->k)
            adopt_if_restored(model, status, column, row);
        require(status.outcome != OUTCOME_OK || column >= model->k || !member->is_file ||
                    row * model->block >= member->size ||
                    oracle_has_version(model, block, truth_at(model, column, row), model->block),
                "healthy, though row %u of %s is not synced", row, name_of(model, column));
        block->excused &=
            block->listed || block->written_off || oracle_may_be_listed(model, column, row);
    }
}

void judge_status(struct model *model, struct reply status)
{
    /* With no labels to be read, it can say nothing. */
    bool labelled = false;

    for (unsigned c = model->k; c < columns(model); c++)
        labelled |= oracle_intact(model, c);
    if (labelled) {
        require(!json_object_get(status.json, "error") &&
                    json_is_string(json_object_get(status.json, "uuid")),
                "the array does not start: %s", reply_text(status));
        take_lost_list(model, status);
        for (unsigned c = 0; c < columns(model); c++)
            see_member(model, status, c);
        copies_judge(model, status);
        if (model->parity_due)
            check_all_parity(model, model->parity_repaired);
    }
    model->parity_due = false;
}
