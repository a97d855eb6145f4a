/* Makes and damages a JPEG as the input directs. We must make of it what libjpeg does. */
#include "jpegs.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint32_t seeds[2];
    if (size < sizeof seeds)
        return 0;
    memcpy(seeds, data, sizeof seeds);
    uint8_t *bytes;
    size_t length = make_jpeg(&(uint64_t){seeds[0]}, &bytes);
    for (size_t at = sizeof seeds; at + 3 <= size; at += 3)
        bytes[(data[at] << 8 | data[at + 1]) % length] = data[at + 2];
    up_span file = {bytes, length};
    if (is_small(file)) {
        up_painter *painter = up_painter_new();
        compare_coefficients(file);
        compare_pixels(painter, file, &(uint64_t){seeds[1]});
        up_painter_free(painter);
    }
    free(bytes);
    return 0;
}
