#include "tests/rig/live_model.h"
#include "tests/unit/modelling.h"

static const char *const tally_names[LIVE_TALLIES] = {
    [LIVE_STRIPED] = "striped arrays",
    [LIVE_INPLACE] = "inplace arrays",
    [LIVE_READS] = "reads",
    [LIVE_DEGRADED_READS] = "  with a member absent",
    [LIVE_WRITES] = "writes",
    [LIVE_TRIMS] = "zeroings and trims",
    [LIVE_DEGRADED_WRITES] = "  of both, with a member absent",
    [LIVE_WRITES_BESIDE_JOBS] = "  of both, beside a job",
    [LIVE_UNSYNCED_WRITES] = "rows written before their sync",
    [LIVE_HOLES] = "holes",
    [LIVE_EXCUSED_ERRORS] = "errors outside the promises",
    [LIVE_SETTLED_BLOCKS] = "blocks in doubt, then found old or new",
    [LIVE_LOG_WRAPS] = "wraps of a log",
    [LIVE_CUTS] = "power cuts",
    [LIVE_CUTS_IN_WRITES] = "  with a write in flight",
    [LIVE_CUTS_DEGRADED] = "  with a member absent",
    [LIVE_CUTS_IN_RECOVERY] = "  in recovery",
    [LIVE_CUTS_IN_REBUILD] = "  in a rebuild or a catch-up",
    [LIVE_CUTS_IN_SCRUB] = "  in a scrub",
    [LIVE_CUTS_IN_SYNC] = "  in a sync",
    [LIVE_WRITES_AT_RISK] = "unflushed writes that met a cut",
    [LIVE_REPLAYS] = "starts that replayed blocks",
    [LIVE_DEGRADED_REPLAYS] = "  with a member absent",
    [LIVE_KILLS] = "kills",
    [LIVE_STOPS] = "clean stops",
    [LIVE_PLAIN_MEMBERS] = "data members read alone after one",
    [LIVE_LOSSES] = "lost members",
    [LIVE_VANISHINGS] = "members that vanished",
    [LIVE_HANGS] = "members that hung",
    [LIVE_IO_ERRORS] = "members that gave errors",
    [LIVE_EXCESSES] = "times that too many were out",
    [LIVE_CONFIRMATIONS] = "absences confirmed",
    [LIVE_TAKEN_OUT] = "members taken out",
    [LIVE_CATCH_UPS] = "members that came back unaided",
    [LIVE_REBUILDS] = "rebuilt replacements",
    [LIVE_TAKEOVERS] = "spares that took over",
    [LIVE_ADDED_SPARES] = "added spares",
    [LIVE_ROT] = "rotten or unreadable blocks",
    [LIVE_RECORD_ROT] = "rotten or unreadable pages of records",
    [LIVE_CLEAN_SCRUBS] = "scrubs that had to find nothing",
    [LIVE_JOURNAL_ROT] = "rotten or unreadable journals",
    [LIVE_LABEL_ROT] = "rotten or unreadable labels",
    [LIVE_OLD_COPIES] = "members that went back to an old copy",
    [LIVE_DROPPERS] = "members that dropped writes",
    [LIVE_FLAKY] = "members that failed some requests",
    [LIVE_FLAPS] = "members that came and went in quick turns",
    [LIVE_EMPTIED] = "members that were emptied",
    [LIVE_LYING_STARTS] = "starts after a crash with a member wrong",
    [LIVE_ROWS_RESTORED] = "rows that a replay restored by their checksums",
    [LIVE_ROWS_SKIPPED] = "rows that it left as they were",
    [LIVE_ABANDONED] = "calls in flight when their connection closed",
    [LIVE_UNSYNCED_BAD_SECTORS] = "unreadable blocks before their first sync",
    [LIVE_LONG_SPANS] = "processes whose slots are longer than a lock group",
    [LIVE_EVICTIONS] = "pages evicted from the cache",
    [LIVE_CACHE_WAITS] = "waits for the cache to be stored",
    [LIVE_SHARE_WAITS] = "waits for memory",
    [LIVE_GRANULES] = "granules recorded",
    [LIVE_SEVERAL_GRANULES] = "arrays of several granules",
    [LIVE_GRANULE_WAITS] = "waits for a granule to be written",
    [LIVE_PAGES_MADE_PRESENT] = "pages that a sparse granule gained",
    [LIVE_SINGLE_COPIES] = "pages that were loaded from one copy",
    [LIVE_BYPASSES] = "blocks that were decoded because their member was slow",
    [LIVE_HALVES_JOINED] = "writes that an earlier one had waited for",
    [LIVE_SHARD_COMMITS] = "transactions that a shard made",
    [LIVE_SHARD_LOADS] = "loads of records by a shard",
    [LIVE_SHARD_STORES] = "stores of records by a shard",
    [LIVE_SHARD_EXITS] = "requests that had to leave their shard",
    [LIVE_CUTS_WITH_SHARDS] = "power cuts of a striped array with several shards",
    [LIVE_REMOTE] = "arrays with members on other hosts",
    [LIVE_OVERFLOWS] = "times that batch numbers outran their generation",
    [LIVE_MOVES] = "moves to a spare that began",
    [LIVE_MOVED_DISKS] = "striped members that moved to a new disk",
    [LIVE_MOVED_DATA] = "exported data members that did",
    [LIVE_MOVED_PARITY] = "parity members that did",
    [LIVE_CUTS_IN_REPLACE] = "power cuts in a replace",
    [LIVE_WIDER_DATA] = "widenings by data alone",
    [LIVE_WIDER_PARITY] = "widenings with more parity",
    [LIVE_LARGER_DISKS] = "growths onto larger disks",
    [LIVE_ADDED_DATA] = "data members added",
    [LIVE_ADDED_PARITY] = "parity members added",
    [LIVE_RETIRED_DATA] = "data members retired",
    [LIVE_RETIRED_PARITY] = "parity members retired",
    [LIVE_OFFLINE_RESHAPES] = "changes of shape with no export",
    [LIVE_RESHAPE_CUTS] = "power cuts in a change of shape",
    [LIVE_CUTS_IN_CLEARING] = "  while work areas were cleared",
    [LIVE_CUTS_IN_RESTRIPING] = "  while rows moved",
    [LIVE_CUTS_IN_JOINING] = "  while a member joined",
    [LIVE_CUTS_IN_LEAVING] = "  while one left",
    [LIVE_RESHAPE_FAULTS] = "members that failed in a change of shape",
    [LIVE_LOSSES_HALF_WAY] = "half-finished changes that lost all that is promised",
    [LIVE_AREAS_CLEARED] = "steps that cleared work areas",
    [LIVE_STEPS_PARKED] = "steps through the park",
    [LIVE_STEPS_DIRECT] = "steps straight into place",
    [LIVE_UNITS_REWRITTEN] = "units of records that clients changed as they were copied",
    [LIVE_RESHAPES_WITH_SPARES] = "changes of shape with spares",
    [LIVE_RESHAPES_AFTER_TAKEOVER] = "  of which one had become a member",
    [LIVE_TAKEOVERS_HALF_WAY] = "spares that took over in a half-finished widening",
    [LIVE_FINISHED_ON_SPARES] = "  which then finished without the old disk",
    [LIVE_MOVES_HALF_WAY] = "members that moved to a spare in a half-finished widening",
    [LIVE_SPARES_OUTGROWN] = "spares that a grow left too small",
    [LIVE_TAKEOVERS_AFTER_RESHAPE] = "spares that became members after a grow",
};

static const struct model_test test = {
    .run = live_model_run,
    .tally_names = tally_names,
    .tally_count = LIVE_TALLIES,
    .rare_tallies = LIVE_TALLIES - LIVE_RESHAPES_AFTER_TAKEOVER,
    .quick_schedules = 115,
    .replayed_schedules = 3,
};

static void the_promises_hold_while_clients_write(void **state)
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
        cmocka_unit_test(the_promises_hold_while_clients_write),
        cmocka_unit_test(a_seed_replays_exactly),
    };

    if (getenv("GPURAID_TEST_SCHEDULES"))
        cmocka_set_test_filter("the_promises_*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
