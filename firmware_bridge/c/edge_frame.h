/* Frames of voltage and current samples, for `edge-sdk run --source serial:PORT`.
 *
 * C99, with no heap, no floating point and no assumption about byte order or the width of int.
 * docs/reference.md describes the format. Call the functions from one context: they are not re-entrant.
 */
#ifndef EDGE_FRAME_H
#define EDGE_FRAME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Samples in a scan, which is one sample of every channel. Define it alike for every file, as with -D. */
#ifndef EDGE_FRAME_CHANNELS
#define EDGE_FRAME_CHANNELS 2
#endif
#if EDGE_FRAME_CHANNELS < 2 || EDGE_FRAME_CHANNELS > 16
#error "EDGE_FRAME_CHANNELS must be from 2 to 16"
#endif

/* Scans in a frame. Each sample takes 2 bytes of RAM, and a frame adds 16 to 20 bytes on the wire. */
#ifndef EDGE_FRAME_PAIRS
#define EDGE_FRAME_PAIRS (128 / EDGE_FRAME_CHANNELS)
#endif

/* Version 2 puts the number of channels before the samples, and pads them to a multiple of 4 bytes. */
#define EDGE_FRAME_VERSION (EDGE_FRAME_CHANNELS == 2 ? 1 : 2)
#define EDGE_FRAME_WORDS ((EDGE_FRAME_CHANNELS * EDGE_FRAME_PAIRS + EDGE_FRAME_VERSION) / 2)
#define EDGE_FRAME_BYTES (16 + 4 * EDGE_FRAME_WORDS)
#if EDGE_FRAME_PAIRS < 1 || EDGE_FRAME_WORDS > 255
#error "EDGE_FRAME_PAIRS must be at least 1, and a frame's samples at most 1,020 bytes"
#endif

typedef struct {
    uint8_t bytes[EDGE_FRAME_BYTES];
    uint32_t sequence; /* Scans taken before this frame's first. */
    uint32_t crc;      /* Of the bytes so far. */
    uint8_t pairs;     /* Scans in this frame so far. */
} edge_frame;

/* Begin a stream. The rate is in millihertz: 7812500 for 7,812.5 scans a second. */
void edge_frame_init(edge_frame *frame, uint32_t rate_millihertz);

/* Add one scan, each sample scaled so that the converter's range fills -32768 to 32767: (code - 512) * 64 for 10 bits.
 * Returns 0, or the length of a finished frame in frame->bytes, which the next push overwrites.
 * A frame that cannot be sent may simply be dropped: the receiver sees the gap. */
size_t edge_frame_push_scan(edge_frame *frame, const int16_t samples[EDGE_FRAME_CHANNELS]);

#if EDGE_FRAME_CHANNELS == 2
/* The same, for one voltage and one current. */
size_t edge_frame_push(edge_frame *frame, int16_t voltage, int16_t current);
#endif

/* Say that `scans` were taken but never pushed, as when a ring buffer overran. The unfinished frame goes too. */
void edge_frame_skip(edge_frame *frame, uint32_t scans);

#ifdef __cplusplus
}
#endif

#endif
