#include "codec/inflate.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "codec/deflate.h"

/* In the order of a gzip member; a zlib stream has only HEADER, BODY and TRAILER. */
typedef enum {
    HEADER,
    EXTRA_LENGTH,
    EXTRA,
    NAME,
    COMMENT,
    HEADER_CRC,
    BODY,
    TRAILER,
    PADDING,
    SHARED_BYTE /* the first after an entry point, whose low bits end the block before */
} section;

enum { HAS_HEADER_CRC = 2, HAS_EXTRA = 4, HAS_NAME = 8, HAS_COMMENT = 16, RESERVED_FLAGS = 0xe0 };

#define LARGEST_CALL_BYTES ((size_t)1 << 30)

/* A search for the start of a block. */
typedef struct {
    bool found;
    up_inflate_entry entry;
    size_t kept; /* the last bytes inflated since it began, up to the block */
    uint8_t history[UP_DICTIONARY_BYTES];
} block_search;

struct up_inflater {
    const up_deflate_library *library;
    void *state;
    bool gzip;
    bool after_member;
    section section;
    uint8_t field[10];
    size_t filled;
    uint8_t flags;
    uint32_t extra_bytes;
    uint32_t checksum;
    uint64_t member_bytes;
    up_inflate_place place;
    unsigned passed_bits; /* of the shared byte */
    block_search *search;
    uint8_t returned[16]; /* taken by the library from beyond a body, and still to be parsed */
    size_t returned_count;
};

up_codec up_inflate_sniff(const uint8_t *data, size_t size) {
    if (size < 2)
        return UP_CODEC_NONE;
    if (data[0] == 0x1f && data[1] == 0x8b && (size == 2 || data[2] == 8))
        return UP_CODEC_GZIP;
    bool deflate = (data[0] & 0x8f) == 8, dictionary = data[1] & 0x20;
    bool checked = (data[0] << 8 | data[1]) % 31 == 0;
    return deflate && checked && !dictionary ? UP_CODEC_ZLIB : UP_CODEC_NONE;
}

up_inflater *up_inflater_new(up_codec codec) {
    up_inflater *inflater = calloc(1, sizeof *inflater);
    if (!inflater)
        return NULL;
    inflater->library = up_deflate_chosen();
    inflater->gzip = codec == UP_CODEC_GZIP;
    if ((inflater->state = inflater->library->create()))
        return inflater;
    free(inflater);
    return NULL;
}

void up_inflater_free(up_inflater *inflater) {
    if (!inflater)
        return;
    inflater->library->destroy(inflater->state);
    free(inflater->search);
    free(inflater);
}

void up_inflater_reset(up_inflater *inflater) {
    free(inflater->search);
    *inflater = (up_inflater){
        .library = inflater->library, .state = inflater->state, .gzip = inflater->gzip};
}

bool up_inflater_enter(up_inflater *inflater, const up_inflate_entry *entry,
                       const uint8_t *dictionary) {
    inflater->passed_bits = entry->bit % 8;
    inflater->section = inflater->passed_bits ? SHARED_BYTE : BODY;
    inflater->checksum = (uint32_t)entry->checksum;
    inflater->member_bytes = entry->member_bytes;
    inflater->place = (up_inflate_place){entry->offset, entry->inflated, inflater->checksum};
    return inflater->library->set_dictionary(
        inflater->state, (up_span){dictionary, up_min(entry->member_bytes, UP_DICTIONARY_BYTES)});
}

up_inflate_place up_inflater_tell(const up_inflater *inflater) { return inflater->place; }

bool up_inflater_find_block(up_inflater *inflater) {
    if (!inflater->search && !(inflater->search = malloc(sizeof *inflater->search)))
        return false;
    inflater->search->found = false;
    inflater->search->kept = 0;
    return true;
}

bool up_inflater_found_block(const up_inflater *inflater, up_inflate_entry *entry,
                             up_span *dictionary) {
    const block_search *search = inflater->search;
    if (!search || !search->found)
        return false;
    *entry = search->entry;
    *dictionary = (up_span){search->history, search->kept};
    return true;
}

