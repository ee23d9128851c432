#include "format/compression.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <zstd.h>

#include "base/library.h"
#include "base/memory.h"

#define ISAL_FUNCTIONS(EACH)                                                                                           \
  EACH(isal_inflate_init)                                                                                              \
  EACH(isal_gzip_header_init)                                                                                          \
  EACH(isal_read_gzip_header) EACH(isal_inflate) EACH(isal_deflate_stateless_init) EACH(isal_deflate_stateless)
#define ZSTD_FUNCTIONS(EACH)                                                                                           \
  EACH(ZSTD_createDStream) EACH(ZSTD_freeDStream) EACH(ZSTD_decompressStream) EACH(ZSTD_compress) EACH(ZSTD_isError)

static struct { ISAL_FUNCTIONS(LIBRARY_POINTER) } isal;
static struct { ZSTD_FUNCTIONS(LIBRARY_POINTER) } zstd;

static struct library isal_library = {
    .file = "libisal.so.2", .package = "libisal2", .names = ISAL_FUNCTIONS(LIBRARY_NAME), .pointers = &isal};
static struct library zstd_library = {
    .file = "libzstd.so.1", .package = "libzstd1", .names = ZSTD_FUNCTIONS(LIBRARY_NAME), .pointers = &zstd};

static bool load(enum compression compression) {
  return !library_load(compression == COMPRESSION_GZIP ? &isal_library : &zstd_library);
}

bool compression_detect(struct span start, bool is_final, enum compression *found) {
  static const struct {
    const char *bytes;
    enum compression compression;
  } signatures[] = {
      {"\x1f\x8b", COMPRESSION_GZIP},
      {"\x28\xb5\x2f\xfd", COMPRESSION_ZSTD},
      {"\x50\x2a\x4d\x18", COMPRESSION_ZSTD}, // a frame to be skipped, with which pzstd begins
  };
  *found = COMPRESSION_NONE;
  for (size_t index = 0; index < sizeof signatures / sizeof *signatures; index++) {
    const char *bytes = signatures[index].bytes;
    if (span_starts_with(start, bytes)) *found = signatures[index].compression;
    bool may_follow = start.size < strlen(bytes) && (start.size == 0 || memcmp(start.data, bytes, start.size) == 0);
    if (may_follow && !is_final) return false;
  }
  return true;
}

static size_t compress_gzip(struct span text, char *to, size_t room) {
  struct isal_zstream *stream = memory_resize(NULL, sizeof *stream + ISAL_DEF_LVL2_DEFAULT);
  isal.isal_deflate_stateless_init(stream);
  stream->gzip_flag = IGZIP_GZIP;
  stream->end_of_stream = 1;
  stream->level = 2;
  stream->level_buf = (uint8_t *)(stream + 1);
  stream->level_buf_size = ISAL_DEF_LVL2_DEFAULT;
  stream->next_in = (uint8_t *)text.data;
  stream->avail_in = (uint32_t)text.size;
  stream->next_out = (uint8_t *)to;
  stream->avail_out = (uint32_t)room;
  size_t size = isal.isal_deflate_stateless(stream) == COMP_OK ? room - stream->avail_out : 0;
  free(stream);
  return size;
}

static size_t compress_zstd(struct span text, char *to, size_t room) {
  size_t size = zstd.ZSTD_compress(to, room, text.data, text.size, ZSTD_CLEVEL_DEFAULT);
  return zstd.ZSTD_isError(size) ? 0 : size;
}

bool compression_append(enum compression compression, struct span text, struct bytes *out) {
  if (!load(compression)) return false;
  // This is more than either needs for text that does not compress.
  size_t room = text.size + text.size / 64 + 1024;
  size_t size = (compression == COMPRESSION_GZIP ? compress_gzip : compress_zstd)(text, bytes_reserve(out, room), room);
  out->size += size;
  return size > 0;
}

enum gzip_part { GZIP_BETWEEN_MEMBERS, GZIP_HEADER, GZIP_DATA };

struct gzip {
  enum gzip_part part;
  struct isal_gzip_header header;
  struct inflate_state state;
};

// One of the two is set, unless the library is missing.
struct decompressor {
  enum compression compression;
  struct gzip *gzip;
  ZSTD_DStream *zstd;
  bool is_in_frame;
};

