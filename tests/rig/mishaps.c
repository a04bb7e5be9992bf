#include "tests/rig/mishaps.h"

#include "layout/geometry.h"
#include "runtime/util.h"
#include "tests/rig/oracle.h"

#include <inttypes.h>

#define PARITY_DEVICE_BYTES (6 * MIB)

static bool is_bare_data(const struct model *model, unsigned column)
{
    return column < model->k;
}

static const char *meta_path(const struct model *model, unsigned column)
{
    return is_bare_data(model, column) ? NULL : model->bed->spec.meta[column - model->k];
}

static bool present(const struct model *model, unsigned column)
{
    return model->members[column].presence == PRESENT;
}

/* The user keeps off a member that status has gone back to calling half-built. */
static bool in_use(const struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];

    return is_bare_data(model, column) && present(model, column) &&
           !(member->barely_rebuilt && member->stale);
}

static void announce(const struct model *model, const char *what, unsigned column, uint64_t number)
{
    trace(TRACE_STEPS, "%s: %s %" PRIu64, bed_name(model->bed, column), what, number);
}

static void write_truth(struct model *model, unsigned column, uint64_t offset, uint64_t length)
{
    struct model_member *member = &model->members[column];

    medium_edit(bed_medium(model->bed, column), member->truth + offset, offset, length);
}

/* A member that is all zeros passes for a blank disk, and mishap_wreck() plays that case. */
static bool has_data_beside(const struct model *model, unsigned column, unsigned row)
{
    return !is_all_zeros(truth_at(model, column, 0), row * model->block) ||
           !is_all_zeros(truth_at(model, column, row + 1), (model->rows - row - 1) * model->block);
}

static void rewrite_row(struct model *model, unsigned column, unsigned row)
{
    struct model_member *member = &model->members[column];
    uint64_t length = MIN(model->block, member->size - row * model->block);

    announce(model, "the user rewrites row", column, row);
    /* Zeros written over a lost block cannot be told from the zeros that stand in for it. */
    if (sim_one_in(model->sim, 10) && !member->blocks[row].excused &&
        !oracle_damaged(model, column, row) && !member->blocks[0].given_up &&
        has_data_beside(model, column, row))
        memset(truth_at(model, column, row), 0, length);
    else
        sim_fill(model->sim, truth_at(model, column, row), length);
    write_truth(model, column, row * model->block, length);
    member->blocks[row].given_up = false;
}

/* Rot inside a member that has also been edited cannot be told from the edit, so none is left. */
static void begin_edit(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];

    for (unsigned row = 0; row * model->block < member->size; row++)
        if (member->blocks[row].given_up ? sim_one_in(model->sim, 2)
                                         : oracle_damaged(model, column, row))
            rewrite_row(model, column, row);
    member->edited = true;
}

void mishap_edit(struct model *model, unsigned column)
{
    if (!in_use(model, column) || !model->members[column].size)
        return;

    struct model_member *member = &model->members[column];

    begin_edit(model, column);
    for (uint64_t left = 1 + sim_below(model->sim, sim_one_in(model->sim, 4) ? 12 : 3); left--;) {
        uint64_t offset = sim_below(model->sim, member->size);
        unsigned row = offset / model->block;

        if (member->blocks[row].given_up || sim_one_in(model->sim, 2)) {
            rewrite_row(model, column, row);
        } else {
            announce(model, "the user changes a byte of row", column, row);
            member->truth[offset] ^= 1 + sim_below(model->sim, 255);
            write_truth(model, column, offset, 1);
        }
    }
    model->tallies[TALLY_EDITS]++;
}

void mishap_rewrite_damage(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];

    for (unsigned row = 0; row * model->block < member->size; row++) {
        if (member->blocks[row].given_up || oracle_damaged(model, column, row)) {
            rewrite_row(model, column, row);
            member->edited = true;
        }
    }
}

void mishap_resize(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];
    uint64_t most = model->rows * model->block, before = member->size;

    if (!in_use(model, column) || !member->is_file || before == most)
        return;

    uint64_t size = sim_one_in(model->sim, 6) ? sim_below(model->sim, before + 1)
                                              : before + 1 + sim_below(model->sim, most - before);
    unsigned edge = MIN(size, before) / model->block;

    begin_edit(model, column);
    if (member->blocks[edge].given_up)
        rewrite_row(model, column, edge);
    announce(model, "the user resizes it to", column, size);
    member->size = size;
    medium_edit(bed_medium(model->bed, column), NULL, size, 0);
    if (size > before) {
        sim_fill(model->sim, member->truth + before, size - before);
        write_truth(model, column, before, size - before);
    }
    memset(member->truth + size, 0, most - size);
    for (unsigned row = edge; row < model->rows; row++)
        member->blocks[row].given_up = false;
    model->tallies[TALLY_RESIZES]++;
}

