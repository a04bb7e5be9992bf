/* A power cut at each write of a replace. The model seldom hits the few between the labels. */
#include "supervisor/supervisor.h"
#include "tests/rig/live_steps.h"
#include "tests/rig/unit.h"

#define MEMBER_BYTES (8 * BLOCK)
#define MOVED 1

struct cut {
    struct bed *bed;
    unsigned writes_left;
};

static void cut_when_due(void *arg, struct medium *medium, const struct request *request)
{
    struct cut *cut = arg;

    (void)medium;
    if (request->kind == REQUEST_WRITE && cut->writes_left && !--cut->writes_left)
        disks_cut_power(cut->bed->disks);
}

static void require_each_member(struct bed *bed, const char *at_worst)
{
    struct reply status = bed_status(bed);

    for (unsigned c = 0; c < 3; c++) {
        const json_t *state = reply_member(status, c, "state");

        require(json_says(state, "ok") || json_says(state, at_worst),
                "a replace has cost redundancy: %s", reply_text(status));
    }
    json_decref(status.json);
}

static void replace_until_cut(struct bed *bed, void *arg)
{
    struct cut *cut = arg;

    step_create_striped(bed, MEMBER_BYTES);
    require(!step_fill(bed, 0, 2, 7), "a write fails");
    disks_add(bed->disks, bed_rekey(bed, MOVED), false, live_member_bytes(MEMBER_BYTES));
    cut->bed = bed;
    bed->disks->arg = cut;
    bed->disks->observe = cut_when_due;

    struct job *job =
        live_start_job(bed, &(struct job_request){.kind = JOB_REPLACE, .named[MOVED] = true});

    json_decref(bed_finish_job(bed, job).json);
    bed->disks->observe = NULL;
    live_shut_down(bed);
    bed_drop_unnoted_path(bed);
    live_boot(bed, MIB);
    /* One whose label was torn serves, but may be suspect until a scrub. */
    require_each_member(bed, "damaged");
    live_wait_for_job(bed);
    step_job(bed, JOB_SCRUB);
    require_each_member(bed, "ok");
    require(step_first_byte(bed, 0, 1) == 7, "a write is lost");
    live_shut_down(bed);
    if (bed->new_path)
        bed_keep_new_path(bed);
}

static void no_power_cut_in_a_replace_costs_a_member(void **state)
{
    struct cut cut = {0};
    unsigned writes = 0;

    (void)state;
    while (!cut.writes_left) {
        cut.writes_left = ++writes;
        live_run(setting("GPURAID_TEST_SEED", 1), replace_until_cut, &cut);
    }
    assert_true(writes > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_power_cut_in_a_replace_costs_a_member),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
