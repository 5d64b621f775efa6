#include "admin/key_batch.hpp"

#include <fmt/format.h>

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/src.hpp>
#include <utility>

#include "admin/call.hpp"

namespace bloomgate::admin {
namespace {

// Builds no document, and stops at the first thing that is out of place or past a limit.
// It is a handler for Boost.JSON, whose parser reads long strings several times faster than nlohmann's.
class BatchReader {
 public:
  using Text = boost::json::string_view;
  using Fault = boost::system::error_code;

  // The body's own limit bounds all four.
  static constexpr std::size_t max_object_size = KeyBatch::kMaxBodyBytes;
  static constexpr std::size_t max_array_size = KeyBatch::kMaxBodyBytes;
  static constexpr std::size_t max_key_size = KeyBatch::kMaxBodyBytes;
  static constexpr std::size_t max_string_size = KeyBatch::kMaxBodyBytes;

  explicit BatchReader(std::size_t body_bytes) { batch_.parts.buffer().reserve(body_bytes); }

  KeyBatch finish() && {
    if (!has_keys_) refuse_here();
    return std::move(batch_);
  }

  static bool on_document_begin(Fault&) { return true; }
  static bool on_document_end(Fault&) { return true; }
  bool on_comment_part(Text, Fault&) { refuse_here(); }
  bool on_comment(Text, Fault&) { refuse_here(); }
  bool on_null(Fault&) { refuse_here(); }
  bool on_bool(bool, Fault&) { refuse_here(); }

  bool on_number_part(Text piece, Fault&) { return hold(piece); }
  bool on_int64(std::int64_t, Text last, Fault&) { return add_part(last); }
  bool on_uint64(std::uint64_t, Text last, Fault&) { return add_part(last); }
  bool on_double(double, Text last, Fault&) { return add_part(last); }

  bool on_string_part(Text piece, std::size_t, Fault&) { return hold(piece); }
  bool on_string(Text last, std::size_t, Fault&) {
    if (place_ != Place::at_key_set) return add_part(last);
    batch_.key_set = take_whole(last);
    return move_to(Place::in_object);
  }

  bool on_object_begin(Fault&) {
    if (place_ != Place::outside) refuse_here();
    return move_to(Place::in_object);
  }
  bool on_object_end(std::size_t, Fault&) { return move_to(Place::outside); }

  bool on_key_part(Text piece, std::size_t, Fault&) { return hold(piece); }
  bool on_key(Text last, std::size_t, Fault&) {
    const std::string name = take_whole(last);
    if (name == "key_set" && !batch_.key_set) return move_to(Place::at_key_set);
    if (name == "keys" && !std::exchange(has_keys_, true)) return move_to(Place::at_keys);
    refuse_here();
  }

  bool on_array_begin(Fault&) {
    if (place_ == Place::at_keys) return move_to(Place::in_keys);
    if (place_ != Place::in_keys) refuse_here();
    begin_key();
    return move_to(Place::in_composite);
  }
  bool on_array_end(std::size_t, Fault&) {
    return move_to(place_ == Place::in_composite ? Place::in_keys : Place::in_object);
  }

 private:
  enum class Place { outside, in_object, at_key_set, at_keys, in_keys, in_composite };

  bool move_to(Place place) {
    place_ = place;
    return true;
  }

  // Text with escapes arrives in pieces.
  bool hold(std::string_view piece) {
    held_ += piece;
    return true;
  }
  std::string take_whole(std::string_view last) { return std::exchange(held_, {}).append(last); }

  void begin_key() {
    if (batch_.part_counts.size() == KeyBatch::kMaxKeys) {
      throw Refusal(413, fmt::format("at most {} keys fit in one request", KeyBatch::kMaxKeys));
    }
    batch_.part_counts.push_back(0);
  }

  bool add_part(std::string_view last) {
    if (place_ == Place::in_keys) {
      begin_key();
    } else if (place_ != Place::in_composite || batch_.part_counts.back() == KeyBatch::kMaxParts) {
      refuse_here();
    }
    ++batch_.part_counts.back();
    batch_.parts.buffer().append(held_).append(last);
    held_.clear();
    batch_.parts.end_item();
    return true;
  }

  [[noreturn]] void refuse_here() const {
    if (place_ != Place::in_keys && place_ != Place::in_composite) {
      throw Refusal(400, R"(the body must be {"key_set": NAME, "keys": [KEY, ...]})");
    }
    const std::size_t index = batch_.part_counts.size() - (place_ == Place::in_composite ? 1 : 0);
    throw Refusal(400, fmt::format("keys[{}] must be a number, a string, or a list of up to {} of those", index,
                                   KeyBatch::kMaxParts));
  }

  KeyBatch batch_;
  std::string held_;
  Place place_ = Place::outside;
  bool has_keys_ = false;
};

}  // namespace

std::vector<std::string_view> TextList::views() const {
  std::vector<std::string_view> views;
  views.reserve(ends_.size());
  std::size_t start = 0;
  for (const std::size_t end : ends_) {
    views.emplace_back(buffer_.data() + start, end - start);
    start = end;
  }
  return views;
}

KeyBatch KeyBatch::parse(std::string_view body) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::size_t read = body.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  boost::json::basic_parser<BatchReader> parser({}, body.size());
  BatchReader::Fault fault;
  read += parser.write_some(false, body.data() + read, body.size() - read, fault);
  if (fault || read != body.size()) {
    throw Refusal(400, fmt::format("the body is not JSON in UTF-8, at byte {}", read + 1));
  }
  return std::move(parser.handler()).finish();
}

}  // namespace bloomgate::admin
