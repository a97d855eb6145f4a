/* Random actions on random images: every variant gives the same bytes, and none strays. */
#include <math.h>

#include "check.h"
#include "recipe/program.h"

enum { MOST_ACTIONS = 5, CHOICES = 7 };

typedef struct {
    up_instruction instructions[MOST_ACTIONS * 40];
    up_program program;
    up_image_output output;
    uint8_t samples[3 * (256 + CHOICES) * 8];
} program;

static double between(uint64_t *random, double low, double high) {
    return low + (high - low) * (double)below(random, 1 << 20) / (1 << 20);
}

static double whole(uint64_t *random, int low, int high) {
    return low + (double)below(random, (size_t)(high - low + 1));
}

static double side(uint64_t *random) { return whole(random, 1, below(random, 3) ? 70 : 4); }

static up_warp_action random_warp(uint64_t *random) {
    up_warp_action warp = {.height = side(random),
                           .width = side(random),
                           .taps = (double)PICK(random, 1, 2, 4),
                           .as_pillow = whole(random, 0, 1),
                           .ties_to_even = whole(random, 0, 1),
                           .border = whole(random, 0, UP_BORDER_FADE),
                           .fill = {1, 200, 255}};
    /* Halves make ties, and steps that are exactly 0 or 1. */
    bool in_halves = below(random, 2);
    for (int i = 0; i < 6; i++) {
        double value = i % 3 == 2 ? between(random, -40, 80) : between(random, -1.6, 1.6);
        warp.matrix[i] = in_halves ? nearbyint(2 * value) / 2 : value;
    }
    return warp;
}

static up_action random_action(uint64_t *random, uint32_t channels) {
    up_action action = {.kernel = (up_kernel)below(random, UP_KERNEL_PATCH + 1)};
    double height = side(random), width = side(random), flag = whole(random, 0, 1);
    double top = whole(random, -5, 20), left = whole(random, -5, 20), f = between(random, -1, 3);
    double antialias = whole(random, 0, 1), first = 256.0 * channels;
    switch (action.kernel) {
    case UP_KERNEL_CROP:
        action.crop = (up_crop_action){height, width, top, left, whole(random, 0, 4), {9, 8, 7}};
        break;
    case UP_KERNEL_RESIZE:
        action.resize =
            (up_resize_action){height, width, whole(random, 0, 4 + (int)antialias), antialias};
        break;
    case UP_KERNEL_WARP:
        action.warp = random_warp(random);
        break;
    case UP_KERNEL_BLEND:
        action.blend = (up_blend_action){{0.3, 0.59, 0.11}, 0.5, f, 9 * top, flag, antialias};
        break;
    case UP_KERNEL_HUE:
        action.hue = (up_hue_action){180, 180, 255, 0.5, {width, top, left}, 1, flag / 2};
        break;
    case UP_KERNEL_CURVE:
        action.curve = (up_curve_action){top, 4 * width, fabs(f), f, left, height};
        break;
    case UP_KERNEL_SHARPEN:
        action.sharpen.factor = f;
        break;
    case UP_KERNEL_BLUR:
        action.blur =
            (up_blur_action){height / 5, width / 5, flag * (f + 1.1), whole(random, 1, 3)};
        break;
    case UP_KERNEL_TABLE:
        action.table = (up_table_action){{top, left, flag}, 0};
        break;
    case UP_KERNEL_FILL:
        action.fill = (up_fill_action){height, width, top, left, {1, 2, 3}, flag / 3};
        break;
    case UP_KERNEL_PATCH:
        action.patch = (up_patch_action){height, width, top, left, first, CHOICES, 0.3, flag};
        break;
    default:
        break;
    }
    return action;
}

