/* The whole C API. The Python bindings are generated from this file, so it holds declarations only.
 *
 * An engine reads a stream of extents and hands back batches in that order. No function prints or
 * aborts. After fork(), a child may release pools, buffers and batches; its engines are inert. */
#ifndef URINGPIPE_H
#define URINGPIPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- Memory ---- */

typedef struct up_pool up_pool;
typedef struct up_buffer up_buffer;

/* A pool keeps up to `keep_bytes` of released buffers. It lives until its last buffer returns. */
up_pool *up_pool_new(uint64_t keep_bytes);
void up_pool_release(up_pool *pool);

/* Uninitialised and 64-byte aligned; NULL when memory is short. Release it on any thread. */
up_buffer *up_buffer_new(up_pool *pool, size_t size);
uint8_t *up_buffer_data(const up_buffer *buffer);
void up_buffer_release(up_buffer *buffer);

typedef struct {
    const uint8_t *data;
    uint64_t size;
} up_span;

/* ---- Memory that one process sends to another ---- */

typedef struct up_shared up_shared;
typedef struct up_shared_view up_shared_view;

/* A buffer is a file that starts with this many zero bytes, which hold its state. */
enum { UP_SHARED_HEADER_BYTES = 4096 };

typedef enum {
    UP_SHARED_FREE, /* the sender may fill it */
    UP_SHARED_SENT, /* the receiver has yet to map it, so the sender must keep the file open */
    UP_SHARED_RECEIVED,
    UP_SHARED_KEPT /* the receiver forked while it had a view, and its child may still be reading */
} up_shared_state;

/* NULL when memory is short. The mapping lasts until it is released and its views are closed. */
up_shared *up_shared_map(int fd, size_t file_bytes);
void up_shared_release(up_shared *shared);
size_t up_shared_count(void);
uint8_t *up_shared_data(const up_shared *shared);
up_shared_state up_shared_get_state(const up_shared *shared);

/* The sender's. A buffer that is dropped is never sent again. */
void up_shared_mark_sent(up_shared *shared);
void up_shared_drop(up_shared *shared);

/* The receiver's. A view is NULL when memory is short. Closing it in a forked child changes no
 * state. */
bool up_shared_is_dropped(const up_shared *shared);
up_shared_view *up_shared_view_open(up_shared *shared);
void up_shared_view_close(up_shared_view *view);

/* Lays these parts of `data` end to end, as part of a batch of `batch_bytes`. */
void up_copy_spans(uint8_t *out, const uint8_t *data, const int64_t *starts, const int64_t *sizes,
                   size_t count, uint64_t batch_bytes);

/* ---- What to read ---- */

/* How a file's bytes, once they are decompressed, divide into records. */
typedef enum {
    UP_CONTAINER_FRAMES, /* TFRecord */
    UP_CONTAINER_WHOLE,  /* the file is one record, and its size is found by opening it */
    UP_CONTAINER_TAR,    /* a WebDataset sample is a record, headers and all */
    UP_CONTAINER_ENTRY   /* marks what a scan gives between records: an entry point */
} up_container;

/* A tar member's name, and a header that extends its own, may be this long. */
enum { UP_TAR_MOST_NAME_BYTES = 4096, UP_TAR_MOST_EXTENSION_BYTES = 1048576 };

/* How a file is compressed. The index cache stores these numbers. */
typedef enum { UP_CODEC_AUTO, UP_CODEC_NONE, UP_CODEC_GZIP, UP_CODEC_ZLIB } up_codec;

typedef enum {
    UP_SOURCE_LOCAL,
    UP_SOURCE_COPY,  /* a local file that stands in for a remote one; only the counts differ */
    UP_SOURCE_REMOTE /* read through up_fetches, and `mtime_ns` is any number for its version */
} up_source;

