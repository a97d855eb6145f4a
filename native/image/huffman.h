/* A faster stand-in for libjpeg's Huffman decoder, which takes most of a JPEG's time.
 *
 * It serves sound baseline files of one scan without restart markers, and yields the coefficients
 * that libjpeg would. At anything else it gives up, and libjpeg's own decoder has the last word. */
#ifndef UP_HUFFMAN_H
#define UP_HUFFMAN_H

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

/* Call after jpeg_start_decompress. Giving up is a longjmp to `give_up`. Uses `client_data`. */
void up_huffman_take_over(j_decompress_ptr info, jmp_buf *give_up);

#endif
