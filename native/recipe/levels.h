/* Loops that treat every level or pixel alike. They have no branches and only exactly rounded
 * arithmetic, so the compiler vectorises them for each CPU, and the results agree. */
#ifndef UP_LEVELS_H
#define UP_LEVELS_H

#include <math.h>

#include "recipes.h"

/* Between two filters a level keeps this many bits below the point. */
enum { UP_LEVEL_BITS = 6 };

#define UP_INLINE __attribute__((always_inline)) static inline

UP_INLINE float up_level(uint32_t pixel, int channel) {
    return (float)(int32_t)(pixel >> 8 * channel & 255);
}

UP_INLINE float up_lower(float a, float b) { return a < b ? a : b; }

UP_INLINE float up_higher(float a, float b) { return a > b ? a : b; }

UP_INLINE float up_within(float value, float highest) {
    return up_lower(up_higher(value, 0), highest);
}

UP_INLINE float up_whole(float value) { return (float)(int32_t)value; }

UP_INLINE uint32_t up_byte(float value) { return (uint32_t)(int32_t)up_within(value, 255); }

UP_INLINE int32_t up_gray(uint32_t pixel, const float *weights, float bias) {
    return (int32_t)(up_level(pixel, 0) * weights[0] + up_level(pixel, 1) * weights[1] +
                     up_level(pixel, 2) * weights[2] + bias);
}

UP_INLINE void up_blend_levels(uint32_t *pixels, size_t count, const up_blend_action *how) {
    float weights[] = {(float)how->weights[0], (float)how->weights[1], (float)how->weights[2]};
    float bias = (float)how->bias, factor = (float)how->factor, offset = (float)how->offset;
    for (size_t i = 0; i < count; i++) {
        float base = (float)up_gray(pixels[i], weights, bias), moved = base + offset;
        uint32_t pixel = 0;
        for (int c = 0; c < 3; c++)
            pixel |= up_byte(moved + factor * (up_level(pixels[i], c) - base)) << 8 * c;
        pixels[i] = pixel;
    }
}

UP_INLINE uint64_t up_sum_grays(const uint32_t *pixels, size_t count, const up_blend_action *how) {
    float weights[] = {(float)how->weights[0], (float)how->weights[1], (float)how->weights[2]};
    float bias = (float)how->bias;
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (uint32_t)up_gray(pixels[i], weights, bias);
    return sum;
}

UP_INLINE void up_turn_hues(uint32_t *pixels, size_t count, const up_hue_action *how) {
    float to_steps = (float)(how->hue_steps / 6), to_sixths = (float)(6 / how->hue_steps);
    float wrap = (float)how->hue_wrap, full = (float)how->saturation_steps, unit = 1 / full;
    float bias = (float)how->bias, gain = (float)how->gain, offset = (float)how->offset;
    float shifts[] = {(float)how->shifts[0], (float)how->shifts[1], (float)how->shifts[2]};
    for (size_t i = 0; i < count; i++) {
        float r = up_level(pixels[i], 0), g = up_level(pixels[i], 1), b = up_level(pixels[i], 2);
        float top = up_higher(up_higher(r, g), b), range = top - up_lower(up_lower(r, g), b);
        float arc = top == g ? b - r + 2 * range : r - g + 4 * range;
        arc = top == r ? g - b : arc;
        arc += arc < 0 ? 6 * range : 0;
        float hue = up_whole(arc * to_steps / up_higher(range, 1) + bias) + shifts[0];
        hue = (hue - (hue >= wrap ? wrap : 0)) * to_sixths;
        float saturation = up_whole(range * full / up_higher(top, 1) + bias);
        saturation = up_within(saturation + (range > 0 ? shifts[1] : 0), full);
        float value = up_within(top + shifts[2], 255) * gain, depth = value * saturation * unit;
        value += offset;
        pixels[i] = (uint32_t)(int32_t)(value - depth * up_within(2 - fabsf(hue - 3), 1)) |
                    (uint32_t)(int32_t)(value - depth * up_within(fabsf(hue - 2) - 1, 1)) << 8 |
                    (uint32_t)(int32_t)(value - depth * up_within(fabsf(hue - 4) - 1, 1)) << 16;
    }
}

UP_INLINE void up_sharpen_levels(const uint8_t *restrict row, size_t row_bytes, size_t count,
                                 float factor, uint8_t *restrict out) {
    const uint8_t *above = row - row_bytes, *below = row + row_bytes;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++) {
        uint16_t sum = (uint16_t)(above[i - 4] + above[i] + above[i + 4] + row[i - 4] + 5 * row[i] +
                                  row[i + 4] + below[i - 4] + below[i] + below[i + 4] + 6);
        int16_t smooth = (int16_t)(sum / 13);
        out[i] = (uint8_t)up_byte((float)smooth + factor * (float)(int16_t)(row[i] - smooth));
    }
}

UP_INLINE void up_widen_levels(const uint8_t *restrict levels, size_t count,
                               int16_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (int16_t)(levels[i] << UP_LEVEL_BITS);
}

UP_INLINE void up_narrow_levels(const int16_t *restrict values, size_t count,
                                uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++) {
        int16_t level = (int16_t)(values[i] + (1 << (UP_LEVEL_BITS - 1))) >> UP_LEVEL_BITS;
        out[i] = (uint8_t)(level < 255 ? level : 255);
    }
}

#endif
