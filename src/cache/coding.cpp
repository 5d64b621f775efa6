#include "cache/coding.hpp"

#define ZLIB_CONST
#include <brotli/decode.h>
#include <brotli/encode.h>
#include <zlib.h>
#include <zstd.h>

#include <limits>

#include "base/text.hpp"

namespace bloomgate::cache {
namespace {

// A client waits for the first compression, so a large body gets a quicker level.
constexpr std::size_t kLargeBodyBytes = std::size_t{1} << 20;
constexpr int kUsualLevel = 5;
constexpr int kQuickLevel = 3;
constexpr int kWithGzipHeader = 16;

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

std::size_t from_brotli(std::string_view body, std::string& out) {
  std::size_t size = out.size();
  const auto result = BrotliDecoderDecompress(body.size(), reinterpret_cast<const std::uint8_t*>(body.data()), &size,
                                              reinterpret_cast<std::uint8_t*>(out.data()));
  return result == BROTLI_DECODER_RESULT_SUCCESS ? size : 0;
}

std::size_t from_zstd(std::string_view body, std::string& out) {
  const std::size_t size = ZSTD_decompress(out.data(), out.size(), body.data(), body.size());
  return ZSTD_isError(size) != 0 ? 0 : size;
}

std::size_t from_gzip(std::string_view body, std::string& out) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kWithGzipHeader) != Z_OK) return 0;
  stream.next_in = reinterpret_cast<const Bytef*>(body.data());
  stream.avail_in = static_cast<uInt>(body.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  const std::size_t size = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_in == 0 ? stream.total_out : 0;
  inflateEnd(&stream);
  return size;
}

}  // namespace

std::optional<std::string> decompress(std::string_view encoding, std::string_view body, std::size_t max_bytes) {
  constexpr std::array kDecoders{from_brotli, from_zstd, from_gzip};
  for (const Coding coding : kCodings) {
    if (!iequals(encoding, name_of(coding)) || body.size() > max_bytes) continue;
    std::string out(max_bytes, '\0');
    out.resize(kDecoders[index_of(coding)](body, out));
    if (!out.empty()) return out;
  }
  return std::nullopt;
}

std::string compress(Coding coding, std::string_view body) {
  constexpr std::array kEncoders{to_brotli, to_zstd, to_gzip};
  std::string out(body.size() - body.size() / 10, '\0');
  out.resize(kEncoders[index_of(coding)](body, body.size() < kLargeBodyBytes ? kUsualLevel : kQuickLevel, out));
  return out;
}

}  // namespace bloomgate::cache
