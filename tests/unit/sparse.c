/* Sparse granules: an absent page reads as zeros, and no other page ever passes for absent. */
#include "journal/log.h"
#include "layout/geometry.h"
#include "membership/slowness.h"
#include "records/records.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_steps.h"
#include "tests/rig/unit.h"
#include "volume/volume.h"

#include <errno.h>

#define PAGES 4
#define PAGE_ROWS 78
#define MEMBERS 3

static unsigned block_in(unsigned page)
{
    return 2 * (page * PAGE_ROWS + 5);
}

static void restart(struct bed *bed)
{
    live_shut_down(bed);
    step_start(bed);
}

static const struct label *label_of(const struct bed *bed)
{
    return supervisor_array(bed->array)->label;
}

/* One granule, in which only page 1 has been written to. */
static void begin(struct bed *bed)
{
    bed->tuning = (struct tuning){.min_granule_pages = PAGES, .sparse_granules = true};
    step_create_striped(bed, (uint64_t)PAGES * PAGE_ROWS * BLOCK);
    restart(bed);
    require(!label_of(bed)->sparse_granules, "the feature is set before it is used");
    require(!step_fill_from(bed, 0, block_in(1), 1, 1), "a write fails");
    bed->tuning.sparse_granules = false; /* from the next boot on, only the label says so */
    restart(bed);
    require(label_of(bed)->sparse_granules, "the feature is not set");
}

static void write_to_page_2(struct bed *bed)
{
    require(!step_fill_from(bed, 0, block_in(2), 1, 2), "a write fails");
}

static void check_and_end(struct bed *bed)
{
    for (unsigned page = 0; page < PAGES; page++) {
        require(step_first_byte(bed, 0, block_in(page)) == page % 3, "page %u's write is wrong",
                page);
        require(!step_first_byte(bed, 0, block_in(page) + 20), "page %u is not zeros", page);
    }
    live_shut_down(bed);
}

static struct medium *copy_place(struct bed *bed, unsigned page, unsigned copy, uint64_t *offset)
{
    unsigned member;

    *offset = geometry_page_place(label_of(bed), page, copy, &member);
    return bed_medium(bed, member);
}

struct cut {
    struct disks *disks;
    unsigned at, flushes;
};

static void cut_at_a_flush(void *arg, struct medium *medium, const struct request *request)
{
    struct cut *cut = arg;

    (void)medium;
    if (request->kind == REQUEST_FLUSH && cut->flushes++ == cut->at)
        disks_cut_power(cut->disks);
}

static void cut_a_checkpoint_and_lose_a_member(struct bed *bed, void *arg)
{
    struct cut cut = {bed->disks, *(unsigned *)arg, 0};

    begin(bed);
    write_to_page_2(bed);
    bed->disks->observe = cut_at_a_flush;
    bed->disks->arg = &cut;
    live_shut_down(bed);
    bed->disks->observe = NULL;
    require(cut.flushes > cut.at, "the power was not cut");
    disks_unplug(bed->disks, bed->spec.path[sim_below(bed->sim, MEMBERS)]);
    step_start(bed);
    check_and_end(bed);
}

static void a_cut_while_a_page_becomes_present_loses_nothing(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 720; seed++)
        live_run(seed, cut_a_checkpoint_and_lose_a_member, &(unsigned){seed % 18});
}

static void return_and_lose_another(struct bed *bed, void *arg)
{
    unsigned away = *(unsigned *)arg % MEMBERS,
             lost = (away + 1 + *(unsigned *)arg / MEMBERS) % MEMBERS;

    begin(bed);
    live_shut_down(bed);

    struct medium *medium = disks_unplug(bed->disks, bed->spec.path[away]);

    step_start(bed);
    write_to_page_2(bed);
    live_shut_down(bed);
    disks_bind(bed->disks, bed->spec.path[away], medium);
    step_start(bed);
    step_job(bed, JOB_REBUILD);
    live_shut_down(bed);
    disks_unplug(bed->disks, bed->spec.path[lost]);
    step_start(bed);
    check_and_end(bed);
}

static void a_member_that_returns_learns_which_pages_are_present(void **state)
{
    (void)state;
    for (unsigned pair = 0; pair < 2 * MEMBERS; pair++)
        live_run(pair + 1, return_and_lose_another, &pair);
}

static void put_back_an_old_index(struct bed *bed, void *arg)
{
    uint8_t old[PAGE_BYTES];
    uint64_t offset;

    begin(bed);

    struct medium *medium = copy_place(bed, 0, *(unsigned *)arg, &offset);

    medium_read(medium, old, offset, sizeof old);
    write_to_page_2(bed);
    live_shut_down(bed);
    medium_edit(medium, old, offset, sizeof old);
    step_start(bed);
    check_and_end(bed);
}

