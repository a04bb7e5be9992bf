/*
 * A layout says which member holds each block of a row, and where the copies of the records lie.
 * Nothing outside lib/layout asks which layout an array has: it asks geometry.h where something
 * lies, or tests one of the traits here. A new layout is a number in format/label.h, a file beside
 * inplace.c and striped.c, a line in layout_of(), and its ini keys, which daemon/array_section.c
 * reads and daemon/report/examine.c prints. Two sets of traits are tested: `bare_data` alone, and
 * `thin` with `interchangeable`. For another set, review each use of a trait. Any thread.
 */
#pragma once

#include "format/label.h"
#include "runtime/ranges.h"

struct layout_ops {
    const char *name;
    const char *keys[2]; /* in the configuration: of the first paths, and of the rest */

    /* The data members are the user's own disks. They carry no label, each is an export by itself,
     * and they can be used, and so edited, while the array is offline. Without this trait there is
     * one export, and only an online array can be read. */
    bool bare_data;
    /* A row that was never written reads as zeros, whatever the members hold. Without this trait,
     * such a row holds data and is unprotected until a sync. */
    bool thin;
    /* The members are alike in size and role, so any labelled disk can be at any path, and a spare
     * can take any place. Without this trait, a member that is a file grows with the data. */
    bool interchangeable;
    /* How many copies of one page of records a metadata device keeps, at most. */
    unsigned copies_per_metadev;

    /* geometry.h describes each of these. */
    uint64_t (*rows)(const struct label *label);
    unsigned (*member)(const struct label *label, uint64_t row, unsigned column);
    uint64_t (*export_offset)(const struct label *label, uint64_t row, unsigned column);
    struct range (*export_rows)(const struct label *label, uint64_t offset, uint64_t length);
    unsigned (*export_column)(const struct label *label, uint64_t offset); /* only if `thin` */
    unsigned (*page_copies)(const struct label *label);
    uint64_t (*page_place)(const struct label *label, uint64_t page, unsigned copy,
                           unsigned *member);
    /* The pages that the records of so many rows take on one metadata device. */
    uint64_t (*record_pages)(const struct label *label, uint64_t rows);
    /* Whether the fields that only this layout constrains are in range. */
    bool (*accepts)(const struct label *label);
};

extern const struct layout_ops inplace_layout;
extern const struct layout_ops striped_layout;

static inline const struct layout_ops *layout_of(enum layout layout)
{
    static const struct layout_ops *const layouts[LAYOUTS] = {
        [LAYOUT_INPLACE] = &inplace_layout,
        [LAYOUT_STRIPED] = &striped_layout,
    };

    return layouts[layout];
}

/* The members before this one are bare data. */
static inline unsigned label_first_metadev(const struct label *label)
{
    return layout_of(label->layout)->bare_data ? label->k : 0;
}