typedef struct {
    uint64_t file; /* the caller's name for the file; equal names share a descriptor */
    uint64_t path; /* where its NUL-terminated path starts in the bytes fed with the extent */
    uint64_t offset;
    uint64_t length;
    uint64_t file_bytes; /* a file whose size or time differs from these is UP_FAULT_CHANGED */
    int64_t mtime_ns;
    uint64_t first; /* the number, in its file, of the record at `offset` */
    uint64_t skip;  /* records to pass over first */
    int64_t count;  /* records to deliver after those, or -1 for all */
    /* If not 0, where the numbers of the `count` records to deliver start in the bytes fed with the
     * extent: eight bytes each, little-endian, and never going down. `skip` is then unused. */
    uint64_t picks;
    /* If not 0, where an up_inflate_entry lies in those bytes. A compressed extent starts at the
     * first, with its `offset` and its `record` as `first`. Its records come before the second,
     * which needs no dictionary. */
    uint64_t from_entry;
    uint64_t to_entry;
    uint64_t gaps; /* where `gap_count` up_gaps lie in those bytes, in the order of the file */
    uint32_t gap_count;
    uint32_t numbered; /* damage outside those gaps may be UP_FAULT_UNCOUNTED */
    uint16_t container;
    uint16_t codec;    /* UP_CODEC_NONE for a whole file */
    uint32_t thorough; /* read to the end: in a scan past damage, and if compressed past `count` */
    uint32_t open_ended; /* more records may follow those wanted, as in a compressed file */
    uint32_t source;
    uint32_t arranged; /* it belongs to a window of records that is fed in its shuffled order */
} up_extent;

/* Damage that stands for the records of a file from `first` to before `stop`. Each of them is
 * delivered as this fault, and what the bytes from `offset` to `end` hold is passed over. */
typedef struct {
    uint64_t first;
    uint64_t stop;
    uint64_t offset;
    uint64_t end;
    uint64_t fault;
    uint64_t size;
    uint64_t lost_bytes;
} up_gap;

/* An entry point into a compressed file. Its dictionary follows it: the last `member_bytes`
 * inflated bytes, or UP_DICTIONARY_BYTES if that is less. The index cache stores this struct. */
typedef struct {
    uint64_t offset; /* in the file, of the byte in which a deflate block starts */
    uint64_t bit;
    uint64_t inflated;     /* the bytes before that block, */
    uint64_t member_bytes; /* those of them in its gzip member or zlib stream, */
    uint64_t checksum;     /* and their CRC-32 or Adler-32 */
    uint64_t record;       /* the number of a record that starts soon after */
    uint64_t record_offset;
    uint64_t wasted_bytes; /* the framer's, there */
    /* How far the scan had come when it had all the records before that one. */
    uint64_t stop_offset;
    uint64_t stop_inflated;
    uint64_t stop_checksum;
} up_inflate_entry;

enum { UP_DICTIONARY_BYTES = 32768 };

/* ---- What is read ---- */

