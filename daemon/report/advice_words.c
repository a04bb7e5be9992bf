/* Each follows the library's facts after a semicolon, or if it starts with a capital, a full stop.
 */
#include "daemon/report/advice_words.h"

#include "daemon/text/text.h"
#include "runtime/util.h"

#include <ctype.h>

static const char *const templates[ADVICE_KINDS] = {
    [ADVISE_ACCEPT_OR_RESTORE] =
        "If that is meant, run gpuraid sync {array} --changed {member}; to get the old content "
        "back, run gpuraid rebuild {array} --wipe {member}",
    [ADVISE_CHANGED_IS_FOR_DATA] = "--changed takes data members, and {member} is parity",
    [ADVISE_CHANGED_IS_FOR_EDITS] =
        "--changed takes in edits made directly to a member, and {array} is written through its "
        "exports. To edit a member directly, wait until the array is healthy, and set export = no "
        "first",
    [ADVISE_CHANGED_LATER] =
        "no label of {array} can be written now, so a later sync needs --changed for what you edit",
    [ADVISE_CHECK_PATH_OR_ADD_WIPE] = "check the path, or add --wipe {member} to overwrite it",
    [ADVISE_CHECK_SERVERS] = "check the network, its members' servers, and the keys",
    [ADVISE_CHECK_PATH_OR_WIPE] =
        "check the path, or to overwrite it, run gpuraid rebuild {array} --wipe {member}",
    [ADVISE_CHECK_FOREIGN_DISK] =
        "check what is at the path of {member}; to overwrite it, run gpuraid "
        "rebuild {array} --wipe {member}",
    [ADVISE_CLEAR_META_PATH] = "move it away or change the path, then run gpuraid rebuild {array}",
    [ADVISE_COPY_THEN_WIPE] =
        "copy what you want from it, then run gpuraid rebuild {array} --wipe {member}",
    [ADVISE_COVER_REST] = "before using the rest, run gpuraid sync {array} --changed {member}",
    [ADVISE_CREATE] = "run gpuraid create {array}",
    [ADVISE_CREATE_OR_MOUNT] = "run gpuraid create {array}, unless it has been created before: "
                               "then mount or reconnect what holds {member}",
    [ADVISE_CREATE_OR_RECONNECT] = "If it is new, run gpuraid create {array}; if not, reconnect "
                                   "its parity, or put its old path back",
    [ADVISE_DROP_OLDER_META_FILE] =
        "move away the one that missed the last sync or write, then run gpuraid rebuild {array}",
    [ADVISE_EXAMINE_EACH] = "run gpuraid examine on each, and take away the one that is not wanted",
    [ADVISE_EXPORT_REST] =
        "to use the rest, unmount the exports, set export = no, run gpuraid reload, and run "
        "gpuraid sync {array} --changed {member}; then set export = yes again",
    [ADVISE_FINISH_GROW] =
        "a grow has not finished; unless it is running, run gpuraid grow {array}",
    [ADVISE_FINISH_RETIRE] =
        "{member} has not retired yet; unless that is running, run gpuraid retire {array} {member}",
    [ADVISE_GROW] = "to take in what waits, run gpuraid grow {array}",
    [ADVISE_GROW_FILESYSTEM] = "a device of gpuraid-volume@ takes that size by itself, and any "
                               "other client when it attaches again. Then grow "
                               "the filesystem, with resize2fs DEVICE, xfs_growfs "
                               "FOLDER or btrfs filesystem resize max FOLDER",
    [ADVISE_GIVE_UP_SIDE] = "Choose the side to give up, and run gpuraid rebuild {array} with "
                            "--wipe for each of its labelled members",
    [ADVISE_GROW_PARITY_FIRST] =
        "to use the rest, replace the parity with larger disks, and then run gpuraid grow {array}",
    [ADVISE_GROW_PARITY] = "give each parity member that is too small a larger disk, run gpuraid "
                           "rebuild {array}, and then run gpuraid sync {array} --changed {member}",
    [ADVISE_GROW_PARITY_UNEXPORTED] =
        "give each parity member that is too small a larger disk, run gpuraid rebuild {array}, and "
        "then, with export = no, run gpuraid sync {array} --changed {member}",
    [ADVISE_KEEP_OR_REPAIR] = "if you wrote to the disk of {member} directly, run gpuraid sync "
                              "{array}{changed}; if not, run gpuraid scrub {array} --repair{each}",
    [ADVISE_KEEP_OR_UNDO] = "to keep that, run gpuraid sync {array} --changed {member}; to undo "
                            "it, run gpuraid rebuild {array} --wipe {member}",
    [ADVISE_LIST_SPARE] = "{member} is failing: list a new disk as {other}, run gpuraid reload, "
                          "and then run gpuraid add-spare {array} {other}",
    [ADVISE_MAKE_ROOM] = "Make room, then run gpuraid sync {array} again",
    [ADVISE_MAKE_ROOM_AND_REPEAT] = "Make room, then repeat the command",
    [ADVISE_MAKE_SPARE] = "gpuraid add-spare makes it a spare",
    [ADVISE_REPAIR_META_PATH] =
        "put that right or change the path, then run gpuraid rebuild {array}",
    [ADVISE_MOUNT] =
        "mount it, or if it is gone for good, mount a new one there or change the path in the "
        "configuration. If none belongs there, make an empty file at that path",
    [ADVISE_MOUNT_META_FILE] = "mount its filesystem, then run gpuraid rebuild {array}",
    [ADVISE_MOVE_ASIDE] = "move that file aside, and run gpuraid rebuild {array} {member}",
    [ADVISE_MOVE_TO_SPARE] =
        "{member} is failing; run gpuraid rebuild {array} to move it to a spare",
    [ADVISE_MOVE_TO_STANDBY] = "{member} is failing; run gpuraid replace {array} {member} {other}",
    [ADVISE_NEW_DISK_OR_SPARE] =
        "put a new disk there, or to use it again, run gpuraid add-spare {array} {member}",
    [ADVISE_NEW_DISK_OR_WIPE] =
        "put a new disk there, or to use it all the same, add --wipe {member}",
    [ADVISE_NEW_KEY] = "give {member} the new disk's path in the configuration, and if a daemon "
                       "runs, run gpuraid reload",
    [ADVISE_NEW_KEY_OR_SPARE] = "name a spare after it, or give {member} the new disk's path in "
                                "the configuration and run gpuraid reload",
    [ADVISE_NEW_SPARE] = "put a new disk here, and run gpuraid add-spare {array} {member}",
    [ADVISE_NO_SAVE] = "To overwrite it unsaved, add --no-save",
    [ADVISE_NO_SAVE_OF_REST] =
        "To overwrite them unsaved, add --no-save. Other blocks may have been overwritten: to keep "
        "edits, first put back each set that gpuraid saved lists for them",
    [ADVISE_NO_WIPE_OF_DATA] =
        "create never writes to a data member, so --wipe {member} is a mistake",
    [ADVISE_OCCUPIED] = "{member} may hold something else; check its path, and copy what you want "
                        "from it. To overwrite it, run gpuraid rebuild {array} --wipe {member}",
    [ADVISE_OLD_PATH_OR_REBUILD] =
        "if the old disk of {member} works and has not been reused, put its path back and run "
        "gpuraid reload; if not, run gpuraid rebuild {array}",
    [ADVISE_PUT_BACK] = "if it was an edit, run gpuraid put-back {array} {other}",
    [ADVISE_REBUILD] = "run gpuraid rebuild {array}",
    [ADVISE_REBUILD_BEFORE_EDITS] = "first run gpuraid rebuild {array}",
    [ADVISE_REBUILD_FIRST] = "Run gpuraid rebuild {array} first",
    [ADVISE_REBUILD_NOT_ADD] = "gpuraid rebuild brings a member back",
    [ADVISE_REBUILD_OR_ABANDON] =
        "to get that back, run gpuraid rebuild {array}; or to give it up, "
        "run gpuraid retire {array} {member} --accept-lost",
    [ADVISE_REBUILD_OR_ADD_WIPE] = "to replace members of that array use gpuraid rebuild, or add "
                                   "--wipe {member} to overwrite it",
    [ADVISE_REBUILD_TO_REPLACE] = "to replace {member}, run gpuraid rebuild {array}",
    [ADVISE_RECONNECT] = "reconnect them, starting with {member}",
    [ADVISE_RECONNECT_AND_SYNC] =
        "Reconnect it and sync again, or replace it and run gpuraid rebuild {array}",
    [ADVISE_RECONNECT_OR_CREATE] = "reconnect its members, or put their old paths back; if all "
                                   "that had labels are gone for good, run gpuraid create {array}",
    [ADVISE_RECONNECT_OR_FAIL] =
        "Reconnect {member}, or if it is gone, run gpuraid fail {array} {member}",
    [ADVISE_RECONNECT_OR_REBUILD] =
        "reconnect {member}, or replace it and run gpuraid rebuild {array}",
    [ADVISE_RECONNECT_OR_REPLACE] = "reconnect it, or replace it and run gpuraid rebuild {array}",
    [ADVISE_RECONNECT_OR_WIPE] =
        "reconnect them and try again. To restore what can be without them, run gpuraid rebuild "
        "{array} MEMBER... with --wipe for each one that is gone for good",
    [ADVISE_RELEASE_AND_RESTORE] =
        "if a member has come back, run gpuraid scrub {array} --repair. Restore what is still lost "
        "from a backup after gpuraid release {array} {member}, then run gpuraid sync {array} "
        "--changed {member}; add --accept-lost to keep those ranges as they are, as when no file "
        "is in them any more",
    [ADVISE_REMAKE_META_FILE] = "bring it back, or to make it anew, run gpuraid rebuild {array}",
    [ADVISE_REPAIR] = "run gpuraid scrub {array} --repair",
    [ADVISE_REPAIR_BEFORE_EDITS] = "first run gpuraid scrub {array} --repair",
    [ADVISE_REPEAT_REPAIR] = "Then repeat the repair",
    [ADVISE_REPLACE] = "to move {member} to its new disk, run gpuraid replace {array} {member}",
    [ADVISE_REPLACE_FAILING] = "{member} is failing: leave it connected, give its key a new disk, "
                               "and run gpuraid replace {array} {member}",
    [ADVISE_REPLACE_PARITY] = "replace them and run gpuraid rebuild {array}",
    [ADVISE_REPLACE_DISPLACED] =
        "{member} has been replaced before: put a new disk there and run gpuraid rebuild {array}, "
        "or to use it again, run gpuraid add-spare {array} {member}",
    [ADVISE_REPLAY] = "{name} was not stopped cleanly, so an edit to a member would not show yet; "
                      "start the daemon, or run gpuraid sync {array}",
    [ADVISE_RESTORE_CONFIG] =
        "put the file back as it was (gpuraid examine prints the section), "
        "or destroy the array, which erases a striped one, and create it anew",
    [ADVISE_RESTORE_FIRST] = "sync, repair or rebuild first, as gpuraid status advises",
    [ADVISE_RESTORE_LOST] =
        "if a member has come back, run gpuraid scrub {array} --repair. Restore what is still lost "
        "from a backup, then run gpuraid sync {array} --changed {member}; add --accept-lost to "
        "keep those ranges as they are, as when no file is in them any more",
    [ADVISE_RESTORE_WHAT_CAN_BE] = "run gpuraid rebuild {array} to restore what can be",
    [ADVISE_RESUME] = "run gpuraid resume {array}",
    [ADVISE_RETURN_BEFORE_SYNC] = "Put it back, or run gpuraid rebuild {array}, before a sync",
    [ADVISE_RETURN_META_FILE] =
        "Bring the first back, or if it is gone for good, run gpuraid rebuild {array}",
    [ADVISE_RETURN_META_OR_CREATE] =
        "bring that file back, or if there is none, run gpuraid create {array} --wipe {member}",
    [ADVISE_REUSE_AS_SPARE] = "gpuraid add-spare puts it to use",
    [ADVISE_SCRUB_FIRST] = "run gpuraid scrub {array} first",
    [ADVISE_SCRUB_NOT_DIFF] = "gpuraid scrub finds that",
    [ADVISE_SCRUB_ONCE_WRITABLE] =
        "parity is read-only, so status will not show that {member} differs; make parity writable, "
        "and run gpuraid scrub {array} again",
    [ADVISE_SCRUB_TO_LIST] = "gpuraid scrub {array} lists them",
    [ADVISE_SEE_DEVICES] = "see `gpuraid devices`, or set engine = auto",
    [ADVISE_SEE_HEALED] =
        "had blocks that differed, and gpuraid saved {array} lists what they held, last in {other}",
    [ADVISE_SEE_LOST] = "gpuraid status lists them",
    [ADVISE_SEE_NEEDS] = "gpuraid status shows what it needs",
    [ADVISE_SEE_SAVED] = "gpuraid saved lists what there is",
    [ADVISE_SEE_STATUS] = "gpuraid status says what to do",
    [ADVISE_SEE_UUID] = "gpuraid status shows it",
    [ADVISE_SETTLE_OTHER] = "If you can undo that, do so, and run gpuraid scrub {array} --repair; "
                            "to keep it, run gpuraid sync {array} --changed {member}",
    [ADVISE_SET_WRITABLE] = "blockdev --setrw lifts that",
    [ADVISE_SPLIT_EDIT] =
        "part of the edit to {member} was saved and overwritten, to restore a member that was out. "
        "To keep the edit, run gpuraid put-back {array} {other}, and then run gpuraid sync {array} "
        "--changed {member}; to undo it, run gpuraid scrub {array} --repair {member}",
    [ADVISE_SYNC] = "run gpuraid sync {array}",
    [ADVISE_SYNC_CHANGED] = "run gpuraid sync {array} --changed {member}",
    [ADVISE_SYNC_DAMAGE_TOO] =
        "only if they are edits too, sync again with gpuraid sync {array} --changed {member}",
    [ADVISE_SYNC_FIRST] = "run gpuraid sync first",
    [ADVISE_SYNC_MOUNTED] = "{member} has been mounted read-write, or written to; run gpuraid sync "
                            "{array} --changed {member}",
    [ADVISE_SYNC_ONCE_CLOSED] =
        "once nothing has {member} open for writing, run gpuraid sync {array}",
    [ADVISE_SYNC_ONCE_QUIET] = "once that has ended, run gpuraid sync {array}",
    [ADVISE_SYNC_RELEASED] =
        "{member} is released; once you have changed it and unmounted it, run gpuraid sync {array}",
    [ADVISE_SYNC_THEN_REPAIR] =
        "{member} has unreadable blocks: take in any edits with gpuraid sync {array} --changed "
        "{member}, and only then run gpuraid scrub {array} --repair {member}",
    [ADVISE_SYNC_TO_COMPARE] =
        "{member} is not the disk of the last sync; run gpuraid sync {array} to compare it",
    [ADVISE_UNMOUNT] =
        "unmount it or remount it read-only, and run gpuraid sync {array} --changed {member}",
    [ADVISE_UNMOUNT_RELEASED] = "unmount it or remount it read-only, and run gpuraid sync {array}",
    [ADVISE_USE_EXPORT] = "{member} is exported, so change it through its export; or set export = "
                          "no, run gpuraid reload, and release it then",
    [ADVISE_WAIT_FOR_JOB] = "wait for the job, or run gpuraid cancel {array}",
    [ADVISE_WAIT_FOR_SPARE] = "wait for a spare to take over from {member}, which the daemon sees "
                              "to; gpuraid status shows the progress",
    [ADVISE_WAIT_OR_CANCEL] = "wait for it, or run gpuraid cancel {array}",
    [ADVISE_WIPE_STANDBY] = "check its path, or to overwrite it, run gpuraid replace {array} "
                            "{member} {other} --wipe {other}",
    [ADVISE_WRITABLE_PARITY] = "make it writable, or copy it to another disk and change the paths",
    [ADVISE_WRITE_ANEW] = "write the lost ranges anew, through the export",
};

