#include "format/label.h"

#include "format/cursor.h"
#include "format/heartbeat.h"

#include <assert.h>
#include <xxhash.h>

#define VERSION 1

#define CHECKSUM_AT 8
#define PREAMBLE_AT 16
#define BODY_AT 32
#define ENTRIES_AT 4352
#define ENTRY_BYTES 136 /* without the bytes of its two paths */
#define COPIES_BYTES(m) (20 + 20 * (size_t)(m))
#define META_COPY_BYTES 24 /* without the bytes of its path */
#define HALF_COPY_BYTES 32
#define TABLE_SHAPE_BYTES 8
#define WIDENING_BYTES 76
#define KNOWN_FEATURES                                                                             \
    (FEATURE_SPARSE_GRANULES | FEATURE_HALF_COPIES | FEATURE_ROSTER | FEATURE_TABLE_SHAPE |        \
     FEATURE_WIDENING)

static const uint8_t magic[CHECKSUM_AT] = {'G', 'P', 'U', 'R', 'A', 'I', 'D', 'L'};

static_assert(ENTRIES_AT + MAX_COLUMNS * (ENTRY_BYTES + HALF_COPY_BYTES + 2 * MAX_PATH_BYTES) +
                      MAX_MAP_BYTES + TABLE_SHAPE_BYTES + WIDENING_BYTES +
                      COPIES_BYTES(MAX_PARITY) +
                      MAX_PARITY * (size_t)(META_COPY_BYTES + MAX_PATH_BYTES) <=
                  MARK_OFFSET,
              "the largest label fits its area");

/* The part that no later version changes. */
struct preamble {
    uint32_t length, version, incompatible, layout;
};

static void move_preamble(struct cursor *cursor, struct preamble *preamble)
{
    cursor_u32(cursor, &preamble->length);
    cursor_u32(cursor, &preamble->version);
    cursor_u32(cursor, &preamble->incompatible);
    cursor_u32(cursor, &preamble->layout);
}

static void move_body(struct cursor *cursor, struct label *label)
{
    cursor_bytes(cursor, label->uuid, sizeof label->uuid);
    cursor_bytes(cursor, label->name, sizeof label->name);
    cursor_u32(cursor, &label->compatible);
    cursor_u32(cursor, &label->k);
    cursor_u32(cursor, &label->m);
    cursor_u32(cursor, &label->block_size);
    cursor_u32(cursor, &label->self);
    cursor_u32(cursor, &label->job);
    cursor_u64(cursor, &label->job_row);
    cursor_u64(cursor, &label->log_bytes);
    cursor_u64(cursor, &label->generation);
    cursor_u64(cursor, &label->sequence);
    cursor_u64(cursor, &label->token);
    cursor_u64(cursor, &label->previous_token);
    cursor_u64(cursor, &label->retired);
    cursor_u64(cursor, &label->recorded_rows);
    cursor_u64(cursor, &label->witness_row);
    cursor_i64(cursor, &label->last_sync);
    cursor_i64(cursor, &label->last_scrub);
    cursor_u64(cursor, &label->suspect_after);
    cursor_u64(cursor, &label->mount_id);
    cursor_u32(cursor, &label->chunk_size);
    cursor_u32(cursor, &label->live);
    cursor_u32(cursor, &label->map_bytes);
    cursor_u32(cursor, &label->granule_pages);
    cursor_bytes(cursor, label->zones, sizeof label->zones);
    assert(cursor->overrun || cursor->at == ENTRIES_AT);
}

static void move_path(struct cursor *cursor, char *path)
{
    uint32_t length = (uint32_t)strlen(path);

    cursor_u32(cursor, &length);
    if (length > MAX_PATH_BYTES)
        cursor->overrun = true;
    else
        cursor_bytes(cursor, path, length);
}

