#include "journal/versions.h"

#include "runtime/util.h"

void edits_note(struct replay_edits *edits, uint64_t row, unsigned column, uint64_t sum)
{
    if (edits->count == edits->room) {
        edits->room = MAX(2 * edits->room, 64);
        edits->blocks = must(reallocarray(edits->blocks, edits->room, sizeof *edits->blocks));
    }
    edits->blocks[edits->count] = (struct replayed_block){row, sum, edits->count, column, false};
    edits->count++;
}

bool edits_has_version(const struct replay_edits *edits, uint64_t row, unsigned column,
                       uint64_t sum)
{
    for (size_t n = 0; edits && n < edits->count; n++) {
        const struct replayed_block *block = &edits->blocks[n];

        if (block->row == row && block->column == column && block->sum == sum)
            return true;
    }
    return false;
}

static int by_place(const void *one, const void *other)
{
    const struct replayed_block *a = one, *b = other;

    return a->row != b->row ? (a->row > b->row ? 1 : -1) : (int)a->column - (int)b->column;
}

void edits_sort(struct replay_edits *edits)
{
    if (edits->count)
        qsort(edits->blocks, edits->count, sizeof *edits->blocks, by_place);
}

bool edits_spare(const struct replay_edits *edits, uint64_t row, unsigned column)
{
    const struct replayed_block *block =
        edits->count ? bsearch(&(struct replayed_block){.row = row, .column = column},
                               edits->blocks, edits->count, sizeof *edits->blocks, by_place)
                     : NULL;

    return block && block->spared;
}

void edits_free(struct replay_edits *edits)
{
    free(edits->blocks);
}
