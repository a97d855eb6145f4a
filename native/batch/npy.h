/* NumPy's .npy files of numbers. One that holds a pickle, text or records is no tensor. */
#ifndef UP_NPY_H
#define UP_NPY_H

#include "base/buffer.h"

typedef struct {
    bool is_big_endian;
    bool is_column_major;
} up_npy_layout;

/* Describes the file as a TensorProto would be. Its dtype is 0 if torch lacks it. False if these
 * bytes are no .npy file. */
bool up_npy_read_header(up_span file, up_tensor_proto_header *header, up_npy_layout *layout);

/* Appends the `count` elements of a file with this header, row-major and little-endian. */
up_fault_code up_npy_unpack(const up_tensor_proto_header *header, up_npy_layout layout,
                            uint64_t count, up_array *out, up_pool *pool);

#endif