static void move_entry(struct cursor *cursor, struct entry *entry)
{
    cursor_u32(cursor, &entry->state);
    cursor_u32(cursor, &entry->flags);
    cursor_u64(cursor, &entry->size);
    cursor_u64(cursor, &entry->generation);
    cursor_u64(cursor, &entry->rebuilt_rows);
    cursor_u64(cursor, &entry->records_offset);
    cursor_u64(cursor, &entry->capacity);
    cursor_u64(cursor, &entry->stamp.size);
    cursor_i64(cursor, &entry->stamp.mtime);
    cursor_i64(cursor, &entry->stamp.ctime);
    cursor_u64(cursor, &entry->stamp.inode);
    cursor_u64(cursor, &entry->stamp.birth);
    cursor_u64(cursor, &entry->inode);
    cursor_u64(cursor, &entry->birth);
    cursor_u64(cursor, &entry->synced_size);
    cursor_u64(cursor, &entry->missed_after);
    cursor_i64(cursor, &entry->left_mtime);
    move_path(cursor, entry->path);
    move_path(cursor, entry->meta);
}

static void move_copies(struct cursor *cursor, struct label *label)
{
    cursor_u32(cursor, &label->copies.state);
    cursor_u32(cursor, &label->copies.wanted);
    cursor_u32(cursor, &label->copies.kept);
    cursor_u64(cursor, &label->copies.digest);
    for (unsigned c = label->k; c < label->k + label->m; c++) {
        struct metadev_copies *own = &label->entries[c].copies;

        cursor_u64(cursor, &own->offset);
        cursor_u32(cursor, &own->slots);
        cursor_u32(cursor, &own->held);
        cursor_u32(cursor, &own->shortfall);
    }
}

static void move_widening(struct cursor *cursor, struct widening *widening)
{
    cursor_u32(cursor, &widening->stage);
    cursor_u32(cursor, &widening->k);
    cursor_u32(cursor, &widening->m);
    cursor_u64(cursor, &widening->rows);
    cursor_u64(cursor, &widening->area_start);
    cursor_u64(cursor, &widening->area_rows);
    cursor_u64(cursor, &widening->park_rows);
    cursor_u64(cursor, &widening->cleared);
    cursor_u64(cursor, &widening->moved);
    cursor_u64(cursor, &widening->parked);
    cursor_u64(cursor, &widening->parked_end);
}

/* These come straight after the granule map, since a reader may not know the fields that follow. */
static void move_incompatible(struct cursor *cursor, struct label *label, uint32_t features)
{
    for (unsigned c = 0; features & FEATURE_HALF_COPIES && c < label->k + label->m; c++) {
        struct half_copy *copy = &label->entries[c].half_copy;

        cursor_u64(cursor, &copy->inode);
        cursor_u64(cursor, &copy->birth);
        cursor_u64(cursor, &copy->path_sum);
        cursor_u64(cursor, &copy->since);
    }
    if (features & FEATURE_TABLE_SHAPE) {
        cursor_u32(cursor, &label->table_k);
        cursor_u32(cursor, &label->table_m);
    }
    if (features & FEATURE_WIDENING)
        move_widening(cursor, &label->widening);
}

static uint32_t incompatible_in_use(const struct label *label)
{
    uint32_t features = (label->sparse_granules ? FEATURE_SPARSE_GRANULES : 0) |
                        (label->table_k ? FEATURE_TABLE_SHAPE : 0) |
                        (label->widening.stage ? FEATURE_WIDENING : 0);

    for (const struct entry *entry = label->entries; entry < label->entries + label->k + label->m;
         entry++)
        features |= (entry->half_copy.path_sum ? FEATURE_HALF_COPIES : 0) |
                    (entry->flags & (ENTRY_CHANGING | ENTRY_RETIRED) ? FEATURE_ROSTER : 0);
    return features;
}

/* The fields of the compatible features. */
static void move_extensions(struct cursor *cursor, struct label *label, uint32_t features)
{
    if (features & FEATURE_END_COPIES)
        move_copies(cursor, label);
    for (unsigned c = label->k; features & FEATURE_META_COPIES && c < label->k + label->m; c++) {
        struct meta_copy *copy = &label->entries[c].meta_copy;

        cursor_u32(cursor, &copy->pairing);
        cursor_u64(cursor, &copy->inode);
        cursor_u64(cursor, &copy->birth);
        move_path(cursor, copy->path);
    }
}

