#include "tests/rig/keeper.h"

#include "runtime/util.h"
#include "store/saved.h"

struct kept {
    struct saved_set set;
    uint64_t offset, length;
    struct kept *next;
    uint8_t bytes[];
};

struct keeper {
    struct saver saver;
    struct model *model;
    struct kept *first;
};

/* It takes a while, so that a power cut can come between the request and its durability. */
static int append(struct saver *saver, const struct saved_set *set,
                  const struct saved_extent *extents, unsigned count, struct error *error)
{
    struct keeper *keeper = CONTAINER_OF(saver, struct keeper, saver);
    struct model *model = keeper->model;

    sim_sleep(model->sim, (int64_t)sim_below(model->sim, 5 * MILLISECOND));
    if (model->bed->disks->stopped)
        return error_fail(error, "the process has ended");
    if (!model->calm && sim_one_in(model->sim, 10)) {
        trace(TRACE_STEPS, "the state folder has no room");
        model->disturbed = true;
        model->tallies[TALLY_REFUSED_SAVES]++;
        return error_fail(error, "there is no room");
    }
    for (const struct saved_extent *extent = extents; extent < extents + count; extent++) {
        struct kept *kept = must(malloc(sizeof *kept + extent->length));

        *kept = (struct kept){*set, extent->offset, extent->length, keeper->first};
        memcpy(kept->bytes, extent->bytes, extent->length);
        keeper->first = kept;
        model->tallies[TALLY_SAVED_EXTENTS]++;
    }
    return 0;
}

/* With no set, all of them. */
static void discard(struct saver *saver, const struct saved_set *set)
{
    for (struct kept **link = &CONTAINER_OF(saver, struct keeper, saver)->first; *link;) {
        struct kept *kept = *link;

        if (set && strcmp(kept->set.id, set->id) != 0) {
            link = &kept->next;
            continue;
        }
        *link = kept->next;
        free(kept);
    }
}

/* The room runs out only after this has said yes, which is the harder case. */
static int check_room(struct saver *saver, uint64_t bytes, struct error *error)
{
    (void)saver;
    (void)bytes;
    (void)error;
    return 0;
}

struct keeper *keeper_new(struct model *model)
{
    struct keeper *keeper = NEW(struct keeper, 1);

    *keeper =
        (struct keeper){.saver = {append, discard, check_room, "/state", NULL}, .model = model};
    return keeper;
}

void keeper_free(struct keeper *keeper)
{
    discard(&keeper->saver, NULL);
    free(keeper);
}

struct saver *keeper_saver(struct keeper *keeper)
{
    return &keeper->saver;
}

bool keeper_holds(const struct keeper *keeper, unsigned column, uint64_t offset,
                  const uint8_t *bytes, size_t length)
{
    for (const struct kept *kept = keeper->first; kept; kept = kept->next)
        if (!strcmp(kept->set.member, name_of(keeper->model, column)) && kept->offset <= offset &&
            offset + length <= kept->offset + kept->length &&
            !memcmp(kept->bytes + (offset - kept->offset), bytes, length))
            return true;
    return false;
}
