/* The on-disk structures: they round-trip, notice any damage, and lie where the docs say. */
#include "format/cursor.h"
#include "layout/geometry.h"
#include "layout/label_decode.h"
#include "layout/widening.h"
#include "tests/rig/specimen.h"
#include "tests/rig/unit.h"

#define LABEL_LENGTH (4352 + 5 * (136 + 6) + 9)

static void label_round_trips_at_the_documented_offsets(void **state)
{
    struct label *label = specimen_label(), *decoded;
    uint8_t bytes[2 * PAGE_BYTES];

    (void)state;
    assert_int_equal(label_room(label), sizeof bytes);
    label_encode(label, bytes);
    assert_memory_equal(bytes, "GPURAIDL", 8);
    assert_int_equal((uint32_t)load_u64(bytes + 16), LABEL_LENGTH);
    assert_string_equal((char *)bytes + 48, "archive");
    assert_int_equal(load_u64(bytes + 116), 3 | (uint64_t)2 << 32);
    assert_int_equal(load_u64(bytes + 152), 7);
    assert_int_equal(load_u64(bytes + 192), SPECIMEN_ROWS);
    assert_int_equal(load_u64(bytes + 4352 + 8), SPECIMEN_ROWS * 65536);
    assert_memory_equal(bytes + 4352 + 132, "/srv/0", 6);
    assert_int_equal(label_decode(bytes, label_span(bytes), &decoded), LABEL_VALID);
    assert_memory_equal(decoded, label, sizeof *label + 5 * sizeof(struct entry));
    free(decoded);
    free(label);
}

struct place {
    size_t at, in_struct, size;
};

#define PLACE(type, at, field)                                                                     \
    {                                                                                              \
        at, offsetof(type, field), sizeof((type *)NULL)->field                                     \
    }
#define BODY(at, field) PLACE(struct label, at, field)
#define ENTRY(at, field) PLACE(struct entry, 4352 + (at), field)

/* Gives each field in turn a value that no other has, and looks for it. */
static void assert_places(struct label *label, void *fields, const struct place *places,
                          size_t count)
{
    uint8_t bytes[2 * PAGE_BYTES];

    for (size_t i = 0; i < count; i++) {
        uint8_t *field = (uint8_t *)fields + places[i].in_struct;

        memset(field, (int)(0x80 + i), places[i].size);
        label_encode(label, bytes);
        assert_memory_equal(bytes + places[i].at, field, places[i].size);
        memset(field, 0, places[i].size);
    }
}

static void no_field_of_a_label_moves(void **state)
{
    static const struct place body[] = {BODY(32, uuid),
                                        BODY(48, name),
                                        BODY(124, block_size),
                                        BODY(128, self),
                                        BODY(132, job),
                                        BODY(136, job_row),
                                        BODY(144, log_bytes),
                                        BODY(152, generation),
                                        BODY(160, sequence),
                                        BODY(168, token),
                                        BODY(176, previous_token),
                                        BODY(184, retired),
                                        BODY(192, recorded_rows),
                                        BODY(200, witness_row),
                                        BODY(208, last_sync),
                                        BODY(216, last_scrub),
                                        BODY(224, suspect_after),
                                        BODY(232, mount_id),
                                        BODY(240, chunk_size),
                                        BODY(244, live),
                                        BODY(252, granule_pages),
                                        BODY(256, zones)};
    static const struct place entry[] = {
        ENTRY(0, state),          ENTRY(4, flags),         ENTRY(8, size),
        ENTRY(16, generation),    ENTRY(24, rebuilt_rows), ENTRY(32, records_offset),
        ENTRY(40, capacity),      ENTRY(48, stamp.size),   ENTRY(56, stamp.mtime),
        ENTRY(64, stamp.ctime),   ENTRY(72, stamp.inode),  ENTRY(80, stamp.birth),
        ENTRY(88, inode),         ENTRY(96, birth),        ENTRY(104, synced_size),
        ENTRY(112, missed_after), ENTRY(120, left_mtime)};
    struct label *label = specimen_label();

    (void)state;
    assert_places(label, label, body, COUNT_OF(body));
    assert_places(label, label->entries, entry, COUNT_OF(entry));
    free(label);
}

static void label_notices_damage_to_any_byte(void **state)
{
    struct label *label = specimen_label(), *decoded;
    uint8_t bytes[2 * PAGE_BYTES];

    (void)state;
    label_encode(label, bytes);
    for (size_t i = 0; i < LABEL_LENGTH; i++) {
        bytes[i] ^= 0x10;
        assert_int_equal(label_decode(bytes, sizeof bytes, &decoded),
                         i < 8 ? LABEL_NONE : LABEL_DAMAGED);
        bytes[i] ^= 0x10;
    }
    free(label);
}

