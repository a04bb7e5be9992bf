#include "layout/geometry.h"
#include "tests/rig/live_model.h"

#include <inttypes.h>

/* A member that differs in many of its blocks is not rotten but another disk. */
#define MOST_ROTTEN_BLOCKS 3
/* A member that keeps coming and going is soon left to the operator. */
#define MOST_RETURNS 2

static member_set labelled(const struct live_model *model)
{
    return model->holders & ~live_plain(model);
}

static bool present(const struct live_model *model, unsigned index)
{
    return !((model->away | model->gone) & MEMBER(index));
}

bool live_within(const struct live_model *model, member_set more)
{
    member_set bad = (model->suspects | model->rotten_records | more) & model->holders;

    for (uint64_t row = 0; row < model->row_count; row++)
        if (live_count(bad | model->rows[row].rotten) > model->m)
            return false;
    return labelled(model) & ~bad;
}

bool live_quorate(const struct live_model *model)
{
    member_set out = labelled(model) & model->suspects;

    return 2 * live_count(out) < live_count(labelled(model)) || !(out & ~model->confirmed);
}

bool live_must_serve(const struct live_model *model)
{
    return live_within(model, 0) && live_quorate(model) && !model->undecided;
}

bool live_has_rot(const struct live_model *model)
{
    for (uint64_t row = 0; row < model->row_count; row++)
        if (model->rows[row].rotten)
            return true;
    return model->rotten_records | model->liars;
}

bool live_has_forfeits(const struct live_model *model)
{
    for (uint64_t row = 0; row < model->row_count; row++)
        if (model->rows[row].forfeit)
            return true;
    return false;
}

unsigned live_pick(struct live_model *model, member_set set)
{
    for (uint64_t skip = sim_below(model->sim, live_count(set)); skip; skip--)
        set &= set - 1;
    return (unsigned)__builtin_ctz(set);
}

/* A spare can hold only a column whose holder is a suspect already, and may have been confirmed. */
void live_suspect(struct live_model *model, unsigned index)
{
    bool was_within = live_within(model, 0);

    model->confirmed &= model->holders & MEMBER(index) ? ~MEMBER(index) : 0;
    model->suspects |= model->holders & MEMBER(index);
    model->changes++;
    model->lapses += !live_must_serve(model);
    model->tallies[LIVE_EXCESSES] += was_within && !live_within(model, 0);
}

void live_forfeit(struct live_model *model, unsigned index)
{
    for (uint64_t row = 0; row < model->row_count; row++)
        if (model->rows[row].unprotected && index < model->k &&
            row * model->block < model->volumes[index].size)
            model->rows[row].forfeit |= MEMBER(index);
}

static void spoil_writes(struct live_model *model, struct medium *medium)
{
    uint64_t used = MIN(medium->current.size, MIB + model->row_count * model->block) + 1;

    medium->write_errors.offset = round_down(sim_below(model->sim, used), SECTOR_BYTES);
    medium->write_errors.length = 1 + sim_below(model->sim, used);
}

void live_afflict(struct live_model *model, unsigned index, enum live_affliction how, bool beyond)
{
    static const char *const words[] = {"vanishes",
                                        "hangs",
                                        "fails every request",
                                        "fails some writes",
                                        "fails requests at random",
                                        "drops its writes"};
    static const enum live_tally tallies[] = {LIVE_VANISHINGS, LIVE_HANGS, LIVE_IO_ERRORS,
                                              LIVE_IO_ERRORS,  LIVE_FLAKY, LIVE_DROPPERS};
    struct live_member *member = &model->members[index];
    const char *path =
        sim_one_in(model->sim, 2) ? live_metadev(model, index) : model->bed->spec.path[index];
    struct medium *medium = disks_find(model->bed->disks, path);

    bool lies = how >= LIVE_FLAKE;

    beyond &= !lies;
    if (!medium || !present(model, index) || (lies && !(model->holders & MEMBER(index))) ||
        !(live_within(model, MEMBER(index)) || (beyond && !live_has_rot(model))))
        return;
    trace(TRACE_STEPS, "%s %s", path, words[how]);
    member->affliction = how;
    member->afflicted = medium;
    member->afflicted_path = path;
    medium->hung = how == LIVE_HANG;
    medium->broken = how == LIVE_BREAK;
    medium->flaky = how == LIVE_FLAKE ? 2 << sim_below(model->sim, 4) : 0;
    medium->drops_writes = how == LIVE_DROP_WRITES;
    if (lies) {
        live_note_liar(model, index);
        live_forfeit(model, index);
    }
    /* One that is found to have lost its labels gets new ones, and a cut can tear both. */
    if (how == LIVE_DROP_WRITES)
        model->nameless |= MEMBER(index) & ~live_plain(model);
    if (how == LIVE_FLAKE)
        model->flaked |= MEMBER(index);
    if (how == LIVE_VANISH)
        disks_unplug(model->bed->disks, path);
    if (how == LIVE_WRITE_ERRORS)
        spoil_writes(model, medium);
    if (how >= LIVE_BREAK)
        model->manual |= MEMBER(index);
    model->away |= MEMBER(index);
    model->tallies[tallies[how]]++;
    live_suspect(model, index);
}

