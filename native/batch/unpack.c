#include "batch/unpack.h"

#include <stdlib.h>

#include "batch/npy.h"
#include "batch/tensor_proto.h"
#include "codec/inflate.h"

/* The first guess at what a value of unknown size inflates to. */
enum { USUAL_DEFLATE_RATIO = 4 };

/* Tensors that may differ in their dtypes each start where any element can. */
enum { MIXED_ALIGNMENT = 16 };

/* No more than this is set aside for a column on the strength of its first record. */
#define MOST_RESERVED_BYTES ((uint64_t)256 << 20)

struct up_unpacker {
    const up_config *config;
    up_pool *pool;
    up_inflater *inflater;
    uint64_t left_bytes; /* of what the record in hand may take */
    struct {
        uint64_t bytes, shapes;
    } marks[]; /* each column's sizes before that record */
};

/* One of a record's `count` values in one column. */
typedef struct {
    const up_packed *packed;
    up_output *output;
    up_span data;
    size_t number, count;
    up_tensor_proto_header shape;
} tensor;

bool up_schema_has_packed(const up_schema *schema) {
    for (uint32_t i = 0; i < schema->column_count; i++)
        if (schema->columns[i].packed.packing)
            return true;
    return false;
}

uint64_t up_unpacked_row_bytes(const up_schema *schema) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < schema->column_count; i++) {
        const up_packed *packed = &schema->columns[i].packed;
        uint64_t bytes = packed->packing == UP_PACKING_ZLIB ? packed->element_bytes : 0;
        for (int32_t axis = 0; bytes && axis < packed->rank; axis++)
            bytes *= (uint64_t)llabs(packed->axes[axis].size);
        total += up_min(bytes, MOST_RESERVED_BYTES);
    }
    return total;
}

up_unpacker *up_unpacker_new(const up_config *config, up_pool *pool) {
    up_unpacker *unpacker =
        calloc(1, sizeof *unpacker + config->schema->column_count * sizeof *unpacker->marks);
    if (unpacker) {
        unpacker->config = config;
        unpacker->pool = pool;
    }
    return unpacker;
}

void up_unpacker_free(up_unpacker *unpacker) {
    if (unpacker)
        up_inflater_free(unpacker->inflater);
    free(unpacker);
}

/* The elements of a shape, leaving out an axis of -1. False if they would take too much, or if they
 * would but for an axis of 0: even an empty tensor has strides, which must not overflow. */
static bool count_elements(const up_tensor_proto_header *shape, uint64_t element_bytes,
                           uint64_t most_bytes, uint64_t *count) {
    uint64_t bytes = element_bytes;
    bool empty = false;
    for (int32_t i = 0; i < shape->rank; i++) {
        empty |= shape->sizes[i] == 0;
        if (shape->sizes[i] > 0 && __builtin_mul_overflow(bytes, shape->sizes[i], &bytes))
            return false;
    }
    *count = empty ? 0 : bytes / element_bytes;
    return bytes <= (empty ? up_max(most_bytes, UINT32_MAX) : most_bytes);
}

/* For a tensor that states its own dtype and shape: a TensorProto, or a .npy file. */
static up_fault_code unpack_described(up_unpacker *unpacker, tensor *tensor, int64_t *found) {
    const up_packed *packed = tensor->packed;
    up_tensor_proto_header *header = &tensor->shape;
    bool is_npy = packed->packing == UP_PACKING_NPY;
    up_npy_layout layout = {0};
    if (is_npy ? !up_npy_read_header(tensor->data, header, &layout)
               : !up_tensor_proto_read_header(tensor->data.data, tensor->data.size, header))
        return UP_FAULT_NOT_TENSOR;
    *found = header->dtype;
    uint64_t element_bytes = up_tensor_proto_element_bytes(header->dtype), count;
    if (!element_bytes || (packed->dtype && packed->dtype != header->dtype))
        return UP_FAULT_TENSOR_DTYPE;
    if (packed->rank >= 0 && packed->rank != header->rank)
        return UP_FAULT_TENSOR_SHAPE;
    for (int32_t i = 0; i < packed->rank; i++)
        if (packed->axes[i].size >= 0 && packed->axes[i].size != header->sizes[i])
            return UP_FAULT_TENSOR_SHAPE;
    if (!count_elements(header, element_bytes, unpacker->left_bytes, &count))
        return UP_FAULT_TENSOR_TOO_LARGE;
    if (is_npy)
        return up_npy_unpack(header, layout, count, &tensor->output->bytes, unpacker->pool);
    return up_tensor_proto_unpack(tensor->data, header, count, unpacker->left_bytes,
                                  &tensor->output->bytes, unpacker->pool);
}

