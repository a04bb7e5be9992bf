#include "journal/redo.h"

#include "device/run.h"
#include "journal/salvage.h"
#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "records/pages.h"

#include <assert.h>
#include <errno.h>
#include <xxhash.h>

static_assert(ZONE_PAGES <= LOG_MAX_PAGES, "the rows of one zone fit an entry");

struct redo_commit {
    struct array *array;
    struct log_header header;
    struct row_update *updates[LOG_MAX_ROWS];
    uint8_t *head; /* the header page, then the record pages */
    size_t head_bytes;
    bool skipped[LOG_MAX_ROWS]; /* in recovery: the row stays as it is */
};

static int compare_rows(const void *a, const void *b)
{
    uint64_t left = (*(struct row_update *const *)a)->row;
    uint64_t right = (*(struct row_update *const *)b)->row;

    return (left > right) - (left < right);
}

static void gather(struct redo_commit *commit)
{
    struct array *array = commit->array;
    struct log_header *header = &commit->header;

    while (header->count < log_capacity(array->label) && !STAILQ_EMPTY(&array->log->queue)) {
        commit->updates[header->count++] = STAILQ_FIRST(&array->log->queue);
        STAILQ_REMOVE_HEAD(&array->log->queue, link);
    }
    qsort(commit->updates, header->count, sizeof(struct row_update *), compare_rows);
    for (unsigned i = 0; i < header->count; i++)
        header->rows[i] = commit->updates[i]->row;
}

static void encode_head(struct redo_commit *commit)
{
    struct array *array = commit->array;
    struct log_header *header = &commit->header;
    uint8_t *page = commit->head;

    for (unsigned i = 0; i < header->count; i++)
        if (log_opens_page(array->label, header, i))
            records_encode_page(array, header->rows[i] / records_per_page(array->label),
                                page += PAGE_BYTES);
    FOR_EACH_PARITY (array, member)
        header->participants |= (uint32_t)member->active << (member->index - array->k);
    header->pages_sum = XXH3_64bits(commit->head + PAGE_BYTES, commit->head_bytes - PAGE_BYTES);
    log_header_encode(array->label, header, commit->head);
}

static void take_head(struct redo_commit *commit, const uint8_t *copy)
{
    commit->head = arena_take_surely(commit->array->env->metadata, commit->head_bytes);
    if (copy)
        memcpy(commit->head, copy, commit->head_bytes);
}

/* Flushes what was written, and gives back the head, which faults_fail_members() may not wait
 * with. */
static int flush_writes(struct redo_commit *commit, struct group *group, struct faults *faults)
{
    group_wait(group);
    arena_give(commit->array->env->metadata, commit->head, commit->head_bytes);
    faults_flush(commit->array, faults);
    return faults_fail_members(commit->array, faults);
}

static void write_blocks(const struct redo_commit *commit, const struct member *member,
                         struct run *run, bool in_place)
{
    const struct array *array = commit->array;
    size_t block = array->label->block_size;

    for (unsigned i = 0; i < commit->header.count; i++) {
        const struct row_update *update = commit->updates[i];

        run_add(run, update->bytes[member->index],
                in_place ? member_offset(array, member, update->row)
                         : LOG_OFFSET + commit->head_bytes + i * block,
                block);
    }
    run_end(run);
}

static int write_log(struct redo_commit *commit)
{
    struct array *array = commit->array;
    struct group group = {.io = &array->env->io};
    struct faults faults = {0};

    FOR_EACH_PARITY (array, member) {
        struct run run = {.group = &group, .disk = member->metadev, .writing = true};

        run.result = &faults.metadev[member->index];
        if (!member->active)
            continue;
        run_add(&run, commit->head, LOG_OFFSET, commit->head_bytes);
        write_blocks(commit, member, &run, false);
    }
    return flush_writes(commit, &group, &faults);
}

static void write_pages(const struct redo_commit *commit, struct group *group,
                        struct faults *faults)
{
    const struct array *array = commit->array;
    const struct label *label = array->label;

    FOR_EACH_PARITY (array, member) {
        struct run run = {.group = group, .disk = member->metadev, .writing = true};

        run.result = &faults->metadev[member->index];
        for (unsigned copy = 0; member->active && copy < RECORD_COPIES; copy++) {
            uint8_t *page = commit->head;

            for (unsigned i = 0; i < commit->header.count; i++)
                if (log_opens_page(label, &commit->header, i))
                    run_add(&run, page += PAGE_BYTES,
                            geometry_page_offset(label, entry_of(array, member), copy,
                                                 commit->header.rows[i] / records_per_page(label)),
                            PAGE_BYTES);
        }
        run_end(&run);
    }
}

