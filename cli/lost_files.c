/*
 * Every byte of every range gets an owner, and is "unknown" until something claims it. So whatever
 * goes wrong on the way, the answer becomes less certain, and never "no file is hit".
 */
#include "cli/lost_files.h"

#include "cli/btrfs.h"
#include "cli/locate.h"
#include "cli/owners.h"
#include "daemon/execute.h"
#include "daemon/text/fields.h"
#include "daemon/text/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

struct inquiry {
    const json_t *status; /* of the array */
    char folder[PATH_MAX];
    int fd;
    struct statfs filesystem;
    struct location location;
    struct owners owners;

    json_t *ranges, *notes;
    bool complete;           /* no file under the folder is hit but those that are named */
    bool hits[RANGE_STATES]; /* some range in that state holds a file, or may */
    bool has[OWNER_UNKNOWN + 1];
};

static void note(struct inquiry *inquiry, const char *text)
{
    json_array_append_new(inquiry->notes, text_json(text));
}

static void doubt(struct inquiry *inquiry, const char *text)
{
    inquiry->complete = false;
    note(inquiry, text);
}

static const json_t *listed(const struct inquiry *inquiry, enum range_state state)
{
    return json_object_get(inquiry->status, range_state_words[state]);
}

static struct range range_of(const json_t *item)
{
    uint64_t start = (uint64_t)integer_at(item, "offset");

    return (struct range){start, start + (uint64_t)integer_at(item, "length")};
}

static bool is_here(const struct inquiry *inquiry, const json_t *range)
{
    return !layout_at(inquiry->status)->bare_data ||
           text_is(range, "member", inquiry->location.member);
}

static uint64_t lost_blocks(const struct inquiry *inquiry)
{
    uint64_t bytes = 0;
    const json_t *item;
    size_t i;

    json_array_foreach (listed(inquiry, RANGE_LOST), i, item)
        bytes += is_here(inquiry, item) ? (uint64_t)integer_at(item, "length") : 0;
    return divide_up(bytes, (uint64_t)MAX(integer_at(inquiry->status, "block_size"), 1));
}

/* A member that is read through its export is made good from parity; one that is mounted is not. */
static void check_member(struct inquiry *inquiry, const json_t *member)
{
    if (inquiry->location.through_export || !text_is(member, "name", inquiry->location.member))
        return;
    if (!text_is(member, "state", "ok") && !text_is(member, "state", "changed") &&
        !text_is(member, "state", "damaged"))
        doubt(inquiry, "the member is out of the array, so any of its bytes may be wrong; "
                       "gpuraid status says what to do");
    else if ((uint64_t)integer_at(member, "damaged_blocks") > lost_blocks(inquiry))
        note(inquiry, "damaged blocks that a repair can still mend are not looked up");
}

/* Says when the ranges that status lists may not be all. */
static void check_status(struct inquiry *inquiry)
{
    const json_t *status = inquiry->status, *members = json_object_get(status, "members");

    if (text_is(status, "state", "failed") || json_object_get(status, "error"))
        doubt(inquiry, "the array cannot be used, so not every range may be known; gpuraid "
                       "status says why");
    else if (!listed(inquiry, RANGE_UNDECIDED))
        doubt(inquiry, "the daemon is too old to list undecided ranges; restart it");
    if (json_is_true(json_object_get(status, "parity_read_only")))
        doubt(inquiry, "parity is read-only, so the ranges that jobs have found since are not "
                       "recorded, and are not looked up");
    if (json_is_object(json_object_get(status, "job")))
        doubt(inquiry, "a job is running, and may find more ranges; ask again when it has ended");
    for (size_t i = 0; i < json_array_size(members); i++)
        check_member(inquiry, json_array_get(members, i));
    if (inquiry->location.by_size)
        note(inquiry, "only its size says that the device is this export; if it is not, this "
                      "answer does not hold");
}

/* NULL if it can be. FIEMAP's offsets are those of the device only on some filesystems. */
static const char *why_unmappable(const struct inquiry *inquiry)
{
    if (inquiry->filesystem.f_type == BTRFS_SUPER_MAGIC && !inquiry->owners.btrfs)
        return "only root can map a Btrfs, and only one that has a single device; run btrfs scrub, "
               "which names damaged files in the kernel's log";
    if (!inquiry->owners.btrfs && inquiry->filesystem.f_type != EXT4_SUPER_MAGIC &&
        inquiry->filesystem.f_type != XFS_SUPER_MAGIC)
        return "only ext2, ext3, ext4, XFS and Btrfs can be mapped";
    if (!inquiry->location.exact)
        return "the filesystem's place in the member is not known: a device under it is not one "
               "unbroken slice, or is a file in another filesystem, or only root may ask";
    return NULL;
}

