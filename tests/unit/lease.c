/* Two hosts that reach the same members, over links that come and go, and both want to serve. */
#include "membership/lease.h"
#include "format/heartbeat.h"
#include "membership/array.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_steps.h"
#include "tests/rig/unit.h"

#define HOSTS 2
#define MOST_MEMBERS 6
#define ROUNDS 12

struct contest {
    struct bed *bed;
    struct array_spec specs[HOSTS];
    struct supervisor *hosts[HOSTS];
    unsigned cut[HOSTS];       /* a bit for each member */
    int64_t last_write[HOSTS]; /* that was no heartbeat, since the host last let the array go */
    uint8_t acknowledged, tried;
    unsigned last_server;
    unsigned *takeovers;
};

/* Paths are nbd://H/M, by host and member. */
static bool reaches(void *arg, const char *path, const struct request *request)
{
    struct contest *contest = arg;
    unsigned host = (unsigned)(path[6] - '0'), member = (unsigned)(path[8] - '0');
    int64_t now = contest->bed->sim->now;

    if (contest->cut[host] >> member & 1)
        return false;
    if (request->kind != REQUEST_WRITE)
        return true;
    if (request->offset == CLAIM_OFFSET || request->offset == HEARTBEAT_OFFSET) {
        if (is_all_zeros(request->buffer, request->length))
            contest->last_write[host] = 0;
        return true;
    }
    require(!contest->last_write[!host] || now - contest->last_write[!host] >= DEFAULT_LEASE,
            "host %u writes just after the other", host);
    contest->last_write[host] = now;
    return true;
}

static void boot(struct contest *contest, unsigned host)
{
    contest->hosts[host] = supervisor_new(&contest->bed->env, &contest->specs[host]);
    supervisor_serve(contest->hosts[host]);
    supervisor_refresh(contest->hosts[host], 0);
}

/* Whoever serves must have the last write that either host acknowledged, or a later one. */
static bool use_volume(struct contest *contest, unsigned host)
{
    struct export *export = export_open(supervisor_volume(contest->hosts[host]), 0);
    uint8_t least = contest->acknowledged;
    struct payload payload;
    bool served = export && contest->tried < UINT8_MAX;

    if (served) {
        uint8_t bytes[BLOCK], number = ++contest->tried;

        served = !live_write(export, BLOCK, BLOCK, memset(bytes, number, sizeof bytes));
        if (served && !export_read(export, 0, 1, &payload)) {
            require(payload.data[0] >= least, "host %u has lost a write", host);
            payload_give(export, &payload);
        }
        if (served && !live_write(export, 0, BLOCK, bytes))
            contest->acknowledged = MAX(contest->acknowledged, number);
    }
    if (export)
        export_close(export);
    *contest->takeovers += served && contest->last_server != host;
    contest->last_server = served ? host : contest->last_server;
    return served;
}

static void live(void *arg, unsigned host)
{
    struct contest *contest = arg;
    struct sim *sim = contest->bed->sim;
    unsigned members = contest->specs[host].k + contest->specs[host].m;

    sim_sleep(sim, (int64_t)sim_below(sim, 100 * MILLISECOND));
    boot(contest, host);
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned turn = 0; turn < 6; turn++) {
            sim_sleep(sim, (int64_t)sim_below(sim, 10 * SECOND));
            use_volume(contest, host);
        }
        contest->cut[host] = sim_one_in(sim, 2) ? 0 : (unsigned)sim_below(sim, 1U << members);
        if (!sim_one_in(sim, 6))
            continue;
        supervisor_free(contest->hosts[host]);
        boot(contest, host);
    }
    contest->cut[host] = 0;
    supervisor_free(contest->hosts[host]);
}

static void share_members(struct contest *contest, unsigned k, unsigned m)
{
    static char paths[HOSTS][MOST_MEMBERS][16];
    struct bed *bed = contest->bed;

    live_shape_striped(bed, k, m, 0, BLOCK, BLOCK);
    for (unsigned host = 0; host < HOSTS; host++)
        contest->specs[host] = bed->spec;
    for (unsigned c = 0; c < k + m; c++) {
        struct medium *medium =
            disks_add(bed->disks, bed->spec.path[c], false, live_member_bytes(4 * BLOCK));

        for (unsigned host = 0; host < HOSTS; host++) {
            snprintf(paths[host][c], sizeof paths[host][c], "nbd://%c/%c", '0' + host, '0' + c);
            contest->specs[host].path[c] = paths[host][c];
            disks_bind(bed->disks, paths[host][c], medium);
        }
    }
    step_start(bed);
    step_job(bed, JOB_CREATE);
    bed_stop_array(bed);
    bed->disks->reaches = reaches;
    bed->disks->arg = contest;
}

