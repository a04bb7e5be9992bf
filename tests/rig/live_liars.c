/*
 * Members that are wrong, and do not say so. Each counts as out, against the m that are promised,
 * until a repairing scrub has passed over it or another disk has taken its column.
 */
#include "layout/geometry.h"
#include "tests/rig/live_model.h"

#include <inttypes.h>

/* The metadata device of a member that can be spared, or NULL. A data member that went back to
 * older bytes would count as edited. */
static struct medium *spare_metadev(const struct live_model *model, unsigned index)
{
    if (!(model->holders & ~(live_plain(model) | model->away | model->gone) & MEMBER(index)) ||
        !live_within(model, MEMBER(index)))
        return NULL;
    return disks_find(model->bed->disks, live_metadev(model, index));
}

void live_note_liar(struct live_model *model, unsigned index)
{
    model->liars |= MEMBER(index);
    live_suspect(model, index);
}

/* It may have no label left, and then only the operator's word lets it be written to. */
static void note_nameless(struct live_model *model, unsigned index)
{
    model->nameless |= MEMBER(index);
    model->manual |= MEMBER(index);
    live_note_liar(model, index);
}

static void spoil(struct live_model *model, struct medium *metadev, uint64_t page, uint64_t within)
{
    if (sim_one_in(model->sim, 4))
        medium_spoil_sector(metadev, page);
    else
        medium_rot(metadev, page + sim_below(model->sim, within));
}

/* All of it, some of it, or its latest pages. */
void live_rot_journal(struct live_model *model, unsigned index)
{
    struct medium *metadev = spare_metadev(model, index);
    uint64_t end = LOG_OFFSET + geometry_log_bytes(0, model->block), start = LOG_OFFSET;
    unsigned odds = 1 << sim_below(model->sim, 3);

    if (!metadev)
        return;
    if (model->members[index].last_log_write && sim_one_in(model->sim, 2)) {
        start = model->members[index].last_log_write - sim_below(model->sim, 3) * PAGE_BYTES;
        start = MAX(start, LOG_OFFSET);
        end = MIN(end, start + 4 * PAGE_BYTES);
    }
    trace(TRACE_STEPS, "rot in the journal of %s, from %" PRIu64, live_metadev(model, index),
          start);
    for (uint64_t at = start; at < end; at += PAGE_BYTES)
        if (medium_written(metadev, at) && sim_one_in(model->sim, odds))
            spoil(model, metadev, at, 128);
    model->tallies[LIVE_JOURNAL_ROT]++;
    live_note_liar(model, index);
}

/* Even one copy can be the last, since a cut may tear the other. */
void live_rot_labels(struct live_model *model, unsigned index)
{
    struct medium *metadev = spare_metadev(model, index);
    uint64_t copies = 1 + sim_below(model->sim, 3);

    if (!metadev)
        return;
    for (unsigned copy = 0; copy < 2; copy++) {
        if (!(copies >> copy & 1))
            continue;
        trace(TRACE_STEPS, "rot in label %u of %s", copy, live_metadev(model, index));
        spoil(model, metadev, geometry_label_offset(copy, metadev->current.size), PAGE_BYTES);
    }
    model->tallies[LIVE_LABEL_ROT]++;
    note_nameless(model, index);
}

/* By a discard, or a file's truncation. */
void live_empty(struct live_model *model, unsigned index)
{
    struct medium *metadev = spare_metadev(model, index);

    if (!metadev)
        return;

    uint64_t size = metadev->current.size;
    bool truncated = metadev->info.can.resize && sim_one_in(model->sim, 2);

    trace(TRACE_STEPS, "%s is %s", live_metadev(model, index),
          truncated ? "truncated" : "discarded");
    medium_edit(metadev, NULL, 0, 0);
    if (!truncated)
        medium_edit(metadev, NULL, size, 0);
    model->tallies[LIVE_EMPTIED]++;
    note_nameless(model, index);
}

void live_restore_sizes(struct live_model *model)
{
    FOR_EACH_IN (model->striped ? model->nameless : 0, index) {
        struct medium *medium = bed_medium(model->bed, index);

        if (medium && medium->current.size < model->members[index].size)
            medium_edit(medium, NULL, model->members[index].size, 0);
    }
}

void live_take_copy(struct live_model *model, unsigned index)
{
    struct live_member *member = &model->members[index];
    struct medium *metadev = model->suspects & MEMBER(index) ? NULL : spare_metadev(model, index);

    if (!metadev)
        return;
    trace(TRACE_STEPS, "a copy is taken of %s", live_metadev(model, index));
    if (!member->copy)
        member->copy = disks_add(model->bed->disks, NULL, true, 0);
    medium_copy(member->copy, metadev);
    member->copy_of = metadev;
}

void live_put_back_copy(struct live_model *model, unsigned index)
{
    struct live_member *member = &model->members[index];
    struct medium *metadev = spare_metadev(model, index);

    if (!metadev || metadev != member->copy_of)
        return;
    trace(TRACE_STEPS, "%s goes back to its copy", live_metadev(model, index));
    medium_copy(metadev, member->copy);
    member->copy_of = NULL;
    model->tallies[LIVE_OLD_COPIES]++;
    note_nameless(model, index);
}
