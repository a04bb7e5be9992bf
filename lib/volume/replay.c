/* Recovery of the journal, after a crash. */
#include "array/member.h"
#include "base/parallel.h"
#include "io/run.h"
#include "volume/journal.h"

#include <errno.h>
#include <xxhash.h>

#define SCAN_BYTES MIB

/* A place where one home seems to have an entry. */
struct sighting {
    struct journal_head head;
    unsigned home;
    uint64_t offset;
};

struct replay {
    struct volume *volume;
    struct array *array;
    struct sighting *sightings;
    size_t count, room;
    struct faults faults;

    /* Of the batch in hand. */
    const struct sighting *batch;
    bool held[MAX_COLUMNS];
    bool writing;
    uint8_t *head; /* a copy, on the heap */
};

/* A home that cannot show its journal may have had an entry or not, so it must fail. If no more can
 * fail, what cannot be read counts as not there. */
static void note_unreadable(struct replay *replay, unsigned home, int error)
{
    unsigned failing = members_out(replay->array);

    for (unsigned c = 0; c < replay->array->columns; c++)
        failing += replay->faults.home[c] != 0;
    if (failing < replay->array->m ||
        !disk_answers(replay->array, replay->array->members[home].home))
        replay->faults.home[home] = error;
}

static void sight(struct replay *replay, const uint8_t *page, unsigned home, uint64_t offset)
{
    struct sighting sighting = {.home = home, .offset = offset};

    if (!journal_peek(replay->array->label, page, &sighting.head) ||
        sighting.head.batch <= replay->array->label->retired)
        return;
    if (replay->count == replay->room) {
        replay->room = 2 * replay->room + 64;
        replay->sightings = must(reallocarray(replay->sightings, replay->room, sizeof sighting));
    }
    replay->sightings[replay->count++] = sighting;
}

/* Entries are written side by side, so there can be gaps between them: any page may be a head. */
static void scan_home(void *arg, unsigned home)
{
    struct replay *replay = arg;
    struct array *array = replay->array;
    const struct member *member = &array->members[home];
    uint64_t end = LOG_OFFSET + array->label->log_bytes;
    int error = 0;

    if (!member->active)
        return;

    uint8_t *bytes = arena_take_surely(array->env->metadata, SCAN_BYTES);

    for (uint64_t offset = LOG_OFFSET; offset < end && !member->home->dead; offset += SCAN_BYTES) {
        size_t length = MIN(SCAN_BYTES, end - offset);
        int whole = disk_read(member->home, bytes, offset, length);

        for (size_t at = 0; at < length; at += PAGE_BYTES) {
            int result = whole ? disk_read(member->home, bytes + at, offset + at, PAGE_BYTES) : 0;

            if (result)
                error = result;
            else
                sight(replay, bytes + at, home, offset + at);
        }
    }
    arena_give(array->env->metadata, bytes, SCAN_BYTES);
    if (error)
        note_unreadable(replay, home, error);
}

/* Of an entry whose head is intact: checks its blocks, or writes them. Returns the bytes that it
 * spans, or 0 if a block is wrong. With NULL `blocks` it only measures. */
static size_t walk_blocks(struct replay *replay, const struct sighting *sighting,
                          const uint8_t *head, uint8_t *blocks, struct group *group)
{
    const struct array *array = replay->array;
    size_t size = array->label->block_size;
    size_t at = 0;

    for (unsigned c = 0; c < array->columns; c++)
        for (unsigned i = 0; i < sighting->head.count; i++) {
            struct block_record record[MAX_COLUMNS];
            struct journal_item item;

            journal_get_item(array->label, head, i, &item, NULL);
            if (!isset(item.columns, c) ||
                !journal_carries(array->label, sighting->home, item.row, c))
                continue;

            const struct member *member = member_at(array, item.row, c);

            if (blocks && !group) {
                journal_get_item(array->label, head, i, &item, record);
                if (XXH3_64bits(blocks + at, size) != record[c].sum)
                    return 0;
            }
            if (group && member->serving)
                group_write(
                    group, member->disk, blocks + at, member_offset(array, member, item.row),
                    member_bytes(array, member, item.row), &replay->faults.blocks[member->column]);
            at += size;
        }
    return journal_head_bytes(array->label, sighting->head.count) + at;
}

