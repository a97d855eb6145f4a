#include "jpeg/points.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/forking.h"
#include "jpeg/decoder.h"

enum { VERSION = 1, SLOTS_SEARCHED = 32, OFFSET_BITS = 40, LARGEST_ENTRY_BYTES = (1 << 24) - 1 };

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t slots;
    uint64_t slots_offset;
} file_header;

typedef struct {
    uint64_t fingerprint;
    uint64_t place; /* the entry's offset, and its size above that; 0 in an empty slot */
} slot;

typedef struct __attribute__((packed)) {
    uint32_t crc; /* of the rest of the entry */
    uint32_t image_bytes;
    uint64_t fingerprint;
    uint32_t interval;
} entry_header;

static uint64_t fingerprint_of(up_span image) {
    size_t half = image.size / 2;
    return (uint64_t)up_crc32c(image.data, half) << 32 |
           up_crc32c(image.data + half, image.size - half);
}

static uint32_t crc_of(up_span entry) { return up_crc32c(entry.data + 4, entry.size - 4); }

static up_entry_points points_in(up_span entry, up_span image, uint64_t fingerprint) {
    entry_header header;
    if (entry.size < sizeof header)
        return (up_entry_points){0};
    memcpy(&header, entry.data, sizeof header);
    if (header.crc != crc_of(entry) || header.image_bytes != image.size ||
        header.fingerprint != fingerprint || !header.interval)
        return (up_entry_points){0};
    return (up_entry_points){(const up_entry_point *)(entry.data + sizeof header),
                             (uint32_t)((entry.size - sizeof header) / sizeof(up_entry_point)),
                             header.interval};
}

up_entry_points up_points_in(up_span entry, up_span image) {
    return points_in(entry, image, fingerprint_of(image));
}

static uint64_t find_place(int fd, uint64_t fingerprint) {
    file_header header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic, "UPJPEGS", 8) || header.version != VERSION || !header.slots ||
        header.slots_offset >> OFFSET_BITS)
        return 0;
    slot slots[SLOTS_SEARCHED];
    uint64_t first = header.slots_offset + fingerprint % header.slots * sizeof(slot);
    ssize_t size = pread(fd, slots, sizeof slots, (off_t)first);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof(slot); i++)
        if (slots[i].fingerprint == fingerprint)
            return slots[i].place;
    return 0;
}

up_entry_points up_points_look_up(const char *path, up_span image, up_scratch *memory) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return (up_entry_points){0};
    up_descriptor_track(fd);
    uint64_t fingerprint = fingerprint_of(image), place = find_place(fd, fingerprint);
    uint64_t size = place >> OFFSET_BITS, offset = place & ((UINT64_C(1) << OFFSET_BITS) - 1);
    uint8_t *entry = size && size <= image.size ? up_scratch_fit(memory, size) : NULL;
    bool is_read = entry && pread(fd, entry, size, (off_t)offset) == (ssize_t)size;
    up_descriptor_untrack(fd);
    close(fd);
    return points_in((up_span){entry, is_read ? size : 0}, image, fingerprint);
}

/* Walks the whole scan. Returns how many points it wrote, or 0 if it gave up. */
static size_t collect(up_scan *scan, up_tables *tables, uint8_t *points) {
    size_t count = 0;
    if (!up_scan_open(scan, tables))
        return 0;
    while (!up_scan_is_finished(scan)) {
        if (!up_scan_begin_strip(scan))
            return 0;
        if (scan->unit && scan->unit % scan->cut_interval == 0) {
            up_entry_point point = up_scan_entry_point(scan);
            memcpy(points + count++ * sizeof point, &point, sizeof point);
        }
        up_huffman_decode(&(up_huffman_stream *){&scan->stream}, 1);
        if (!up_scan_end_strip(scan))
            return 0;
    }
    return count;
}

static size_t make_entry(up_decoder *decoder, up_scan *scan, up_span image, uint8_t *entry,
                         size_t capacity) {
    up_jpeg_request request = {
        .file = image, .shrink = 8, .pixel_bytes = 4, .region = {0, 0, 1, 1}};
    if (!up_jpeg_read_header(image, &request.header) || !request.header.complete ||
        !up_decoder_start(decoder, &request, scan))
        return 0;
    uint32_t units = scan->layout.across * scan->layout.down;
    size_t most = (capacity - sizeof(entry_header)) / sizeof(up_entry_point);
    scan->wanted = (up_box){0, 0, scan->layout.down, scan->layout.across};
    scan->cut_interval = (uint32_t)(units / (most + 1) + 1);
    up_tables tables = {0};
    size_t count = collect(scan, &tables, entry + sizeof(entry_header));
    up_tables_free(&tables);
    if (!count)
        return 0;
    size_t size = sizeof(entry_header) + count * sizeof(up_entry_point);
    entry_header header = {0, (uint32_t)image.size, fingerprint_of(image), scan->cut_interval};
    memcpy(entry, &header, sizeof header);
    header.crc = crc_of((up_span){entry, size});
    memcpy(entry, &header, sizeof header);
    return size;
}

size_t up_entry_points_make(const uint8_t *data, size_t size, uint8_t *entry, size_t capacity) {
    capacity = up_min(capacity, LARGEST_ENTRY_BYTES);
    up_decoder *decoder = capacity > sizeof(entry_header) ? up_decoder_new() : NULL;
    if (!decoder)
        return 0;
    up_scan scan = {0};
    size_t written = make_entry(decoder, &scan, (up_span){data, size}, entry, capacity);
    up_scan_free(&scan);
    up_decoder_free(decoder);
    return written;
}
