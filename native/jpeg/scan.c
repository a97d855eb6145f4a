#include "jpeg/scan.h"

#include "base/buffer.h"

/* A strip may read this far past the data before its end is checked. */
enum { SLACK_BYTES = UP_STRIP_BLOCKS * UP_BLOCK_MOST_BYTES + 16 };

/* Bit offsets have 32 bits. */
enum { LARGEST_SCAN_BYTES = 1 << 28 };

enum { FIRST_RESTART_MARKER = 0xd0 };

/* Copies the scan without the zero that follows each 0xff, and without its restart markers. It ends
 * at any other marker, or at one that is out of turn. */
static bool unstuff(up_scan *scan) {
    const up_scan_layout *layout = &scan->layout;
    uint32_t interval = layout->restart_interval, units = layout->across * layout->down;
    size_t most = interval ? up_min((units - 1) / interval, layout->data.size / 2) + 1 : 1;
    uint32_t *ends = up_scratch_fit(&scan->segments, most * sizeof *ends);
    uint8_t *start = up_scratch_fit(&scan->bytes, layout->data.size + SLACK_BYTES), *out = start;
    if (!ends || !start)
        return false;
    const uint8_t *at = layout->data.data, *end = at + layout->data.size;
    uint32_t count = 0;
    for (const uint8_t *marker; (marker = memchr(at, 0xff, (size_t)(end - at))); at = marker + 2) {
        out = mempcpy(out, at, (size_t)(marker - at));
        if (end - marker < 2)
            break;
        if (!marker[1])
            *out++ = 0xff;
        else if (marker[1] == FIRST_RESTART_MARKER + count % 8 && count + 1 < most)
            ends[count++] = (uint32_t)(out - start);
        else
            break;
    }
    ends[count] = (uint32_t)(out - start);
    scan->segment_count = count + 1;
    return true;
}

static void seek(up_scan *scan, uint32_t bit) {
    scan->stream.byte = (const uint8_t *)scan->bytes.data + bit / 8;
    scan->stream.bit = bit % 8;
}

static uint64_t position(const up_scan *scan) {
    return 8 * (uint64_t)(scan->stream.byte - (const uint8_t *)scan->bytes.data) + scan->stream.bit;
}

static uint32_t segment_of(const up_scan *scan, uint32_t unit) {
    return scan->layout.restart_interval ? unit / scan->layout.restart_interval : 0;
}

static bool is_within(const up_scan *scan, uint64_t bit, uint32_t segment) {
    const uint32_t *ends = scan->segments.data;
    return segment < scan->segment_count && bit <= 8 * (uint64_t)ends[segment];
}

bool up_scan_open(up_scan *scan, up_tables *tables) {
    const up_scan_layout *layout = &scan->layout;
    for (uint32_t i = 0; i < layout->components; i++)
        if (!(scan->dc_tables[i] = up_tables_take(tables, &layout->dc[i])) ||
            !(scan->ac_tables[i] = up_tables_take(tables, &layout->ac[i])))
            return false;
    for (uint32_t i = 0; i < layout->unit_blocks; i++) {
        uint8_t component = layout->component_of[i];
        scan->ring[i] = (up_block_tables){scan->dc_tables[component], scan->ac_tables[component],
                                          &scan->ring[(i + 1) % layout->unit_blocks]};
    }
    if (layout->data.size > LARGEST_SCAN_BYTES || !unstuff(scan))
        return false;
    scan->stream = (up_huffman_stream){.place = -1, .tables = scan->ring};
    seek(scan, 0);
    scan->unit = 0;
    memset(scan->dc, 0, sizeof scan->dc);
    return true;
}

static uint32_t next_wanted_unit(const up_scan *scan) {
    const up_box *box = &scan->wanted;
    uint32_t across = scan->layout.across, row = scan->unit / across, column = scan->unit % across;
    if (row < box->top)
        return box->top * across + box->left;
    return column < box->right ? row * across + (uint32_t)up_max(column, box->left)
                               : (row + 1) * across + box->left;
}

