/* Walks a JPEG's one scan, and yields the coefficients that libjpeg would for a rectangle of it.
 *
 * A scan codes units in reading order, and a unit is a few blocks of each component. The walk goes
 * by strips, which are some consecutive units that are either all wanted or all passed over. At
 * anything that a sound file doesn't hold it gives up, and libjpeg's own decoder has the last word.
 *
 * Use: up_scan_open; then, until up_scan_is_finished, up_scan_begin_strip, up_huffman_decode until
 * the stream stops, and up_scan_end_strip; then up_scan_close. */
#ifndef UP_SCAN_H
#define UP_SCAN_H

#include "base/scratch.h"
#include "jpeg/tables.h"

enum { UP_UNIT_MOST_BLOCKS = 10, UP_STRIP_BLOCKS = 96 };

/* The rectangle from (top, left) up to but without (bottom, right). */
typedef struct {
    uint32_t top, left, bottom, right;
} up_box;

typedef struct {
    uint32_t across, down;     /* in units */
    uint32_t restart_interval; /* in units; 0 for none */
    uint32_t components;
    uint32_t unit_blocks;
    uint8_t component_of[UP_UNIT_MOST_BLOCKS];
    up_code_list dc[UP_MOST_COMPONENTS], ac[UP_MOST_COMPONENTS];
    up_span data; /* from the scan's first byte to the end of the file */
} up_scan_layout;

/* All that decoding needs to start at a unit. It is stored as it is, in ten bytes. */
typedef struct __attribute__((packed)) {
    uint32_t bit; /* in the scan, without its stuffed bytes and restart markers */
    int16_t dc[UP_MOST_COMPONENTS];
} up_entry_point;

/* The entry points at the units `interval`, 2 * `interval`, and so on. */
typedef struct {
    const up_entry_point *items;
    uint32_t count;
    uint32_t interval;
} up_entry_points;

/* Start with zeros. It may be opened again, and keeps its memory until it is freed. */
typedef struct {
    up_huffman_stream stream;
    bool is_wanted;       /* the strip */
    uint32_t strip_units; /* which lie at the start of `blocks` */
    _Alignas(64) up_block blocks[UP_STRIP_BLOCKS];

    up_scan_layout layout;
    up_box wanted;          /* in units */
    up_entry_points points; /* optional. Wrong ones give wrong coefficients, but nothing worse */
    uint32_t cut_interval;  /* optional: strips also end at the multiples of this many units */

    uint32_t unit; /* the next */
    int16_t dc[UP_MOST_COMPONENTS];
    const up_code_table *dc_tables[UP_MOST_COMPONENTS], *ac_tables[UP_MOST_COMPONENTS];
    up_block_tables ring[UP_UNIT_MOST_BLOCKS];
    up_scratch bytes;    /* the scan without its stuffed bytes and markers */
    up_scratch segments; /* uint32_t: where each restart interval ends in those */
    uint32_t segment_count;
} up_scan;

/* Set `layout`, `wanted` and the optional fields first. Each of these three is false if it gives
 * up. */
bool up_scan_open(up_scan *scan, up_tables *tables);
bool up_scan_begin_strip(up_scan *scan);
bool up_scan_end_strip(up_scan *scan);

static inline bool up_scan_strip_has_stopped(const up_scan *scan) {
    return scan->stream.failed || scan->stream.block == scan->stream.end;
}

static inline bool up_scan_is_finished(const up_scan *scan) {
    return scan->unit >= (scan->wanted.bottom - 1) * scan->layout.across + scan->wanted.right;
}

/* The entry point to the strip that was just begun. */
up_entry_point up_scan_entry_point(const up_scan *scan);

/* Also after an open that failed, or none. */
void up_scan_close(up_scan *scan, up_tables *tables);
void up_scan_free(up_scan *scan);

#endif
