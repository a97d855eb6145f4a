/* The whole way of a JPEG, on generated and damaged files, in each variant that this CPU has. */
#include <pthread.h>

#include "jpeg/idct.h"
#include "jpegs.h"

static void damage(uint64_t *random, uint8_t *bytes, size_t length) {
    /* Headers are a large part of a small file, so half of the damage is kept out of them. */
    size_t start = below(random, 2) * length * 3 / 4;
    for (size_t count = 1 + below(random, 3); count; count--) {
        uint8_t *byte = bytes + start + below(random, length - start);
        *byte = (uint8_t)PICK(random, *byte ^ 1u << below(random, 8), below(random, 256), 0xff, 0);
    }
}

static void test_against_libjpeg(uint64_t random, size_t files) {
    up_painter *painter = up_painter_new();
    size_t with_points = 0, survivors = 0;
    for (size_t number = 0; number < files; number++) {
        uint8_t *bytes;
        size_t length = make_jpeg(&random, &bytes);
        up_span file = {bytes, length};
        CHECK(compare_coefficients(file));
        up_image_outcome outcome = compare_pixels(painter, file, &random);
        CHECK(outcome == UP_IMAGE_BY_OWN_DECODER || outcome == UP_IMAGE_BY_ENTRY_POINTS);
        with_points += outcome == UP_IMAGE_BY_ENTRY_POINTS;
        damage(&random, bytes, length);
        if (is_small(file)) {
            survivors += compare_coefficients(file);
            compare_pixels(painter, file, &random);
        }
        free(bytes);
    }
    CHECK(with_points > files / 20 && survivors > files / 20);
    up_painter_free(painter);
}

static up_image_result render(const request *wanted) {
    up_image_result result;
    up_painter *painter = up_painter_new();
    up_painter_render(painter, &wanted->image, &wanted->view, &result, NULL);
    up_painter_free(painter);
    return result;
}

static void select_all(const char *name) {
    up_resampler_select(name);
    up_zigzag_select(name);
    up_idct_select(name);
    up_huffman_select(name);
}

static void test_variants_agree(size_t files) {
    uint64_t random = 3;
    for (size_t number = 0; number < files; number++) {
        uint8_t *bytes;
        size_t length = make_jpeg(&random, &bytes);
        request wanted;
        random_request(&random, (up_span){bytes, length}, &wanted);
        select_all("portable");
        up_image_result plain = render(&wanted);
        select_all(NULL);
        up_image_result fast = render(&wanted);
        CHECK(have_same_pixels(&plain, &fast));
        free(plain.pixels);
        free(fast.pixels);
        free(bytes);
    }
}

/* Images that are done as soon as they are added must not keep an earlier one waiting for ever. */
static void test_no_image_starves(void) {
    uint8_t *bytes;
    size_t length = make_jpeg(&(uint64_t){5}, &bytes);
    up_painter *painter = up_painter_new();
    up_image_view view = {.output = &(up_image_output){.channels = 3, .sample_bytes = 1}};
    up_image sound = {.data = bytes, .size = length, .view_count = 1}, empty = {.view_count = 1};
    up_image_result result = {0}, other = {0};
    up_painter_add(painter, &(up_image_task){.image = &sound, .views = &view, .results = &result});
    for (size_t turn = 0; turn < 50 && !result.outcome; turn++) {
        if (up_painter_has_room(painter))
            up_painter_add(painter,
                           &(up_image_task){.image = &empty, .views = &view, .results = &other});
        else
            up_painter_finish_one(painter);
    }
    CHECK(result.outcome == UP_IMAGE_BY_OWN_DECODER);
    up_painter_free(painter);
    free(result.pixels);
    free(bytes);
}

static void *stop(void *renderer) {
    up_renderer_stop(renderer);
    return NULL;
}

/* Jobs are awaited, abandoned or stopped in the middle. */
static void test_renderer(size_t rounds) {
    enum { IMAGES = 12, JOBS = 3 };
    uint64_t random = 4;
    int64_t bounds[IMAGES + 1] = {0};
    uint8_t *data = NULL;
    for (size_t i = 0; i < IMAGES; i++) {
        uint8_t *bytes;
        size_t length = make_jpeg(&random, &bytes);
        data = realloc(data, (size_t)(bounds[i + 1] = bounds[i] + (int64_t)length));
        memcpy(data + bounds[i], bytes, length);
        free(bytes);
    }
    for (size_t round = 0; round < rounds; round++) {
        up_renderer *renderer = up_renderer_new(1 + (uint32_t)below(&random, 4));
        request wanted[IMAGES];
        up_image images[IMAGES];
        up_image_view views[IMAGES];
        for (uint32_t i = 0; i < IMAGES; i++) {
            up_span file = {data + bounds[i], (uint64_t)(bounds[i + 1] - bounds[i])};
            random_request(&random, file, &wanted[i]);
            images[i] = wanted[i].image;
            images[i].first_view = i;
            views[i] = wanted[i].view;
        }
        up_image_order order = {images, below(&random, IMAGES + 1), views, IMAGES};
        up_image_job *jobs[JOBS];
        for (size_t i = 0; i < JOBS; i++)
            CHECK((jobs[i] = up_renderer_submit(renderer, &order)));
        pthread_t stopper;
        bool stops = !below(&random, 3);
        if (stops)
            pthread_create(&stopper, NULL, stop, renderer);
        up_image_job_free(jobs[1]);
        up_next status;
        while ((status = up_image_job_wait(jobs[2])) == UP_NEXT_WAITING)
            continue;
        CHECK(status == UP_NEXT_BATCH || stops);
        for (size_t i = 0; status == UP_NEXT_BATCH && i < order.count; i++) {
            up_image_result alone = render(&wanted[i]);
            CHECK(have_same_pixels(&alone, &up_image_job_results(jobs[2])[i]));
            free(alone.pixels);
        }
        if (stops)
            pthread_join(stopper, NULL);
        up_renderer_release(renderer);
        up_image_job_free(jobs[0]);
        up_image_job_free(jobs[2]);
    }
    free(data);
}

int main(int count, char **arguments) {
    size_t files = count > 1 ? (size_t)atol(arguments[1]) : 3000;
    CHECK(up_jpeg_can_interleave());
    select_all("portable");
    test_against_libjpeg(1, files / 3);
    select_all(NULL);
    test_against_libjpeg(2, files);
    test_variants_agree(files / 3);
    test_no_image_starves();
    test_renderer(files / 50 + 40);
    printf("jpeg %s, resampling %s, and portable: ok\n", up_huffman_name(), up_resampler_name());
    return 0;
}