static bool is_searching(const up_inflater *inflater) {
    return inflater->search && !inflater->search->found;
}

static void keep_history(block_search *search, const uint8_t *data, size_t size) {
    size_t added = up_min(size, UP_DICTIONARY_BYTES);
    size_t old = up_min(search->kept, UP_DICTIONARY_BYTES - added);
    memmove(search->history, search->history + search->kept - old, old);
    memcpy(search->history + old, data + size - added, added);
    search->kept = old + added;
}

/* A block starts `held_bits` before the next byte that is to be parsed. */
static void note_block(up_inflater *inflater, unsigned held_bits) {
    block_search *search = inflater->search;
    uint64_t bits = 8 * (inflater->place.offset - inflater->returned_count) - held_bits;
    search->found = true;
    search->kept = up_min(search->kept, inflater->member_bytes);
    search->entry = (up_inflate_entry){.offset = bits / 8,
                                       .bit = bits % 8,
                                       .inflated = inflater->place.inflated,
                                       .member_bytes = inflater->member_bytes,
                                       .checksum = inflater->checksum};
}

static bool section_is_present(const up_inflater *inflater) {
    static const uint8_t flag_of[] = {[EXTRA_LENGTH] = HAS_EXTRA,
                                      [NAME] = HAS_NAME,
                                      [COMMENT] = HAS_COMMENT,
                                      [HEADER_CRC] = HAS_HEADER_CRC};
    if (inflater->section == EXTRA)
        return inflater->extra_bytes > 0;
    return inflater->section >= BODY || inflater->flags & flag_of[inflater->section];
}

static void next_section(up_inflater *inflater) {
    inflater->filled = 0;
    do
        inflater->section++;
    while (!section_is_present(inflater));
    if (inflater->section == BODY) {
        inflater->library->reset(inflater->state);
        inflater->checksum = inflater->gzip ? 0 : 1;
        inflater->member_bytes = 0;
    }
}

static up_fault_code take_header_byte(up_inflater *inflater, uint8_t byte) {
    if (inflater->after_member && inflater->filled == 0 && byte == 0) {
        inflater->section = PADDING;
        return UP_FAULT_NONE;
    }
    inflater->field[inflater->filled++] = byte;
    up_codec expected = inflater->gzip ? UP_CODEC_GZIP : UP_CODEC_ZLIB;
    bool wrong =
        inflater->filled > 1 && up_inflate_sniff(inflater->field, inflater->filled) != expected;
    if (wrong || (inflater->filled == 4 && byte & RESERVED_FLAGS))
        return inflater->after_member ? UP_FAULT_STREAM_TRAILING : UP_FAULT_STREAM_HEADER;
    if (inflater->filled == (inflater->gzip ? 10 : 2)) {
        inflater->flags = inflater->gzip ? inflater->field[3] : 0;
        next_section(inflater);
    }
    return UP_FAULT_NONE;
}

static up_fault_code take_trailer_byte(up_inflater *inflater, uint8_t byte) {
    inflater->field[inflater->filled++] = byte;
    if (inflater->filled < (inflater->gzip ? 8 : 4))
        return UP_FAULT_NONE;
    uint32_t stored = up_load32(inflater->field);
    bool sound = inflater->gzip
                     ? stored == inflater->checksum &&
                           up_load32(inflater->field + 4) == (uint32_t)inflater->member_bytes
                     : __builtin_bswap32(stored) == inflater->checksum;
    inflater->section = HEADER;
    inflater->filled = 0;
    inflater->after_member = true;
    return sound ? UP_FAULT_NONE : UP_FAULT_STREAM_CHECKSUM;
}