/* Writes each of the members after `prefix`. */
static void put_each(FILE *out, const char *prefix, const char *members)
{
    for (size_t length; (length = strcspn(members, ","));
         members += length + strspn(members + length, ", "))
        fprintf(out, "%s%.*s", prefix, (int)length, members);
}

static void put_field(FILE *out, const char *field, const struct advice *advice)
{
    char word[SHELL_WORD_BYTES(sizeof advice->array)];

    quote_for_shell(word, advice->array);
    if (starts_with(field, "{array}"))
        fputs(word, out);
    else if (starts_with(field, "{name}"))
        fputs(advice->array, out);
    else if (starts_with(field, "{member}"))
        fprintf(out, "%.200s", advice->member);
    else if (starts_with(field, "{other}"))
        fputs(advice->other, out);
    else
        put_each(out, starts_with(field, "{changed}") ? " --changed " : " ", advice->member);
}

void error_spell_out(struct error *error)
{
    const char *template = templates[error->advice.kind];
    size_t length = strlen(error->text);

    if (!template)
        return;

    FILE *out = must(fmemopen(error->text + length, sizeof error->text - length, "w"));

    if (length && error->text[length - 1] != ' ')
        fputs(isupper((unsigned char)*template) ? ". " : "; ", out);
    for (const char *at = template; *at; at++) {
        if (*at != '{') {
            fputc(*at, out);
            continue;
        }
        put_field(out, at, &error->advice);
        at += strcspn(at, "}");
    }
    fclose(out);
    error->text[sizeof error->text - 1] = '\0';
    error->advice = NO_ADVICE;
}

json_t *error_json(const struct error *error)
{
    struct error spelled = *error;

    error_spell_out(&spelled);
    return spelled.text[0] ? text_json(spelled.text) : json_null();
}