static int write_in_place(struct redo_commit *commit)
{
    struct array *array = commit->array;
    struct group group = {.io = &array->env->io};
    struct faults faults = {0};

    write_pages(commit, &group, &faults);
    FOR_EACH_PARITY (array, member) {
        struct run run = {.group = &group, .disk = member->disk, .writing = true};

        run.result = &faults.blocks[member->index];
        if (member_takes_parity(array, member))
            write_blocks(commit, member, &run, true);
    }
    return flush_writes(commit, &group, &faults);
}

static int commit_entry(struct redo_commit *commit)
{
    struct array *array = commit->array;

    /* Only now, or an earlier entry's pages would carry these records without their parity. */
    for (unsigned i = 0; i < commit->header.count; i++) {
        const struct row_update *update = commit->updates[i];

        memcpy(record_of(array, update->row), update->blocks,
               array->columns * sizeof *update->blocks);
        record_touch(array, update->row);
    }
    if (array->view->suspended || (array->view->label_dirty && labels_commit(array)))
        return -1;
    commit->header.txn = next_txn(array);
    commit->head_bytes = (1 + log_pages(array->label, &commit->header)) * PAGE_BYTES;
    assert(commit->head_bytes + (uint64_t)commit->header.count * array->label->block_size <=
           array->label->log_bytes);
    take_head(commit, NULL);
    encode_head(commit);

    uint8_t *copy = memcpy(NEW(uint8_t, commit->head_bytes), commit->head, commit->head_bytes);
    int result = write_log(commit);

    if (!result) {
        take_head(commit, copy);
        result = write_in_place(commit);
    }
    if (!result) {
        label_note_retired(array, commit->header.txn);
        label_note_witness(array, commit->header.rows[commit->header.count - 1]);
    }
    free(copy);
    return result;
}

static int write_unallocated(struct array *array, const struct row_update *updates, unsigned count)
{
    struct group group = {.io = &array->env->io};
    struct faults faults = {0};

    FOR_EACH_PARITY (array, member) {
        struct run run = {&group, member->disk, &faults.blocks[member->index], .writing = true};

        for (unsigned i = 0; i < count && member_takes_parity(array, member); i++)
            if (updates[i].unallocated)
                run_add(&run, updates[i].bytes[member->index],
                        member_offset(array, member, updates[i].row), array->label->block_size);
        run_end(&run);
    }
    group_wait(&group);
    for (unsigned i = 0; i < count; i++)
        if (updates[i].unallocated)
            record_change(array, updates[i].row, updates[i].blocks);
    return faults_fail_members(array, &faults);
}

int redo_commit(struct array *array, struct row_update *updates, unsigned count)
{
    struct commit_wait wait = {0};

    if (array->view->suspended || write_unallocated(array, updates, count))
        return -EIO;
    for (unsigned i = 0; i < count; i++) {
        assert(updates[i].unallocated == (updates[i].row >= array->label->recorded_rows));
        if (updates[i].unallocated)
            continue;
        updates[i].wait = &wait;
        wait.pending++;
        STAILQ_INSERT_TAIL(&array->log->queue, &updates[i], link);
    }
    if (!wait.pending)
        return 0;
    lock_take(array->loop, &array->log->lock);
    while (wait.pending) {
        struct redo_commit commit = {.array = array};

        gather(&commit);
        commit_entry(&commit);
        for (unsigned i = 0; i < commit.header.count; i++)
            commit.updates[i]->wait->pending--;
    }
    lock_give(&array->log->lock);
    return array->view->suspended ? -EIO : 0;
}

/* Blocks first, then the zones that say where to look, and then the records that describe them. */
int redo_checkpoint(struct array *array)
{
    struct faults faults = {0};

    faults_flush(array, &faults);
    if (faults_fail_members(array, &faults) || (array->view->label_dirty && labels_commit(array)))
        return -1;
    if (!records_dirtiness(array) || array->view->read_only)
        return 0;
    if (records_store(array))
        return -1;
    faults = (struct faults){0};
    faults_flush_metadevs(array, &faults);
    return faults_fail_members(array, &faults);
}

int redo_erase(struct array *array, struct disk *metadev)
{
    void *page = memset(arena_take_surely(array->env->metadata, PAGE_BYTES), 0, PAGE_BYTES);
    int result = disk_write(metadev, page, LOG_OFFSET, PAGE_BYTES);

    arena_give(array->env->metadata, page, PAGE_BYTES);
    return result ? result : disk_flush(metadev);
}

/* Recovery. Each reader returns 1 if it is there and intact, 0 if not, or -errno. */

