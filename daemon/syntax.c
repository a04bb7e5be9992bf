#include "daemon/syntax.h"

/* In the order of the bits. */
static const struct {
    const char *name, *value, *purpose;
} options[] = {
    {"--json", "", "print the reply as one line of JSON"},
    {"--background", "", "leave the job to the daemon once it has passed its checks"},
    {"--dry-run", "", "say what would be done, and change nothing"},
    {"--repair", "", "mend damage; in the named members, what may be edits too"},
    {"--accept-lost", "", "keep the named members' lost ranges as they are now"},
    {"--watch", "", "show it again every 2 seconds, until Ctrl-C"},
    {"--no-save", "", "overwrite what may be edits without saving it first"},
    {"--wipe", "MEMBER", "overwrite this member even if it is not blank"},
    {"--changed", "MEMBER", "its differences are edits: take them in, however many"},
    {"--uuid", "UUID", "the array's, as `status` shows it"},
    {"--data", "K", "data members, 1 to 128"},
    {"--parity", "M", "parity members, 1 to 16"},
    {"--block-size", "SIZE", "a power of two from 4K to 1M (default 64K)"},
    {"--duration", "TIME", "for each figure, 1ms to 60s (default 1s)"},
    {"--trace", "FILE", "write a timeline of the batches, which Perfetto opens"},
    {"--export", "NAME", "the export that FOLDER is on, if gpuraid cannot tell"},
};

static const struct syntax syntaxes[] = {
    {"check-config", "", "Validate the configuration file.", " -c ./new.conf",
     .verb = VERB_CHECK_CONFIG},
    {"devices", "", "List the engines, and which would be used.", "", .verb = VERB_DEVICES},
    {"create", " ARRAY [--dry-run] [--wipe MEMBER]...", "Label the members of a new array.",
     " archive --wipe parity1", VERB_JOB, 1, 1, OPTION_DRY_RUN | OPTION_WIPE, .job = JOB_CREATE},
    {"sync", " ARRAY [--changed MEMBER]... [--accept-lost]", "Bring parity up to date.",
     " archive --changed data2", VERB_JOB, 1, 1, OPTION_CHANGED | OPTION_ACCEPT_LOST,
     .job = JOB_SYNC},
    {"release", " ARRAY MEMBER...", "Let data disks be changed, until the next sync.",
     " archive data2", VERB_JOB, 2, MAX_WORDS, .job = JOB_RELEASE},
    {"diff", " ARRAY", "Say what differs from the last sync.", " archive", VERB_JOB, 1, 1,
     .job = JOB_DIFF},
    {"scrub", " ARRAY [--repair [MEMBER]... [--no-save]]",
     "Check data, parity and records; mend damage.", " archive --repair", VERB_JOB, 1, MAX_WORDS,
     OPTION_REPAIR | OPTION_NO_SAVE, .job = JOB_SCRUB},
    {"rebuild", " ARRAY [MEMBER]... [--wipe MEMBER]... [--no-save]",
     "Restore members at their paths.", " archive data2 --background", VERB_JOB, 1, MAX_WORDS,
     OPTION_WIPE | OPTION_NO_SAVE, .job = JOB_REBUILD},
    {"replace", " ARRAY MEMBER [SPARE] [--wipe MEMBER]",
     "Move a working member to a spare or a new disk.", " archive data2 --background", VERB_JOB, 2,
     3, OPTION_WIPE, .job = JOB_REPLACE},
    {"grow", " ARRAY [--dry-run] [--wipe MEMBER]...",
     "Take in the disks and parity that the file has gained.", " fast --dry-run", VERB_JOB, 1, 1,
     OPTION_DRY_RUN | OPTION_WIPE, .job = JOB_GROW},
    {"retire", " ARRAY MEMBER [--dry-run] [--accept-lost]",
     "Take a data member, or the last parity, out for good.", " archive data2", VERB_JOB, 2, 2,
     OPTION_DRY_RUN | OPTION_ACCEPT_LOST, .job = JOB_RETIRE},
    {"lost-files", " ARRAY FOLDER [--export NAME]",
     "Name the files that lie in lost or undecided ranges.", " archive /mnt/disk1", VERB_LOST_FILES,
     2, 2, .options = OPTION_EXPORT},
    {"saved", " [ARRAY]", "List what repairs and rebuilds saved before overwriting it.", " archive",
     VERB_SAVED, .most = 1},
    {"put-back", " ARRAY ID [--no-save]", "Write saved bytes to their member again.",
     " archive data2-20260314-5f0c2a91", VERB_JOB, 2, 2, OPTION_NO_SAVE, .job = JOB_PUT_BACK},
    {"fail", " ARRAY MEMBER", "Take a member out.", " fast disk3", VERB_JOB, 2, 2, .job = JOB_FAIL},
    {"add-spare", " ARRAY MEMBER [--wipe MEMBER]", "Label a listed path as a spare.",
     " fast spare1", VERB_JOB, 2, 2, OPTION_WIPE, .job = JOB_ADD_SPARE},
    {"destroy", " ARRAY --uuid UUID", "Erase labels and meta files. A striped volume is gone.",
     " fast --uuid 0b0f3c1e-8a54-4c0e-9d3b-6f1e2a7c5d90", VERB_JOB, 1, 1, OPTION_UUID,
     .job = JOB_DESTROY},
    {"pause", " ARRAY", "Pause the running job.", " archive", VERB_CONTROL, 1, 1,
     .control = JOB_PAUSE},
    {"resume", " ARRAY", "Let a paused job go on.", " archive", VERB_CONTROL, 1, 1,
     .control = JOB_RESUME},
    {"cancel", " ARRAY", "End the running job.", " archive", VERB_CONTROL, 1, 1,
     .control = JOB_CANCEL},
    {"status", " [ARRAY] [--watch]", "Show the state, and what to do next.", " archive --watch",
     VERB_STATUS, .most = 1, .options = OPTION_WATCH},
    {"stats", "", "Show the daemon's counters.", " --json", .verb = VERB_STATS},
    {"metrics", "", "Print the state and the counters as Prometheus text.",
     " | promtool check metrics", VERB_STATS, .as_metrics = true},
    {"test-event", "", "Run the on_event program with a test event.", "", .verb = VERB_TEST_EVENT},
    {"examine", " PATH...", "Print labels, and the configuration that they imply.",
     " /dev/disk/by-id/ata-C", VERB_EXAMINE, 1, .most = MAX_WORDS},
    {"reload", "", "Make the daemon read its file again.", "", .verb = VERB_RELOAD},
    {"bench", " [--data K --parity M] [--block-size SIZE] [--duration TIME]",
     "Measure link, kernels and pipeline.", " --data 8 --parity 2", VERB_BENCH,
     .options = OPTION_DATA | OPTION_PARITY | OPTION_BLOCK_SIZE | OPTION_DURATION | OPTION_TRACE},
};