static void one_old_copy_of_an_index_hides_no_page(void **state)
{
    (void)state;
    for (unsigned copy = 0; copy < 2; copy++)
        live_run(copy + 1, put_back_an_old_index, &copy);
}

/* Page 1 is present and page 3 absent, and both hold zeros in every copy. */
static void zero_pages(struct bed *bed, void *arg)
{
    static const uint8_t zeros[PAGE_BYTES];
    struct payload payload;
    uint64_t offset;

    (void)arg;
    begin(bed);
    for (unsigned copy = 0; copy < 2; copy++) {
        struct medium *medium = copy_place(bed, 3, copy, &offset);

        require(!medium_written(medium, offset), "an absent page was written");
        medium = copy_place(bed, 1, copy, &offset);
        medium_edit(medium, zeros, offset, sizeof zeros);
    }
    restart(bed);

    struct export *export = export_open(supervisor_volume(bed->array), 0);

    require(export_read(export, block_in(1) * BLOCK, BLOCK, &payload) == -EIO,
            "a page that is lost passes for absent");
    export_close(export);
    require(!step_first_byte(bed, 0, block_in(3)), "an absent page is not zeros");
    live_shut_down(bed);
}

static void a_lost_page_gives_errors_and_an_absent_one_zeros(void **state)
{
    (void)state;
    live_run(1, zero_pages, NULL);
}

/* A miss that needs a slow member reads a window of pages, and those need their index pages. */
static void read_beside_a_slow_member(struct bed *bed, void *arg)
{
    unsigned pages = 60 * PAGES, last = pages - PAGES + 1 - *(unsigned *)arg / MEMBERS * PAGES;

    bed->tuning = (struct tuning){
        .min_granule_pages = PAGES, .sparse_granules = true, .min_cache_pages = 25 * READ_STREAMS};
    step_create_striped(bed, (uint64_t)pages * PAGE_ROWS * BLOCK);
    for (unsigned page = 1; page < pages; page += PAGES)
        require(!step_fill_from(bed, 0, block_in(page), 1, 1), "a write fails");
    restart(bed);

    struct array *array = supervisor_volume(bed->array)->array;

    records_drop_clean(array);
    member_set_slow(array, &array->members[*(unsigned *)arg % MEMBERS], true);
    require(step_first_byte(bed, 0, block_in(last)) == 1, "a write is lost");
    require(records_count(array->records) <= array->records->limit / READ_STREAMS + 1,
            "one read has loaded %zu pages", records_count(array->records));
    live_shut_down(bed);
}

static void reading_ahead_does_not_spread_from_index_to_index(void **state)
{
    (void)state;
    for (unsigned choice = 0; choice < 5 * MEMBERS; choice++)
        live_run(choice + 1, read_beside_a_slow_member, &choice);
}

/* The cache holds one page, so the first is evicted, and only its checksum is remembered. */
static void put_back_an_old_page(struct bed *bed, void *arg)
{
    uint8_t old[PAGE_BYTES];
    uint64_t offset;

    begin(bed);
    live_shut_down(bed);
    bed->tuning.min_cache_pages = 1;
    live_boot(bed, 0);
    json_decref(bed_status(bed).json);

    struct array *array = supervisor_volume(bed->array)->array;
    struct medium *medium = copy_place(bed, 1, *(unsigned *)arg, &offset);

    medium_read(medium, old, offset, sizeof old);
    require(!step_fill_from(bed, 0, block_in(1) + 20, 1, 9) && !log_checkpoint(array),
            "a write fails");
    medium_edit(medium, old, offset, sizeof old);
    step_first_byte(bed, 0, block_in(3));
    require(!page_find(array, 1), "the page was not evicted");
    require(step_first_byte(bed, 0, block_in(1) + 20) == 9, "an old copy passes for the page");
    live_shut_down(bed);
}

static void an_old_copy_does_not_pass_for_a_page_that_was_evicted(void **state)
{
    (void)state;
    for (unsigned copy = 0; copy < 2; copy++)
        live_run(copy + 1, put_back_an_old_page, &copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_while_a_page_becomes_present_loses_nothing),
        cmocka_unit_test(a_member_that_returns_learns_which_pages_are_present),
        cmocka_unit_test(one_old_copy_of_an_index_hides_no_page),
        cmocka_unit_test(a_lost_page_gives_errors_and_an_absent_one_zeros),
        cmocka_unit_test(reading_ahead_does_not_spread_from_index_to_index),
        cmocka_unit_test(an_old_copy_does_not_pass_for_a_page_that_was_evicted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