static up_fault_code take_shape(const int64_t *sizes, int32_t rank, up_tensor_proto_header *shape) {
    shape->rank = rank;
    for (int32_t i = 0; i < rank; i++)
        if ((shape->sizes[i] = sizes[i]) < 0)
            return UP_FAULT_AXIS_NEGATIVE;
    return UP_FAULT_NONE;
}

/* Fills in the sizes that the schema and the record state. */
static up_fault_code state_shape(const up_batch *batch, tensor *tensor, int64_t *found) {
    tensor->shape.dtype = 0;
    tensor->shape.rank = tensor->packed->rank;
    for (int32_t i = 0; i < tensor->packed->rank; i++) {
        const up_axis *axis = &tensor->packed->axes[i];
        tensor->shape.sizes[i] = axis->size;
        if (axis->column < 0)
            continue;
        const up_output *source = &batch->outputs[axis->column];
        const int64_t *bounds = (const int64_t *)(const void *)source->lists.data + batch->rows;
        uint64_t listed = (uint64_t)(bounds[1] - bounds[0]);
        *found = i;
        bool fits = axis->stride ? listed == axis->stride || listed == axis->stride * tensor->count
                                 : 0 < listed && listed <= UP_MOST_AXES;
        if (!fits)
            return UP_FAULT_AXIS_COUNT;
        const int64_t *sizes = (const int64_t *)(const void *)source->values.data + bounds[0];
        if (!axis->stride)
            return take_shape(sizes, (int32_t)listed, &tensor->shape);
        size_t group = listed == axis->stride ? 0 : tensor->number;
        if ((tensor->shape.sizes[i] = sizes[group * axis->stride + axis->index]) < 0)
            return UP_FAULT_AXIS_NEGATIVE;
    }
    return UP_FAULT_NONE;
}

/* Appends the inflated bytes, stopping once there are more than `most_bytes`. */
static up_fault_code inflate_value(up_unpacker *unpacker, up_span input, uint64_t likely_bytes,
                                   uint64_t most_bytes, up_array *out) {
    if (!unpacker->inflater && !(unpacker->inflater = up_inflater_new(UP_CODEC_ZLIB)))
        return UP_FAULT_MEMORY;
    if (!input.size)
        return UP_FAULT_NOT_ZLIB;
    up_inflater_reset(unpacker->inflater);
    for (uint64_t total = 0; total <= most_bytes;) {
        size_t room = up_min(up_max(likely_bytes, total), most_bytes - total) + 1, produced;
        uint8_t *target = up_array_extend(out, unpacker->pool, room);
        if (!target)
            return UP_FAULT_MEMORY;
        up_fault_code fault = up_inflater_run(unpacker->inflater, &input, target, room, &produced);
        out->size -= room - produced;
        total += produced;
        if (fault == UP_FAULT_MEMORY)
            return fault;
        if (fault || produced < room)
            return fault || up_inflater_finish(unpacker->inflater) ? UP_FAULT_NOT_ZLIB
                                                                   : UP_FAULT_NONE;
    }
    return UP_FAULT_NONE;
}

static up_fault_code unpack_raw(up_unpacker *unpacker, const up_batch *batch, tensor *tensor,
                                int64_t *found) {
    up_fault_code fault = state_shape(batch, tensor, found);
    if (fault)
        return fault;
    int64_t *open = NULL;
    for (int32_t i = 0; i < tensor->shape.rank; i++)
        open = tensor->shape.sizes[i] < 0 ? &tensor->shape.sizes[i] : open;
    uint64_t count, element_bytes = tensor->packed->element_bytes;
    if (!count_elements(&tensor->shape, element_bytes,
                        open ? unpacker->config->max_record_bytes : unpacker->left_bytes, &count))
        return UP_FAULT_TENSOR_TOO_LARGE;

    up_array *out = &tensor->output->bytes;
    uint64_t unit = count * element_bytes, start = out->size, size = tensor->data.size;
    if (tensor->packed->packing == UP_PACKING_ZLIB) {
        uint64_t likely = size * (open ? USUAL_DEFLATE_RATIO : UP_MOST_DEFLATE_RATIO);
        fault =
            inflate_value(unpacker, tensor->data, likely, open ? unpacker->left_bytes : unit, out);
    } else if (!up_array_append(out, unpacker->pool, tensor->data.data, size)) {
        fault = UP_FAULT_MEMORY;
    }
    if (fault)
        return fault;
    size = out->size - start;
    *found = (int64_t)size;
    if (open && size > unpacker->left_bytes)
        return UP_FAULT_TENSOR_TOO_LARGE;
    if (open && unit ? size % unit : size != unit)
        return UP_FAULT_TENSOR_BYTES;
    if (open)
        *open = unit ? (int64_t)(size / unit) : 0;
    return UP_FAULT_NONE;
}

