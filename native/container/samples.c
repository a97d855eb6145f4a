#include "container/samples.h"

#include <stddef.h>
#include <stdlib.h>

#include "tar/member.h"

/* Archivers pad to a multiple of their record size, which is 10 KiB unless the user raises it. More
 * zeros than this are a file that was allocated and never filled. */
#define MOST_PADDING_BYTES ((uint64_t)4 << 20)

/* Further suffixes of a sample are forgotten, which can only make damage cost a neighbour. */
enum { KEPT_SUFFIXES = 16 };

typedef struct {
    uint64_t start; /* of its record */
    uint64_t end;   /* of its last member so far */
    bool is_lost;   /* it is part of some damage */
    bool is_sparse;
    bool is_unproven; /* it follows damage, and no member of it has had `doubted_suffix` yet */
    uint32_t suffixes[KEPT_SUFFIXES]; /* as hashes */
    uint32_t suffix_count;
    uint32_t key_size; /* 0 until it has a member */
} sample;

struct up_samples {
    uint64_t at; /* where the next header is due */
    uint64_t first_offset;
    bool ends_file;
    bool ended;
    sample sample;
    uint64_t zero_bytes; /* just before `at` */

    bool in_damage;       /* no sound record has come since the last damage */
    bool searching;       /* for a sound header, from `at` on */
    uint64_t search_from; /* the end of the damaged header */
    uint64_t claimed_end; /* where that header said that its member ends; 0 after zeros */
    bool loses_next;      /* the next sample may have lost members, or its name */
    bool doubts_next;     /* the last member's key is unsure, so it may be the next sample's */
    uint32_t doubted_suffix;

    uint8_t key[UP_TAR_MOST_NAME_BYTES];
    uint8_t damaged_header[UP_TAR_BLOCK_BYTES];
};

/* What one step works with. */
typedef struct {
    up_framer *framer;
    up_samples *state;
    up_buffer *buffer;
    up_span bytes;
    up_records *out;
} view;

up_samples *up_samples_new(uint64_t offset, bool ends_file) {
    up_samples *samples = malloc(sizeof *samples);
    if (samples) {
        memset(samples, 0, offsetof(up_samples, key));
        samples->ends_file = ends_file;
        up_samples_enter(samples, offset);
    }
    return samples;
}

void up_samples_enter(up_samples *samples, uint64_t offset) {
    samples->at = samples->first_offset = samples->sample.start = samples->sample.end = offset;
}

/* The bytes from an offset on, if any. The offset must not have been passed. */
static up_span bytes_from(const view *view, uint64_t offset) {
    uint64_t lead = offset - view->framer->next.offset;
    if (lead >= view->bytes.size)
        return (up_span){0};
    return (up_span){view->bytes.data + lead, view->bytes.size - lead};
}

static uint32_t hash_of(up_span suffix) {
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < suffix.size; i++)
        hash = (hash ^ up_ascii_lower(suffix.data[i])) * 16777619u;
    return hash;
}

static bool has_suffix(const sample *sample, uint32_t hash) {
    for (uint32_t i = 0; i < sample->suffix_count; i++)
        if (sample->suffixes[i] == hash)
            return true;
    return false;
}

/* A sample is held while what follows it is read, but not for ever. */
static bool is_out_of_reach(const view *view, uint64_t offset) {
    uint64_t distance = view->state->at - offset;
    return distance > MOST_PADDING_BYTES &&
           distance - MOST_PADDING_BYTES > view->framer->max_record_bytes;
}

static bool is_too_long(const view *view) {
    const sample *sample = &view->state->sample;
    return sample->end - sample->start > view->framer->max_record_bytes ||
           is_out_of_reach(view, sample->start);
}

/* Makes the sample in hand part of some damage, which was noticed `size` bytes into its record. */
static void lose_sample(const view *view, up_fault_code fault, uint64_t size) {
    up_samples *state = view->state;
    if (!state->in_damage)
        up_framer_begin_uncounted(view->framer, fault, state->sample.start, size, view->out);
    state->in_damage = state->sample.is_lost = true;
}

static void lose_sample_here(const view *view, up_fault_code fault) {
    lose_sample(view, fault, view->state->at - view->state->sample.start);
}

