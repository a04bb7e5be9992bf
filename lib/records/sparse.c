#include "records/sparse.h"

#include "layout/geometry.h"

/* Each block of the index page lends 16 bits of its fingerprint, which a thin layout leaves 0. */
#define WORD_BITS 16
#define WORD_SHIFT 8

unsigned sparse_span(const struct array *array)
{
    const struct label *label = array->label;
    bool sparse = label->sparse_granules || label->granule_pages > MIN_GRANULE_PAGES ||
                  array->env->tuning.sparse_granules;

    return array->layout->thin && sparse ? MIN(label->granule_pages, MOST_INDEXED_PAGES) : 0;
}

bool page_is_index(const struct array *array, uint64_t page)
{
    return sparse_span(array) && page % sparse_span(array) == 0;
}

/* How many of the `i`-th record's blocks have a word. */
static unsigned words_in(const struct array *array, unsigned i)
{
    unsigned words = (unsigned)divide_up(sparse_span(array), WORD_BITS);
    unsigned slots = record_slots(array->label);

    return MIN(words - MIN(words, i * slots), slots);
}

bool index_merge(const struct array *array, struct page *index, unsigned i,
                 struct block_record *blocks, bool seen)
{
    bool agree = true;

    for (unsigned c = 0; c < words_in(array, i); c++) {
        uint16_t *known = &index->absent[i * record_slots(array->label) + c];
        uint16_t word =
            (uint16_t)(blocks[record_column(array->label, c)].fingerprint >> WORD_SHIFT);

        blocks[record_column(array->label, c)].fingerprint &= (1U << WORD_SHIFT) - 1;
        agree &= !seen || *known == word;
        *known = seen ? *known & word : word;
    }
    return agree;
}

void index_embed(const struct array *array, const uint16_t *absent, unsigned i,
                 struct block_record *blocks)
{
    for (unsigned c = 0; c < words_in(array, i); c++) {
        assert(blocks[record_column(array->label, c)].fingerprint <= FINGERPRINT_NONE);
        blocks[record_column(array->label, c)].fingerprint |=
            (uint32_t)(absent ? absent[i * record_slots(array->label) + c] : UINT16_MAX)
            << WORD_SHIFT;
    }
}

/* How far the page lies after its index page. */
static unsigned distance(const struct array *array, uint64_t page)
{
    unsigned span = sparse_span(array);

    assert(span && page % span);
    return (unsigned)(page % span);
}

static struct page *hold_index(struct record_hold *hold, struct array *array, uint64_t page)
{
    uint64_t number = page - distance(array, page);
    uint64_t row = number * records_per_page(array->label);

    records_hold(hold, array, row, row + 1);
    return page_find(array, number);
}

static bool has_bit(const struct page *index, uint64_t place)
{
    return index->absent[place / WORD_BITS] >> place % WORD_BITS & 1;
}

/* A span with no absent page is noted as full, so that its index page need not stay in the cache.
 */
bool page_is_absent(struct array *array, uint64_t page)
{
    unsigned span = sparse_span(array), place = 1;
    uint8_t *full = array->records->full_spans;
    struct record_hold hold = {0};

    assert(span);
    if (full && isset(full, page / span))
        return false;
    loop_exclusive(array->loop); /* the index page may be another shard's */

    const struct page *index = hold_index(&hold, array, page);
    bool absent = has_bit(index, page % span);

    while (place < span && !has_bit(index, place))
        place++;
    if (full && place == span)
        setbit(full, page / span);
    records_release(&hold);
    return absent;
}

/* A member that is out gets the pages again in which a row has a later transaction than its own. So
 * the index page's first row gets one, as a granule's empty records do. */
void page_note_present(struct array *array, struct page *page)
{
    unsigned place = distance(array, page->number);
    struct record_hold hold = {0};

    loop_exclusive(array->loop);

    struct page *index = hold_index(&hold, array, page->number);

    index->absent[place / WORD_BITS] &= (uint16_t) ~(1U << place % WORD_BITS);
    index->txns[0] = MAX(index->txns[0], array->records->retiring | 1);
    page_dirty(array, index);
    page->presence = PAGE_PRESENT;
    records_release(&hold);
    REACHED(array->env, pages_made_present);
}