static up_fault_code unpack_value(up_unpacker *unpacker, const up_batch *batch, tensor *tensor,
                                  int64_t *found) {
    up_output *output = tensor->output;
    bool described =
        tensor->packed->packing == UP_PACKING_PROTO || tensor->packed->packing == UP_PACKING_NPY;
    size_t padding =
        described && !tensor->packed->dtype ? -output->bytes.size % MIXED_ALIGNMENT : 0;
    uint8_t *gap = up_array_extend(&output->bytes, unpacker->pool, padding);
    if (!gap)
        return UP_FAULT_MEMORY;
    memset(gap, 0, padding);
    uint64_t start = output->bytes.size;
    up_fault_code fault = described ? unpack_described(unpacker, tensor, found)
                                    : unpack_raw(unpacker, batch, tensor, found);
    if (fault)
        return fault;
    unpacker->left_bytes -= output->bytes.size - start;
    int64_t head[] = {(int64_t)start, tensor->shape.dtype, tensor->shape.rank};
    bool noted = up_array_append(&output->shapes, unpacker->pool, head, sizeof head) &&
                 up_array_append(&output->shapes, unpacker->pool, tensor->shape.sizes,
                                 (size_t)tensor->shape.rank * sizeof(int64_t));
    return noted ? UP_FAULT_NONE : UP_FAULT_MEMORY;
}

/* Records tend to be alike, and growing a wide column step by step would copy it again and again.
 */
static bool reserve(up_unpacker *unpacker, const up_batch *batch, up_array *bytes) {
    uint64_t size = bytes->size, later = (size + MIXED_ALIGNMENT) * (batch->slots - 1);
    bool reserved = up_array_extend(bytes, unpacker->pool, up_min(later, MOST_RESERVED_BYTES));
    bytes->size = size;
    return reserved;
}

static up_fault_code unpack_column(up_unpacker *unpacker, up_batch *batch, uint32_t number,
                                   up_fault *fault) {
    const up_column *column = &unpacker->config->schema->columns[number];
    up_output *output = &batch->outputs[number];
    const up_span *spans = (const void *)output->values.data;
    tensor tensor = {&column->packed, output, .count = output->values.size / sizeof *spans};
    output->values.size = 0;
    for (; tensor.number < tensor.count; tensor.number++) {
        tensor.data = spans[tensor.number];
        up_fault_code code = unpack_value(unpacker, batch, &tensor, &fault->found);
        if (code) {
            fault->column = (int32_t)number;
            fault->step = column->varying || column->sequence ? (int64_t)tensor.number : -1;
            return code;
        }
    }
    bool first_of_its_kind = !batch->rows && !column->varying && !column->sequence;
    return first_of_its_kind && !reserve(unpacker, batch, &output->bytes) ? UP_FAULT_MEMORY
                                                                          : UP_FAULT_NONE;
}

up_fault_code up_unpacker_add(up_unpacker *unpacker, up_batch *batch, up_fault *fault) {
    const up_schema *schema = unpacker->config->schema;
    up_fault_code code = UP_FAULT_NONE;
    uint32_t done = 0;
    unpacker->left_bytes = unpacker->config->max_record_bytes;
    for (; done < schema->column_count && !code; done++) {
        unpacker->marks[done].bytes = batch->outputs[done].bytes.size;
        unpacker->marks[done].shapes = batch->outputs[done].shapes.size;
        if (schema->columns[done].packed.packing)
            code = unpack_column(unpacker, batch, done, fault);
    }
    for (uint32_t i = 0; code && i < done; i++) {
        batch->outputs[i].bytes.size = unpacker->marks[i].bytes;
        batch->outputs[i].shapes.size = unpacker->marks[i].shapes;
    }
    return code;
}