static void write_program(uint64_t *random, program *out) {
    up_program *recipe = &out->program;
    *recipe = (up_program){.instructions = out->instructions,
                           .most_actions = (uint32_t)below(random, MOST_ACTIONS + 1)};
    out->output = (up_image_output){.channels = (uint32_t)PICK(random, 1, 3, 3),
                                    .sample_bytes = (uint32_t)PICK(random, 1, 2, 4, 4, 8),
                                    .planar = below(random, 3),
                                    .samples = out->samples};
    for (size_t i = 0; i < sizeof out->samples; i++)
        out->samples[i] = (uint8_t)below(random, 256);
    uint32_t count = 0;
    for (size_t i = 0; i < recipe->most_actions; i++) {
        up_action action = random_action(random, out->output.channels);
        for (size_t slot = 0; slot < COUNT(action.arguments); slot++, count += 2) {
            out->instructions[count] =
                (up_instruction){.operation = UP_DO_CONSTANT, .value = action.arguments[slot]};
            out->instructions[count + 1] =
                (up_instruction){.operation = UP_DO_SET, .a = count, .value = (double)slot};
        }
        out->instructions[count++] =
            (up_instruction){.operation = UP_DO_ACT, .value = (double)action.kernel};
    }
    recipe->instruction_count = count;
}

static up_image_result render(const char *variant, const up_program *recipe,
                              const up_image_output *output, const up_image *image) {
    CHECK(up_recipe_loops_select(variant) && up_resampler_select(variant));
    up_image_result result;
    up_painter *painter = up_painter_new();
    up_image_view view = {.program = recipe, .key = 1, .output = output};
    up_painter_render(painter, image, &view, &result, NULL);
    up_painter_free(painter);
    return result;
}

/* Returns a digest of all results, which is the same on every kind of CPU. */
static uint32_t test_variants_agree(size_t rounds) {
    uint64_t random = 1;
    uint32_t digest = 0;
    for (size_t round = 0; round < rounds; round++) {
        program each;
        write_program(&random, &each);
        up_image image = {.channels = 3, .sample_bytes = 1, .planar = round % 2, .view_count = 1};
        image.height = (uint32_t)side(&random);
        image.width = (uint32_t)side(&random);
        uint8_t *pixels = malloc(3 * image.height * image.width);
        for (size_t i = 0, harsh = below(&random, 2); i < 3 * image.height * image.width; i++)
            pixels[i] = (uint8_t)(harsh ? 255 * below(&random, 2) : below(&random, 256));
        image.data = pixels;
        up_image_result plain = render("portable", &each.program, &each.output, &image);
        up_image_result fast = render(NULL, &each.program, &each.output, &image);
        CHECK(plain.outcome == UP_IMAGE_FROM_RASTER && fast.outcome == UP_IMAGE_FROM_RASTER);
        size_t size = (size_t)(plain.height * plain.width * plain.channels * plain.sample_bytes);
        CHECK(!memcmp(plain.pixels, fast.pixels, size));
        digest = digest * 31 + up_crc32c(fast.pixels, size);
        free(plain.pixels), free(fast.pixels), free(pixels);
    }
    return digest;
}

static void test_absurd_arguments_are_refused(void) {
    static const double heights[] = {0, -3, NAN, INFINITY, 1e300, 1 << 29};
    for (size_t i = 0; i < COUNT(heights); i++) {
        up_instruction instructions[] = {{.operation = UP_DO_CONSTANT, .value = heights[i]},
                                         {.operation = UP_DO_SET, .value = 0},
                                         {.operation = UP_DO_SET, .value = 1},
                                         {.operation = UP_DO_ACT, .value = UP_KERNEL_RESIZE}};
        up_program recipe = {instructions, COUNT(instructions), 1};
        up_image image = {(uint8_t[]){7}, 1, 1, 1, 1, 1, .view_count = 1};
        up_image_output output = {.channels = 3, .sample_bytes = 1};
        up_image_result result = render(NULL, &recipe, &output, &image);
        CHECK(result.outcome == (heights[i] > 1 ? UP_IMAGE_TOO_LARGE : UP_IMAGE_REFUSED));
    }
}

int main(int count, char **arguments) {
    uint32_t digest = test_variants_agree(count > 1 ? (size_t)atol(arguments[1]) : 4000);
    test_absurd_arguments_are_refused();
    printf("recipes %s and portable: ok, %08x\n", up_recipe_loops_name(), digest);
    return 0;
}