typedef enum {
    UP_FAULT_NONE,
    /* These four always end the pass. */
    UP_FAULT_OS,
    UP_FAULT_CHANGED,
    UP_FAULT_UNCOUNTED, /* damage that may hide several records, so the next has no sure number */
    UP_FAULT_INDEX,
    /* Framing. In a tar archive, LENGTH_CRC is any bad header. There it, TAR_ZEROS and TAR_LIMIT
     * have as their `size` how far into the record they were met. */
    UP_FAULT_LENGTH_CRC,
    UP_FAULT_PAYLOAD_CRC,
    UP_FAULT_CUT_HEADER,
    UP_FAULT_CUT_PAYLOAD,
    UP_FAULT_CUT_CRC,
    UP_FAULT_CUT_ARCHIVE, /* between two members */
    UP_FAULT_TAR_ZEROS,
    UP_FAULT_TAR_LIMIT,
    UP_FAULT_TAR_SPARSE,
    UP_FAULT_TOO_LONG,
    UP_FAULT_BETWEEN_DAMAGE, /* only a gap gives this */
    /* Compression. */
    UP_FAULT_STREAM_HEADER,
    UP_FAULT_STREAM_DATA,
    UP_FAULT_STREAM_CHECKSUM,
    UP_FAULT_STREAM_TRAILING,
    UP_FAULT_CUT_STREAM,
    UP_FAULT_CUT_TRAILER,
    /* Parsing. */
    UP_FAULT_NOT_EXAMPLE,
    UP_FAULT_DEPTH,
    UP_FAULT_MISSING,
    UP_FAULT_KIND,
    UP_FAULT_COUNT,
    UP_FAULT_RAW_SIZE,
    UP_FAULT_RANGE,
    UP_FAULT_FLOAT_RANGE,
    UP_FAULT_UNKNOWN_ID,
    UP_FAULT_RAGGED,
    UP_FAULT_NOT_TEXT,
    UP_FAULT_NOT_NUMBER,      /* a tar member's text; `found` is where in it */
    UP_FAULT_REPEATED_MEMBER, /* `found` is where in the record the second one starts */
    /* Unpacking a tensor. */
    UP_FAULT_NOT_TENSOR,
    UP_FAULT_TENSOR_DTYPE,
    UP_FAULT_TENSOR_SHAPE,
    UP_FAULT_TENSOR_BYTES,
    UP_FAULT_TENSOR_TOO_LARGE,
    UP_FAULT_AXIS_COUNT,
    UP_FAULT_AXIS_NEGATIVE,
    UP_FAULT_NOT_ZLIB,
    /* Parsing a message of any type, which also has NOT_EXAMPLE (malformed), DEPTH, NOT_TEXT
     * and RANGE (an integer that its column of floats would round). */
    UP_FAULT_OTHER_MESSAGE,
    UP_FAULT_LISTS_TOO_LARGE,
    UP_FAULT_MEMORY
} up_fault_code;

/* A record. Damaged bytes between two sound records count as one record too, with `fault` set. */
typedef struct {
    const uint8_t *data; /* NULL for damage, and in a scan */
    up_buffer *buffer;
    uint64_t size; /* of the payload, if known; the errno for UP_FAULT_OS */
    uint64_t file;
    uint64_t offset; /* of the frame; in a compressed file, among the inflated bytes */
    uint64_t number;
    uint64_t lost_bytes; /* for damage under `skip_faults`: how far it reaches from `offset` */
    uint32_t slot;       /* its place in the batch, counting skipped records */
    uint16_t fault;
    uint8_t container;
    uint8_t codec;
} up_record;

/* In a message of any type, `column` is the node of the message at fault, `step` the number of its
 * field or 0, and `found` that field's place in the record. */
typedef struct {
    up_record record;
    int32_t column; /* -1 unless one column is at fault */
    uint32_t key;   /* which of that column's keys */
    int64_t step;   /* -1 outside a feature list; for a packed tensor, which of the values it is */
    int64_t found;  /* the offending kind, count, size or value */
} up_fault;

/* What a record is counted as, beyond its payload. Turns and windows are cut by this count, so
 * changing it changes the order that saved states refer to. */
enum { UP_RECORD_OVERHEAD_BYTES = 72 };

enum { UP_BOOKMARK_LANES = 32 };

typedef struct {
    uint64_t extent; /* its place in the plan. With one lane, the whole plan counts as extent 0 */
    uint64_t taken;  /* the records that it has given */
    uint64_t offset; /* in a plain file, where the last sound one of those ends; else 0 */
    uint64_t number; /* of the record that starts there */
} up_lane;

/* Where the lanes stood when a window of bytes began to fill. The extents after the last lane's
 * were untouched, and any others before it were done. */
typedef struct {
    uint64_t records; /* that this engine had taken by then */
    uint64_t window;
    uint64_t lane; /* whose turn it was */
    uint64_t turn_bytes;
    up_lane lanes[UP_BOOKMARK_LANES];
} up_bookmark;

