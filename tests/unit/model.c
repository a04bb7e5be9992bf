#include "tests/rig/model.h"
#include "tests/unit/modelling.h"

static const char *const tally_names[TALLY_COUNT] = {
    [TALLY_EDITS] = "edits",
    [TALLY_RESIZES] = "resizes",
    [TALLY_SYNCS] = "whole syncs",
    [TALLY_REFUSED_SYNCS] = "refused syncs",
    [TALLY_ROT] = "rotten blocks",
    [TALLY_METADATA_ROT] = "rotten labels, logs and records",
    [TALLY_BAD_SECTORS] = "unreadable sectors",
    [TALLY_REPAIRED_BLOCKS] = "mended blocks",
    [TALLY_LOSSES] = "lost members",
    [TALLY_WRECKS] = "members zeroed, scrambled or swapped",
    [TALLY_TAKEN_OUT] = "members taken out",
    [TALLY_REBUILDS] = "rebuilt members",
    [TALLY_REBUILDS_AFTER_TORN_SYNC] = "  after an interrupted sync",
    [TALLY_LISTED_BLOCKS] = "blocks beyond the promises, and listed",
    [TALLY_STALE_COPIES] = "old copies put back",
    [TALLY_VANISHINGS] = "members that vanished",
    [TALLY_HANGS] = "members that hung",
    [TALLY_IO_ERRORS] = "members that gave errors",
    [TALLY_CUTS] = "power cuts",
    [TALLY_CUTS_IN_SYNC] = "  in a sync",
    [TALLY_CUTS_IN_REPAIR] = "  in a repair",
    [TALLY_CUTS_IN_REBUILD] = "  in a rebuild",
    [TALLY_CUTS_IN_RECOVERY] = "  in recovery",
    [TALLY_WRITES_AT_RISK] = "unflushed writes that met a cut",
    [TALLY_KILLS] = "kills",
    [TALLY_STOPS] = "stops and cancels",
    [TALLY_RESUMES] = "resumed jobs",
    [TALLY_ENGINES_DROPPED] = "dropped devices",
    [TALLY_SAVED_EXTENTS] = "extents saved before they were overwritten",
    [TALLY_REFUSED_SAVES] = "saves that had no room",
    [TALLY_SCRIBBLES] = "half-built members written to",
    [TALLY_MAPPED_WRITES] = "writes through a mapping",
    [TALLY_DROPPED_REPAIRS] = "repairs that a member dropped",
    [TALLY_COPIES_SERVED] = "blocks restored from their copies",
    [TALLY_COPIES_STOOD_IN] = "copies that stood in for another block of the row",
    [TALLY_COPIES_PAST_TORN_SYNC] = "copies seen to outlast an interrupted sync",
    [TALLY_SHORT_OF_COPIES] = "times that some copies were lacking",
    [TALLY_MOVED_DATA] = "data members that moved to a new disk",
    [TALLY_MOVED_PARITY] = "parity members that did",
    [TALLY_RESTORED_IN_MOVE] = "blocks restored on the way",
    [TALLY_CUTS_IN_REPLACE] = "power cuts in a replace",
    [TALLY_MOVES_REPEATED] = "replaces that finished at the second try",
    [TALLY_LOSSES_IN_MOVE] = "members lost while one was half copied",
};

static const struct model_test test = {
    .run = model_run,
    .tally_names = tally_names,
    .tally_count = TALLY_COUNT,
    .quick_schedules = 300,
    .replayed_schedules = 5,
};

static void the_promises_hold_through_random_faults(void **state)
{
    (void)state;
    run_schedules(&test);
}

static void a_seed_replays_exactly(void **state)
{
    (void)state;
    replay_schedules(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_promises_hold_through_random_faults),
        cmocka_unit_test(a_seed_replays_exactly),
    };

    if (getenv("GPURAID_TEST_SCHEDULES"))
        cmocka_set_test_filter("the_promises_*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
