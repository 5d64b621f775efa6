#include "admin/key_batch.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "admin/call.hpp"

namespace bloomgate::admin {
namespace {

// Builds no document, and stops at the first thing that is out of place or past a limit.
class BatchReader final : public Json::json_sax_t {
 public:
  KeyBatch finish() && {
    if (!has_keys_) refuse_here();
    return std::move(batch_);
  }

  bool null() override { refuse_here(); }
  bool boolean(bool /*value*/) override { refuse_here(); }
  bool binary(binary_t& /*value*/) override { refuse_here(); }
  bool number_integer(number_integer_t value) override { return add_part(fmt::format_int(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add_part(fmt::format_int(value)); }
  bool number_float(number_float_t /*value*/, const string_t& text) override { return add_part(text); }

  bool string(string_t& text) override {
    if (place_ != Place::at_key_set) return add_part(text);
    batch_.key_set = text;
    return move_to(Place::in_object);
  }

  bool start_object(std::size_t /*size*/) override {
    if (place_ != Place::outside) refuse_here();
    return move_to(Place::in_object);
  }
  bool end_object() override { return move_to(Place::outside); }

  bool key(string_t& name) override {
    if (name == "key_set" && !batch_.key_set) return move_to(Place::at_key_set);
    if (name == "keys" && !std::exchange(has_keys_, true)) return move_to(Place::at_keys);
    refuse_here();
  }

  bool start_array(std::size_t /*size*/) override {
    if (place_ == Place::at_keys) return move_to(Place::in_keys);
    if (place_ != Place::in_keys) refuse_here();
    begin_key();
    return move_to(Place::in_composite);
  }
  bool end_array() override { return move_to(place_ == Place::in_composite ? Place::in_keys : Place::in_object); }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*fault*/) override {
    throw Refusal(400, fmt::format("the body is not JSON in UTF-8, at byte {}", position));
  }

 private:
  enum class Place { outside, in_object, at_key_set, at_keys, in_keys, in_composite };

  bool move_to(Place place) {
    place_ = place;
    return true;
  }

  void begin_key() {
    if (batch_.part_counts.size() == KeyBatch::kMaxKeys) {
      throw Refusal(413, fmt::format("at most {} keys fit in one request", KeyBatch::kMaxKeys));
    }
    batch_.part_counts.push_back(0);
  }

  bool add_part(const fmt::format_int& number) { return add_part(std::string_view(number.data(), number.size())); }

  bool add_part(std::string_view text) {
    if (place_ == Place::in_keys) {
      begin_key();
    } else if (place_ != Place::in_composite || batch_.part_counts.back() == KeyBatch::kMaxParts) {
      refuse_here();
    }
    ++batch_.part_counts.back();
    batch_.parts.buffer() += text;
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
  BatchReader reader;
  Json::sax_parse(body, &reader);
  return std::move(reader).finish();
}

}  // namespace bloomgate::admin
