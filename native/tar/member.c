#include "tar/member.h"

/* Where a header's fields lie. */
enum {
    NAME_BYTES = 100,
    SIZE_AT = 124,
    SIZE_BYTES = 12,
    CHECKSUM_AT = 148,
    CHECKSUM_BYTES = 8,
    TYPE_AT = 156,
    MAGIC_AT = 257,
    PREFIX_AT = 345,
    PREFIX_BYTES = 155
};

/* Real archives put at most three headers before a member's own. */
enum { MOST_EXTENSIONS = 8 };

/* Offsets can be added to any size up to this. */
#define LARGEST_SIZE ((uint64_t)1 << 56)

/* What extension headers say of the member that follows them. */
typedef struct {
    up_span name; /* `data` is NULL if they give none */
    up_span sparse_name;
    uint64_t size;
    bool has_size;
    bool is_sparse;
} overrides;

bool up_tar_block_is_zero(const uint8_t *block) {
    return !block[0] && !memcmp(block, block + 1, UP_TAR_BLOCK_BYTES - 1);
}

bool up_tar_block_has_magic(const uint8_t *block) { return !memcmp(block + MAGIC_AT, "ustar", 5); }

static bool read_octal(const uint8_t *field, size_t size, uint64_t *value) {
    size_t at = 0;
    while (at < size && field[at] == ' ')
        at++;
    for (*value = 0; at < size && field[at] >= '0' && field[at] <= '7'; at++)
        *value = *value * 8 + (field[at] - '0');
    return at == size || field[at] == 0 || field[at] == ' ';
}

/* A size that octal can't hold is in base 256, after a byte with only its top bit set. */
static bool read_size(const uint8_t *header, uint64_t *size) {
    const uint8_t *field = header + SIZE_AT;
    if (field[0] != 0x80)
        return read_octal(field, SIZE_BYTES, size);
    *size = 0;
    for (size_t at = 1; at < SIZE_BYTES; at++) {
        if (*size >= LARGEST_SIZE / 256)
            return false;
        *size = *size * 256 + field[at];
    }
    return true;
}

/* The checksum counts its own field as spaces. Some old archivers summed signed bytes. */
bool up_tar_header_is_sound(const uint8_t *block) {
    uint64_t stated, size;
    if (!read_octal(block + CHECKSUM_AT, CHECKSUM_BYTES, &stated) || !stated)
        return false;
    uint32_t sum = CHECKSUM_BYTES * ' ', high_bytes = 0;
    for (size_t at = 0; at < UP_TAR_BLOCK_BYTES; at++) {
        sum += block[at];
        high_bytes += block[at] >> 7;
    }
    for (size_t at = CHECKSUM_AT; at < CHECKSUM_AT + CHECKSUM_BYTES; at++)
        sum -= block[at];
    return (stated == sum || stated == sum - 256 * high_bytes) && read_size(block, &size);
}

bool up_tar_header_had_size(const uint8_t *block, uint64_t padded_bytes) {
    static const char digits[] = "01234567 "; /* and NUL */
    uint8_t mended[UP_TAR_BLOCK_BYTES];
    for (size_t at = SIZE_AT; at < SIZE_AT + SIZE_BYTES; at++) {
        memcpy(mended, block, sizeof mended);
        for (size_t i = 0; i < sizeof digits; i++) {
            uint64_t size;
            mended[at] = (uint8_t)digits[i];
            if (up_tar_header_is_sound(mended) && read_size(mended, &size) &&
                up_round_up(size, UP_TAR_BLOCK_BYTES) == padded_bytes)
                return true;
        }
    }
    return false;
}

static up_span until_nul(const uint8_t *data, size_t size) {
    return (up_span){data, strnlen((const char *)data, size)};
}

static bool starts_with(up_span text, const char *start) {
    return text.size >= strlen(start) && !memcmp(text.data, start, strlen(start));
}

static bool equals(up_span text, const char *other) {
    return text.size == strlen(other) && starts_with(text, other);
}

/* Returns how many digits there were; 0 also for a number that is too large. */
static size_t read_decimal(up_span text, uint64_t *value) {
    size_t at = 0;
    for (*value = 0; at < text.size && text.data[at] >= '0' && text.data[at] <= '9'; at++)
        if ((*value = *value * 10 + (text.data[at] - '0')) >= LARGEST_SIZE)
            return 0;
    return at;
}

static bool take_pax_value(up_span keyword, up_span value, overrides *given) {
    if (equals(keyword, "path"))
        given->name = value;
    else if (equals(keyword, "GNU.sparse.name"))
        given->sparse_name = value;
    else if (equals(keyword, "size"))
        return given->has_size = value.size && read_decimal(value, &given->size) == value.size;
    given->is_sparse |= starts_with(keyword, "GNU.sparse.");
    return true;
}

