/* TensorFlow's TensorProto, as tf.io.serialize_tensor and tf.make_tensor_proto write it. */
#ifndef UP_TENSOR_PROTO_H
#define UP_TENSOR_PROTO_H

#include "base/buffer.h"

/* What an element takes once unpacked, or 0 for a dtype that isn't read. A string takes a uint64
 * that gives its length, and its bytes follow that. */
uint32_t up_tensor_proto_element_bytes(uint32_t dtype);

/* Appends the `count` elements of a message that has this header, in no more than `most_bytes`,
 * which is at least `count` times the element's size. A fault may leave some behind. */
up_fault_code up_tensor_proto_unpack(up_span message, const up_tensor_proto_header *header,
                                     uint64_t count, uint64_t most_bytes, up_array *out,
                                     up_pool *pool);

#endif