/* ---- How to parse it ---- */

/* The first three after NONE are the field numbers in tf.train.Feature. Only text gives a DOUBLE.
 */
typedef enum { UP_KIND_NONE, UP_KIND_BYTES, UP_KIND_FLOAT, UP_KIND_INT64, UP_KIND_DOUBLE } up_kind;

typedef enum {
    UP_TYPE_SPAN, /* an up_span for each bytes value */
    UP_TYPE_RAW,  /* the contents of each bytes value, which has `raw_bytes` of them */
    UP_TYPE_BOOL,
    UP_TYPE_UINT8,
    UP_TYPE_INT8,
    UP_TYPE_UINT16,
    UP_TYPE_INT16,
    UP_TYPE_UINT32,
    UP_TYPE_INT32,
    UP_TYPE_UINT64,
    UP_TYPE_INT64,
    UP_TYPE_FLOAT16,
    UP_TYPE_BFLOAT16,
    UP_TYPE_FLOAT32,
    UP_TYPE_FLOAT64
} up_type;

/* How a bytes value holds a tensor: as its elements, as those deflated, as a TensorProto, or as
 * a NumPy .npy file, which is described as a TensorProto is. */
typedef enum {
    UP_PACKING_NONE,
    UP_PACKING_RAW,
    UP_PACKING_ZLIB,
    UP_PACKING_PROTO,
    UP_PACKING_NPY
} up_packing;

enum { UP_MOST_AXES = 32 };

/* A record may state an axis's size in the list of another column, which is varying and int64. That
 * list holds `stride` numbers for each tensor of the record, or for all of them together. With a
 * stride of 0, which only a sole axis may have, the list is the whole shape. */
typedef struct {
    int64_t size;   /* -1 if it varies */
    int32_t column; /* -1 if no column states it */
    uint32_t stride;
    uint32_t index;
} up_axis;

typedef struct {
    up_packing packing;
    uint32_t dtype;         /* of a TensorProto: TensorFlow's number for it, or 0 for any */
    uint32_t element_bytes; /* of the others */
    int32_t rank;           /* a TensorProto's may be -1, for any */
    const up_axis *axes;    /* outside a TensorProto, the size of at most one is left to work out */
} up_packed;

/* Words whose ids are their places. Word `i` lies in `text` from offset `i` to the next one. */
typedef struct {
    const uint8_t *text;
    const int64_t *offsets;
    uint64_t count;      /* less than 2^32 - 1 */
    uint64_t *slots;     /* a hash table */
    uint64_t slot_count; /* a power of two, and more than `count` */
} up_vocabulary;

/* The slots start as zeros. */
void up_vocabulary_fill_slots(const up_vocabulary *vocabulary);

/* A word's place, or else `count` plus the text's FarmHash Fingerprint64 modulo `buckets`. If there
 * are no buckets, that is -1. */
int64_t up_id_of(const up_vocabulary *vocabulary, uint64_t buckets, up_span text);

/* A record gives the column an item, or a list, for each of its keys in turn. */
typedef struct {
    const up_span *keys; /* only one if `packed` */
    uint32_t key_count;
    up_type type;
    uint64_t item_values; /* values in one item; a list holds one item unless `varying` */
    uint64_t raw_bytes;
    up_packed packed; /* for spans, which are then unpacked into `bytes` and `shapes` */
    bool text;        /* spans must be UTF-8 */
    bool varying;
    bool sequence; /* read a feature list: one list for each step */
    bool loose;    /* torchdata's rules: numbers of either kind, and steps joined into one list */
    /* If not NULL, the column is of INT64 ids, and this has the second argument of up_id_of for
     * each key. Integers count as their decimal text. */
    const uint64_t *buckets;
    up_vocabulary vocabulary;
    const void *fallback;   /* for each key, an item in the output type if it is missing; or NULL */
    int32_t bundle;         /* a fixed-size column lies in this shared array; else -1 */
    uint64_t bundle_offset; /* bytes in one row of all the columns before it in that array */
} up_column;