static void contend(struct bed *bed, void *takeovers)
{
    struct contest contest = {.bed = bed, .takeovers = takeovers};
    unsigned k = 1 + (unsigned)sim_below(bed->sim, 3), m = 1 + (unsigned)sim_below(bed->sim, 3);

    share_members(&contest, k, m);
    parallel(bed->sim->loop, HOSTS, live, &contest);

    boot(&contest, 0);
    sim_sleep(bed->sim, 4 * DEFAULT_LEASE);
    require(use_volume(&contest, 0), "a host that is alone does not serve: %s",
            supervisor_array(contest.hosts[0])->view->fault.text);
    supervisor_free(contest.hosts[0]);
    bed->disks->reaches = NULL;
    live_shut_down(bed);
}

static void two_hosts_never_write_together(void **state)
{
    unsigned takeovers = 0, first = (unsigned)setting("GPURAID_TEST_SEED", 1);
    unsigned count = (unsigned)MIN(setting("GPURAID_TEST_SCHEDULES", 30), 1000);

    (void)state;
    for (unsigned seed = first; seed < first + count; seed++)
        live_run(seed, contend, &takeovers);
    assert_true(takeovers >= count / 2);
}

/* Host 1 goes on with one member. Host 0 claims the other two, which give it no quorum, and then
 * host 1 takes those back. Host 0 may be restarted before it has noticed. */
static void rejoin_under_a_rival(struct bed *bed, void *restarts)
{
    unsigned takeovers = 0;
    struct contest contest = {.bed = bed, .cut = {1, 0}, .takeovers = &takeovers};

    share_members(&contest, 1, 2);
    boot(&contest, 1);
    for (const unsigned *cut = (const unsigned[]){0, 4, 6, 8}; *cut < 8; cut++) {
        contest.cut[1] = *cut;
        sim_sleep(bed->sim, 3 * SECOND);
        require(use_volume(&contest, 1), "host 1 does not serve");
    }
    sim_sleep(bed->sim, (int64_t)sim_below(bed->sim, 2 * SECOND));
    boot(&contest, 0);
    sim_sleep(bed->sim, 3 * DEFAULT_LEASE);
    contest.cut[1] = 0;
    if (*(bool *)restarts) {
        sim_sleep(bed->sim, (int64_t)sim_below(bed->sim, 6 * SECOND));
        supervisor_free(contest.hosts[0]);
        boot(&contest, 0);
    }
    for (unsigned turn = 0; turn < 20; turn++) {
        sim_sleep(bed->sim, 2 * SECOND);
        require(use_volume(&contest, 1) && !use_volume(&contest, 0), "host 1 has lost the array");
    }
    supervisor_free(contest.hosts[0]);
    supervisor_free(contest.hosts[1]);
    bed->disks->reaches = NULL;
    live_shut_down(bed);
}

static void a_claim_without_a_quorum_does_not_hide_the_holder(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 8; seed++) {
        live_run(seed, rejoin_under_a_rival, &(bool){false});
        live_run(seed, rejoin_under_a_rival, &(bool){true});
    }
}

/* Every other write still succeeds, so only the lease can stop the volume. */
static void lose_heartbeats(struct bed *bed, void *arg)
{
    unsigned lost = *(unsigned *)arg;

    live_shape_striped(bed, 3, 2, 0, BLOCK, BLOCK);
    for (unsigned c = 0; c < 5; c++) {
        bed_set_path(&bed->spec.path[c], "nbd://shelf", "disk", c);
        disks_add(bed->disks, bed->spec.path[c], false, live_member_bytes(4 * BLOCK));
    }
    step_start(bed);
    step_job(bed, JOB_CREATE);
    for (unsigned c = 0; c < lost; c++)
        bed_medium(bed, c)->write_errors = (struct span){HEARTBEAT_OFFSET, PAGE_BYTES};
    sim_sleep(bed->sim, DEFAULT_LEASE + SECOND);
    require(live_serving(bed) == (lost < 3), "wrong with %u heartbeats of 5 lost", lost);
    live_shut_down(bed);
}

static void a_lease_takes_half_of_the_members(void **state)
{
    (void)state;
    for (unsigned lost = 2; lost <= 3; lost++)
        live_run(lost, lose_heartbeats, &lost);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_hosts_never_write_together),
        cmocka_unit_test(a_claim_without_a_quorum_does_not_hide_the_holder),
        cmocka_unit_test(a_lease_takes_half_of_the_members),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
