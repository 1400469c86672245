/* Frames: a type, a channel and a size, then the payload and an end octet. */
#pragma once

#include "base/bytes.h"

#define PROTOCOL_HEADER BYTES("AMQP\0\0\x09\x01")

enum frame_type { FRAME_METHOD = 1, FRAME_HEADER = 2, FRAME_BODY = 3, FRAME_HEARTBEAT = 8 };

enum {
    FRAME_START_SIZE = 7,
    FRAME_OVERHEAD = FRAME_START_SIZE + 1,
    FRAME_END = 0xCE,
    FRAME_SIZE_MIN = 4096,
    /* What precedes the properties in a content header: class, weight and body size. */
    CONTENT_HEADER_SIZE = 12,
    CLASS_BASIC = 60,
};

struct frame {
    uint8_t type;
    uint16_t channel;
    struct bytes payload;
};

/* Reads FRAME_START_SIZE bytes. The payload that they announce may not have arrived yet. */
static ALWAYS_INLINE struct frame frame_load_start(const uint8_t *from) {
    return (struct frame){from[0], load_16(from + 1), {from + FRAME_START_SIZE, load_32(from + 3)}};
}

static ALWAYS_INLINE uint8_t *frame_store_start(uint8_t *to, enum frame_type type, uint16_t channel,
                                                size_t payload_size) {
    /* One store of eight bytes, of which the last is overwritten by whatever comes next. */
    store_64(to, (uint64_t)type << 56 | (uint64_t)channel << 40 | (uint64_t)payload_size << 8);
    return to + FRAME_START_SIZE;
}