struct decompressor *decompressor_new(enum compression compression) {
  struct decompressor *decompressor = memory_new(sizeof *decompressor);
  decompressor->compression = compression;
  if (!load(compression)) return decompressor;
  if (compression == COMPRESSION_GZIP) {
    decompressor->gzip = memory_new(sizeof(struct gzip));
  } else {
    decompressor->zstd = memory_checked(zstd.ZSTD_createDStream());
  }
  return decompressor;
}

void decompressor_free(struct decompressor *decompressor) {
  if (!decompressor) return;
  if (decompressor->zstd) zstd.ZSTD_freeDStream(decompressor->zstd);
  free(decompressor->gzip);
  free(decompressor);
}

// Takes one step: a header, or data up to a member's end. False if the input is damaged.
static bool step_gzip(struct gzip *gzip, struct span *input, ZSTD_outBuffer *out) {
  struct inflate_state *state = &gzip->state;
  if (gzip->part == GZIP_BETWEEN_MEMBERS) {
    // Tapes and some tools pad with zeros.
    while (input->size > 0 && *input->data == 0) {
      *input = span_from(*input, 1);
    }
    if (input->size == 0) return true;
    if (*input->data != '\x1f') return false;
    isal.isal_inflate_init(state);
    isal.isal_gzip_header_init(&gzip->header);
    gzip->part = GZIP_HEADER;
  }
  state->next_in = (uint8_t *)input->data;
  state->avail_in = (uint32_t)input->size;
  state->next_out = (uint8_t *)out->dst + out->pos;
  state->avail_out = (uint32_t)(out->size - out->pos);
  bool is_header = gzip->part == GZIP_HEADER;
  int status = is_header ? isal.isal_read_gzip_header(state, &gzip->header) : isal.isal_inflate(state);
  out->pos = out->size - state->avail_out;
  // On some damaged input, ISA-L counts more as read than it was given.
  if (state->avail_in > input->size) return false;
  *input = span_from(*input, input->size - state->avail_in);
  if (is_header && status == ISAL_DECOMP_OK) {
    state->crc_flag = ISAL_GZIP_NO_HDR_VER;
    gzip->part = GZIP_DATA;
  } else if (state->block_state == ISAL_BLOCK_FINISH) {
    gzip->part = GZIP_BETWEEN_MEMBERS;
  }
  return status >= 0;
}

static bool step_zstd(struct decompressor *decompressor, struct span *input, ZSTD_outBuffer *out) {
  if (input->size == 0 && !decompressor->is_in_frame) return true;
  ZSTD_inBuffer in = {input->data, input->size, 0};
  // A call that fails does not tell what it wrote, so each is given about one block.
  if (in.size > ZSTD_BLOCKSIZE_MAX / 32) in.size = ZSTD_BLOCKSIZE_MAX / 32;
  size_t status = zstd.ZSTD_decompressStream(decompressor->zstd, out, &in);
  *input = span_from(*input, in.pos);
  decompressor->is_in_frame = status != 0;
  return !zstd.ZSTD_isError(status);
}

bool decompressor_is_open(const struct decompressor *decompressor) {
  return decompressor->gzip ? decompressor->gzip->part != GZIP_BETWEEN_MEMBERS : decompressor->is_in_frame;
}

const char *decompressor_run(struct decompressor *decompressor, struct span *input, bool is_final, size_t most,
                             struct bytes *out) {
  struct gzip *gzip = decompressor->gzip;
  if (!gzip && !decompressor->zstd) {
    return decompressor->compression == COMPRESSION_GZIP ? "is compressed with gzip, and libisal2 is not installed"
                                                         : "is compressed with zstd, and libzstd1 is not installed";
  }
  ZSTD_outBuffer buffer = {bytes_reserve(out, most), most, 0};
  bool is_sound = true;
  for (bool has_moved = true; is_sound && has_moved && buffer.pos < most;) {
    size_t written = buffer.pos;
    size_t left = input->size;
    is_sound = gzip ? step_gzip(gzip, input, &buffer) : step_zstd(decompressor, input, &buffer);
    has_moved = buffer.pos > written || input->size < left;
  }
  out->size += buffer.pos;
  if (!is_sound)
    return gzip ? "is a damaged gzip archive" : "is a damaged zstd archive, or needs a window over 128 MiB";
  if (!is_final || !decompressor_is_open(decompressor) || buffer.pos == most) return NULL;
  return gzip ? "is a gzip archive that is cut short" : "is a zstd archive that is cut short";
}