/* Splits the member's ranges at the ends of the filesystem's device. */
static void want_ranges(struct inquiry *inquiry, enum range_state state)
{
    const struct location *location = &inquiry->location;
    uint64_t start = (uint64_t)MAX(location->offset, 0);
    uint64_t end = (uint64_t)(location->offset + (int64_t)location->size);
    struct owners *owners = &inquiry->owners;
    const json_t *item;
    size_t i;

    json_array_foreach (listed(inquiry, state), i, item) {
        struct range range = range_of(item);

        if (!is_here(inquiry, item))
            continue;
        spans_add(&owners->wanted[state], MAX(range.start, start), MIN(range.end, end));
        spans_add(&owners->owned[OWNER_OUTSIDE], range.start, MIN(range.end, start));
        spans_add(&owners->owned[OWNER_OUTSIDE], MAX(range.start, end), range.end);
    }
    spans_settle(&owners->wanted[state]);
    if (owners->wanted[state].count >= MAX_RANGES)
        note(inquiry, "there are too many ranges to keep apart, so some files that are named "
                      "may be whole");
}

static void add_part(struct inquiry *inquiry, const json_t *item, enum range_state state,
                     struct range part, enum owner owner)
{
    static const char *const words[] = {
        [OWNER_FILE] = "file",       [OWNER_METADATA] = "metadata", [OWNER_FREE] = "free",
        [OWNER_OUTSIDE] = "outside", [OWNER_UNKNOWN] = "unknown",
    };

    inquiry->has[owner] = true;
    inquiry->hits[state] |= owner != OWNER_FREE && owner != OWNER_OUTSIDE;
    json_array_append_new(inquiry->ranges,
                          json_pack("{ss sI sI ss ss}", "member", text_at(item, "member"), "offset",
                                    (json_int_t)part.start, "length",
                                    (json_int_t)(part.end - part.start), "state",
                                    range_state_words[state], "holds", words[owner]));
}

/* Returns the owner of the first byte of `part`, and shortens that to what has the same owner. */
static enum owner first_owner(const struct owners *owners, struct range *part)
{
    for (enum owner owner = 0; owner < OWNER_UNKNOWN; owner++) {
        struct range owned;

        if (!spans_first(&owners->owned[owner], *part, &owned))
            continue;
        part->end = owned.start == part->start ? owned.end : owned.start;
        if (owned.start == part->start)
            return owner;
    }
    return OWNER_UNKNOWN;
}

/* A filesystem that was not mapped may also reach into other members. */
static void add_ranges(struct inquiry *inquiry, enum range_state state, bool mapped)
{
    const json_t *item;
    size_t i;

    json_array_foreach (listed(inquiry, state), i, item) {
        for (struct range rest = range_of(item), part; rest.start < rest.end;
             rest.start = part.end) {
            part = rest;

            enum owner owner = !mapped                  ? OWNER_UNKNOWN
                               : is_here(inquiry, item) ? first_owner(&inquiry->owners, &part)
                                                        : OWNER_OUTSIDE;

            add_part(inquiry, item, state, part, owner);
        }
    }
}

static void explain_owners(struct inquiry *inquiry)
{
    if (inquiry->has[OWNER_METADATA])
        doubt(inquiry, "metadata is hit, so files may be missing or wrong without being named; "
                       "unmount the filesystem and check it");
    if (inquiry->has[OWNER_UNKNOWN])
        doubt(inquiry, "some ranges belong to no file that was found: they may be metadata, or "
                       "files elsewhere in the filesystem");
    if (inquiry->has[OWNER_OUTSIDE])
        note(inquiry, "what is outside this filesystem may be a partition table, a LUKS header, "
                      "or another filesystem; ask about a folder on each of those too");
    if (json_array_size(inquiry->owners.unsearched))
        inquiry->complete = false;
}

static void look_up(struct inquiry *inquiry)
{
    struct owners *owners = &inquiry->owners;
    const char *obstacle = why_unmappable(inquiry);

    owners->offset = inquiry->location.offset;
    if (!obstacle) {
        for (enum range_state state = 0; state < RANGE_STATES; state++)
            want_ranges(inquiry, state);
        owners_find(owners, inquiry->fd, inquiry->folder);
        for (enum owner owner = 0; owner < OWNER_UNKNOWN; owner++)
            spans_settle(&owners->owned[owner]);
    }
    for (enum range_state state = 0; state < RANGE_STATES; state++) {
        add_ranges(inquiry, state, !obstacle);
        spans_clear(&owners->wanted[state]);
    }
    for (enum owner owner = 0; owner < OWNER_UNKNOWN; owner++)
        spans_clear(&owners->owned[owner]);
    if (obstacle)
        doubt(inquiry, obstacle);
    else
        explain_owners(inquiry);
}

