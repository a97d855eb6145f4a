#include "recipe/colour.h"

#include <math.h>

#include "recipe/loops.h"

void up_blend(const up_sheet *sheet, const up_blend_action *how) {
    up_blend_action plain = *how;
    size_t count = up_sheet_count(sheet);
    if (how->by_mean) {
        double mean =
            (double)up_chosen_loops()->sum_gray(sheet->pixels, count, how) / (double)count;
        mean = how->whole_mean ? floor(mean + 0.5) : mean;
        double offset = how->offset + (mean - floor(mean)) * (1 - how->factor);
        plain = (up_blend_action){.bias = floor(mean), .factor = how->factor, .offset = offset};
    }
    up_chosen_loops()->blend(sheet->pixels, count, &plain);
}

/* What each level of each channel becomes, already in that channel's byte. */
typedef uint32_t tables[3][256];

static uint32_t clipped(double level) {
    return level > 255 ? 255 : level > 0 ? (uint32_t)level : 0;
}

static void look_up(const up_sheet *sheet, tables table) {
    uint32_t *end = sheet->pixels + up_sheet_count(sheet);
    for (uint32_t *pixel = sheet->pixels; pixel < end; pixel++) {
        const uint8_t *levels = (const uint8_t *)pixel;
        *pixel = table[0][levels[0]] | table[1][levels[1]] | table[2][levels[2]];
    }
}

void up_curve(const up_sheet *sheet, const up_curve_action *how) {
    tables table;
    uint32_t step = how->step > 1 ? (uint32_t)how->step : 1;
    for (uint32_t level = 0; level < 256; level++) {
        double raised = how->gamma == 1 ? level : pow(level * (1.0 / 255), how->gamma) * 255;
        uint32_t moved = clipped(raised * how->factor + how->offset) / step * step;
        for (int channel = 0; channel < 3; channel++)
            table[channel][level] = (level >= how->first && level < how->end ? moved : level)
                                    << 8 * channel;
    }
    look_up(sheet, table);
}

void up_table(const up_sheet *sheet, const up_table_action *how, const uint8_t *given) {
    tables table = {0};
    const uint8_t *own =
        how->number >= 1 ? given + ((size_t)how->number - 1) * UP_TABLE_BYTES : NULL;
    for (uint32_t channel = 0; channel < 3; channel++) {
        uint32_t *source = table[(uint32_t)fabs(how->sources[channel]) % 3];
        for (uint32_t level = 0; level < 256; level++)
            source[level] |= (own ? own[256 * channel + level] : level) << 8 * channel;
    }
    look_up(sheet, table);
}

void up_autocontrast(const up_sheet *sheet) {
    /* Many pixels wide, so that the loop is vectorised. */
    enum { LANES = 64 };
    uint8_t lowest[LANES], highest[LANES] = {0};
    memset(lowest, 255, sizeof lowest);
    const uint8_t *levels = (const uint8_t *)sheet->pixels;
    for (size_t left = 4 * up_sheet_count(sheet), count; left; left -= count, levels += count) {
        count = left < LANES ? left : LANES;
        for (size_t i = 0; i < count; i++) {
            lowest[i] = levels[i] < lowest[i] ? levels[i] : lowest[i];
            highest[i] = levels[i] > highest[i] ? levels[i] : highest[i];
        }
    }
    tables table;
    for (int channel = 0; channel < 3; channel++) {
        double low = 255, high = 0;
        for (int i = channel; i < LANES; i += 4)
            low = fmin(low, lowest[i]), high = fmax(high, highest[i]);
        double scale = high > low ? 255 / (high - low) : 1, offset = high > low ? -low * scale : 0;
        for (int level = 0; level < 256; level++)
            table[channel][level] = clipped(level * scale + offset) << 8 * channel;
    }
    look_up(sheet, table);
}

void up_equalize(const up_sheet *sheet) {
    /* Neighbours are often alike, and would wait for one another at a single counter. */
    uint32_t counts[2][3][256] = {0};
    size_t count = up_sheet_count(sheet);
    for (size_t i = 0; i < count; i++)
        for (size_t channel = 0; channel < 3; channel++)
            counts[i % 2][channel][sheet->pixels[i] >> 8 * channel & 255]++;
    tables table;
    for (int channel = 0; channel < 3; channel++) {
        uint32_t *histogram = counts[0][channel], brightest = 0;
        for (int level = 0; level < 256; level++)
            if (histogram[level] += counts[1][channel][level])
                brightest = histogram[level];
        uint32_t step = (uint32_t)(count - brightest) / 255, below = step / 2;
        for (uint32_t level = 0; level < 256; below += histogram[level++])
            table[channel][level] = clipped(step ? below / step : level) << 8 * channel;
    }
    look_up(sheet, table);
}
