#include "cli/help.h"

#include "daemon/config.h"
#include "daemon/syntax.h"

static const char after_commands[] =
    "\nOptions:\n"
    "  -c FILE        the configuration (default " DEFAULT_CONFIG ")\n"
    "  --json         print the reply as one line of JSON\n"
    "  --background   leave a job to the daemon once it has passed its checks\n"
    "  --trace FILE   write a timeline of a job or of bench, which Perfetto opens\n"
    "  --help         this text; after a command, its options and an example\n"
    "  --version      the version\n"
    "\nExamples:\n"
    "  gpuraid create archive           # label the members of [array archive]\n"
    "  gpuraid sync archive             # compute parity, and again after changes\n"
    "  gpuraid scrub archive --repair   # check every block, and mend damage\n"
    "  gpuraid rebuild archive          # after replacing a dead member\n"
    "  gpuraid replace archive data2    # move a working member to its new disk\n"
    "  gpuraid grow archive             # after listing more disks in the file\n"
    "  gpuraid status --watch           # follow the arrays and their jobs\n"
    "\nExit status:\n"
    "  0  done, healthy or repaired    3  damage or lost redundancy, all recoverable\n"
    "  1  refused or failed            4  data is lost\n"
    "  2  bad usage or configuration   5  nothing is wrong, but not all is synced";

int print_help(const char *command, struct error *error)
{
    if (command) {
        const struct syntax *syntax = syntax_find(command, error);

        if (syntax)
            syntax_print(stdout, syntax);
        return syntax ? 0 : -1;
    }
    puts("Usage: gpuraid [-c FILE] COMMAND [ARRAY] [OPTIONS]\n\nCommands:");
    syntax_print_all(stdout);
    puts(after_commands);
    return 0;
}