static json_t *answer(struct inquiry *inquiry)
{
    struct owners *owners = &inquiry->owners;

    inquiry->ranges = json_array();
    inquiry->notes = json_array();
    owners->files = json_array();
    owners->unsearched = json_array();
    check_status(inquiry);
    if (json_array_size(listed(inquiry, RANGE_LOST)) ||
        json_array_size(listed(inquiry, RANGE_UNDECIDED)))
        look_up(inquiry);

    enum outcome outcome = inquiry->hits[RANGE_LOST]                              ? OUTCOME_LOST
                           : inquiry->hits[RANGE_UNDECIDED] || !inquiry->complete ? OUTCOME_DEGRADED
                                                                                  : OUTCOME_OK;

    return json_pack("{ss so so sb so so so so si}", "array", text_at(inquiry->status, "name"),
                     "folder", text_json(inquiry->folder), "member",
                     text_json(inquiry->location.member), "complete", inquiry->complete, "files",
                     owners->files, "unsearched", owners->unsearched, "ranges", inquiry->ranges,
                     "notes", inquiry->notes, "exit", outcome);
}

/* The ranges are those of the daemon's members, which an edited file may no longer name. */
static int check_array(const json_t *status, const struct array_spec *spec, struct error *error)
{
    const json_t *members = json_object_get(status, "members");

    if (!*text_at(status, "uuid"))
        return error_fail(error, "nothing is known of the ranges of %s: %s", spec->name,
                          *text_at(status, "error") ? text_at(status, "error")
                                                    : "none of its labels is within reach");
    for (unsigned c = 0; layout_of(spec->layout)->bare_data && c < spec->k; c++) {
        json_t *path = text_json(spec->path[c]);
        const json_t *member = json_array_get(members, c);
        bool same =
            !text_is(member, "role", "data") || json_equal(path, json_object_get(member, "path"));

        json_decref(path);
        if (!same)
            return error_fail(error, "the daemon has another path for data%u; run gpuraid reload",
                              c + 1);
    }
    return 0;
}

static int open_folder(struct inquiry *inquiry, const char *folder, struct error *error)
{
    struct stat status;

    if (!realpath(folder, inquiry->folder) ||
        (inquiry->fd = owners_open_folder(AT_FDCWD, inquiry->folder)) < 0 ||
        fstat(inquiry->fd, &status) || fstatfs(inquiry->fd, &inquiry->filesystem))
        return error_fail(error, "cannot open the folder %s: %s", folder, strerror(errno));
    inquiry->owners.device = status.st_dev;
    if (inquiry->filesystem.f_type == BTRFS_SUPER_MAGIC)
        inquiry->owners.btrfs = btrfs_open(inquiry->fd);
    return 0;
}

static int prepare(struct inquiry *inquiry, const struct command *command,
                   const struct config *config, struct error *error)
{
    const struct array_config *array = config_array(config, command->array);

    if (!array)
        return error_set(error, OUTCOME_USAGE, "%s has no array \"%.200s\"", config->file,
                         command->array);
    if (check_array(inquiry->status, &array->spec, error) ||
        open_folder(inquiry, command->folder, error))
        return -1;

    const struct owners *owners = &inquiry->owners;
    struct location_query query = {.folder = inquiry->folder,
                                   .device =
                                       owners->btrfs ? btrfs_device(owners->btrfs) : owners->device,
                                   .spec = &array->spec,
                                   .status = inquiry->status,
                                   .only_served = config->served_count == 1,
                                   .export = command->export};

    return locate_filesystem(&query, &inquiry->location, error);
}

json_t *lost_files(const struct command *command, const struct config *config,
                   const json_t *status_reply)
{
    struct inquiry inquiry = {.status = json_array_get(json_object_get(status_reply, "arrays"), 0),
                              .fd = -1,
                              .complete = true};
    struct error error;

    if (json_object_get(status_reply, "error"))
        return json_deep_copy(status_reply);

    json_t *reply =
        prepare(&inquiry, command, config, &error) ? error_reply(&error) : answer(&inquiry);

    btrfs_close(inquiry.owners.btrfs);
    if (inquiry.fd >= 0)
        close(inquiry.fd);
    return reply;
}
