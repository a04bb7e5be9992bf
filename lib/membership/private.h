/* The inside of lib/membership. No other module includes this. */
#pragma once

#include "membership/find.h"
#include "membership/twin.h"

/* What has gone wrong lately with the disk at one path. */
struct troubles {
    unsigned read_errors;
    int64_t halved_at;
    unsigned rotten_scrubs; /* repairs in a row that found much damage there */
    bool failed_as_spare;   /* a move to it has failed, so none is tried by itself */
};

struct membership {
    struct view view;
    struct waiters watchers;
    uint8_t known_uuid[UUID_BYTES];

    struct disk *disks[MAX_PATHS]; /* by configured path */
    struct disk *metas[MAX_PATHS]; /* the same, from `first_home` on */
    struct twin *twins;            /* m of them, beside `metas`, with which they trade disks */
    int open_error[MAX_PATHS];     /* of `disks` */
    struct troubles troubles[MAX_PATHS];
    struct waivers waivers;

    /* The protocol of quorum.c. */
    struct lock label_lock;
    unsigned tokens_owed;       /* to be written before the next write is acknowledged */
    bool generation_owed;       /* those tokens also start new generations */
    bool labels_agree;          /* no current home is a token behind */
    unsigned agreed_homes;      /* how many held the records when no token was last owed */
    uint64_t failures;          /* how often tokens have come to be owed */
    uint64_t written_tokens[2]; /* of the last label that this process wrote */
    uint64_t batch;             /* the highest number that has been seen or given out */
};

/* What others may only read, for changing it. */
static inline struct view *own_view(const struct array *array)
{
    return &array->membership->view;
}

static inline struct label *own_label(const struct array *array)
{
    return (struct label *)array->label;
}

static inline struct entry *own_entry(const struct array *array, const struct member *member)
{
    return (struct entry *)entry_of(array, member);
}

static inline struct member *own_member(const struct array *array, const struct member *member)
{
    return (struct member *)&array->members[member->column];
}

/* Raises the epoch. */
void view_announce(struct array *array);

/* Gives the member a configured path, with its name and disks. */
void member_attach(const struct array *array, struct member *member, unsigned path);
/* Notes when a volume last wrote to a data member that it is about to go on without. */
void member_note_leaving(struct array *array, const struct member *member);

/* Writes the label in memory to both copies on every active home. Waits. */
void labels_write_all(struct array *array, struct faults *faults);

/* Second meta files: twin.h. */
struct twin *own_twin(const struct array *array, const struct member *member);
void twin_set(struct array *array, struct twin *twin, enum twin_state state, const char *format,
              ...) __attribute__((format(printf, 4, 5)));
/* From now on the twin gets the home's writes; those of labels only `with_labels`. */
void twin_link(const struct member *member, struct twin *twin, bool with_labels);

void twins_unlink(struct array *array);

/* Gives up the twins that have failed a request. True if there was one: the labels must leave it
 * behind before anything else is written. */
bool twins_drop_failed(struct array *array);

/* Before the first write: notes an only home that may be the outdated one of two. */
void twins_note_unproven(struct array *array);

/* The other file is gone for good, so such a home is suspect until a whole scrub has ended. */
void twin_give_up_proof(struct array *array, const struct member *member);

/* Brings the label in memory up to date, before it is written. */
void twins_note(struct array *array);

/* Of a site that has just been read: makes the better of its two files the home. */
void twin_choose_home(struct array *array, struct site *site);

/* Lets each home that cannot be written to give way to its twin. True if the labels must be found
 * again. */
bool twins_replace_unwritable(struct array *array, const struct finding *finding);

/* Once the homes are admitted: links the twins that are in step. */
void twins_admit(struct array *array);

/* Halts the array if its only home may be the outdated one of two. */
void twins_refuse_doubtful(struct array *array);
