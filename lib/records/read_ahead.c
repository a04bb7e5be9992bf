#include "records/read_ahead.h"

#include "layout/geometry.h"
#include "membership/slowness.h"
#include "records/pages.h"
#include "records/sparse.h"

/* As many as one round of requests takes, and that leave most of the cache alone. */
static unsigned most_pages(const struct array *array)
{
    return (unsigned)MIN(PAGES_AT_ONCE / geometry_page_copies(array->label) * 7 / 8,
                         array->records->limit / READ_STREAMS);
}

/* The longer a reader has gone straight on, the further ahead is read. */
static unsigned follow_stream(struct array *array, struct range needed)
{
    struct records *records = array->records;
    uint64_t missed = needed.end - 1;

    for (struct read_stream *stream = records->streams; stream < records->streams + READ_STREAMS;
         stream++)
        if (stream->next && missed >= stream->next &&
            needed.start <= stream->next + stream->ahead / 4) {
            stream->ahead = MIN(4 * stream->ahead + 4, most_pages(array));
            stream->next = missed + 1 + stream->ahead;
            return stream->ahead;
        }
    records->streams[records->oldest_stream++ % READ_STREAMS] = (struct read_stream){missed + 1, 0};
    return 0;
}

/* The first load of a page needs every copy, even a slow member's, since all the others could be
 * out of date. So one such wait is made to serve many pages. */
static bool waits_for_slow_member(const struct array *array, uint64_t page)
{
    bool slow = false;

    for (unsigned copy = 0, metadev; copy < geometry_page_copies(array->label); copy++) {
        geometry_page_place(array->label, page, copy, &metadev);
        slow |= member_is_slow(array, &array->members[metadev]);
    }
    return slow && !page_sum_recall(&array->records->sums, page);
}

struct range pages_to_read(struct array *array, struct range needed)
{
    uint64_t last = needed.end - 1, per_page = records_per_page(array->label);
    struct range read = needed;

    /* An index page is fetched on behalf of other pages, which are waiting to be loaded. Reading
     * around it could come to wait for those. The pages around a shard's are another shard's. */
    if (loop_shard(array->loop) || page_is_index(array, last) || !array->view->online ||
        needed.start == needed.end || page_find(array, last) ||
        !row_is_recorded(array, last * per_page))
        return needed;
    if (most_pages(array) && waits_for_slow_member(array, last))
        read = (struct range){MIN(needed.start, round_down(last, most_pages(array))),
                              round_up(needed.end, most_pages(array))};
    else
        read.end += follow_stream(array, needed);
    read.end = MAX(needed.end, MIN(read.end, divide_up(geometry_rows(array->label), per_page)));
    return read;
}
