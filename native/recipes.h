/* The part of uringpipe.h that says what is done to an image: a list of actions.
 *
 * An action is one of a few kernels with its arguments, which are always doubles. What tells one
 * library from another is in those. A program lists the actions of an image before that is decoded,
 * and knows only its size and its key. It draws numbers and does arithmetic on them. */
#ifndef UP_RECIPES_H
#define UP_RECIPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each instruction has a result, and `a`, `b` and `c` name earlier instructions for theirs. */
typedef enum {
    UP_DO_CONSTANT, /* `value` */
    UP_DO_DRAW,     /* a number in [0, 1), from the key and `value` alone */
    UP_DO_HEIGHT,   /* after the actions so far */
    UP_DO_WIDTH,
    UP_DO_ADD,
    UP_DO_SUBTRACT,
    UP_DO_MULTIPLY,
    UP_DO_DIVIDE,
    UP_DO_LESS,  /* 1 or 0 */
    UP_DO_WHERE, /* a ? b : c */
    UP_DO_FLOOR,
    UP_DO_ROUND, /* halves go to the even neighbour */
    UP_DO_SQRT,
    UP_DO_EXP,
    UP_DO_LOG,
    UP_DO_SIN,
    UP_DO_COS,
    UP_DO_WHEN,    /* unless `a`, passes over the next `value` instructions */
    UP_DO_REQUIRE, /* unless `a`, the image is refused for the reason numbered `value`, from 1 */
    UP_DO_SET,     /* `a` is the next action's argument number `value`. Others are zero */
    UP_DO_ACT      /* lists that action, whose kernel is `value` */
} up_operation;

typedef struct {
    uint32_t operation;
    uint32_t a;
    uint32_t b;
    uint32_t c;
    double value;
} up_instruction;

typedef enum {
    /* These three set the size, which is their first two arguments. */
    UP_KERNEL_CROP,
    UP_KERNEL_RESIZE,
    UP_KERNEL_WARP,
    UP_KERNEL_MIRROR, /* left to right. It has no arguments */
    UP_KERNEL_BLEND,
    UP_KERNEL_HUE,
    UP_KERNEL_CURVE,
    UP_KERNEL_AUTOCONTRAST, /* no arguments */
    UP_KERNEL_EQUALIZE,     /* no arguments */
    UP_KERNEL_SHARPEN,
    UP_KERNEL_BLUR,
    UP_KERNEL_TABLE,
    UP_KERNEL_FILL,
    UP_KERNEL_PATCH
} up_kernel;

/* What lies beyond an image's edge. */
typedef enum {
    UP_BORDER_FILL,
    UP_BORDER_EDGE,      /* aa|abc */
    UP_BORDER_SYMMETRIC, /* ba|abc */
    UP_BORDER_REFLECT,   /* cb|abc */
    UP_BORDER_WRAP,      /* bc|abc */
    UP_BORDER_CUT,       /* the fill, which is never blended with the image, as in Pillow */
    UP_BORDER_FADE       /* zeros, and then a blend with the fill, as for torchvision's tensors */
} up_border;

/* It pads where it reaches beyond the image. */
typedef struct {
    double height, width, top, left;
    double border, fill[3];
} up_crop_action;

typedef enum {
    UP_INTERPOLATION_NEAREST,
    UP_INTERPOLATION_LINEAR,
    UP_INTERPOLATION_CUBIC,
    UP_INTERPOLATION_AREA,
    UP_INTERPOLATION_LANCZOS,
    UP_INTERPOLATION_HAMMING /* only with `antialias` */
} up_interpolation;

/* The filters are OpenCV's, or with `antialias` Pillow's. */
typedef struct {
    double height, width, interpolation, antialias;
} up_resize_action;

/* The pixel (x, y) comes from (m0 x + m1 y + m2, m3 x + m4 y + m5), where centres are whole. */
typedef struct {
    double height, width, matrix[6];
    double taps;         /* along an axis: 1 is the nearest pixel, 2 linear and 4 cubic */
    double as_pillow;    /* it truncates, and has a sharper cubic */
    double ties_to_even; /* of two nearest pixels it takes the even one, and not the later */
    double border, fill[3];
} up_warp_action;

/* A level becomes base + factor * (level - base) + offset, truncated. The base is the pixel's gray:
 * its levels by `weights`, plus `bias`, truncated. */
typedef struct {
    double weights[3], bias, factor, offset;
    double by_mean;    /* the base is instead the image's mean gray, */
    double whole_mean; /* rounded */
} up_blend_action;

/* Goes to HSV, adds `shifts`, and comes back. Hue counts `hue_steps` to a turn and wraps at
 * `hue_wrap`; saturation counts `saturation_steps`. Both are truncated after adding `bias`. A level
 * is then multiplied by `gain`, and truncated after adding `offset`. */
typedef struct {
    double hue_steps, hue_wrap, saturation_steps, bias, shifts[3], gain, offset;
} up_hue_action;

/* The levels from `first` up to `end` are raised to `gamma` as fractions of 255, multiplied by
 * `factor`, moved by `offset`, and truncated to a multiple of `step`. */
typedef struct {
    double first, end, gamma, factor, offset, step;
} up_curve_action;

/* A blend with the image under a 3x3 smoothing filter. The outermost pixels stay. */
typedef struct {
    double factor;
} up_sharpen_action;

/* A Gaussian that is cut off at the radii. With no `sigma` it is a box, whose radii needn't be
 * whole. */
typedef struct {
    double radius_y, radius_x, sigma, border;
} up_blur_action;

/* Each channel takes the levels of the channel in `sources`. With a `number`, counted from 1, they
 * then go through that one of the view's tables. */
typedef struct {
    double sources[3], number;
} up_table_action;

/* A rectangle of one colour, or with a `seed` above 0 of uniform noise. */
typedef struct {
    double height, width, top, left, fill[3], seed;
} up_fill_action;

/* A rectangle in the result, after every other action. For each channel in turn there are `choices`
 * samples from `first` on in the output's `samples`. One is drawn for the channel, or each pixel.
 */
typedef struct {
    double height, width, top, left, first, choices, seed, by_pixel;
} up_patch_action;

enum { UP_ACTION_ARGUMENTS = 15, UP_TABLE_BYTES = 768 };

typedef struct {
    int64_t kernel;
    union {
        double arguments[UP_ACTION_ARGUMENTS];
        up_crop_action crop;
        up_resize_action resize;
        up_warp_action warp;
        up_blend_action blend;
        up_hue_action hue;
        up_curve_action curve;
        up_sharpen_action sharpen;
        up_blur_action blur;
        up_table_action table;
        up_fill_action fill;
        up_patch_action patch;
    };
} up_action;

typedef struct {
    const up_instruction *instructions;
    uint32_t instruction_count;
    uint32_t most_actions;
} up_program;

const char *up_recipe_loops_name(void);
bool up_recipe_loops_select(const char *name);

#endif
