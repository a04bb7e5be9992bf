#include "tests/rig/copies.h"

#include "daemon/text/fields.h"
#include "layout/geometry.h"
#include "tests/rig/oracle.h"

void copies_choose_shape(struct model *model)
{
    struct bed *bed = model->bed;

    /* Where everything has a copy, nothing would show that parity is right. */
    bed->spec.no_copies = sim_one_in(model->sim, 4);
    bed->tuning.end_bytes = (1 + sim_below(model->sim, 3)) * model->block;
    bed->tuning.most_copies = sim_one_in(model->sim, 4) ? 1 + sim_below(model->sim, 8) : 0;
    bed->tuning.reach = &model->reach;
    trace(TRACE_STEPS, "ends of %zu bytes, at most %u copies on a home%s",
          (size_t)bed->tuning.end_bytes, bed->tuning.most_copies,
          bed->spec.no_copies ? ", but copy_ends = no" : "");
}

static bool is_sound(const struct model *model, unsigned column)
{
    return oracle_intact(model, column) && !model->members[column].stale;
}

void copies_reckon(struct model *model)
{
    for (unsigned r = 0; r < model->m; r++)
        for (unsigned d = 0; !is_sound(model, model->k + r) && d < model->k; d++)
            for (unsigned row = 0; row < model->rows; row++)
                block_at(model, d, row)->copied &= ~(1U << r);
}

static struct metadev_copies area_of(const struct medium *metadev, unsigned column)
{
    struct label *labels[2] = {oracle_label(metadev, 0), oracle_label(metadev, 1)};
    const struct label *newest =
        labels[!labels[0] || (labels[1] && label_newer(labels[1], labels[0]))];
    struct metadev_copies area =
        newest ? newest->entries[column].copies : (struct metadev_copies){0};

    free(labels[0]);
    free(labels[1]);
    return area;
}

static bool has_copy(const struct model *model, const struct medium *metadev,
                     struct metadev_copies area, const uint8_t *bytes)
{
    uint8_t held[LARGEST_BLOCK];

    for (unsigned slot = 0; slot < area.slots; slot++) {
        medium_read(metadev, held, area.offset + slot * model->block, model->block);
        if (!memcmp(held, bytes, model->block))
            return true;
    }
    return false;
}

/* Whether it is at an end, and there is just one thing that its record can be of. */
static bool deserves_copy(const struct model *model, unsigned column, unsigned row)
{
    const struct model_member *member = &model->members[column];
    const struct model_block *block = block_at(model, column, row);
    uint64_t start = row * model->block, end = model->bed->tuning.end_bytes;

    return member->size_count == 1 && start < member->sizes[0] &&
           (start < end || start + model->block + end > member->sizes[0]) &&
           block->version_count == 1 && !block->unprotected && !block->excused &&
           !block->given_up && !block->written_off && !is_all_zeros(block->versions, model->block);
}

void copies_judge(struct model *model, struct reply status)
{
    bool kept = text_is(json_object_get(status.json, "ends"), "state", "kept");

    model->tallies[TALLY_SHORT_OF_COPIES] +=
        text_is(json_object_get(status.json, "ends"), "state", "partial");
    for (unsigned r = 0; r < model->m; r++) {
        if (!is_sound(model, model->k + r))
            continue;

        const struct medium *metadev =
            disks_find(model->bed->disks, metadev_path(model, model->k + r));
        struct metadev_copies area = area_of(metadev, model->k + r);

        for (unsigned d = 0; d < model->k; d++)
            for (unsigned row = 0; row < model->rows; row++) {
                struct model_block *block = block_at(model, d, row);

                if (!deserves_copy(model, d, row))
                    block->copied = 0;
                else if (kept && !model->torn_sync)
                    block->copied |= 1U << r;
                require(!(block->copied >> r & 1) ||
                            has_copy(model, metadev, area, block->versions),
                        "%s lacks the copy of row %u of %s", name_of(model, model->k + r), row,
                        name_of(model, d));
                model->tallies[TALLY_COPIES_PAST_TORN_SYNC] += block->copied && model->torn_sync;
                /* With little room, a copy may have to give way to a better one. */
                if (model->bed->tuning.most_copies)
                    block->copied = 0;
            }
    }
}

void copies_require_all_that_fit(const struct model *model, struct reply status)
{
    const json_t *ends = json_object_get(status.json, "ends");
    uint64_t wanted = json_integer_value(json_object_get(ends, "wanted_bytes"));
    uint64_t room = model->bed->tuning.most_copies * model->block ?: wanted;

    require(text_is(ends, "state",
                    model->bed->spec.no_copies ? "off"
                    : room < wanted            ? "partial"
                                               : "kept") &&
                (uint64_t)json_integer_value(json_object_get(ends, "kept_bytes")) ==
                    MIN(wanted, model->m * room),
            "the ends are not kept in the end: %s", reply_text(status));
}
