#include "cache/codec.hpp"

#include <boost/endian/arithmetic.hpp>
#include <cstring>
#include <utility>
#include <vector>

#include "cache/compressed_copies.hpp"
#include "cache/digest.hpp"
#include "cache/directives.hpp"

namespace bloomgate::cache {
namespace {

using boost::endian::little_int64_t;
using boost::endian::little_uint16_t;
using boost::endian::little_uint32_t;
using boost::endian::little_uint64_t;

constexpr std::uint8_t kVersion = 3;

struct Span {
  little_uint32_t offset;
  little_uint32_t size;
};

struct Copy {
  std::uint8_t is_settled;
  Span body;
};

// It is followed by the text that the spans point into, then by a checksum of all before it. Times are in nanoseconds.
struct Header {
  std::uint8_t version;
  std::uint8_t is_null;
  std::uint8_t must_revalidate;
  little_uint16_t status;
  little_uint64_t writer, lineage, clock;
  little_int64_t requested, born, expires, stale_limit, stale_if_error, stale_while_revalidate;
  Span head, body, etag, last_modified, content_type, content_encoding, accept, vary, selection, read_set;
  std::uint8_t may_be_compressed;
  std::array<Copy, kCodings.size()> copies;
};
static_assert(alignof(Header) == 1, "the header must have no padding");

using Checksum = little_uint64_t;

std::int64_t count(WallTime time) {
  return Duration(time.time_since_epoch()).count();
}

}  // namespace

std::string encode(const Entry& entry, std::uint64_t writer, std::uint64_t seal) {
  std::vector<std::string_view> parts;
  std::uint32_t text_size = 0;
  const auto span = [&](std::string_view part) {
    parts.push_back(part);
    const auto size = static_cast<std::uint32_t>(part.size());
    return Span{std::exchange(text_size, text_size + size), size};
  };
  // The head is the first part.
  const auto span_in_head = [&](std::string_view view) {
    return Span{static_cast<std::uint32_t>(view.empty() ? 0 : view.data() - entry.head.data()),
                static_cast<std::uint32_t>(view.size())};
  };
  Header header{
      .version = kVersion,
      .is_null = entry.kind == Entry::Kind::null,
      .must_revalidate = entry.must_revalidate,
      .status = static_cast<std::uint16_t>(entry.status),
      .writer = writer,
      .lineage = entry.stamp.lineage,
      .clock = entry.stamp.clock,
      .requested = count(entry.requested),
      .born = count(entry.born),
      .expires = count(entry.expires),
      .stale_limit = count(entry.stale_limit),
      .stale_if_error = entry.stale_if_error.count(),
      .stale_while_revalidate = entry.stale_while_revalidate.count(),
      .head = span(entry.head),
      .body = span(entry.body),
      .etag = span_in_head(entry.etag),
      .last_modified = span_in_head(entry.last_modified),
      .content_type = span_in_head(entry.content_type),
      .content_encoding = span_in_head(entry.content_encoding),
      .accept = span(entry.accept),
      .vary = span(entry.vary),
      .selection = span(entry.selection),
      .read_set = span(entry.stamp.read_set),
      .may_be_compressed = entry.copies != nullptr,
      .copies = {},
  };
  for (const Coding coding : kCodings) {
    if (!entry.copies || !entry.copies->is_settled(coding)) continue;
    const EntryPtr& copy = entry.copies->find(coding);
    header.copies[index_of(coding)] = {1, span(copy ? copy->body : "")};
  }
  std::string bytes;
  bytes.reserve(sizeof header + text_size + sizeof(Checksum));
  bytes.append(bytes_of(header));
  for (const std::string_view part : parts) bytes.append(part);
  bytes.append(bytes_of(Checksum(hash64(bytes, seal))));
  return bytes;
}

Decoded decode(std::string bytes, std::uint64_t seal) {
  if (bytes.size() < sizeof(Header) + sizeof(Checksum) || bytes[0] != kVersion) return {};
  const std::size_t sealed_size = bytes.size() - sizeof(Checksum);
  if (!bytes.ends_with(bytes_of(Checksum(hash64({bytes.data(), sealed_size}, seal))))) return {};

  auto entry = std::make_shared<Entry>();
  entry->storage = std::move(bytes);
  Header header;
  std::memcpy(&header, entry->storage.data(), sizeof header);
  const std::string_view text = std::string_view(entry->storage).substr(sizeof header, sealed_size - sizeof header);

  bool is_sound = header.is_null != 0 || (header.status >= 200 && header.status <= 999);
  const auto view = [&](Span span) {
    is_sound = is_sound && std::uint64_t{span.offset} + span.size <= text.size();
    return is_sound ? text.substr(span.offset, span.size) : std::string_view();
  };
  // The bounds keep sums and differences of times from overflowing.
  const auto time = [&](std::int64_t nanoseconds) {
    return WallTime(std::clamp(Duration(nanoseconds), -kForever, 3 * kForever));
  };
  entry->kind = header.is_null != 0 ? Entry::Kind::null : Entry::Kind::response;
  entry->must_revalidate = header.must_revalidate != 0;
  entry->status = header.status;
  entry->stamp = {header.lineage, header.clock, std::string(view(header.read_set))};
  entry->requested = time(header.requested);
  entry->born = time(header.born);
  entry->stale_limit = time(header.stale_limit);
  entry->expires = std::min(time(header.expires), entry->stale_limit);
  entry->stale_if_error = std::clamp<Duration>(Duration(header.stale_if_error.value()), 0s, kForever);
  entry->stale_while_revalidate = std::clamp<Duration>(Duration(header.stale_while_revalidate.value()), 0s, kForever);
  entry->head = view(header.head);
  entry->body = view(header.body);
  entry->etag = view(header.etag);
  entry->last_modified = view(header.last_modified);
  entry->content_type = view(header.content_type);
  entry->content_encoding = view(header.content_encoding);
  entry->accept = view(header.accept);
  entry->vary = view(header.vary);
  entry->selection = view(header.selection);
  if (header.may_be_compressed != 0) entry->copies = std::make_shared<CompressedCopies>();
  for (const Coding coding : kCodings) {
    const Copy& copy = header.copies[index_of(coding)];
    if (!entry->copies || copy.is_settled == 0) continue;
    entry->copies->settle(coding, make_compressed_copy(*entry, coding, view(copy.body)));
  }
  if (!is_sound) return {};
  return {std::move(entry), header.writer};
}

}  // namespace bloomgate::cache