/* Each line is "LENGTH keyword=value\n", and its length counts all of it. */
static bool read_pax(up_span text, overrides *given) {
    while (text.size && text.data[0]) {
        uint64_t length;
        size_t digits = read_decimal(text, &length);
        if (!digits || length > text.size || length < digits + 3 || text.data[digits] != ' ' ||
            text.data[length - 1] != '\n')
            return false;
        const uint8_t *keyword = text.data + digits + 1, *end = text.data + length - 1;
        const uint8_t *sign = memchr(keyword, '=', (size_t)(end - keyword));
        if (!sign || !take_pax_value((up_span){keyword, (uint64_t)(sign - keyword)},
                                     (up_span){sign + 1, (uint64_t)(end - sign - 1)}, given))
            return false;
        text = (up_span){text.data + length, text.size - length};
    }
    return true;
}

/* Pax headers, as POSIX and Solaris mark them, and GNU's long names of members and of links. */
static bool is_extension(uint8_t type) {
    return type == 'x' || type == 'X' || type == 'L' || type == 'K';
}

static bool is_regular(uint8_t type) { return !type || type == '0' || type == '7' || type == 'S'; }

/* Links, devices, folders and pipes have no data, whatever their size says. */
static bool has_data(uint8_t type) { return type < '1' || type > '6'; }

static up_span stored_name(const uint8_t *header, up_tar_member *member) {
    up_span name = until_nul(header, NAME_BYTES);
    /* GNU's format keeps other fields where ustar has its prefix, and has another magic. */
    if (!header[PREFIX_AT] || memcmp(header + MAGIC_AT, "ustar", sizeof "ustar"))
        return name;
    up_span prefix = until_nul(header + PREFIX_AT, PREFIX_BYTES);
    memcpy(member->joined, prefix.data, prefix.size);
    member->joined[prefix.size] = '/';
    memcpy(member->joined + prefix.size + 1, name.data, name.size);
    member->is_joined = true;
    return (up_span){member->joined, prefix.size + 1 + name.size};
}

/* Whether it is, or lies under, a top-level `__name__`. */
static bool is_metadata(up_span name) {
    const uint8_t *slash = memchr(name.data, '/', name.size);
    size_t top = slash ? (size_t)(slash - name.data) : name.size;
    return top >= 4 && starts_with(name, "__") && !memcmp(name.data + top - 2, "__", 2);
}

static void split_name(up_span name, up_tar_member *member) {
    const uint8_t *slash = memrchr(name.data, '/', name.size), *end = name.data + name.size;
    const uint8_t *base = slash ? slash + 1 : name.data;
    const uint8_t *dot = memchr(base, '.', (size_t)(end - base));
    if (!dot || dot == base || is_metadata(name))
        return;
    member->key = (up_span){name.data, (uint64_t)(dot - name.data)};
    member->suffix = (up_span){dot + 1, (uint64_t)(end - dot - 1)};
}

static void read_own_header(const uint8_t *header, const overrides *given, up_tar_member *member) {
    uint8_t type = header[TYPE_AT];
    if (given->has_size)
        member->size = given->size;
    else if (!read_size(header, &member->size))
        member->size = 0;
    if (!has_data(type))
        member->size = 0;
    member->is_sparse = given->is_sparse || type == 'S';
    up_span name = given->sparse_name.data ? given->sparse_name : given->name;
    if (!name.data)
        name = stored_name(header, member);
    if (name.size > UP_TAR_MOST_NAME_BYTES || is_extension(type))
        member->fault = member->fault ? member->fault : UP_FAULT_TAR_LIMIT;
    else if (is_regular(type))
        split_name(name, member);
    /* The base name is all in the header, and a parser keeps the suffix longer than `joined`. */
    if (member->is_joined && member->key.size)
        member->suffix.data = header + until_nul(header, NAME_BYTES).size - member->suffix.size;
}

size_t up_tar_member_read(up_span bytes, up_tar_member *member) {
    overrides given = {0};
    member->fault = UP_FAULT_NONE;
    member->key = member->suffix = (up_span){0};
    member->is_joined = false;
    for (size_t at = 0, extensions = 0;; extensions++) {
        if (bytes.size < at + UP_TAR_BLOCK_BYTES)
            return at + UP_TAR_BLOCK_BYTES;
        const uint8_t *header = bytes.data + at;
        uint8_t type = header[TYPE_AT];
        at += UP_TAR_BLOCK_BYTES;
        /* A damaged extension is taken to have one block of text, as nearly all have. */
        uint64_t size = UP_TAR_BLOCK_BYTES;
        bool is_sound = up_tar_header_is_sound(header) && read_size(header, &size);
        if (!is_sound)
            member->fault = UP_FAULT_LENGTH_CRC;
        if (!is_extension(type) || extensions == MOST_EXTENSIONS ||
            size > UP_TAR_MOST_EXTENSION_BYTES) {
            member->size_is_sure = is_sound;
            read_own_header(header, &given, member);
            return member->header_bytes = at;
        }
        size_t text_at = at;
        at += up_round_up(size, UP_TAR_BLOCK_BYTES);
        if (bytes.size < at || !is_sound || type == 'K')
            continue;
        if (type == 'L')
            given.name = until_nul(bytes.data + text_at, size);
        else if (!read_pax((up_span){bytes.data + text_at, size}, &given))
            member->fault = UP_FAULT_LENGTH_CRC;
    }
}