/* 1 if the entry is whole, 0 if not, or -errno. */
static int read_entry(struct replay *replay, const struct sighting *sighting, uint8_t *bytes)
{
    const struct array *array = replay->array;
    struct disk *home = array->members[sighting->home].home;
    size_t head_bytes = journal_head_bytes(array->label, sighting->head.count);
    int result = disk_read(home, bytes, sighting->offset, head_bytes);

    if (result || !journal_verify(array->label, bytes, &sighting->head))
        return result;

    size_t length = walk_blocks(replay, sighting, bytes, NULL, NULL);

    if (length > journal_entry_limit(array->label))
        return 0;
    result =
        disk_read(home, bytes + head_bytes, sighting->offset + head_bytes, length - head_bytes);
    return result ? result : walk_blocks(replay, sighting, bytes, bytes + head_bytes, NULL) != 0;
}

static void visit_entry(void *arg, unsigned index)
{
    struct replay *replay = arg;
    struct array *array = replay->array;
    const struct sighting *sighting = &replay->batch[index];
    size_t head_bytes = journal_head_bytes(array->label, sighting->head.count);
    size_t limit = MAX(journal_entry_limit(array->label), head_bytes);
    struct group group = {.io = &array->env->io};

    if (!array->members[sighting->home].active)
        return;

    uint8_t *bytes = arena_take_surely(array->env->metadata, limit);
    int result = read_entry(replay, sighting, bytes);

    if (result == 1 && replay->writing) {
        walk_blocks(replay, sighting, bytes, bytes + head_bytes, &group);
        group_wait(&group);
    } else if (result == 1) {
        replay->held[sighting->home] = true;
        if (!replay->head)
            replay->head = memcpy(NEW(uint8_t, head_bytes), bytes, head_bytes);
    }
    arena_give(array->env->metadata, bytes, limit);
    if (result < 0 && replay->writing)
        replay->faults.home[sighting->home] = result;
    else if (result < 0)
        note_unreadable(replay, sighting->home, result);
}

static int settle(struct replay *replay)
{
    int result = faults_settle(replay->array, &replay->faults);

    replay->faults = (struct faults){0};
    return result;
}

static int apply_records(struct replay *replay, const struct journal_head *head)
{
    const struct label *label = replay->array->label;

    for (unsigned i = 0; i < head->count; i++) {
        struct block_record blocks[MAX_COLUMNS];
        struct journal_item item;

        journal_get_item(label, replay->head, i, &item, blocks);

        struct page *page = page_get(replay->volume, item.row / records_per_page(label));

        if (!page)
            return -1;
        page_apply(replay->volume, page, item.row, head->batch, blocks);
        page_put(replay->volume, page);
    }
    return replay->volume->cache.dirty_count > replay->volume->cache.limit
               ? cache_store(replay->volume)
               : 0;
}

static int replay_batch(struct replay *replay, unsigned sightings)
{
    struct array *array = replay->array;
    struct journal_head head;

    memset(replay->held, false, sizeof replay->held);
    replay->writing = false;
    parallel(array->loop, sightings, visit_entry, replay);
    if (settle(replay) || !replay->head)
        return array->halted ? -1 : 0;
    journal_peek(array->label, replay->head, &head);
    FOR_EACH_HOME (array, member)
        if (member->active && isset(head.participants, member->column) &&
            !replay->held[member->column])
            return 0;
    replay->writing = true;
    parallel(array->loop, sightings, visit_entry, replay);
    return settle(replay) ? -1 : apply_records(replay, &head);
}

static int compare_sightings(const void *a, const void *b)
{
    const struct sighting *left = a, *right = b;

    if (left->head.batch != right->head.batch)
        return left->head.batch < right->head.batch ? -1 : 1;
    return (left->home > right->home) - (left->home < right->home);
}

int journal_replay(struct volume *volume)
{
    struct replay replay = {.volume = volume, .array = volume->array};

    parallel(volume->array->loop, volume->array->columns, scan_home, &replay);

    int result = settle(&replay);

    if (replay.count)
        qsort(replay.sightings, replay.count, sizeof *replay.sightings, compare_sightings);
    for (size_t first = 0, end = 0; !result && first < replay.count; first = end) {
        replay.batch = &replay.sightings[first];
        while (end < replay.count && replay.sightings[end].head.batch == replay.batch->head.batch)
            end++;
        result = replay_batch(&replay, (unsigned)(end - first));
        free(replay.head);
        replay.head = NULL;
    }
    free(replay.sightings);
    return result;
}