/* A byte that is under a checksum, and in a data member one that the user has synced. */
static bool pick_protected_byte(struct model *model, unsigned column, uint64_t *offset)
{
    const struct model_member *member = &model->members[column];
    uint64_t size = is_bare_data(model, column) ? member->size : model->rows * model->block;

    if (!present(model, column) || member->stale || !size)
        return false;
    *offset = sim_below(model->sim, size);

    /* Some rows draw more than their share, so that bad blocks meet. */
    if (sim_one_in(model->sim, 3))
        *offset %= 2 * model->block;

    unsigned row = *offset / model->block;

    if (!is_bare_data(model, column))
        return !model->members[0].blocks[row].unprotected;
    return oracle_synced(model, column, row) && !member->blocks[row].given_up;
}

/* Whether a sound block would show whose it is. Parity over one data block is a copy of that. */
static bool is_telling(const struct model *model, unsigned column, unsigned row)
{
    unsigned filled = 0;

    if (is_bare_data(model, column))
        return truth_at(model, column, row)[0] && oracle_synced(model, column, row);
    for (unsigned d = 0; d < model->k; d++)
        filled += truth_at(model, d, row)[0] && oracle_synced(model, d, row) &&
                  !block_at(model, d, row)->given_up && !model->members[d].edited;
    return filled >= MIN(model->k, 2);
}

/* A member with no label that differs in most of its blocks is not rotten but wrecked. */
static bool mostly_sound(const struct model *model, unsigned column)
{
    int margin = 0;

    for (unsigned row = 0; row < model->rows; row++) {
        const struct model_block *block = block_at(model, column, row);

        if (block->marked ||
            (is_bare_data(model, column) ? oracle_damaged(model, column, row) : block->bad))
            margin--;
        else
            margin += is_telling(model, column, row);
    }
    return margin >= 2 || (!is_bare_data(model, column) && !meta_path(model, column));
}

void mishap_rot(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];
    uint64_t offset;

    if (member->edited || !pick_protected_byte(model, column, &offset) ||
        !mostly_sound(model, column))
        return;
    announce(model, "rot in row", column, offset / model->block);
    medium_rot(bed_medium(model->bed, column), member->data_offset + offset);
    member->blocks[offset / model->block].bad = true;
    model->tallies[TALLY_ROT]++;
}

void mishap_bad_sector(struct model *model, unsigned column)
{
    uint64_t offset;

    if (!pick_protected_byte(model, column, &offset) || !mostly_sound(model, column))
        return;
    announce(model, "an unreadable sector in row", column, offset / model->block);
    medium_spoil_sector(bed_medium(model->bed, column),
                        model->members[column].data_offset + offset);
    model->members[column].blocks[offset / model->block].bad = true;
    model->tallies[TALLY_BAD_SECTORS]++;
}

static void spoil_page(struct model *model, struct medium *metadev, uint64_t offset)
{
    if (sim_one_in(model->sim, 4)) {
        medium_spoil_sector(metadev, offset);
        return;
    }
    /* Most of a page may be padding, and its start never is. */
    for (uint64_t left = 1 + sim_below(model->sim, 20); left; left--)
        medium_rot(metadev, offset + sim_below(model->sim, sim_one_in(model->sim, 2) ? 256 : 4096));
}

/* Pages of the log and of the records, whichever they are. */
static void rot_records(struct model *model, unsigned column, struct medium *metadev)
{
    struct model_member *member = &model->members[column];
    uint64_t end = geometry_label_offset(1, metadev->current.size);
    uint64_t parity_bytes = 0;

    for (unsigned row = 0; row < model->rows && !meta_path(model, column); row++)
        if (!model->members[0].blocks[row].unprotected)
            parity_bytes = (row + 1) * model->block;
    for (uint64_t at = LABEL_AREA_BYTES; at < end; at += PAGE_BYTES) {
        if (at - member->data_offset >= parity_bytes && medium_written(metadev, at) &&
            sim_one_in(model->sim, 2)) {
            announce(model, "rot in the log or records at", column, at);
            spoil_page(model, metadev, at);
        }
    }
    member->records_rotten = true;
}

void mishap_rot_metadata(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];

    /* A cut may have torn one label, and a log that is needed has no second copy. */
    if (is_bare_data(model, column) || !present(model, column) || member->stale)
        return;
    /* Nor has a label that alone knows of a finished rebuild. */
    for (unsigned c = 0; c < columns(model); c++)
        if (model->members[c].barely_rebuilt)
            return;

    struct medium *metadev = disks_find(model->bed->disks, metadev_path(model, column));

    if (oracle_labels_valid(model, column) && sim_one_in(model->sim, 2)) {
        unsigned copy = sim_below(model->sim, 2);

        announce(model, "rot in label", column, copy);
        spoil_page(model, metadev, geometry_label_offset(copy, metadev->current.size));

    } else if (oracle_can_spare(model, column) && !model->torn_sync) {
        rot_records(model, column, metadev);
    } else {
        return;
    }
    model->tallies[TALLY_METADATA_ROT]++;
}

