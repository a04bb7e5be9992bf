/*
 * A volume stops at its next write once a filesystem that holds its sparse members is full.
 * So a job that fills a new disk ends before that. Both calls wait, and refuse the job if its next
 * step could fill one.
 */
#pragma once

#include "job/pass.h"

/* Of a grow, which writes to the members and to the disks that wait to join. */
int headroom_check_all(struct job *job);
/* Of a pass that writes only to this disk, and can fail by itself if that fills up. One that needs
 * no more than half of what is free goes on. */
int headroom_check_beside(const struct pass *pass, struct disk *disk);