/* The type of a field in a protobuf message, by protobuf's own number for it. */
typedef enum {
    UP_PROTO_DOUBLE = 1,
    UP_PROTO_FLOAT,
    UP_PROTO_INT64,
    UP_PROTO_UINT64,
    UP_PROTO_INT32,
    UP_PROTO_FIXED64,
    UP_PROTO_FIXED32,
    UP_PROTO_BOOL,
    UP_PROTO_STRING,
    UP_PROTO_GROUP,
    UP_PROTO_MESSAGE,
    UP_PROTO_BYTES,
    UP_PROTO_UINT32,
    UP_PROTO_ENUM,
    UP_PROTO_SFIXED32,
    UP_PROTO_SFIXED64,
    UP_PROTO_SINT32,
    UP_PROTO_SINT64
} up_proto_type;

typedef struct up_proto_message up_proto_message;

typedef struct {
    uint32_t number;
    up_proto_type type;
    bool repeated;
    const up_proto_message *message; /* of a message or a group; else NULL */
    const int32_t *members;          /* the numbers of a closed enum, rising; else NULL */
    uint32_t member_count;
} up_proto_field;

struct up_proto_message {
    const up_proto_field *fields; /* by rising number */
    uint32_t field_count;
    bool is_map_entry; /* its two fields are a key and a value */
    bool is_extendable;
};

/* One of the `item_values` places in a column's items. The column's type is the field's own (bool
 * for a message, span for strings and bytes), or one that torch promotes that to. */
typedef struct {
    uint32_t column;
    uint32_t place;
} up_proto_cell;

/* A field on the way to those that are chosen. Nodes are listed depth first, at most 100 deep, from
 * one for the record itself. That one and each repeated field is an axis, and a column has an item
 * for each element of the innermost axis over its cells. An item starts as the column's `fallback`,
 * or else as zeros and empty spans. */
typedef struct {
    const up_proto_field *field;
    uint32_t end; /* the node after the last one inside this */
    /* The first node of its oneof, or 0. If one field of a oneof has a node, all of them have. */
    uint32_t oneof;
    uint32_t offsets; /* if repeated: the int64 column that gets the offsets of its lists */
    const up_proto_cell *cells; /* where its value goes; a message's is whether it is present */
    uint32_t cell_count;
} up_proto_node;

typedef struct {
    const up_column *columns;
    uint32_t column_count;
    const uint64_t *bundle_row_bytes;
    uint32_t bundle_count;
    bool table; /* also list every feature, whatever its key */
    /* NULL for Examples. Otherwise a column has only a type, `item_values`, `text` and `fallback`,
     * lies in no bundle, and fills only its output's `values`. */
    const up_proto_node *nodes;
    /* Records are tar samples. A key is a suffix, several joined by ";", or "__key__". No column is
     * a `sequence` or `loose`, and the table is as up_tar_sample_list makes it. */
    bool samples;
} up_schema;

/* Whoever sets `buffer` to NULL takes over its reference. */
typedef struct {
    up_buffer *buffer;
    uint8_t *data;
    uint64_t size;
    uint64_t capacity;
} up_array;

typedef struct {
    up_array values;
    up_array lists;  /* int64 offsets of each list among the items, if `varying` */
    up_array steps;  /* int64 offsets of each record among the lists, if `sequence` */
    up_array bytes;  /* what spans point into; without a buffer, they point into the batch */
    up_array shapes; /* int64s for each unpacked tensor: start in `bytes`, dtype, rank, sizes */
    up_span reach;   /* from the lowest to the highest address of those spans */
    bool lacks_key;  /* one of the column's keys was in no record */
} up_output;

/* The table's `lists` holds int64 pairs (token, count). A record is a run of keys closed by END.
 * KEY is followed by one list, STEPS by `count` lists; a list's token is its up_kind. Keys and
 * bytes values take the next spans of `values`. */
