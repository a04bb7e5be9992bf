/* diff: says what differs from the last sync. */
#include "job/scan.h"
#include "membership/member.h"
#include "membership/transitions.h"
#include "policy/stamps.h"

int run_diff(struct job *job)
{
    struct array *array = job->array;
    const struct label *label = array->label;
    struct change_scan scan = {0};

    if (array->view->online) {
        job_advise(job, ADVISE_SCRUB_NOT_DIFF, NULL,
                   "every write to %s updates its parity, so nothing can differ but by damage",
                   job->name);
        return 0;
    }
    job_accept(job);
    writers_find_all(array);
    FOR_EACH_BARE_DATA (array, member) {
        /* One that sampling does not recognise may only have been rewritten throughout. */
        if (member->state == MEMBER_FOREIGN && entry_of(array, member)->state == ENTRY_OK)
            member_change(array, member, ON_PRESUMPTION);
        if (evidence_of(array, member)->trust == TRUST_CHANGED)
            member_set_extent(array, member, member->stamp.size);
        scan.pass.reads[member->index] = member->state == MEMBER_OK;
    }

    int result = change_scan_run(&scan, job);

    job->counts = scan.counts;
    FOR_EACH_BARE_DATA (array, member) {
        uint64_t rows = divide_up(member->extent, label->block_size);

        if (member->state == MEMBER_OK && evidence_of(array, member)->trust == TRUST_CHANGED)
            job->counts.changed[member->index] += rows - MIN(rows, label->recorded_rows);
    }
    change_scan_free(&scan);
    return result;
}
