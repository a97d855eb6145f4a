/* Frames and damage, as the input directs, must give the same records however they are cut. */
#include "check.h"
#include "container/entering.h"

/* Random bytes would never pass a CRC, so the input is a script that writes the file. */
static size_t build(const uint8_t *script, size_t size, uint8_t *file) {
    size_t at = 0, end = 0;
    while (at + 2 <= size) {
        uint8_t action = script[at] % 6, amount = script[at + 1];
        at += 2;
        size_t taken = action < 3 ? up_min(amount % 48, size - at) : 0;
        memcpy(file + end + (action < 2 ? 12 : 0), script + at, taken);
        at += taken;
        if (action < 3) {
            end += action < 2 ? write_frame(file + end, taken) : taken;
        } else if (action == 3) {
            write_header(file + end, amount < 240 ? amount : ~0ull >> (255 - amount) * 4);
            end += 12;
        } else if (end) {
            file[end - 1 - amount % end] ^= 1 << script[at - 2] / 32;
            end -= action == 5 ? amount % 16 % end : 0;
        }
    }
    return end;
}

static up_records split(up_framer framer, const uint8_t *file, size_t size, size_t step) {
    up_records records = {0};
    for (size_t at = 0; at < size; at += step) {
        size_t count = up_min(step, size - at);
        up_buffer *buffer = up_buffer_new(framer.pool, count);
        up_framer_push(&framer, buffer, memcpy(buffer->data, file + at, count), count, &records);
        up_buffer_release(buffer);
    }
    up_framer_finish(&framer, UP_FAULT_NONE, &records);
    return records;
}

/* Picking some records, each up to three times, must give just those of `all`. */
static void check_picks(up_framer framer, const uint8_t *file, size_t size, const up_records *all,
                        uint8_t pattern) {
    uint64_t *picks = malloc((3 * up_records_count(all) + 1) * sizeof *picks), count = 0;
    for (size_t i = 0; i < up_records_count(all); i++)
        for (unsigned times = pattern >> i % 4 * 2 & 3; times > 0; times--)
            picks[count++] = i;
    framer.picks = (const uint8_t *)picks;
    framer.remaining = count;
    up_records picked = split(framer, file, size, size);
    CHECK(up_records_count(&picked) == count);
    for (size_t i = 0; i < count; i++) {
        const up_record *a = &up_records_items(all)[picks[i]], *b = &up_records_items(&picked)[i];
        CHECK(a->offset == b->offset && a->size == b->size && a->fault == b->fault);
    }
    up_records_free(&picked);
    free(picks);
}

/* A framer that takes over after a sound record must find what the first would have. */
static void check_entering(up_framer framer, const uint8_t *file, size_t size,
                           const up_records *all, uint8_t place) {
    size_t pushed = size * place / 256;
    up_framer scan = framer;
    up_records before = {0};
    up_buffer *buffer = up_buffer_new(framer.pool, pushed);
    up_framer_push(&scan, buffer, memcpy(buffer->data, file, pushed), pushed, &before);
    up_buffer_release(buffer);
    if (up_framer_entry_offset(&scan, &before)) {
        up_inflate_entry entry = {.inflated = scan.next.offset / 2,
                                  .record_offset = scan.next.offset,
                                  .wasted_bytes = scan.wasted_bytes};
        up_framer_enter(&framer, &entry);
        up_records rest = split(framer, file + entry.inflated, size - entry.inflated, place + 1);
        CHECK(scan.next.number + up_records_count(&rest) == up_records_count(all));
        for (size_t i = 0; i < up_records_count(&rest); i++) {
            const up_record *a = &up_records_items(all)[scan.next.number + i];
            const up_record *b = &up_records_items(&rest)[i];
            CHECK(a->offset == b->offset && a->size == b->size && a->fault == b->fault);
        }
        up_records_free(&rest);
    }
    up_records_free(&before);
    up_framer_free(&scan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    uint8_t *file = malloc(10 * size);
    size_t end = build(data + 2, size - 2, file);
    up_framer framer = {.pool = up_pool_new(0),
                        .end = data[0] & 1 ? end : UINT64_MAX,
                        .max_record_bytes = data[0] & 2 ? 30 : 1u << 31,
                        .measures_damage = data[0] & 4,
                        .remaining = UINT64_MAX};
    up_records whole = split(framer, file, end, end), cut = split(framer, file, end, data[1] + 1);
    CHECK(up_records_count(&whole) == up_records_count(&cut));
    for (size_t i = 0; i < up_records_count(&cut); i++) {
        const up_record *a = &up_records_items(&whole)[i], *b = &up_records_items(&cut)[i];
        CHECK(a->offset == b->offset && a->size == b->size && a->fault == b->fault);
        uint64_t next = i + 1 < up_records_count(&cut) ? b[1].offset : end;
        CHECK(b->lost_bytes == (b->fault && framer.measures_damage ? next - b->offset : 0));
        CHECK(b->offset < end && (!i || b->offset > b[-1].offset));
        CHECK(b->fault || !memcmp(b->data, file + b->offset + 12, b->size + 4));
    }
    check_picks(framer, file, end, &whole, data[1]);
    check_entering(framer, file, end, &whole, data[1]);
    up_records hopped = {0};
    framer.end = end;
    CHECK(!up_framer_hop(&framer, NULL, (up_span){file, end}, &hopped));
    up_records_free(&hopped);
    up_records_free(&whole);
    up_records_free(&cut);
    up_pool_release(framer.pool);
    free(file);
    return 0;
}
