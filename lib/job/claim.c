/*
 * A write through a mapping can pass for damage, so --changed must be able to take such blocks in.
 * But scripts pass --changed by habit, and rot that is taken in cannot be repaired. So the blocks
 * go in only if the command can mean nothing else: each member that it names has some, and none of
 * those members has an ordinary change.
 */
#include "job/claim.h"

#include "membership/health.h"

#include <inttypes.h>

/* The differences that are damage by the file's stamp, but that no job has marked yet. */
static uint64_t unmarked(const enum claim *claims, const struct change_scan *scan, unsigned c)
{
    return claims[c] == CLAIM_AGAINST_STAMP ? scan->counts.changed[c] : 0;
}

/* Whether the member's marked blocks have a known cause that is not an edit. */
static bool marks_are_explained(const struct array *array, const struct change_scan *scan,
                                const struct member *member)
{
    return scan->unreadable[member->index] || tally_of(array)->lost[member->index].count ||
           entry_of(array, member)->flags & ENTRY_GAPS || member_is_failing(array, member);
}

static uint64_t marked(const struct array *array, const struct change_scan *scan,
                       const struct member *member)
{
    return marks_are_explained(array, scan, member) ? 0 : scan->disputable[member->index];
}

static bool means_damage(const struct array *array, const enum claim *claims,
                         const struct change_scan *scan)
{
    FOR_EACH_BARE_DATA (array, member) {
        unsigned c = member->index;
        bool changed = scan->counts.changed[c] > unmarked(claims, scan, c) ||
                       member->extent != entry_of(array, member)->size;

        if (claims[c] && (changed || !(unmarked(claims, scan, c) || marked(array, scan, member))))
            return false;
    }
    return true;
}

static void leave_out(struct job *job, const struct member *member, uint64_t blocks)
{
    if (blocks)
        job_advise(job, ADVISE_SYNC_DAMAGE_TOO, member, "%" PRIu64 " %s of %s %s not taken in",
                   blocks, plural(blocks, "block", "blocks"), member->name,
                   plural(blocks, "looks like damage, and is", "look like damage, and are"));
}

/* Unmarked blocks are enough to explain the command, so then the marked ones stay out. */
static void take_in(struct job *job, const struct member *member, uint64_t fresh, uint64_t known)
{
    const struct array *array = job->array;
    uint64_t blocks = fresh ?: known;

    evidence_of(array, member)->takes_damage = !fresh;
    job_warn(job, "%" PRIu64 " %s of %s %s %s, and %s", blocks, plural(blocks, "block", "blocks"),
             member->name,
             fresh ? plural(blocks, "differs", "differ") : plural(blocks, "was", "were"),
             fresh ? "with no trace of a write" : "marked as damaged",
             plural(blocks, "is taken in as an edit", "are taken in as edits"));
    leave_out(job, member, fresh ? known : 0);
}

void claims_decide(struct job *job, const enum claim *claims, struct change_scan *scan)
{
    struct array *array = job->array;
    bool meant = means_damage(array, claims, scan);

    FOR_EACH_BARE_DATA (array, member) {
        unsigned c = member->index;
        uint64_t fresh = unmarked(claims, scan, c);

        if (!claims[c])
            continue;
        if (scan->disputable[c] && marks_are_explained(array, scan, member))
            job_warn(job,
                     "%" PRIu64 " damaged %s of %s %s not taken in, since a rebuild or a "
                     "failing disk may have left %s first",
                     scan->disputable[c], plural(scan->disputable[c], "block", "blocks"),
                     member->name, plural(scan->disputable[c], "is", "are"),
                     plural(scan->disputable[c], "it; repair it", "them; repair them"));
        if (meant) {
            take_in(job, member, fresh, marked(array, scan, member));
            continue;
        }
        leave_out(job, member, fresh + marked(array, scan, member));
        if (claims[c] == CLAIM_AGAINST_STAMP && array->label->recorded_rows) {
            evidence_of(array, member)->trust = TRUST_CLEAN;
            scan->counts.changed[c] = 0;
        }
    }
}
