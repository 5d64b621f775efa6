#include "cache/key_difference.hpp"

#include <map>

#include "base/text.hpp"
#include "cache/negotiation.hpp"

namespace bloomgate::cache {
namespace {

// By their names for people. It reads what inspect() wrote after the resource.
std::map<std::string, std::string> parts_of(std::string_view text) {
  if (text.size() < 3) return {};
  std::map<std::string, std::string> parts{{"the scheme", {text[0]}},
                                           {"the client's kind of address", {text[1], text[2]}}};
  text.remove_prefix(3);
  parts["Host"] = take_until(text, '\n');
  parts["the query"] = take_until(text, '\n');
  while (!text.empty()) {
    std::string_view value = take_until(text, '\n');
    const std::string_view name = take_until(value, ':');
    parts[std::string(name.empty() ? "the client's address" : name)].append(value).push_back('\n');
  }
  return parts;
}

}  // namespace

std::vector<std::string> differences(std::string_view stored_key, const Entry& entry, const Key& key,
                                     const http::Request& request) {
  auto stored = parts_of(stored_key.substr(key.resource_size));
  auto wanted = parts_of(std::string_view(key.text).substr(key.resource_size));
  for (const auto& [name, value] : wanted) stored.try_emplace(name);
  std::vector<std::string> found;
  for (const auto& [name, value] : stored) {
    if (wanted[name] != value) found.push_back(name == "Host" ? "Host (" + value + ")" : name);
  }
  if (!entry.accept.empty() && !suits_accept(entry.accept, entry.content_type, request.fields)) {
    found.emplace_back("Accept");
  }
  if (!suits_accept_encoding(entry.content_encoding, request.fields)) found.emplace_back("Accept-Encoding");
  if (entry.selection != selection_of(request, entry.vary)) found.push_back("one of " + std::string(entry.vary));
  return found;
}

}  // namespace bloomgate::cache