void mishap_insert_blank(struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];
    uint64_t size = member->size;

    for (unsigned i = 0; member->is_file && i < member->size_count; i++)
        size = MAX(size, member->sizes[i]);
    if (!is_bare_data(model, column))
        size = meta_path(model, column) ? model->rows * model->block : PARITY_DEVICE_BYTES;
    announce(model, "a blank is put in, of size", column, size);
    disks_add(model->bed->disks, model->bed->spec.path[column], member->is_file, size);
}

static void count_as_gone(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];

    member->presence = GONE;
    member->half_built = member->stale = member->wrecked = member->scribbled = false;
    for (unsigned row = 0; row < model->rows; row++)
        member->blocks[row].given_up = false;
}

void mishap_lose(struct model *model, unsigned column)
{
    const char *meta = meta_path(model, column);
    uint64_t part = meta ? sim_below(model->sim, 3) : 0;

    if (model->members[column].presence == AWAY || !oracle_can_spare(model, column))
        return;
    announce(model, "lost (0 itself, 1 its meta file, 2 both):", column, part);
    if (part != 1)
        disks_unplug(model->bed->disks, model->bed->spec.path[column]);
    if (part != 0)
        disks_unplug(model->bed->disks, meta);
    count_as_gone(model, column);
    model->tallies[TALLY_LOSSES]++;
}

/* Only where the checksums can tell: all of it is synced, and most of it is not zeros. */
static bool wreck_would_show(const struct model *model, unsigned column)
{
    const struct model_member *member = &model->members[column];
    unsigned filled = 0;

    for (unsigned row = 0; row * model->block < member->size; row++) {
        if (!oracle_synced(model, column, row) || member->blocks[row].excused)
            return false;
        filled += truth_at(model, column, row)[0] != 0;
    }
    return !member->edited && 2 * filled * model->block > member->size;
}

void mishap_wreck(struct model *model, unsigned column)
{
    enum {
        ZEROED,
        SCRAMBLED,
        SWAPPED,
        EMPTIED
    };
    struct model_member *member = &model->members[column];
    uint64_t how = sim_below(model->sim, EMPTIED + member->is_file);

    if (!present(model, column) || member->stale || !wreck_would_show(model, column))
        return;

    uint8_t *bytes = NEW(uint8_t, member->size);

    announce(model, "wrecked (0 zeroed, 1 scrambled, 2 swapped, 3 emptied):", column, how);
    if (how == SCRAMBLED)
        sim_fill(model->sim, bytes, member->size);
    if (how == SWAPPED)
        mishap_insert_blank(model, column);
    else
        medium_edit(bed_medium(model->bed, column), how == EMPTIED ? NULL : bytes, 0, member->size);
    free(bytes);
    count_as_gone(model, column);
    member->wrecked = true;
    model->tallies[TALLY_WRECKS]++;
}

/* It goes where the rebuild has yet to write, and will. Elsewhere it would stay, as an edit. */
void mishap_scribble(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];
    struct medium *medium = bed_medium(model->bed, column);
    uint8_t bytes[SECTOR_BYTES];

    if (member->presence != GONE || !member->half_built || member->edited || !medium ||
        !medium->changes || member->wrecked)
        return;

    unsigned row = sim_below(model->sim, model->rows);
    uint64_t offset = row * model->block;

    if (offset + model->block > MIN(member->size, medium->current.size) ||
        !is_telling(model, column, row) || member->blocks[row].excused ||
        !is_all_zeros(oracle_held(model, column, row), model->block))
        return;
    announce(model, "the user writes to the half-built row", column, row);
    sim_fill(model->sim, bytes, sizeof bytes);
    medium_edit(medium, bytes, offset, sizeof bytes);
    member->scribbled = true;
    model->tallies[TALLY_SCRIBBLES]++;
}

static struct medium *copy_of(struct model *model, const struct medium *from)
{
    struct medium *copy = disks_add(model->bed->disks, NULL, from->info.can.resize, 0);

    medium_copy(copy, from);
    copy->capacity = from->capacity;
    return copy;
}

void mishap_take_copy(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];
    const char *meta = meta_path(model, column);

    /* A copy of what was never synced could be told from no stranger. */
    if (!present(model, column) || member->edited)
        return;
    for (unsigned row = 0; is_bare_data(model, column) && row < model->rows; row++)
        if (oracle_damaged(model, column, row) || member->blocks[row].given_up)
            return;
    announce(model, "a copy is taken, of size", column,
             bed_medium(model->bed, column)->current.size);
    member->old_copy = copy_of(model, bed_medium(model->bed, column));
    member->old_meta = meta ? copy_of(model, disks_find(model->bed->disks, meta)) : NULL;
}