static uint32_t extensions_in_use(const struct label *label)
{
    uint32_t features = label->copies.state ? FEATURE_END_COPIES : 0;

    for (unsigned c = label->k; c < label->k + label->m; c++)
        features |= label->entries[c].meta_copy.pairing ? FEATURE_META_COPIES : 0;
    return features;
}

static size_t fixed_bytes(unsigned k, unsigned m)
{
    return sizeof(struct label) + (k + m) * sizeof(struct entry);
}

struct label *label_copy(const struct label *label)
{
    return memcpy(label_new(label->k, label->m), label,
                  fixed_bytes(label->k, label->m) + label->map_bytes);
}

struct label *label_new(unsigned k, unsigned m)
{
    struct label *label = must(calloc(1, fixed_bytes(k, m) + MAX_MAP_BYTES));

    label->k = k;
    label->m = m;
    return label;
}

uint64_t label_zero_sum(const struct label *label)
{
    uint8_t *zeros = NEW(uint8_t, label->block_size);
    uint64_t sum = XXH3_64bits(zeros, label->block_size);

    free(zeros);
    return sum;
}

static size_t label_length(const struct label *label)
{
    size_t length =
        ENTRIES_AT + label->map_bytes + (label->copies.state ? COPIES_BYTES(label->m) : 0);

    for (unsigned c = 0; c < label->k + label->m; c++)
        length += ENTRY_BYTES + strlen(label->entries[c].path) + strlen(label->entries[c].meta);
    if (incompatible_in_use(label) & FEATURE_HALF_COPIES)
        length += (label->k + label->m) * (size_t)HALF_COPY_BYTES;
    length +=
        (label->table_k ? TABLE_SHAPE_BYTES : 0) + (label->widening.stage ? WIDENING_BYTES : 0);
    if (extensions_in_use(label) & FEATURE_META_COPIES)
        for (unsigned c = label->k; c < label->k + label->m; c++)
            length += META_COPY_BYTES + strlen(label->entries[c].meta_copy.path);
    return length;
}

size_t label_room(const struct label *label)
{
    return round_up(label_length(label), PAGE_BYTES);
}

static uint32_t features_in_use(const struct label *label)
{
    uint32_t flags = 0;

    for (unsigned c = 0; c < label->k + label->m; c++)
        flags |= label->entries[c].flags;
    return (flags & (ENTRY_FAILING | ENTRY_SUSPECT) ? FEATURE_MEMBER_HEALTH : 0) |
           (flags & ENTRY_RELEASED ? FEATURE_RELEASE : 0) |
           (flags & ENTRY_MOVING ? FEATURE_MOVING : 0) |
           (flags & ENTRY_OUTGROWN ? FEATURE_OUTGROWN : 0) |
           (flags & (ENTRY_SAMPLED | ENTRY_GUARDED | ENTRY_WIPED | ENTRY_GAPS)
                ? FEATURE_OVERWRITE_GUARDS
                : 0);
}

/* A writer that does not know a feature clears its bit, but keeps the entries' flags, which may
 * then be out of date. The others only ask for more care, but these are permissions. */
static void drop_outdated_flags(struct label *label)
{
    for (unsigned c = 0; c < label->k + label->m; c++) {
        if (!(label->compatible & FEATURE_OVERWRITE_GUARDS))
            label->entries[c].flags &= ~ENTRY_WIPED;
        if (!(label->compatible & FEATURE_RELEASE))
            label->entries[c].flags &= ~ENTRY_RELEASED;
        if (!(label->compatible & FEATURE_MOVING))
            label->entries[c].flags &= ~ENTRY_MOVING;
    }
}

void label_encode(const struct label *label, uint8_t *bytes)
{
    struct preamble preamble = {(uint32_t)label_length(label), VERSION, incompatible_in_use(label),
                                label->layout + 1};
    struct cursor cursor = cursor_writing(bytes, PREAMBLE_AT, preamble.length);
    struct label body = *label;

    memset(bytes, 0, label_room(label));
    memcpy(bytes, magic, sizeof magic);
    body.compatible = features_in_use(label) | extensions_in_use(label);
    move_preamble(&cursor, &preamble);
    move_body(&cursor, &body);
    for (unsigned c = 0; c < label->k + label->m; c++) {
        struct entry entry = label->entries[c];

        move_entry(&cursor, &entry);
    }
    cursor_bytes(&cursor, label_map(label), label->map_bytes);
    if (extensions_in_use(label) || preamble.incompatible & ~FEATURE_SPARSE_GRANULES) {
        struct label *copy = label_copy(label);

        move_incompatible(&cursor, copy, preamble.incompatible);
        move_extensions(&cursor, copy, body.compatible);
        free(copy);
    }
    assert(!cursor.overrun && cursor.at == preamble.length);
    store_u64(bytes + CHECKSUM_AT, XXH3_64bits(bytes + PREAMBLE_AT, cursor.at - PREAMBLE_AT));
}