typedef enum { UP_TOKEN_KEY = 4, UP_TOKEN_STEPS, UP_TOKEN_END } up_token;

typedef struct {
    uint32_t slots; /* records and skipped records */
    uint32_t rows;
    up_record *records; /* one for each row; of a record in several parts, the first */
    up_fault *faults;
    uint32_t fault_count;
    bool failed;        /* the last fault ends the pass, and the rows are those before it */
    up_output *outputs; /* one for each column; without a schema, one for each part */
    up_array *bundles;
    up_output table;
    up_array table_ints;
    up_array table_floats;
    up_bookmark bookmark; /* of the window that its first record came from; zeros for the first */
} up_batch;

void up_batch_free(up_batch *batch);

/* The `_in` functions free what a holder points at, if anything. A caller that can be interrupted
 * gives the holder its destructor before the call that fills it. */
void up_batch_free_in(up_batch **holder);

/* Parses one payload on this thread. It and the schema must outlive the batch. */
up_batch *up_batch_parse_one(up_pool *pool, const up_schema *schema, const uint8_t *data,
                             size_t size);

typedef struct {
    uint32_t dtype; /* TensorFlow's number for it */
    int32_t rank;
    int64_t sizes[UP_MOST_AXES];
    up_span content; /* the elements, unless they are listed one by one */
} up_tensor_proto_header;

/* False if these bytes are no TensorProto with a dtype and a whole shape. */
bool up_tensor_proto_read_header(const uint8_t *data, size_t size, up_tensor_proto_header *header);

/* ---- Images at their stored size ---- */

typedef struct {
    const uint8_t *data;
    const int64_t *starts;
    const int64_t *ends;
} up_bytes_column;

/* An INDEXED_PNG has a palette, and decodes to its numbers. Any other PNG of fewer than 8 bits a
 * sample is OTHER, as is one with interlacing or more pixels than this. */
enum { UP_PICTURE_OTHER, UP_PICTURE_PNG, UP_PICTURE_JPEG, UP_PICTURE_INDEXED_PNG };
enum { UP_MOST_PNG_PIXELS = 134217728 };

typedef struct {
    int64_t format;
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t sample_bytes;
} up_picture;

void up_pictures_measure(const up_bytes_column *values, size_t count, up_picture *pictures);

/* Decodes some PNGs of a column, value `i` into `outs[i]`, which is as large as it was measured.
 * False if one is unsound, or memory is short. */
bool up_pictures_decode(const up_bytes_column *values, size_t first, size_t count, bool planar,
                        uint8_t *const *outs, up_pool *pool);

/* ---- The engine ---- */

typedef struct up_engine up_engine;

typedef struct {
    const up_schema *schema; /* NULL for payloads as they are; must outlive the engine's threads */
    bool use_ring;
    bool direct;
    bool check_payloads;
    bool skip_faults;
    bool scan; /* deliver places without payloads, faults as rows, and files in any order */
    uint64_t entry_interval_bytes; /* in a scan: inflated bytes between entry points; 0 for none */
    uint32_t queue_depth;
    uint32_t threads;
    uint64_t max_record_bytes;
    uint64_t chunk_bytes; /* the largest read, at least 16 */
    uint64_t channel_bytes;
    uint64_t channel_records; /* 0 for no bound */
    uint32_t
        extents_ahead; /* if not 0, ask for more only below this many extents that are fed
                          and not handed over, or with nothing left to hand over; one lane only */

    uint32_t parts; /* consecutive extents that make one record */
    uint32_t batch_records;
    uint64_t batch_bytes;  /* if not 0, the records of a batch come in parts of about this size */
    uint64_t cut_at;       /* if not 0, a batch also ends after this many records of the pass */
    uint64_t skip_records; /* dropped from the front of the final order */

    uint32_t lanes;          /* extents that take turns; 1 reads them one after another */
    uint64_t window_records; /* shuffle in windows of this many records, */
    uint64_t window_bytes;   /* or this many bytes; both 0 for no shuffle */
    uint64_t window_seed;
    uint64_t first_window;
    uint32_t first_lane; /* these two go on from a bookmark */
    uint64_t first_turn_bytes;

    /* For tests: every nth read fails with this negative errno, or is cut to this many bytes. */
    uint32_t inject_every;
    int32_t inject_result;

    /* For an engine that is one of many. */
    uint32_t helpers; /* the most threads that a queue may start; 0 for `queue_depth` */
    bool frugal;      /* a batch larger than the channel is made only once it is waited for */
} up_config;

