#include "container/entering.h"

/* Both places are noticed between steps, and the bytes from one to the other are inflated twice by
 * a pass, so steps are short during a search. */
enum { SEARCH_STEP_BYTES = 32 << 10 };

static size_t bytes_to_record_end(const up_framer *framer) {
    return framer->carry ? framer->need - (framer->carry_end - framer->carry_start) : 0;
}

size_t up_entry_finder_prepare(up_entry_finder *finder, up_inflater *inflater,
                               const up_framer *framer, size_t step_bytes) {
    if (!finder->interval_bytes || bytes_to_record_end(framer) > step_bytes)
        return step_bytes;
    uint64_t passed = up_inflater_tell(inflater).inflated - finder->last_inflated;
    if (passed < finder->interval_bytes)
        return up_min(step_bytes, finder->interval_bytes - passed);
    if (!finder->searching)
        finder->searching = up_inflater_find_block(inflater);
    return up_min(up_min(step_bytes, SEARCH_STEP_BYTES), finder->interval_bytes);
}

uint64_t up_framer_entry_offset(const up_framer *framer, const up_records *out) {
    size_t count = up_records_count(out);
    const up_record *last = count ? &up_records_items(out)[count - 1] : NULL;
    if (!last || last->fault)
        return 0;
    /* Only the next header shows that a sample has ended, so that framer is always further on. */
    return framer->samples || up_record_end(last) == framer->next.offset ? up_record_end(last) : 0;
}

void up_entry_finder_collect(up_entry_finder *finder, const up_inflater *inflater,
                             up_framer *framer, up_records *out) {
    up_inflate_entry entry;
    up_span dictionary;
    uint64_t offset = up_framer_entry_offset(framer, out);
    if (!finder->searching || !up_inflater_found_block(inflater, &entry, &dictionary) || !offset ||
        offset < entry.inflated)
        return;
    up_inflate_place now = up_inflater_tell(inflater);
    entry.record = framer->next.number;
    entry.record_offset = offset;
    entry.wasted_bytes = framer->wasted_bytes;
    entry.stop_offset = now.offset;
    entry.stop_inflated = now.inflated;
    entry.stop_checksum = now.checksum;
    finder->last_inflated = entry.inflated;
    finder->searching = false;

    up_record record = framer->next;
    record.container = UP_CONTAINER_ENTRY;
    record.size = sizeof entry + dictionary.size;
    if ((record.buffer = up_buffer_new(framer->pool, record.size))) {
        record.data = memcpy(record.buffer->data, &entry, sizeof entry);
        memcpy(record.buffer->data + sizeof entry, dictionary.data, dictionary.size);
    }
    framer->out_of_memory |= !record.buffer || !up_records_add(out, framer->pool, &record);
    up_buffer_release(record.buffer);
}

void up_framer_enter(up_framer *framer, const up_inflate_entry *entry) {
    framer->next.offset = framer->passed_bytes = entry->inflated;
    framer->discard = entry->record_offset - entry->inflated;
    framer->wasted_bytes = entry->wasted_bytes;
    if (framer->samples)
        up_samples_enter(framer->samples, entry->record_offset);
}
