/* What is inflated must not depend on how input and output are cut, and what zlib accepts
 * ISA-L must read alike. Starting at a block that either has found must give the rest. */
#define ZLIB_CONST
#include <zlib.h>

#include "base/buffer.h"
#include "check.h"
#include "codec/inflate.h"

enum { MOST_BYTES = 1 << 18 };

typedef struct {
    up_fault_code fault;
    size_t size;
    uint8_t bytes[MOST_BYTES];
} result;

typedef struct {
    up_inflate_entry entry;
    uint8_t dictionary[UP_DICTIONARY_BYTES];
    unsigned wanted; /* which of the blocks that are found to keep, or else the last */
    bool found;
} entry_point;

static void keep_block(up_inflater *inflater, entry_point *point) {
    up_span dictionary;
    if (!point->wanted || !up_inflater_found_block(inflater, &point->entry, &dictionary))
        return;
    CHECK(dictionary.size == up_min(point->entry.member_bytes, UP_DICTIONARY_BYTES));
    memcpy(point->dictionary, dictionary.data, dictionary.size);
    point->found = true;
    point->wanted--;
    CHECK(up_inflater_find_block(inflater));
}

/* It starts at `point` if that is found, and otherwise searches for it unless it is NULL. */
static void run(up_codec codec, up_span file, size_t step, size_t room, entry_point *point,
                result *out) {
    up_inflater *inflater = up_inflater_new(codec);
    bool enters = point && point->found;
    if (point)
        CHECK(enters ? up_inflater_enter(inflater, &point->entry, point->dictionary)
                     : up_inflater_find_block(inflater));
    out->size = out->fault = 0;
    for (size_t at = enters ? point->entry.offset : 0;
         at < file.size && !out->fault && out->size < MOST_BYTES; at += step) {
        size_t count = up_min(step, file.size - at), produced, capacity;
        uint8_t *exact = memcpy(malloc(count), file.data + at, count);
        up_span input = {exact, count};
        do {
            capacity = up_min(room, MOST_BYTES - out->size);
            out->fault =
                up_inflater_run(inflater, &input, out->bytes + out->size, capacity, &produced);
            out->size += produced;
            if (point && !enters && !out->fault)
                keep_block(inflater, point);
        } while (!out->fault && capacity && (input.size || produced == capacity));
        free(exact);
    }
    out->fault = out->fault ? out->fault : up_inflater_finish(inflater);
    up_inflater_free(inflater);
}

/* Two members, since random bytes would seldom reach a trailer. */
static size_t compress_twice(up_codec codec, int level, up_span plain, uint8_t *out) {
    z_stream stream = {.next_in = plain.data,
                       .avail_in = (uInt)plain.size,
                       .next_out = out,
                       .avail_out = MOST_BYTES / 2};
    CHECK(deflateInit2(&stream, level, 8, codec == UP_CODEC_GZIP ? 25 : 9, 1, 0) == Z_OK);
    CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
    deflateEnd(&stream);
    memcpy(out + stream.total_out, out, stream.total_out);
    return 2 * stream.total_out;
}

/* For a file that zlib accepts. */
static void check_entering(up_codec codec, up_span file, const uint8_t *knobs,
                           const result *whole) {
    static entry_point point;
    static result rest;
    point.found = false;
    point.wanted = 1 + knobs[3] % 8;
    up_inflate_select(knobs[0] & 4 ? "zlib" : NULL);
    run(codec, file, knobs[1] + 1, 16 * knobs[2] + 1, &point, &rest);
    CHECK(!rest.fault && rest.size == whole->size && !memcmp(rest.bytes, whole->bytes, rest.size));
    if (!point.found)
        return;
    up_inflate_select(knobs[0] & 8 ? "zlib" : NULL);
    run(codec, file, knobs[2] + 1, 16 * knobs[1] + 1, &point, &rest);
    CHECK(!rest.fault && point.entry.inflated + rest.size == whole->size);
    CHECK(!memcmp(rest.bytes, whole->bytes + point.entry.inflated, rest.size));
    point.entry.checksum ^= 1;
    run(codec, file, MOST_BYTES, MOST_BYTES, &point, &rest);
    CHECK(rest.fault == UP_FAULT_STREAM_CHECKSUM);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static uint8_t made[MOST_BYTES];
    static result whole[2], cut;
    if (size < 5 || size > MOST_BYTES / 4)
        return 0;
    up_codec codec = data[0] & 1 ? UP_CODEC_GZIP : UP_CODEC_ZLIB;
    up_span plain = {data + 5, size - 5}, file = plain;
    bool sound = data[0] & 2 && !data[4];
    if (data[0] & 2) {
        file = (up_span){made, compress_twice(codec, data[0] / 32, plain, made)};
        made[file.size * data[3] / 256] ^= data[4];
    }
    for (int i = 0; i < 2; i++) {
        up_inflate_select(i ? "zlib" : NULL);
        run(codec, file, MOST_BYTES, MOST_BYTES, NULL, &whole[i]);
        run(codec, file, data[1] + 1, 16 * data[2] + 1, NULL, &cut);
        if (whole[i].size == MOST_BYTES)
            return 0;
        CHECK(!cut.fault == !whole[i].fault);
        /* What ISA-L makes of invalid data before it refuses it varies; record CRCs catch that. */
        bool invalid = i == 0 && cut.fault && whole[0].fault;
        CHECK(invalid ||
              (cut.size == whole[i].size && !memcmp(cut.bytes, whole[i].bytes, cut.size)));
        CHECK(!sound || (!cut.fault && cut.size == 2 * plain.size));
    }
    CHECK(whole[1].fault || (!whole[0].fault && whole[0].size == whole[1].size &&
                             !memcmp(whole[0].bytes, whole[1].bytes, whole[0].size)));
    if (!whole[1].fault)
        check_entering(codec, file, data, &whole[1]);
    return 0;
}
