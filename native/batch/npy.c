#include "batch/npy.h"

#include "base/bytes.h"
#include "batch/tensor_proto.h"

enum { COMPLEX64 = 8, BOOL = 10, COMPLEX128 = 18 };

/* NumPy's names, by TensorFlow's numbers. */
static const char *const DTYPES[] = {[1] = "f4",    [2] = "f8",  [3] = "i4",           [4] = "u1",
                                     [5] = "i2",    [6] = "i1",  [COMPLEX64] = "c8",   [9] = "i8",
                                     [BOOL] = "b1", [17] = "u2", [COMPLEX128] = "c16", [19] = "f2",
                                     [22] = "u4",   [23] = "u8"};

/* The header is a Python dict as text. Each function that reads it moves `text` past what it read.
 */
static void pass(up_span *text, size_t bytes) {
    *text = (up_span){text->data + bytes, text->size - bytes};
}

static bool take(up_span *text, const char *word) {
    while (text->size && (text->data[0] == ' ' || text->data[0] == '\n'))
        pass(text, 1);
    if (text->size < strlen(word) || memcmp(text->data, word, strlen(word)))
        return false;
    pass(text, strlen(word));
    return true;
}

static bool take_string(up_span *text, up_span *string) {
    char quote = take(text, "'") ? '\'' : take(text, "\"") ? '"' : 0;
    const uint8_t *end = quote ? memchr(text->data, quote, text->size) : NULL;
    if (!end)
        return false;
    *string = (up_span){text->data, (uint64_t)(end - text->data)};
    pass(text, string->size + 1);
    return true;
}

static bool take_size(up_span *text, int64_t *size) {
    size_t digits = 0;
    for (*size = 0; text->size && text->data[0] >= '0' && text->data[0] <= '9'; pass(text, 1)) {
        if (++digits > 18)
            return false;
        *size = *size * 10 + (text->data[0] - '0');
    }
    take(text, "L"); /* as Python 2 wrote it */
    return digits > 0;
}

static bool take_shape(up_span *text, up_tensor_proto_header *header) {
    if (!take(text, "("))
        return false;
    for (header->rank = 0; !take(text, ")"); take(text, ","))
        if (header->rank == UP_MOST_AXES || !take_size(text, &header->sizes[header->rank++]))
            return false;
    return true;
}

static bool equals(up_span text, const char *other) {
    return other && text.size == strlen(other) && !memcmp(text.data, other, text.size);
}

static bool take_dtype(up_span *text, up_tensor_proto_header *header, up_npy_layout *layout) {
    up_span name;
    if (!take_string(text, &name) || !name.size || !memchr("<>|=", name.data[0], 4))
        return false;
    layout->is_big_endian = name.data[0] == '>';
    pass(&name, 1);
    header->dtype = 0;
    for (uint32_t dtype = 0; dtype < sizeof DTYPES / sizeof *DTYPES; dtype++)
        if (equals(name, DTYPES[dtype]))
            header->dtype = dtype;
    return true;
}

static bool read_dict(up_span text, up_tensor_proto_header *header, up_npy_layout *layout) {
    bool has_dtype = false, has_order = false, has_shape = false;
    if (!take(&text, "{"))
        return false;
    for (up_span key; !take(&text, "}"); take(&text, ",")) {
        bool is_read = false;
        if (!take_string(&text, &key) || !take(&text, ":"))
            return false;
        if (equals(key, "descr")) {
            is_read = has_dtype = take_dtype(&text, header, layout);
        } else if (equals(key, "shape")) {
            is_read = has_shape = take_shape(&text, header);
        } else if (equals(key, "fortran_order")) {
            layout->is_column_major = take(&text, "True");
            is_read = has_order = layout->is_column_major || take(&text, "False");
        }
        if (!is_read)
            return false;
    }
    return has_dtype && has_order && has_shape;
}

bool up_npy_read_header(up_span file, up_tensor_proto_header *header, up_npy_layout *layout) {
    if (file.size < 12 || memcmp(file.data, "\x93NUMPY", 6) || file.data[6] < 1 || file.data[6] > 3)
        return false;
    /* Version 1 gives the dict's length in two bytes, and the later ones in four. */
    bool is_first_version = file.data[6] == 1;
    uint64_t length = up_load32(file.data + 8) & (is_first_version ? UINT16_MAX : UINT32_MAX);
    pass(&file, is_first_version ? 10 : 12);
    if (length > file.size)
        return false;
    header->content = (up_span){file.data + length, file.size - length};
    return read_dict((up_span){file.data, length}, header, layout);
}

/* The stored elements come with the first axis changing fastest. */
static void transpose(const up_tensor_proto_header *header, size_t width, uint8_t *out) {
    uint64_t strides[UP_MOST_AXES], index[UP_MOST_AXES] = {0}, stride = width, place = 0;
    for (int32_t axis = header->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= (uint64_t)header->sizes[axis];
    }
    for (uint64_t at = 0; at < header->content.size; at += width) {
        memcpy(out + place, header->content.data + at, width);
        for (int32_t axis = 0; axis < header->rank; axis++) {
            place += strides[axis];
            if (++index[axis] < (uint64_t)header->sizes[axis])
                break;
            place -= index[axis] * strides[axis];
            index[axis] = 0;
        }
    }
}

static void reverse_each(uint8_t *data, size_t size, size_t width) {
    for (uint8_t *number = data; number < data + size; number += width) {
        for (size_t i = 0; i < width / 2; i++) {
            uint8_t byte = number[i];
            number[i] = number[width - 1 - i];
            number[width - 1 - i] = byte;
        }
    }
}

up_fault_code up_npy_unpack(const up_tensor_proto_header *header, up_npy_layout layout,
                            uint64_t count, up_array *out, up_pool *pool) {
    size_t width = up_tensor_proto_element_bytes(header->dtype), size = count * width;
    if (header->content.size != size)
        return UP_FAULT_TENSOR_BYTES;
    uint8_t *target = up_array_extend(out, pool, size);
    if (!target)
        return UP_FAULT_MEMORY;
    if (layout.is_column_major)
        transpose(header, width, target);
    else
        memcpy(target, header->content.data, size);
    bool is_complex = header->dtype == COMPLEX64 || header->dtype == COMPLEX128;
    if (layout.is_big_endian)
        reverse_each(target, size, is_complex ? width / 2 : width);
    for (size_t i = 0; header->dtype == BOOL && i < size; i++)
        target[i] = target[i] != 0;
    return UP_FAULT_NONE;
}