void live_lose_enclosure(struct live_model *model)
{
    member_set left = MEMBER(model->paths) - 1;

    for (uint64_t count = model->m + 1 + sim_below(model->sim, model->paths - model->m); count;
         count--) {
        unsigned index = live_pick(model, left);

        left &= ~MEMBER(index);
        live_afflict(model, index, LIVE_VANISH, true);
    }
}

void live_hang_again(struct live_model *model)
{
    FOR_EACH_IN (model->away, index)
        model->members[index].afflicted->hung = model->members[index].affliction == LIVE_HANG;
}

void live_bring_back(struct live_model *model, unsigned index)
{
    struct live_member *member = &model->members[index];

    if (++member->returns > MOST_RETURNS)
        model->manual |= MEMBER(index);
    trace(TRACE_STEPS, "%s is back", member->afflicted_path);
    member->afflicted->broken = member->afflicted->drops_writes = false;
    member->afflicted->flaky = 0;
    member->afflicted->write_errors.length = 0;
    /* A rebuild may have made a new file there meanwhile, of which this is then an old copy. */
    if ((disks_find(model->bed->disks, member->afflicted_path) ?: member->afflicted) !=
        member->afflicted) {
        live_note_liar(model, index);
        model->confirmed &= ~MEMBER(index);
    }
    disks_bind(model->bed->disks, member->afflicted_path, member->afflicted);
    disks_wake(model->bed->disks, member->afflicted);
    model->away &= ~MEMBER(index);
    model->changes++;
}

void live_lose(struct live_model *model, unsigned index)
{
    const char *path = model->bed->spec.path[index], *metadev = live_metadev(model, index);
    uint64_t part = sim_below(model->sim, 3);

    if (!present(model, index) || !live_within(model, MEMBER(index)))
        return;
    if (part != 1) {
        trace(TRACE_STEPS, "%s is lost", path);
        disks_unplug(model->bed->disks, path);
    }
    if (part == 1 || (part == 2 && metadev != path)) {
        trace(TRACE_STEPS, "%s is lost", metadev);
        disks_unplug(model->bed->disks, metadev);
    }
    model->gone |= MEMBER(index);
    model->spent |= MEMBER(index);
    model->manual |= MEMBER(index);
    model->tallies[LIVE_LOSSES]++;
    live_forfeit(model, index);
    live_suspect(model, index);
}

void live_insert_blank(struct live_model *model, unsigned index)
{
    const struct live_member *member = &model->members[index];
    const char *path = model->bed->spec.path[index];

    model->gone &= ~MEMBER(index);
    model->changes++;
    /* A rebuild makes an absent file of an inplace array. */
    if (bed_medium(model->bed, index) ||
        (!model->striped && member->is_file && sim_one_in(model->sim, 2)))
        return;
    trace(TRACE_STEPS, "a blank is put in at %s", path);
    disks_add(model->bed->disks, path, member->is_file, member->size);
}

static bool sound_holder(const struct live_model *model, unsigned index)
{
    return model->holders & ~model->suspects & MEMBER(index);
}