const struct syntax *syntax_find(const char *name, struct error *error)
{
    struct suggestion suggestion = {.word = name};

    for (size_t i = 0; i < COUNT_OF(syntaxes); i++)
        if (!strcmp(name, syntaxes[i].name))
            return &syntaxes[i];
    for (size_t i = 0; i < COUNT_OF(syntaxes); i++)
        suggest(&suggestion, syntaxes[i].name);
    error_set(error, OUTCOME_USAGE, "unknown command \"%.200s\"%s; `gpuraid --help` lists them",
              name, suggestion.text);
    return NULL;
}

static bool takes(const struct syntax *syntax, unsigned bit)
{
    return (syntax->options | OPTION_JSON | (syntax->job ? OPTION_BACKGROUND | OPTION_TRACE : 0)) &
           1U << bit;
}

unsigned syntax_option(const struct syntax *syntax, const char *word)
{
    size_t length = strcspn(word, "=");

    for (unsigned bit = 0; bit < COUNT_OF(options); bit++)
        if (takes(syntax, bit) && strlen(options[bit].name) == length &&
            !strncmp(word, options[bit].name, length))
            return 1U << bit;
    return 0;
}

void syntax_suggest_option(const struct syntax *syntax, struct suggestion *suggestion)
{
    for (unsigned bit = 0; bit < COUNT_OF(options); bit++)
        if (takes(syntax, bit))
            suggest(suggestion, options[bit].name);
}

void syntax_print_all(FILE *stream)
{
    for (size_t i = 0; i < COUNT_OF(syntaxes); i++)
        fprintf(stream, "  %s%s\n      %s\n", syntaxes[i].name, syntaxes[i].arguments,
                syntaxes[i].purpose);
}

void syntax_print(FILE *stream, const struct syntax *syntax)
{
    fprintf(stream, "Usage: gpuraid %s%s\n\n%s\n\nOptions:\n", syntax->name, syntax->arguments,
            syntax->purpose);
    for (unsigned bit = COUNT_OF(options); bit-- > 0;)
        if (takes(syntax, bit))
            fprintf(stream, "  %s %-*s %s\n", options[bit].name,
                    17 - (int)strlen(options[bit].name), options[bit].value, options[bit].purpose);
    fprintf(stream, "\nExample:\n  gpuraid %s%s\n\ngpuraid(8) has the rest.\n", syntax->name,
            syntax->example);
}