static up_fault_code take_wrapper_byte(up_inflater *inflater, uint8_t byte) {
    bool ended;
    switch (inflater->section) {
    case HEADER:
        return take_header_byte(inflater, byte);
    case TRAILER:
        return take_trailer_byte(inflater, byte);
    case PADDING:
        return byte ? UP_FAULT_STREAM_TRAILING : UP_FAULT_NONE;
    case SHARED_BYTE:
        inflater->library->set_bits(inflater->state, byte >> inflater->passed_bits,
                                    8 - inflater->passed_bits);
        inflater->section = BODY;
        return UP_FAULT_NONE;
    case EXTRA_LENGTH:
        inflater->extra_bytes |= (uint32_t)byte << 8 * inflater->filled;
        ended = ++inflater->filled == 2;
        break;
    case EXTRA:
        ended = --inflater->extra_bytes == 0;
        break;
    case HEADER_CRC:
        ended = ++inflater->filled == 2;
        break;
    default:
        ended = byte == 0;
    }
    if (ended)
        next_section(inflater);
    return UP_FAULT_NONE;
}

static up_fault_code inflate_body(up_inflater *inflater, up_deflate_call *call, bool *paused) {
    const up_deflate_library *library = inflater->library;
    block_search *search = is_searching(inflater) ? inflater->search : NULL;
    call->pause = search && search->kept >= up_min(inflater->member_bytes, UP_DICTIONARY_BYTES);
    up_deflate status = library->run(inflater->state, call);
    inflater->member_bytes += call->produced;
    inflater->place.inflated += call->produced;
    inflater->checksum = (inflater->gzip ? library->crc32 : library->adler32)(
        inflater->checksum, call->out, call->produced);
    if (call->produced)
        inflater->place.checksum = inflater->checksum;
    if (search)
        keep_history(search, call->out, call->produced);
    if ((*paused = status == UP_DEFLATE_PAUSED))
        library->go_on(inflater->state, (up_span){search->history, search->kept});
    if (status == UP_DEFLATE_DONE)
        next_section(inflater);
    if (status == UP_DEFLATE_NO_MEMORY)
        return UP_FAULT_MEMORY;
    return status == UP_DEFLATE_BAD ? UP_FAULT_STREAM_DATA : UP_FAULT_NONE;
}

/* Accounts for `taken` bytes of the returned ones, and puts the call's unused bytes before them. */
static void update_returned(up_inflater *inflater, size_t taken, const up_deflate_call *call) {
    size_t kept = inflater->returned_count - taken;
    memmove(inflater->returned + call->unused_count, inflater->returned + taken, kept);
    memcpy(inflater->returned, call->unused, call->unused_count);
    inflater->returned_count = kept + call->unused_count;
}

up_fault_code up_inflater_run(up_inflater *inflater, up_span *input, uint8_t *out, size_t capacity,
                              size_t *produced) {
    *produced = 0;
    for (;;) {
        bool replaying = inflater->returned_count > 0;
        up_span source = replaying
                             ? (up_span){inflater->returned, inflater->returned_count}
                             : (up_span){input->data, up_min(input->size, LARGEST_CALL_BYTES)};
        up_deflate_call call = {.input = source,
                                .out = out + *produced,
                                .room = up_min(capacity - *produced, LARGEST_CALL_BYTES)};
        section before = inflater->section;
        up_fault_code fault = UP_FAULT_NONE;
        bool paused = false;
        if (before == BODY && call.room) {
            fault = inflate_body(inflater, &call, &paused);
        } else if (before != BODY && source.size) {
            fault = take_wrapper_byte(inflater, *source.data);
            call.input.size--;
        }
        size_t taken = source.size - call.input.size;
        *produced += call.produced;
        update_returned(inflater, replaying ? taken : 0, &call);
        if (!replaying) {
            *input = (up_span){input->data + taken, input->size - taken};
            inflater->place.offset += taken;
        }
        if (fault)
            return fault;
        if (is_searching(inflater) && (paused || (before < BODY && inflater->section == BODY)))
            note_block(inflater, call.held_bits);
        if (!taken && !call.produced && !paused && inflater->section == before)
            return source.size && call.room ? UP_FAULT_STREAM_DATA : UP_FAULT_NONE;
    }
}

up_fault_code up_inflater_finish(const up_inflater *inflater) {
    if (inflater->section == PADDING || (inflater->section == HEADER && inflater->filled == 0))
        return UP_FAULT_NONE;
    return inflater->section == TRAILER ? UP_FAULT_CUT_TRAILER : UP_FAULT_CUT_STREAM;
}
