#include "job/writers.h"

#include "array/member.h"

void writers_find(struct array *array, struct member *member)
{
    member->has_writer = member->readable && member->disk->info.is_file &&
                         disk_find_writers(member->disk) == WRITERS_SOME;
    if (!member->has_writer)
        return;

    struct disk_probe probe = {0};

    member->doubted_ctime =
        !disk_probe(member->disk, &probe) && probe.under_loop ? LOOP_CTIME : DOUBTED_CTIME;
    if (entry_of(array, member)->stamp.ctime != DOUBTED_CTIME)
        entry_of(array, member)->stamp.ctime = member->doubted_ctime;
    if (member->trust == TRUST_CLEAN)
        member->trust = TRUST_UNKNOWN;
}

void writers_find_all(struct array *array)
{
    FOR_EACH_DATA (array, member)
        writers_find(array, member);
}

void stamp_record(struct array *array, const struct member *member)
{
    struct entry *entry = entry_of(array, member);

    member_note_paths(array, member);
    entry->stamp = member->stamp;
    if (member->has_writer)
        entry->stamp.ctime = member->doubted_ctime;
}