/* Moves to the last entry point at or before `target`, if that lies ahead. */
static bool jump(up_scan *scan, uint32_t target) {
    const up_entry_points *points = &scan->points;
    uint32_t number =
        points->count ? (uint32_t)up_min(target / points->interval, points->count) : 0;
    if (number * points->interval <= scan->unit)
        return false;
    up_entry_point point = points->items[number - 1];
    if (!is_within(scan, point.bit, segment_of(scan, number * points->interval)))
        return false;
    scan->unit = number * points->interval;
    seek(scan, point.bit);
    for (size_t i = 0; i < UP_MOST_COMPONENTS; i++)
        scan->dc[i] = point.dc[i];
    return true;
}

/* Between two restart intervals only the bits that pad a byte may be left over. */
static bool restart(up_scan *scan) {
    uint32_t segment = segment_of(scan, scan->unit);
    const uint32_t *ends = scan->segments.data;
    if (segment >= scan->segment_count || (position(scan) + 7) / 8 != ends[segment - 1])
        return false;
    seek(scan, 8 * ends[segment - 1]);
    memset(scan->dc, 0, sizeof scan->dc);
    return true;
}

static uint64_t until_multiple(uint32_t unit, uint32_t interval) {
    return interval ? interval - unit % interval : UINT32_MAX;
}

bool up_scan_begin_strip(up_scan *scan) {
    const up_scan_layout *layout = &scan->layout;
    uint32_t target = next_wanted_unit(scan), interval = layout->restart_interval;
    if (!jump(scan, target) && interval && scan->unit && scan->unit % interval == 0 &&
        !restart(scan))
        return false;
    scan->is_wanted = scan->unit == target;
    uint64_t units =
        scan->is_wanted ? scan->wanted.right - target % layout->across : target - scan->unit;
    units = up_min(units, UP_STRIP_BLOCKS / layout->unit_blocks);
    units = up_min(units, until_multiple(scan->unit, interval));
    scan->strip_units = (uint32_t)up_min(units, until_multiple(scan->unit, scan->cut_interval));
    size_t blocks = (size_t)scan->strip_units * layout->unit_blocks;
    if (scan->is_wanted)
        memset(scan->blocks, 0, blocks * sizeof(up_block));
    scan->stream.block = scan->blocks;
    scan->stream.end = scan->blocks + blocks;
    return true;
}

bool up_scan_end_strip(up_scan *scan) {
    const up_scan_layout *layout = &scan->layout;
    if (scan->stream.failed || !is_within(scan, position(scan), segment_of(scan, scan->unit)))
        return false;
    for (uint32_t first = 0, last; first < layout->unit_blocks; first = last) {
        uint8_t component = layout->component_of[first];
        for (last = first; last < layout->unit_blocks && layout->component_of[last] == component;)
            last++;
        int16_t dc = scan->dc[component];
        for (up_block *unit = scan->blocks; unit < scan->stream.end; unit += layout->unit_blocks)
            for (uint32_t i = first; i < last; i++)
                unit[i][0] = dc = (int16_t)(dc + unit[i][0]);
        scan->dc[component] = dc;
    }
    scan->unit += scan->strip_units;
    return true;
}

up_entry_point up_scan_entry_point(const up_scan *scan) {
    return (up_entry_point){(uint32_t)position(scan), {scan->dc[0], scan->dc[1], scan->dc[2]}};
}

void up_scan_close(up_scan *scan, up_tables *tables) {
    for (size_t i = 0; i < UP_MOST_COMPONENTS; i++) {
        up_tables_give_back(tables, scan->dc_tables[i]);
        up_tables_give_back(tables, scan->ac_tables[i]);
        scan->dc_tables[i] = scan->ac_tables[i] = NULL;
    }
    up_scratch_trim(&scan->bytes);
    up_scratch_trim(&scan->segments);
}

void up_scan_free(up_scan *scan) {
    up_scratch_free(&scan->bytes);
    up_scratch_free(&scan->segments);
}
