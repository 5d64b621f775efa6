#include "http/message.hpp"

#include <array>

namespace bloomgate::http {

std::string Fields::joined(std::string_view name) const {
  std::string values;
  for (const Field& field : *this) {
    if (iequals(field.name, name)) values.append(values.empty() ? "" : ", ").append(field.value);
  }
  return values;
}

bool Fields::lists(std::string_view name, std::string_view token) const {
  for (const Field& field : *this) {
    if (!iequals(field.name, name)) continue;
    for (std::string_view rest = field.value; !rest.empty();) {
      if (iequals(trim(take_until(rest, ',')), token)) return true;
    }
  }
  return false;
}

bool Fields::is_hop_by_hop(std::string_view name) const {
  return HopByHop(*this).contains(name);
}

HopByHop::HopByHop(const Fields& fields) {
  for (const Field& field : fields) {
    if (!iequals(field.name, "Connection")) continue;
    for (std::string_view rest = field.value; !rest.empty();) {
      const std::string_view name = trim(take_until(rest, ','));
      if (!contains(name)) named_.push_back(name);
    }
  }
}

bool HopByHop::contains(std::string_view name) const {
  return is_always_hop_by_hop(name) || std::ranges::any_of(named_, [name](auto other) { return iequals(name, other); });
}

bool is_always_hop_by_hop(std::string_view name) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"Connection", "Keep-Alive", "Proxy-Connection", "TE", "Transfer-Encoding", "Upgrade"});
  return std::ranges::any_of(kNames, [name](std::string_view other) { return iequals(name, other); });
}

}  // namespace bloomgate::http