static struct preamble read_preamble(const uint8_t *bytes)
{
    struct cursor cursor = cursor_reading(bytes, PREAMBLE_AT, BODY_AT);
    struct preamble preamble = {0};

    move_preamble(&cursor, &preamble);
    return preamble;
}

size_t label_span(const uint8_t *page)
{
    size_t length = memcmp(page, magic, sizeof magic) == 0 ? read_preamble(page).length : 0;

    return round_up(MIN(MAX(length, 1), LABEL_AREA_BYTES), PAGE_BYTES);
}

static bool body_in_range(const struct label *label)
{
    uint32_t block = label->block_size;

    return matrix_size_valid(label->k, label->m) &&
           (label->self == SELF_SPARE || label->self < label->k + label->m) &&
           label->map_bytes <= MAX_MAP_BYTES &&

           block >= MIN_BLOCK_SIZE && block <= MAX_BLOCK_SIZE && powerof2(block) &&
           label->name[MAX_NAME_BYTES] == '\0' && label->job <= LABEL_JOB_REBUILD &&
           label->log_bytes >= block + 2 * PAGE_BYTES && label->log_bytes <= GIB &&
           label->log_bytes % PAGE_BYTES == 0 && label->recorded_rows <= MAX_MEMBER_BYTES / block &&
           label->job_row <= MAX_MEMBER_BYTES / block;
}

enum label_verdict label_unpack(const uint8_t *bytes, size_t length, struct label **label)
{
    if (length < BODY_AT || memcmp(bytes, magic, sizeof magic) != 0)
        return LABEL_NONE;

    struct preamble preamble = read_preamble(bytes);

    if (preamble.length < BODY_AT || preamble.length > length ||
        load_u64(bytes + CHECKSUM_AT) !=
            XXH3_64bits(bytes + PREAMBLE_AT, preamble.length - PREAMBLE_AT))
        return LABEL_DAMAGED;
    if (preamble.version != VERSION || preamble.incompatible & ~KNOWN_FEATURES ||
        !preamble.layout || preamble.layout > LAYOUTS)
        return LABEL_TOO_NEW;

    struct cursor cursor = cursor_reading(bytes, BODY_AT, preamble.length);
    struct label body = {.layout = preamble.layout - 1,
                         .sparse_granules = preamble.incompatible & FEATURE_SPARSE_GRANULES};

    move_body(&cursor, &body);
    if (cursor.overrun || !body_in_range(&body))
        return LABEL_DAMAGED;

    struct label *decoded = label_new(body.k, body.m);

    *decoded = body;
    for (unsigned c = 0; c < body.k + body.m; c++)
        move_entry(&cursor, &decoded->entries[c]);
    cursor_bytes(&cursor, label_map(decoded), body.map_bytes);
    move_incompatible(&cursor, decoded, preamble.incompatible);
    move_extensions(&cursor, decoded, body.compatible);
    if (cursor.overrun) {
        free(decoded);
        return LABEL_DAMAGED;
    }
    drop_outdated_flags(decoded);
    if (decoded->widening.stage)
        decoded->widening.zero_sum = label_zero_sum(decoded);
    *label = decoded;
    return LABEL_VALID;
}

bool label_newer(const struct label *a, const struct label *b)
{
    return a->generation != b->generation ? a->generation > b->generation
                                          : a->sequence > b->sequence;
}

bool label_keeps_up(const struct label *own, const struct label *newest)
{
    return own->token == newest->token || own->token == newest->previous_token ||
           own->previous_token == newest->previous_token;
}