typedef struct {
    uint64_t bytes_read;
    uint64_t bytes_from_copies;
    uint64_t max_reads_in_flight;
    uint64_t bytes_inflated;
    uint64_t max_channel_bytes;
    uint64_t producer_wait_ns;
    uint64_t consumer_wait_ns;
    /* The CPU time of the engine's threads. Reading is all that isn't one of the other two. */
    uint64_t read_ns, inflate_ns, parse_ns;
} up_stats;

typedef enum {
    UP_NEXT_BATCH,
    UP_NEXT_END,
    UP_NEXT_HUNGRY,  /* feed it, then ask again */
    UP_NEXT_WAITING, /* nothing yet: handle signals, then ask again */
    UP_NEXT_STOPPED,
    UP_NEXT_FORKED,
    UP_NEXT_NO_MEMORY
} up_next;

/* Starts the threads. Returns 0, or a negative errno with nothing left to free: -ENOTSUP for a ring
 * in a build without liburing. */
int up_engine_new(const up_config *config, up_pool *pool, up_engine **engine);

/* Copies a piece of the plan; an empty piece ends it. False when memory is short. */
bool up_engine_feed(up_engine *engine, const up_extent *extents, size_t count, const char *paths,
                    size_t path_bytes);

/* For one thread at a time. The caller owns the batch, which may outlive the engine. */
up_next up_engine_next(up_engine *engine, up_batch **batch);
/* The same, without waiting. */
up_next up_engine_poll(up_engine *engine, up_batch **batch);

void up_engine_stats(up_engine *engine, up_stats *stats);

/* Lets the engine finish reading ahead, and then ends its threads and closes its descriptors. What
 * it has read can still be taken. False if it was still busy after a short wait: call it again. */
bool up_engine_suspend(up_engine *engine);
/* Gives a suspended engine threads again. Returns 0 or a negative errno. */
int up_engine_resume(up_engine *engine);
bool up_engine_would_wait(up_engine *engine);

/* Ends every thread, read and descriptor. Any thread may call it, any number of times. */
void up_engine_stop(up_engine *engine);
void up_engine_free(up_engine *engine);
/* Leaves NULL in the holder. Every call above but up_engine_free takes NULL as a stopped engine. */
void up_engine_free_in(up_engine **holder);

/* ---- Serving an engine's reads of remote files ---- */

typedef struct up_fetches up_fetches;

typedef struct {
    uint64_t ticket;
    uint64_t offset;
    uint64_t size;       /* 0 asks only for the file's size and version */
    uint64_t file_bytes; /* these two are what a read expects */
    int64_t mtime_ns;
} up_fetch;

/* A new reference, which may outlive the engine; NULL for a NULL or inherited engine. */
up_fetches *up_engine_fetches(up_engine *engine);
void up_fetches_release(up_fetches *fetches);

/* A descriptor that is readable when there is something to take, or a negative errno. It is open
 * until up_fetches_unwatch or the last release. */
int up_fetches_watch(up_fetches *fetches);
void up_fetches_unwatch(up_fetches *fetches);

/* 1 with the oldest request and its path, cut to fit; 0 for none; -1 once the engine has stopped.
 */
int up_fetches_take(up_fetches *fetches, up_fetch *fetch, char *path, size_t path_bytes);