static int read_header(struct array *array, const struct member *member, struct log_header *header)
{
    void *page = arena_take_surely(array->env->metadata, PAGE_BYTES);
    int result = disk_read(member->metadev, page, LOG_OFFSET, PAGE_BYTES);

    if (!result)
        result =
            log_header_decode(array->label, page, header) && header->txn > array->label->retired;
    arena_give(array->env->metadata, page, PAGE_BYTES);
    return result;
}

void redo_find(struct array *array)
{
    struct log_header header = {0};

    FOR_EACH_PARITY (array, member) {
        if (!member->active || read_header(array, member, &header) != 1)
            continue;
        if (!array->log->unretired)
            array->log->unretired = NEW(struct log_header, 1);
        if (header.txn > array->log->unretired->txn)
            *array->log->unretired = header;
        txn_seen(array, header.txn);
    }
}

/* Copies the head to `head`, if it is intact. */
static int read_head(struct redo_commit *commit, const struct member *member, uint8_t *head)
{
    struct log_header header = {0};
    int result = read_header(commit->array, member, &header);

    if (result != 1 || header.txn != commit->header.txn)
        return MIN(result, 0);
    take_head(commit, NULL);
    result = disk_read(member->metadev, commit->head, LOG_OFFSET, commit->head_bytes);
    if (!result)
        result = commit->header.pages_sum ==
                 XXH3_64bits(commit->head + PAGE_BYTES, commit->head_bytes - PAGE_BYTES);
    if (result == 1)
        memcpy(head, commit->head, commit->head_bytes);
    arena_give(commit->array->env->metadata, commit->head, commit->head_bytes);
    return result;
}

static uint64_t block_offset(const struct redo_commit *commit, unsigned i)
{
    return LOG_OFFSET + commit->head_bytes + (uint64_t)i * commit->array->label->block_size;
}

/* Checks the member's logged blocks. With `write_result`, it also puts each in place. */
static int read_blocks(const struct redo_commit *commit, const struct member *member,
                       const uint8_t *head, int *write_result)
{
    const struct array *array = commit->array;
    const struct label *label = array->label;
    size_t size = label->block_size;
    uint8_t *block = arena_take_surely(array->env->metadata, size);
    int result = 1;

    for (unsigned i = 0; result == 1 && i < commit->header.count; i++) {
        struct block_record blocks[MAX_COLUMNS];
        uint64_t row = commit->header.rows[i];
        uint64_t txn;

        head += log_opens_page(label, &commit->header, i) ? PAGE_BYTES : 0;
        if (commit->skipped[i])
            continue;
        result = disk_read(member->metadev, block, block_offset(commit, i), size);
        if (!result)
            result = record_decode(label, row, head + record_offset(label, row), &txn, blocks) &&
                     blocks[member->index].sum == XXH3_64bits(block, size);
        if (result == 1 && write_result)
            *write_result =
                disk_write(member->disk, block, member_offset(array, member, row), size);
        if (write_result && *write_result)
            break;
    }
    arena_give(array->env->metadata, block, size);
    return result;
}

static int replay(struct redo_commit *commit, const uint8_t *head)
{
    struct array *array = commit->array;
    struct group group = {.io = &array->env->io};
    struct faults faults = {0};

    FOR_EACH_PARITY (array, member) {
        if (member_takes_parity(array, member) &&
            read_blocks(commit, member, head, &faults.blocks[member->index]) != 1)
            faults.metadev[member->index] = -EIO;
    }
    take_head(commit, head);
    write_pages(commit, &group, &faults);
    return flush_writes(commit, &group, &faults);
}

static void mark_mismatch(struct array *array, const struct member *member, uint64_t row)
{
    struct block_record *record = &record_of(array, row)[member->index];
    size_t size = array->label->block_size;

    if (!member_takes_parity(array, member) || record->state != BLOCK_GOOD)
        return;

    uint8_t *block = arena_take_surely(array->env->metadata, size);

    if (!disk_read(member->disk, block, member_offset(array, member, row), size) &&
        XXH3_64bits(block, size) != record->sum) {
        *record = (struct block_record){record->sum, FINGERPRINT_NONE, BLOCK_DAMAGED};
        record_touch(array, row);
    }
    arena_give(array->env->metadata, block, size);
}

static bool takes_part(const struct redo_commit *commit, const struct member *member)
{
    return member->active && commit->header.participants >> (member->index - commit->array->k) & 1;
}