static unsigned rotten_blocks(const struct live_model *model, unsigned index)
{
    unsigned count = 0;

    for (uint64_t row = 0; row < model->row_count; row++)
        count += (model->rows[row].rotten & MEMBER(index)) != 0;
    return count;
}

void live_rot(struct live_model *model, unsigned index)
{
    uint64_t size = live_plain(model) & MEMBER(index) ? model->volumes[index].size
                                                      : model->row_count * model->block;
    /* Half of it is where the clients are, and where other rot is. */
    uint64_t near = model->hot_spot / (model->striped ? model->k : 1);
    uint64_t offset =
        (near + sim_below(model->sim, sim_one_in(model->sim, 2) ? 3 * model->block : size)) % size;
    struct live_row *row = &model->rows[offset / model->block];
    member_set bad = model->suspects | model->rotten_records | row->rotten | MEMBER(index);
    /* A member of one page would then answer nothing, and so count as dead. */
    bool unreadable = sim_one_in(model->sim, 4) && size > PAGE_BYTES;

    if (!sound_holder(model, index) || !live_within(model, 0) || row->unprotected || row->forfeit ||
        live_count(bad) > model->m || rotten_blocks(model, index) == MOST_ROTTEN_BLOCKS)
        return;
    trace(TRACE_STEPS, "%s in row %" PRIu64 " of %s", unreadable ? "an unreadable sector" : "rot",
          offset / model->block, bed_name(model->bed, index));
    (unreadable ? medium_spoil_sector : medium_rot)(bed_medium(model->bed, index),
                                                    model->members[index].data_offset + offset);
    row->rotten |= MEMBER(index);
    model->tallies[LIVE_ROT]++;
}

/* With no parity to restore it, the block is lost. But a sync that was cut short may have got to
 * its row, and then it is rotten. */
void live_spoil_unsynced(struct live_model *model, unsigned index)
{
    if (!(live_plain(model) & MEMBER(index)) || !sound_holder(model, index))
        return;

    uint64_t offset = sim_below(model->sim, model->volumes[index].size);
    struct live_row *row = &model->rows[offset / model->block];
    member_set bad = model->suspects | model->rotten_records | row->rotten | MEMBER(index);

    if (!row->unprotected || !live_within(model, 0) || live_count(bad) > model->m ||
        rotten_blocks(model, index) == MOST_ROTTEN_BLOCKS)
        return;
    trace(TRACE_STEPS, "an unreadable sector in unsynced row %" PRIu64 " of %s",
          offset / model->block, bed_name(model->bed, index));
    medium_spoil_sector(bed_medium(model->bed, index), offset);
    row->rotten |= MEMBER(index);
    row->forfeit |= MEMBER(index);
    model->changes++;
    model->tallies[LIVE_UNSYNCED_BAD_SECTORS]++;
}

/* Whatever lies between the blocks, or in a meta file the log, and the second label. */
void live_rot_records(struct live_model *model, unsigned index)
{
    if (!sound_holder(model, index) || live_plain(model) & MEMBER(index) ||
        !live_within(model, MEMBER(index)))
        return;

    struct medium *metadev = disks_find(model->bed->disks, live_metadev(model, index));
    uint64_t data_offset = model->members[index].data_offset;
    uint64_t start = data_offset ? data_offset + model->row_count * model->block
                                 : LOG_OFFSET + geometry_log_bytes(0, model->block);

    for (uint64_t at = start; at < geometry_label_offset(1, metadev->current.size);
         at += PAGE_BYTES) {
        if (!medium_written(metadev, at) || sim_one_in(model->sim, 3))
            continue;
        trace(TRACE_STEPS, "rot in the records of %s at %" PRIu64, live_metadev(model, index), at);
        if (sim_one_in(model->sim, 4))
            medium_spoil_sector(metadev, at);
        else
            for (uint64_t left = 1 + sim_below(model->sim, 20); left; left--)
                medium_rot(metadev, at + sim_below(model->sim, PAGE_BYTES / 2));
        model->rotten_records |= MEMBER(index);
        model->tallies[LIVE_RECORD_ROT]++;
    }
}