/* `result` is how many bytes there are at `data`, or a negative errno. 0 for a read means that the
 * file has changed. An answer that comes after the engine has stopped is ignored. */
void up_fetches_answer(up_fetches *fetches, uint64_t ticket, const uint8_t *data, int64_t result,
                       uint64_t file_bytes, int64_t mtime_ns);

/* ---- Packing documents into rows ---- */

/* `count` documents of one field. Lengths and places count values. */
typedef struct {
    const int64_t *addresses; /* of each one's values */
    const int64_t *lengths;   /* with the eos, which isn't at the address */
    const int64_t *places;    /* rising, and such that all lie within the rows and none overlap */
    size_t count;
    size_t value_bytes;
    const uint8_t *eos; /* one value, or NULL */
} up_pack_job;

/* Writes all of `rows`: each document at its place, and zeros elsewhere. */
void up_pack_values(const up_pack_job *job, uint8_t *rows, size_t rows_bytes);

/* For rows of `length` of which the first `filled` are tokens. `starts` is 1 where a document
 * starts, as one does at the start of each row. Both results are 0 in the padding. */
void up_pack_number(const uint8_t *starts, const int64_t *filled, size_t rows, size_t length,
                    int64_t *segment_ids, int64_t *positions);

/* ---- Writing ---- */

enum { UP_HEAD_KIND_BITS = 2 };

/* Lists of values: one for each key of the first record, then of the second, and so on. A list's
 * head is its count, shifted left over its up_kind, and its values are the next of that kind. With
 * `has_steps`, a key has the number of its steps as a head, and then a list for each. */
typedef struct {
    const uint8_t *keys; /* end to end */
    const uint64_t *key_sizes;
    uint64_t key_count;
    bool has_steps;
    const uint64_t *heads;
    const int64_t *integers;
    const double *floats;
    const uint8_t *text; /* bytes values, end to end */
    const uint64_t *text_sizes;
} up_value_lists;

typedef struct {
    /* Only the last may have steps, which makes the records SequenceExamples. Writing uses them up.
     */
    up_value_lists *columns;
    uint64_t column_count;
    uint64_t rows;
    uint64_t
        *map_bytes; /* room for two numbers a row, which the first call leaves for the second */
} up_examples;

/* The bytes of the records in their frames. If a float is too large for 32 bits, it is -1 less the
 * number of that key among those of all the columns. */
int64_t up_examples_measure(const up_examples *examples);
/* Writes `count` of the measured rows, from the first that isn't written yet. Returns their bytes.
 */
uint64_t up_examples_write(const up_examples *examples, uint64_t first, uint64_t count,
                           uint8_t *out);

/* Fills in the 12 bytes before a payload and the 4 after it. */
void up_frame_seal(uint8_t *frame, uint64_t frame_bytes);

/* ---- Pieces that the index and the tests use ---- */

/* The places of a window's records, in the order in which an engine gives them out. */
void up_window_order(uint64_t seed, uint64_t window, uint32_t count, uint32_t *order);

/* Copies the eight bytes at each address, which may lie in the mapping of a file that has since
 * been truncated. Those, and perhaps their neighbours, read as zero. Returns 0 or a negative errno.
 */
int up_read_mapped_words(const uint64_t *addresses, size_t count, uint64_t *words);

uint32_t up_crc32c(const uint8_t *data, size_t size);
uint32_t up_crc32c_masked(const uint8_t *data, size_t size);

/* Each part with several implementations starts with the fastest that this build and CPU have.
 * Selecting one (NULL for that first choice) is false if it is absent, and is not safe while an
 * engine runs. */
const char *up_crc32c_name(void);
bool up_crc32c_select(const char *name);
const char *up_varints_name(void);
bool up_varints_select(const char *name);
const char *up_inflate_name(void);
bool up_inflate_select(const char *name);

/* ---- Images ---- */

#include "images.h"

#endif
