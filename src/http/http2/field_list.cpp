#include "http/http2/field_list.hpp"

namespace bloomgate::http {
namespace {

template <std::size_t Size>
std::string_view spell(std::uint64_t number, std::array<char, Size>& space) {
  return {space.data(), std::to_chars(space.begin(), space.end(), number).ptr};
}

std::uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
}

}  // namespace

// nghttp2 copies the text, and puts the names in lower case.
void FieldList::add(std::string_view name, std::string_view value, std::uint8_t flags) {
  fields_.emplace_back() = {bytes_of(name), bytes_of(value), name.size(), value.size(), flags};
}

void FieldList::add_lines(std::string_view lines) {
  for_each_field_line(lines, [this](std::string_view name, std::string_view value) {
    if (!is_always_hop_by_hop(name)) add(name, value);  // a client would refuse the whole answer
  });
}

std::span<const nghttp2_nv> FieldList::of_head(int status, HeadParts head, std::optional<std::uint64_t> length) {
  fields_.clear();
  add(":status", spell(static_cast<std::uint64_t>(status), status_), NGHTTP2_NV_FLAG_NO_COPY_NAME);
  if (std::ranges::all_of(head, [](std::string_view part) { return part.empty() || part.back() == '\n'; })) {
    for (const std::string_view part : head) add_lines(without_status_line(part));
  } else {  // a line is split between parts
    joined_.clear();
    for (const std::string_view part : head) joined_ += part;
    add_lines(without_status_line(joined_));
  }
  if (length) add("content-length", spell(*length, length_), NGHTTP2_NV_FLAG_NO_COPY_NAME);
  return fields_;
}

std::span<const nghttp2_nv> FieldList::of_trailers(std::string_view lines) {
  fields_.clear();
  add_lines(lines);
  return fields_;
}

}  // namespace bloomgate::http