/* Restores the row's parity for the logs that lack it, and writes it there. False if it cannot. */
static bool complete_row(const struct redo_commit *commit, unsigned i, const uint8_t *page,
                         struct faults *faults)
{
    struct array *array = commit->array;
    struct block_record blocks[MAX_COLUMNS];
    uint64_t row = commit->header.rows[i], txn;
    bool lacks[MAX_COLUMNS] = {0};
    struct salvage salvage;

    if (!record_decode(array->label, row, page + record_offset(array->label, row), &txn, blocks))
        return false;
    salvage_begin(&salvage, array, row, blocks);
    FOR_EACH_PARITY (array, member)
        lacks[member->index] =
            takes_part(commit, member) &&
            !salvage_offer(&salvage, member->index, member->metadev, block_offset(commit, i));

    bool whole = !memchr(lacks, true, array->columns) || salvage_restore(&salvage);

    FOR_EACH_PARITY (array, member)
        if (whole && lacks[member->index])
            salvage_write(array, salvage_block(&salvage, member->index), array->label->block_size,
                          member->metadev, block_offset(commit, i),
                          &faults->metadev[member->index]);
    salvage_end(&salvage);
    return whole;
}

/*
 * A metadata device lacks the entry if the crash came before any of it was applied, but also if its
 * log has rotted. So each row rolls forward if its new state can be restored. It is put in every
 * log first, or a second crash could leave it neither old nor new. The others keep their records,
 * in `head`.
 */
static int complete_entry(struct redo_commit *commit, uint8_t *head,
                          const struct record_hold *window)
{
    struct array *array = commit->array;
    uint8_t *logged = memcpy(NEW(uint8_t, commit->head_bytes), head, commit->head_bytes);
    struct faults faults = {0};
    bool any = false;

    for (unsigned i = 0; i < commit->header.count; i++) {
        uint64_t row = commit->header.rows[i];

        head += log_opens_page(array->label, &commit->header, i) ? PAGE_BYTES : 0;
        commit->skipped[i] = !complete_row(commit, i, head, &faults);
        if (commit->skipped[i] && row < window->end)
            record_encode(array->label, row, record_txn(array, row), record_of(array, row),
                          head + record_offset(array->label, row));
        any |= !commit->skipped[i];
    }
    FOR_EACH_PARITY (array, member)
        if (any && takes_part(commit, member))
            salvage_write(array, logged, commit->head_bytes, member->metadev, LOG_OFFSET,
                          &faults.metadev[member->index]);
    free(logged);
    faults_flush_metadevs(array, &faults);
    return faults_fail_members(array, &faults) ? -1 : any;
}

static int load_rows(struct record_hold *window, const struct redo_commit *commit)
{
    const struct log_header *header = &commit->header;

    return records_hold_zone(window, commit->array, header->rows[0],
                             header->rows[header->count - 1] + 1);
}

/* `head` is NULL if no metadata device has it intact. A row that does not roll forward may still
 * have been written in part, if more members are wrong than parity covers. */
static int replay_in_part(struct redo_commit *commit, uint8_t *head)
{
    const struct log_header *header = &commit->header;
    struct record_hold window = {0};
    int result = load_rows(&window, commit);

    if (!result && head)
        result = complete_entry(commit, head, &window);
    if (result == 1)
        result = replay(commit, head) ? -1 : load_rows(&window, commit);
    for (unsigned i = 0; !result && i < header->count && header->rows[i] < window.end; i++)
        FOR_EACH_PARITY (commit->array, member)
            mark_mismatch(commit->array, member, header->rows[i]);
    if (!result)
        result = redo_checkpoint(commit->array);
    records_release(&window);
    return result;
}

int redo_recover(struct array *array)
{
    struct redo_commit commit = {.array = array, .header = *array->log->unretired};
    struct faults faults = {0};
    bool everywhere = true, anywhere = false;

    commit.head_bytes = (1 + log_pages(array->label, &commit.header)) * PAGE_BYTES;

    uint8_t *head = NEW(uint8_t, commit.head_bytes);

    FOR_EACH_PARITY (array, member) {
        if (!takes_part(&commit, member))
            continue;

        int result = read_head(&commit, member, head);

        anywhere |= result == 1;
        if (result == 1)
            result = read_blocks(&commit, member, head, NULL);
        faults.metadev[member->index] = MIN(result, 0);
        everywhere &= result != 0;
    }

    int result = faults_fail_members(array, &faults);

    if (!result)
        result =
            everywhere ? replay(&commit, head) : replay_in_part(&commit, anywhere ? head : NULL);
    free(head);
    if (result)
        return -1;
    label_note_retired(array, next_txn(array));
    free(array->log->unretired);
    array->log->unretired = NULL;
    return labels_commit(array);
}
