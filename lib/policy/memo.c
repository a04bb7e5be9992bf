#include "policy/memo.h"

#include <string.h>

void memo_check(struct memo *memo, const struct disk_info *info, uint64_t extent,
                uint64_t block_size)
{
    if (!info->traffic.sequence || memcmp(&memo->stamp, &info->stamp, sizeof info->stamp) != 0 ||
        memcmp(&memo->traffic, &info->traffic, sizeof info->traffic) != 0 ||
        memo->extent != extent || memo->block_size != block_size)
        *memo = (struct memo){.stamp = info->stamp,
                              .traffic = info->traffic,
                              .extent = extent,
                              .block_size = block_size};
}

bool memo_find(const struct memo *memo, uint64_t row, uint64_t *sum)
{
    for (unsigned n = 0; memo->traffic.sequence && n < memo->count; n++)
        if (memo->rows[n].row == row) {
            *sum = memo->rows[n].sum;
            return true;
        }
    return false;
}

void memo_add(struct memo *memo, uint64_t row, uint64_t sum)
{
    if (memo->count == MEMO_ROWS)
        return;
    memo->rows[memo->count].row = row;
    memo->rows[memo->count++].sum = sum;
}
