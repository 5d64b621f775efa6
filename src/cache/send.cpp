#include "cache/send.hpp"

#include <fmt/core.h>

#include "cache/assemble.hpp"
#include "cache/directives.hpp"
#include "http/date.hpp"

namespace bloomgate::cache {
namespace {

// A smaller body is copied, which costs less than sharing its reference count between threads.
constexpr std::size_t kSharedBodyBytes = std::size_t{16} << 10;

class AgeField {
 public:
  AgeField(Duration age, Provenance provenance) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(std::clamp<Duration>(age, 0s, kForever)).count();
    if (seconds == 0 && provenance == Provenance::first_hand) return;
    char* end = std::to_chars(text_.data() + 5, text_.data() + text_.size() - 2, seconds).ptr;
    *end++ = '\r';
    *end++ = '\n';
    size_ = static_cast<std::size_t>(end - text_.data());
  }

  std::string_view text() const { return {text_.data(), size_}; }

 private:
  std::array<char, 24> text_{"Age: "};
  std::size_t size_ = 0;
};

bool has_conditions(const http::Fields& fields) {
  return std::ranges::any_of(
      fields, [](const http::Field& field) { return istarts_with(field.name, "if-") || iequals(field.name, "range"); });
}

std::string_view stored_field(const Entry& entry, std::string_view wanted) {
  std::string_view found;
  for_each_field(entry.head, [&](std::string_view name, std::string_view value) {
    if (iequals(name, wanted)) found = value;
  });
  return found;
}

enum class Comparison { strong, weak };

// RFC 9110 section 8.8.3.2.
bool tags_match(std::string_view a, std::string_view b, Comparison comparison) {
  if (comparison == Comparison::strong && (a.starts_with("W/") || b.starts_with("W/"))) return false;
  return !a.empty() && opaque_tag(a) == opaque_tag(b);
}

bool lists_tag(std::string_view list, std::string_view etag, Comparison comparison) {
  while (!list.empty()) {
    const std::string_view tag = take_member(list);
    if (tag == "*" || tags_match(tag, etag, comparison)) return true;
  }
  return false;
}

// RFC 9110 sections 13.1.1 and 13.1.4.
bool fails_precondition(const Entry& entry, const http::Fields& fields) {
  if (fields.has("if-match")) return !lists_tag(fields.joined("if-match"), entry.etag, Comparison::strong);
  const auto since = http::parse_date(fields.joined("if-unmodified-since"));
  const auto modified = http::parse_date(entry.last_modified);
  return since && modified && *modified > *since;
}

// RFC 9111 section 4.3.2.
bool client_has_it(const Entry& entry, const http::Fields& fields) {
  if (fields.has("if-none-match")) return lists_tag(fields.joined("if-none-match"), entry.etag, Comparison::weak);
  const auto since = http::parse_date(fields.joined("if-modified-since"));
  if (!since) return false;
  if (const auto modified = http::parse_date(entry.last_modified)) return *modified <= *since;
  // Two versions of a row can share a Date, so an equal one proves nothing.
  const auto date = http::parse_date(stored_field(entry, "date"));
  return date && *date < *since;
}

// RFC 9110 section 13.1.5. A date is strong only if the response was made a second or more after it (section 8.8.2.2).
bool range_applies(const Entry& entry, const http::Fields& fields) {
  if (iequals(stored_field(entry, "accept-ranges"), "none")) return false;
  const auto validator = fields.find("if-range");
  if (!validator || tags_match(*validator, entry.etag, Comparison::strong)) return true;
  const auto modified = http::parse_date(entry.last_modified);
  return modified && *validator == entry.last_modified && modified < http::parse_date(stored_field(entry, "date"));
}

struct ByteRange {
  std::uint64_t begin;
  std::uint64_t end;  // exclusive; no more than `begin` if the range cannot be satisfied
};

std::optional<std::uint64_t> parse_position(std::string_view text) {
  if (text.empty() || !std::ranges::all_of(text, is_digit)) return std::nullopt;
  return parse_number<std::uint64_t>(text).value_or(UINT64_MAX);
}

// RFC 9110 section 14.1.2. Nothing for a malformed range or for several, which get the whole body (section 14.2).
std::optional<ByteRange> parse_range(std::string_view text, std::uint64_t size) {
  if (!iequals(take_until(text, '='), "bytes") || text.find('-') == std::string_view::npos || size == 0) return {};
  const std::string_view first_text = trim(take_until(text, '-'));
  const auto first = parse_position(first_text);
  const auto last = parse_position(text);
  if (first_text.empty() && last) return ByteRange{size - std::min(size, *last), size};
  if (first && text.empty()) return ByteRange{*first, size};
  if (first && last && *first <= *last) return ByteRange{*first, std::min(*last, size - 1) + 1};
  return {};
}

// The entry's head under another status. Fields that describe a body go when the body does
// (RFC 9110 section 15.4.5), and an error also loses those that would let it be cached in the resource's place.
std::string restate(const Entry& entry, int status) {
  std::string head;
  head.reserve(entry.head.size() + 64);
  http::append_status_line(head, status);
  for_each_field(entry.head, [&](std::string_view name, std::string_view value) {
    if (iequals(name, "content-range")) return;
    if (status != 206 && is_one_of(name, {"content-type", "content-encoding", "content-language"})) return;
    if (status != 304 && is_one_of(name, {"content-digest", "content-md5"})) return;
    if (status >= 400 && is_one_of(name, {"cache-control", "expires"})) return;
    http::append_field(head, name, value);
  });
  return head;
}

}  // namespace

void send(const EntryPtr& entry, http::Exchange& exchange, std::string_view extra_fields, WallTime now,
          Provenance provenance) {
  const AgeField age(now - entry->born, provenance);
  const auto reply = [&](int status, std::string_view head, std::string_view body) {
    exchange.reply(status, {head, age.text(), extra_fields}, body,
                   body.size() >= kSharedBodyBytes ? net::Owner{entry, entry->body_file.get()} : net::Owner{});
  };
  const http::Request& request = exchange.request();
  const http::Fields& fields = request.fields;

  // RFC 9110 section 13.2.2 gives the order.
  if (entry->status / 100 == 2 && has_conditions(fields)) {
    if (fails_precondition(*entry, fields)) return reply(412, restate(*entry, 412), {});
    if (client_has_it(*entry, fields)) return reply(304, restate(*entry, 304), {});
    const std::size_t size = entry->body.size();
    const auto range = parse_range(fields.joined("range"), size);
    if (range && entry->status == 200 && !request.is_head() && range_applies(*entry, fields)) {
      const auto [begin, end] = *range;
      if (begin >= end)
        return reply(416, restate(*entry, 416) + fmt::format("Content-Range: bytes */{}\r\n", size), {});
      return reply(206, restate(*entry, 206) + fmt::format("Content-Range: bytes {}-{}/{}\r\n", begin, end - 1, size),
                   entry->body.substr(begin, end - begin));
    }
  }
  reply(entry->status, entry->head, entry->body);
}

}  // namespace bloomgate::cache