static void only_incompatible_features_are_refused(void **state)
{
    static const struct {
        size_t at;
        enum label_verdict verdict;
    } cases[] = {{20, LABEL_TOO_NEW}, {24, LABEL_TOO_NEW}, {28, LABEL_TOO_NEW}, {112, LABEL_VALID}};
    struct label *label = specimen_label();
    uint8_t bytes[2 * PAGE_BYTES];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct label *decoded = NULL;

        label_encode(label, bytes);
        bytes[cases[i].at] |= 0x40;
        specimen_seal(bytes, LABEL_LENGTH);
        assert_int_equal(label_decode(bytes, sizeof bytes, &decoded), cases[i].verdict);
        free(decoded);
    }
    free(label);
}

static void record_belongs_to_one_row_of_one_array(void **state)
{
    struct label *label = specimen_label();
    struct block_record blocks[5], decoded[5];
    uint8_t bytes[PAGE_BYTES] = {0};
    uint64_t txn;

    (void)state;
    assert_false(record_decode(label, 0, bytes, &txn, decoded));
    specimen_blocks(blocks);
    record_encode(label, 60, 42, blocks, bytes);
    assert_int_equal(record_offset(label, 60), 7 * 76);
    assert_int_equal(load_u64(bytes + 16 + 12), blocks[1].sum);
    assert_true(record_decode(label, 60, bytes, &txn, decoded));
    assert_int_equal(txn, 42);
    assert_memory_equal(decoded, blocks, sizeof blocks);
    assert_false(record_decode(label, 61, bytes, &txn, decoded));
    label->uuid[15]++;
    assert_false(record_decode(label, 60, bytes, &txn, decoded));
    free(label);
}

static void log_header_round_trips_and_is_checked(void **state)
{
    struct label *label = specimen_label();
    struct log_header header = specimen_log_header(), decoded;
    uint8_t page[PAGE_BYTES];

    (void)state;
    log_header_encode(label, &header, page);
    assert_int_equal(load_u64(page + 128 + 16), 999);
    assert_true(log_header_decode(label, page, &decoded));
    assert_memory_equal(&decoded, &header, sizeof header);
    assert_int_equal(log_pages(label, &decoded), 2);
    label->recorded_rows = 999;
    assert_false(log_header_decode(label, page, &decoded));
    label->recorded_rows = SPECIMEN_ROWS;
    page[PAGE_BYTES - 1] ^= 1;
    assert_false(log_header_decode(label, page, &decoded));
    free(label);
}

static void growth_never_overlaps_the_old_records(void **state)
{
    struct label *label = specimen_label();

    (void)state;
    for (unsigned c = 3; c < 5; c++)
        for (unsigned step = 0; step < 12; step++) {
            struct entry *entry = &label->entries[c];
            uint64_t old_end = geometry_metadev_bytes(label, entry) - LABEL_AREA_BYTES;
            uint64_t rows = entry->capacity + 1;

            geometry_extend(label, entry, rows);
            assert_true(entry->capacity >= rows);
            assert_true(entry->records_offset >= old_end);
            assert_true(entry->records_offset >=
                        geometry_parity_end(label, entry, entry->capacity));
        }
    free(label);
}

/* A move copies no further than that size, and a new disk need be no larger. */
static void a_widening_counts_the_old_records_in_a_members_size(void **state)
{
    unsigned beyond = 0;

    (void)state;
    for (uint64_t rows = 4096; rows < 400000; rows += rows / 64 * 16) {
        struct label *label = label_new(3, 1);
        struct entry *entry = label->entries;

        label->layout = LAYOUT_STRIPED;
        label->block_size = 4 * KIB;
        label->chunk_size = 64 * KIB;
        label->table_k = 2;
        label->table_m = 1;
        geometry_place(label, entry, rows);

        uint64_t end = geometry_records(label, entry).end + LABEL_AREA_BYTES;

        if (widening_plan(label, 16, end)) {
            assert_true(geometry_metadev_bytes(label, entry) >= end);
            beyond += widening_member_bytes(label) < end;
        }
        free(label);
    }
    assert_true(beyond);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(label_round_trips_at_the_documented_offsets),
        cmocka_unit_test(no_field_of_a_label_moves),
        cmocka_unit_test(label_notices_damage_to_any_byte),
        cmocka_unit_test(only_incompatible_features_are_refused),
        cmocka_unit_test(record_belongs_to_one_row_of_one_array),
        cmocka_unit_test(log_header_round_trips_and_is_checked),
        cmocka_unit_test(growth_never_overlaps_the_old_records),
        cmocka_unit_test(a_widening_counts_the_old_records_in_a_members_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
