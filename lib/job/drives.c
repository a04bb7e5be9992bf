#include "job/job.h"
#include "membership/member.h"
#include "membership/mirror.h"

#include <stdio.h>

/* One warning for each device, however many share it. */
void job_warn_of_shared_drives(struct job *job)
{
    const struct array *array = job->array;
    struct disk *disks[MAX_COLUMNS + 2 * MAX_PARITY] = {0};
    uint64_t drives[COUNT_OF(disks)] = {0};
    unsigned metas = array->columns + array->m, count = metas + array->m;

    FOR_EACH_MEMBER (array, member) {
        disks[member->index] = member->disk;
        if (member->metadev && member->metadev != member->disk)
            disks[member->index + array->m] = member->metadev;
        if (mirror_of(array, member))
            disks[metas + member->index - array->k] = mirror_of(array, member)->disk;
    }
    for (unsigned a = 0; a < count; a++)
        if (disks[a] && disk_find_drive(disks[a], &drives[a]))
            disks[a] = NULL;
    for (unsigned a = 0; a < count; a++) {
        char names[(MAX_COLUMNS + 2 * MAX_PARITY) * 14] = "";
        const struct disk *first = disks[a];
        unsigned sharing = 0;

        for (unsigned b = a; b < count; b++) {
            char *end = names + strlen(names);
            size_t left = sizeof names - strlen(names);
            const char *comma = sharing ? ", " : "";

            if (!first || !disks[b] || drives[a] != drives[b])
                continue;
            if (b < array->columns)
                snprintf(end, left, "%s%s", comma, array->members[b].name);
            else
                snprintf(end, left, "%s%s%u", comma, meta_key(array, disks[b]),
                         b - (b < metas ? array->columns : metas) + 1);
            disks[b] = NULL;
            sharing++;
        }
        if (sharing > 1)
            job_warn(job, "%s share a %s, so one failure can take them all", names,
                     path_is_remote(first->path) ? "host" : "device");
    }
}
