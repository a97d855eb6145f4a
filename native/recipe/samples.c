#include "recipe/samples.h"

#include <math.h>

#include "base/hash.h"
#include "recipe/loops.h"

#define INLINE __attribute__((always_inline)) static inline

/* The first sample of a channel, and the bytes from each to the next. */
static uint8_t *channel_of(const up_sheet *sheet, const up_samples *out, size_t channel,
                           size_t *stride) {
    *stride = out->sample_bytes * (out->planar ? 1 : out->channels);
    return out->data + channel * out->sample_bytes * (out->planar ? up_sheet_count(sheet) : 1);
}

/* The size is a constant in each branch, so that no call is made. */
INLINE void copy_sample(uint8_t *to, const uint8_t *from, size_t size) {
    if (size == 4)
        memcpy(to, from, 4);
    else if (size == 1)
        memcpy(to, from, 1);
    else if (size == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 8);
}

INLINE void write_channel(const uint8_t *from, size_t count, const uint8_t *table, uint8_t *to,
                          size_t stride, const size_t size) {
    for (size_t i = 0; i < count; i++, from += 4, to += stride)
        copy_sample(to, table ? table + *from * size : from, size);
}

void up_samples_write(const up_sheet *sheet, const uint8_t *table, const up_samples *out) {
    size_t count = up_sheet_count(sheet), size = out->sample_bytes, stride;
    for (size_t channel = 0; channel < out->channels; channel++) {
        uint8_t *to = channel_of(sheet, out, channel, &stride);
        const uint8_t *from = (const uint8_t *)sheet->pixels + channel * (table ? 1 : size);
        const uint8_t *own = table ? table + channel * 256 * size : NULL;
        if (table && size == 4 && stride == 4)
            up_chosen_loops()->expand(from, count, (const uint32_t *)own, (uint32_t *)to);
        else if (size == 1)
            write_channel(from, count, own, to, stride, 1);
        else if (size == 2)
            write_channel(from, count, own, to, stride, 2);
        else
            write_channel(from, count, own, to, stride, size);
    }
}

typedef struct {
    size_t top, left, bottom, right;
} rectangle;

static size_t within(double place, int64_t side) {
    return (size_t)fmax(0, fmin(place, (double)side));
}

static rectangle clip(const up_sheet *sheet, double top, double left, double height, double width) {
    return (rectangle){within(top, sheet->height), within(left, sheet->width),
                       within(top + height, sheet->height), within(left + width, sheet->width)};
}

static uint64_t key_of(double seed) { return up_hash_in(0, (uint64_t)(seed * 0x1p53)); }

void up_fill(const up_sheet *sheet, const up_fill_action *how, uint32_t fill) {
    rectangle box = clip(sheet, how->top, how->left, how->height, how->width);
    uint64_t key = key_of(how->seed);
    for (size_t y = box.top; y < box.bottom; y++) {
        size_t row = y * (size_t)sheet->width;
        for (size_t at = row + box.left; at < row + box.right; at++)
            sheet->pixels[at] = how->seed ? (uint32_t)up_hash_in(key, at) : fill;
    }
}

void up_patch(const up_sheet *sheet, const up_patch_action *how, const uint8_t *samples,
              const up_samples *out) {
    rectangle box = clip(sheet, how->top, how->left, how->height, how->width);
    size_t size = out->sample_bytes, choices = (size_t)how->choices, stride;
    bool by_pixel = how->by_pixel;
    for (size_t channel = 0; channel < out->channels; channel++) {
        const uint8_t *own = samples + ((size_t)how->first + channel * choices) * size;
        uint8_t *to = channel_of(sheet, out, channel, &stride);
        uint64_t key = up_hash_in(key_of(how->seed), channel);
        for (size_t y = box.top; y < box.bottom; y++) {
            size_t row = y * (size_t)sheet->width;
            for (size_t at = row + box.left; at < row + box.right; at++) {
                uint64_t word = by_pixel ? up_hash_in(key, at) : key;
                copy_sample(to + at * stride, own + ((word >> 32) * choices >> 32) * size, size);
            }
        }
    }
}