/* Delivers the sample in hand as a record that reaches to `end`, and begins the next. */
static void close_sample(const view *view, uint64_t end) {
    up_samples *state = view->state;
    const sample *done = &state->sample;
    if (done->key_size && !done->is_lost && !done->is_unproven) {
        uint64_t size = end - done->start;
        state->in_damage = false;
        if (done->is_sparse || is_too_long(view)) {
            up_fault_code fault = done->is_sparse ? UP_FAULT_TAR_SPARSE : UP_FAULT_TOO_LONG;
            up_framer_begin_damage(view->framer, fault, done->start, size, view->out);
            up_framer_end_damage(view->framer, end, view->out);
        } else {
            const uint8_t *data =
                view->framer->places_only ? NULL : bytes_from(view, done->start).data;
            up_framer_emit(view->framer, done->start, view->buffer, (up_span){data, size},
                           view->out);
        }
    }
    state->sample = (sample){.start = end, .end = end, .is_unproven = state->doubts_next};
    state->doubts_next = false;
}

static bool continues_sample(const up_samples *state, const up_tar_member *member) {
    return member->key.size == state->sample.key_size &&
           !memcmp(member->key.data, state->key, member->key.size);
}

static bool shows_sample_is_whole(const up_samples *state, const up_tar_member *damaged) {
    return damaged->key.size && !continues_sample(state, damaged) &&
           has_suffix(&state->sample, hash_of(damaged->suffix));
}

static void add_to_sample(const view *view, const up_tar_member *member) {
    up_samples *state = view->state;
    sample *sample = &state->sample;
    bool continues = continues_sample(state, member);
    if (!continues) {
        close_sample(view, sample->end);
        memcpy(state->key, member->key.data, member->key.size);
        sample->key_size = (uint32_t)member->key.size;
    }
    uint32_t suffix = hash_of(member->suffix);
    if (sample->suffix_count < KEPT_SUFFIXES)
        sample->suffixes[sample->suffix_count++] = suffix;
    sample->is_unproven &= suffix != state->doubted_suffix;
    sample->is_sparse |= member->is_sparse;
    sample->end = state->at + up_tar_member_bytes(member);
    state->doubts_next = member->fault || (state->loses_next && !continues);
    if (state->doubts_next)
        state->doubted_suffix = suffix;
    if (member->fault || state->loses_next)
        lose_sample_here(view, member->fault);
    state->loses_next = false;
}

static void begin_search(up_samples *state, uint64_t from, uint64_t claimed_end) {
    state->searching = true;
    state->at = state->search_from = from;
    state->claimed_end = claimed_end;
}

static void take_member(const view *view, const up_tar_member *member) {
    up_samples *state = view->state;
    if (member->fault && !shows_sample_is_whole(state, member))
        lose_sample_here(view, member->fault);
    if (member->key.size)
        add_to_sample(view, member);
    else if (member->fault)
        state->loses_next = true;
    uint64_t end = state->at + up_tar_member_bytes(member);
    if (member->size_is_sure) {
        state->at = end;
    } else {
        uint64_t own_header = state->at + member->header_bytes - UP_TAR_BLOCK_BYTES;
        memcpy(state->damaged_header, bytes_from(view, own_header).data, UP_TAR_BLOCK_BYTES);
        begin_search(state, state->at + member->header_bytes, end);
    }
    /* Nothing is gained by holding a member that the stream is known to cut. */
    if (state->at > view->framer->end)
        lose_sample(view, UP_FAULT_CUT_PAYLOAD, 0);
}

/* Bytes may have been cut out or put in, so a header with ustar's magic counts at any offset. */
static void search(up_samples *state, up_span bytes) {
    for (size_t i = 0; i + UP_TAR_BLOCK_BYTES <= bytes.size; i++, state->at++) {
        bool is_aligned = (state->at - state->search_from) % UP_TAR_BLOCK_BYTES == 0;
        if (!(is_aligned || up_tar_block_has_magic(bytes.data + i)) ||
            !up_tar_header_is_sound(bytes.data + i))
            continue;
        uint64_t passed = state->at - state->search_from;
        bool ends_member =
            state->at == state->claimed_end ||
            (state->claimed_end && up_tar_header_had_size(state->damaged_header, passed));
        if (!ends_member && !passed && state->at < state->claimed_end) {
            state->at = state->claimed_end; /* the member is itself an archive */
            return;
        }
        state->searching = false;
        state->loses_next |= !ends_member;
        state->sample.end = state->at;
        return;
    }
}

