#include "cache/coding.hpp"

#define ZLIB_CONST
#include <brotli/encode.h>
#include <zlib.h>
#include <zstd.h>

#include <limits>

namespace bloomgate::cache {
namespace {

// A client waits for the first compression, so a large body gets a quicker level.
constexpr std::size_t kLargeBodyBytes = std::size_t{1} << 20;
constexpr int kUsualLevel = 5;
constexpr int kQuickLevel = 3;

// Each returns how much of `out` it used, or zero if that was too small.

std::size_t to_brotli(std::string_view body, int level, std::string& out) {
  constexpr int kWindowBits = 20;
  std::size_t size = out.size();
  const bool fits = BrotliEncoderCompress(level, kWindowBits, BROTLI_MODE_GENERIC, body.size(),
                                          reinterpret_cast<const std::uint8_t*>(body.data()), &size,
                                          reinterpret_cast<std::uint8_t*>(out.data())) == BROTLI_TRUE;
  return fits ? size : 0;
}

// These levels keep the window under the 8 MB that HTTP allows (RFC 9659).
std::size_t to_zstd(std::string_view body, int level, std::string& out) {
  const std::size_t size = ZSTD_compress(out.data(), out.size(), body.data(), body.size(), level);
  return ZSTD_isError(size) != 0 ? 0 : size;
}

std::size_t to_gzip(std::string_view body, int level, std::string& out) {
  constexpr int kWithGzipHeader = 16;
  constexpr int kMemoryLevel = 8;
  z_stream stream{};
  if (body.size() > std::numeric_limits<uInt>::max() ||
      deflateInit2(&stream, level, Z_DEFLATED, MAX_WBITS + kWithGzipHeader, kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK) {
    return 0;
  }
  stream.next_in = reinterpret_cast<const Bytef*>(body.data());
  stream.avail_in = static_cast<uInt>(body.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  const std::size_t size = deflate(&stream, Z_FINISH) == Z_STREAM_END ? stream.total_out : 0;
  deflateEnd(&stream);
  return size;
}

}  // namespace

std::string compress(Coding coding, std::string_view body) {
  constexpr std::array kEncoders{to_brotli, to_zstd, to_gzip};
  std::string out(body.size() - body.size() / 10, '\0');
  out.resize(kEncoders[index_of(coding)](body, body.size() < kLargeBodyBytes ? kUsualLevel : kQuickLevel, out));
  return out;
}

}  // namespace bloomgate::cache
