/* Every CRC and varint implementation that this CPU has, against the definitions. */
#include "check.h"
#include "example/wire.h"

static uint32_t crc_by_bits(const uint8_t *data, size_t size) {
    uint32_t crc = ~0u;
    for (size_t i = 0; i < 8 * size; i++)
        crc = crc >> 1 ^ ((crc ^ data[i / 8] >> i % 8) & 1 ? 0x82f63b78u : 0);
    return ~crc;
}

static void test_crc(void) {
    CHECK(up_crc32c((const uint8_t *)"123456789", 9) == 0xe3069283u);
    uint64_t random = 1;
    for (size_t round = 0; round < 1400; round++) {
        size_t size = round < 1300 ? round : below(&random, 30000), lead = below(&random, 9);
        uint8_t *data = malloc(lead + size + !size);
        for (size_t i = 0; i < size; i++)
            data[lead + i] = (uint8_t)below(&random, 256);
        CHECK(up_crc32c(data + lead, size) == crc_by_bits(data + lead, size));
        free(data);
    }
}

static void test_varints(void) {
    uint64_t random = 2;
    for (size_t round = 0; round < 4000; round++) {
        int64_t values[300];
        uint8_t encoded[10 * COUNT(values)];
        size_t count = below(&random, COUNT(values)), widest = PICK(&random, 7, 15, 28, 56, 64);
        for (size_t i = 0; i < count; i++)
            values[i] = (int64_t)(next_random(&random) >> (63 - below(&random, widest)));
        size_t size = up_varints_encode(values, count, encoded);
        uint8_t *exact = memcpy(malloc(size + !size), encoded, size);
        int64_t *decoded = malloc((size + UP_VARINT_SLACK) * sizeof *decoded);
        CHECK(up_varints_decode(exact, size, decoded) == count);
        CHECK(!memcmp(decoded, values, count * sizeof *values));
        if (size > 11) {
            exact[size - 1] |= 0x80;
            CHECK(up_varints_decode(exact, size, decoded) == SIZE_MAX);
            exact[size - 1] &= 0x7f;
            memset(exact + below(&random, size - 11), 0x80, 10);
            CHECK(up_varints_decode(exact, size, decoded) == SIZE_MAX);
        }
        free(exact);
        free(decoded);
    }
}

int main(void) {
    const char *names[] = {"portable", "sse4.2", "armv8", "vpclmulqdq", "avx2", "avx512"};
    for (size_t i = 0; i < COUNT(names); i++) {
        if (up_crc32c_select(names[i])) {
            test_crc();
            printf("crc %s: ok\n", up_crc32c_name());
        }
        if (up_varints_select(names[i])) {
            test_varints();
            printf("varints %s: ok\n", up_varints_name());
        }
    }
    return 0;
}
