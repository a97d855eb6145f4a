/* Damages a JPEG as the input directs. Our Huffman decoder must make of it what libjpeg's does. */
#include "check.h"

#include <jpeglib.h>

enum { SIDE = 40 };

/* The header's four bytes choose the settings, and the rest fills the pixels. */
static size_t compress(const uint8_t *data, size_t size, uint8_t **file) {
    struct jpeg_compress_struct info;
    struct jpeg_error_mgr errors;
    unsigned long length = 0;
    info.err = jpeg_std_error(&errors);
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, file, &length);
    info.image_width = info.image_height = SIDE;
    info.input_components = data[0] & 1 ? 3 : 1;
    info.in_color_space = data[0] & 1 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, 30 + data[1] % 71, TRUE);
    info.optimize_coding = data[0] >> 1 & 1;
    info.comp_info->h_samp_factor = 1 + (data[0] >> 2 & 1);
    info.comp_info->v_samp_factor = 1 + (data[0] >> 3 & 1);
    jpeg_start_compress(&info, TRUE);
    for (size_t y = 0; y < SIDE; y++) {
        uint8_t row[3 * SIDE];
        for (size_t x = 0; x < sizeof row; x++)
            row[x] = data[(y * sizeof row + x) % size];
        jpeg_write_scanlines(&info, &(JSAMPROW){row}, 1);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    return length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static uint8_t canvases[2][3 * 4 * SIDE * 4 * SIDE];
    if (size < 4)
        return 0;
    uint8_t *file = NULL;
    size_t length = compress(data, size, &file);
    for (size_t at = 4; at + 3 <= size && at < 4 + 3 * (size_t)(data[0] >> 5); at += 3)
        file[(data[at] << 8 | data[at + 1]) % length] = data[at + 2];
    up_jpeg_header header;
    if (up_jpeg_read_header(file, length, &header) && header.complete && header.width <= 4 * SIDE &&
        header.height <= 4 * SIDE) {
        uint32_t shrink = 1u << data[2] % 4;
        up_jpeg_job job = {.shrink = shrink, .channels = data[2] & 4 ? 3 : 1};
        job.right = job.width = (header.width + shrink - 1) / shrink;
        job.bottom = job.height = (header.height + shrink - 1) / shrink;
        job.left = data[3] % 16 * job.width / 16;
        job.top = data[3] / 16 * job.height / 16;
        memset(canvases, 0, sizeof canvases);
        bool decoded = up_jpeg_decode(file, length, &job, canvases[0]);
        job.plain_huffman = true;
        CHECK(decoded == up_jpeg_decode(file, length, &job, canvases[1]));
        CHECK(!decoded || !memcmp(canvases[0], canvases[1], sizeof *canvases));
    }
    free(file);
    return 0;
}