/* Zeros end an archive. If more follows them, here or in the rest of the file, they may have been
 * members. */
static void take_after_zeros(const view *view, bool is_zero) {
    up_samples *state = view->state;
    if (is_zero && state->ends_file && state->zero_bytes < MOST_PADDING_BYTES) {
        state->zero_bytes += UP_TAR_BLOCK_BYTES;
        state->at += UP_TAR_BLOCK_BYTES;
        return;
    }
    lose_sample(view, UP_FAULT_TAR_ZEROS, state->at - state->zero_bytes - state->sample.start);
    state->zero_bytes = 0;
    state->loses_next = true;
    begin_search(state, state->at, 0);
}

/* Reads what lies at `at`. Returns the bytes that it needs from there, or 0 if it had them. */
static size_t advance(const view *view) {
    up_samples *state = view->state;
    up_span rest = bytes_from(view, state->at);
    if (rest.size < UP_TAR_BLOCK_BYTES)
        return UP_TAR_BLOCK_BYTES;
    if (state->searching) {
        search(state, rest);
        return 0;
    }
    bool is_zero = up_tar_block_is_zero(rest.data);
    if (is_zero || state->zero_bytes) {
        take_after_zeros(view, is_zero);
        return 0;
    }
    up_tar_member member;
    size_t need = up_tar_member_read(rest, &member);
    if (need > rest.size)
        return need;
    take_member(view, &member);
    return 0;
}

/* The start of a header may still name a member of the next sample. */
static void take_cut_header(const view *view) {
    up_span rest = bytes_from(view, view->state->at);
    uint8_t header[UP_TAR_BLOCK_BYTES] = {0};
    memcpy(header, rest.data, up_min(rest.size, sizeof header));
    up_tar_member member;
    bool is_named = memchr(rest.data, 0, rest.size) &&
                    up_tar_member_read((up_span){header, sizeof header}, &member) == sizeof header;
    if (is_named && shows_sample_is_whole(view->state, &member))
        close_sample(view, view->state->sample.end);
    lose_sample(view, UP_FAULT_CUT_HEADER, 0);
}

static void end_archive(const view *view) {
    up_samples *state = view->state;
    uint64_t end = view->framer->end;
    /* A pass that resumes after a file's last record has nothing left of it. */
    bool is_spent = end && end == state->first_offset;
    if (state->at > end)
        lose_sample(view, UP_FAULT_CUT_PAYLOAD, 0);
    else if (!state->zero_bytes && state->at < end)
        take_cut_header(view);
    else if (!state->zero_bytes && state->ends_file && !is_spent)
        lose_sample(view, UP_FAULT_CUT_ARCHIVE, 0);
    close_sample(view, end);
    state->ended = true;
}

/* The offset before which no byte will be delivered or read again. */
static uint64_t first_needed(const view *view) {
    const up_samples *state = view->state;
    const sample *sample = &state->sample;
    if (view->framer->places_only || state->searching || state->loses_next ||
        is_out_of_reach(view, sample->end))
        return state->at;
    return sample->is_lost || is_too_long(view) ? sample->end : sample->start;
}

size_t up_samples_split(up_framer *framer, up_buffer *buffer, up_span bytes, up_records *out) {
    view view = {framer, framer->samples, buffer, bytes, out};
    uint64_t base = framer->next.offset;
    size_t need = 0;
    while (!view.state->ended && !need)
        need = advance(&view);
    if (!view.state->ended && base + bytes.size >= framer->end)
        end_archive(&view);
    if (view.state->ended)
        return up_framer_pass(framer, bytes.size);
    size_t passed =
        up_framer_pass(framer, up_min(up_max(first_needed(&view), base) - base, bytes.size));
    framer->need = up_min(view.state->at + need, framer->end) - framer->next.offset;
    return passed;
}

void up_samples_hop(up_framer *framer) {
    if (!framer->carry && !framer->samples->ended)
        framer->next.offset = up_min(framer->samples->at, framer->end);
}
