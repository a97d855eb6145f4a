/* Reads the headers of one member of a tar archive: ustar, GNU, pax or V7.
 *
 * The framer and the parser both use it, so they agree on names and on what is data. */
#ifndef UP_TAR_MEMBER_H
#define UP_TAR_MEMBER_H

#include "base/buffer.h"

enum { UP_TAR_BLOCK_BYTES = 512 };

typedef struct {
    uint64_t header_bytes; /* its own header, and those that extend it */
    uint64_t size;         /* of its data, without the padding */
    up_fault_code fault;   /* UP_FAULT_LENGTH_CRC or UP_FAULT_TAR_LIMIT, if a header is at fault */
    bool size_is_sure;     /* if not, only a search finds the next member */
    bool is_sparse;

    /* Both are empty unless it is data of a sample. They lie in the headers, or the key in
     * `joined`. */
    up_span key;    /* its name, up to the first dot of the base name */
    up_span suffix; /* the rest after that dot, in the case that it is stored in */
    bool is_joined;
    uint8_t joined[256]; /* a ustar name that is stored in two parts */
} up_tar_member;

bool up_tar_block_is_zero(const uint8_t *block);
bool up_tar_block_has_magic(const uint8_t *block);
bool up_tar_header_is_sound(const uint8_t *block);

/* Whether a damaged header would be sound, and be followed by this many bytes with their padding,
 * but for one digit of its size. */
bool up_tar_header_had_size(const uint8_t *block, uint64_t padded_bytes);

/* Reads the member that starts these bytes, as far as damage allows. Returns the bytes that its
 * headers need. If that is more than there are, nothing was read, and the next call may need more.
 */
size_t up_tar_member_read(up_span bytes, up_tar_member *member);

static inline uint64_t up_tar_member_bytes(const up_tar_member *member) {
    return member->header_bytes + up_round_up(member->size, UP_TAR_BLOCK_BYTES);
}

static inline uint8_t up_ascii_lower(uint8_t byte) {
    return byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte;
}

#endif