/* The user is entitled to go back to an older image: it is an edit, with a misleading mtime. */
static void put_back_data(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];

    member->size = member->old_copy->current.size;
    medium_read(member->old_copy, member->truth, 0, model->rows * model->block);
    member->edited = member->doubtful = true;
}

void mishap_put_back_copy(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];

    if (!member->old_copy || !present(model, column) || !oracle_can_spare(model, column))
        return;
    for (unsigned row = 0; row < model->rows; row++)
        if (member->blocks[row].given_up || member->blocks[row].listed)
            return;
    announce(model, "an old copy is put back, of size", column, member->old_copy->current.size);
    if (sim_one_in(model->sim, 2))
        medium_copy(bed_medium(model->bed, column), member->old_copy);
    else
        disks_bind(model->bed->disks, model->bed->spec.path[column], member->old_copy);
    if (member->old_meta && !sim_one_in(model->sim, 3))
        disks_bind(model->bed->disks, meta_path(model, column), member->old_meta);
    if (is_bare_data(model, column))
        put_back_data(model, column);
    else
        member->stale = member->records_rotten = true;
    member->old_copy = member->old_meta = NULL;
    model->tallies[TALLY_STALE_COPIES]++;
}

static void afflict_medium(struct model *model, struct medium *medium, enum mishap mishap)
{
    medium->hung = mishap == MISHAP_HANG;
    medium->broken = mishap == MISHAP_BREAK;
    if (mishap == MISHAP_NO_SPACE && medium->info.can.resize)
        medium->capacity = medium->current.size;
    if (mishap == MISHAP_WRITE_ERRORS)
        medium->write_errors =
            (struct span){round_down(sim_below(model->sim, medium->current.size + 1), SECTOR_BYTES),
                          1 + sim_below(model->sim, medium->current.size + 1)};
    model->tallies[mishap == MISHAP_HANG ? TALLY_HANGS : TALLY_IO_ERRORS]++;
}

static void unplug(struct model *model, unsigned column, const char *path)
{
    model->members[column].unplugged = disks_unplug(model->bed->disks, path);
    model->members[column].unplugged_from = path;
    model->tallies[TALLY_VANISHINGS]++;
}

void mishap_enclosure(struct model *model)
{
    /* The disk that a member is moving to would be left behind. */
    if (oracle_absent(model) || model->bed->new_path)
        return;
    trace(TRACE_STEPS, "every member vanishes");
    for (unsigned c = 0; c < columns(model); c++) {
        model->members[c].presence = AWAY;
        model->members[c].may_fail = false;
        unplug(model, c, metadev_path(model, c));
    }
}

void mishap_afflict(struct model *model, unsigned column, enum mishap mishap)
{
    static const char *const names[] = {[MISHAP_VANISH] = "vanishes",
                                        [MISHAP_HANG] = "hangs",
                                        [MISHAP_BREAK] = "fails every request",
                                        [MISHAP_WRITE_ERRORS] = "fails some writes",
                                        [MISHAP_NO_SPACE] = "has no room to grow"};
    struct model_member *member = &model->members[column];
    const char *path =
        sim_one_in(model->sim, 2) ? metadev_path(model, column) : model->bed->spec.path[column];

    if (!present(model, column) || (!oracle_can_spare(model, column) && model->m > 1))
        return;
    trace(TRACE_STEPS, "%s %s", path, names[mishap]);
    member->presence = AWAY;
    /* The other parity members, or its own meta file, may record that it has failed. */
    member->may_fail =
        !is_bare_data(model, column) && (model->m > 1 || path != metadev_path(model, column));
    if (mishap == MISHAP_VANISH) {
        unplug(model, column, path);
    } else {
        member->afflicted = disks_find(model->bed->disks, path);
        afflict_medium(model, member->afflicted, mishap);
    }
}

void mishap_end(struct model *model, unsigned column)
{
    struct model_member *member = &model->members[column];
    struct medium *medium = member->afflicted;

    if (member->presence != AWAY)
        return;
    trace(TRACE_STEPS, "%s is back", bed_name(model->bed, column));
    if (member->unplugged)
        disks_bind(model->bed->disks, member->unplugged_from, member->unplugged);
    if (medium) {
        medium->broken = false;
        medium->write_errors.length = 0;
        medium->capacity = medium->info.can.resize ? UINT64_MAX : medium->capacity;
        disks_wake(model->bed->disks, medium);
        sim_drain(model->sim);
    }
    member->unplugged = member->afflicted = NULL;
    member->presence = PRESENT;
}
