#include "tests/rig/replacement.h"

#include "runtime/util.h"
#include "tests/rig/mishaps.h"
#include "tests/rig/oracle.h"
#include "tests/rig/process.h"

static bool all_are_in_service(const struct model *model)
{
    for (unsigned c = 0; c < columns(model); c++)
        if (model->members[c].presence != PRESENT || model->members[c].stale ||
            model->members[c].barely_rebuilt)
            return false;
    return true;
}

/* With no state folder, nothing leads to the only metadata device once its key has changed. */
static bool may_move(const struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];

    for (unsigned row = 0; row < model->rows; row++)
        if (member->blocks[row].given_up)
            return false;
    return all_are_in_service(model) && !model->torn_sync && !member->edited && !member->doubtful &&
           !block_at(model, 0, 0)->unprotected &&
           (column < model->k ? member->size > 0
                              : model->m > 1 || model->bed->spec.meta[column - model->k]);
}

static void run(struct model *model, unsigned column, bool wipe)
{
    struct job_request request = {.kind = JOB_REPLACE};

    request.named[column] = true;
    request.wipe[column] = wipe;
    process_run(model, &request);
}

static void run_calmly(struct model *model, const struct job_request *request)
{
    model->calm = true;
    process_run(model, request);
    model->calm = false;
}

static void check_copy(struct model *model, unsigned column, const struct medium *old)
{
    const struct model_member *member = &model->members[column];
    const struct medium *new = bed_medium(model->bed, column);

    for (unsigned row = 0; row * model->block < member->size; row++) {
        uint64_t offset = row * model->block, length = MIN(model->block, member->size - offset);
        uint8_t before[LARGEST_BLOCK], after[LARGEST_BLOCK];

        medium_read(old, before, offset, length);
        medium_read(new, after, offset, length);

        bool readable = medium_readable(old, offset, length);
        bool right = !memcmp(after, truth_at(model, column, row), length);
        bool same = readable && !memcmp(after, before, length);

        /* On a block device, rot may be an edit. */
        require(right || member->blocks[row].excused || (same && !member->is_file),
                "wrong bytes: row %u of %s was not copied or restored", row,
                name_of(model, column));
        model->tallies[TALLY_RESTORED_IN_MOVE] += right && !same;
    }
}

void replacement_see(struct model *model, struct reply status)
{
    unsigned column = model->bed->rekeyed;
    const char *state = json_string_value(reply_member(status, column, "state"));

    if (!bed_uses_new_path(model->bed, status) ||
        (strcmp(state, "ok") != 0 && strcmp(state, "damaged") != 0 &&
         strcmp(state, "changed") != 0))
        return;

    const struct medium *old = bed_medium(model->bed, column) ?: model->members[column].unplugged;

    bed_keep_new_path(model->bed);
    if (column < model->k)
        check_copy(model, column, old);
    model->tallies[column < model->k ? TALLY_MOVED_DATA : TALLY_MOVED_PARITY]++;
}

bool replacement_try(struct model *model, unsigned column)
{
    if (!may_move(model, column))
        return false;
    if (sim_one_in(model->sim, 2))
        (sim_one_in(model->sim, 2) ? mishap_bad_sector : mishap_rot)(model, column);

    const struct medium *old = bed_medium(model->bed, column);
    const char *path = bed_rekey(model->bed, column);
    bool is_file = model->members[column].is_file, wipe = sim_one_in(model->sim, 4);
    uint64_t size = old->current.size + (column < model->k ? 0 : sim_below(model->sim, 2) * MIB);

    if (!is_file || wipe || sim_one_in(model->sim, 2)) {
        struct medium *new = disks_add(model->bed->disks, path, is_file, size);
        uint8_t noise[SECTOR_BYTES];

        sim_fill(model->sim, noise, sizeof noise);
        for (uint64_t at = 0; wipe && at + sizeof noise <= MIN(size, 2 * MIB); at += 3 * PAGE_BYTES)
            medium_edit(new, noise, at, sizeof noise);
        new->drops_writes = !wipe &&sim_one_in(model->sim, 12);
        if (sim_one_in(model->sim, 8))
            new->write_errors =
                (struct span){sim_below(model->sim, MIN(size, 2 * MIB)), PAGE_BYTES};
        model->bad_new_disk = new->drops_writes || new->write_errors.length;
    }
    run(model, column, wipe);
    process_look(model);

    struct medium *new = disks_find(model->bed->disks, path);

    if (new) {
        new->drops_writes = false;
        new->write_errors.length = 0;
    }
    model->bad_new_disk = false;
    for (unsigned c = 0; c < columns(model); c++)
        mishap_end(model, c);
    process_look(model);
    /* As after a rebuild that was cut short, only some labels may know that it has moved. */
    if (!model->bed->new_path && model->disturbed)
        run_calmly(model, &(struct job_request){.kind = JOB_SCRUB});
    return model->bed->new_path;
}

void replacement_settle(struct model *model, unsigned column)
{
    if (!model->bed->new_path)
        return;
    if (all_are_in_service(model) && !sim_one_in(model->sim, 4)) {
        model->calm = true;
        run(model, column, true);
        model->calm = false;
        require(!model->bed->new_path, "%s has not moved", name_of(model, column));
        model->tallies[TALLY_MOVES_REPEATED]++;
    } else {
        bed_drop_new_path(model->bed);
    }
}
