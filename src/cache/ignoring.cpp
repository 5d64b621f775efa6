#include "cache/ignoring.hpp"

#include <utility>

#include "base/text.hpp"
#include "cache/tracking_names.hpp"

namespace bloomgate::cache {
namespace {

bool equals(std::string_view a, std::string_view b) {
  return a == b;
}

// * stands for any text. Each piece between two is taken at its first place, which is as good as any.
bool fits(std::string_view pattern, std::string_view name, bool (*equal)(std::string_view, std::string_view)) {
  if (pattern.find('*') == std::string_view::npos) return equal(pattern, name);
  const std::string_view last = pattern.substr(pattern.rfind('*') + 1);
  pattern.remove_suffix(last.size());
  if (name.size() < last.size() || !equal(name.substr(name.size() - last.size()), last)) return false;
  name.remove_suffix(last.size());
  for (bool is_first = true; !pattern.empty(); is_first = false) {
    const std::string_view piece = take_until(pattern, '*');
    while (!equal(name.substr(0, piece.size()), piece)) {
      if (is_first || name.empty()) return false;
      name.remove_prefix(1);
    }
    name.remove_prefix(piece.size());
  }
  return true;
}

// An item that starts with ! keeps a name from being ignored, whatever else names it.
bool is_ignored(const std::vector<std::string>& list, std::string_view name, bool is_built_in,
                bool (*equal)(std::string_view, std::string_view)) {
  bool is_listed = is_built_in;
  for (const std::string_view pattern : list) {
    if (pattern.starts_with('!') && fits(pattern.substr(1), name, equal)) return false;
    is_listed = is_listed || fits(pattern, name, equal);
  }
  return is_listed;
}

}  // namespace

// A pattern covers only headers that are not known: the others must be named, since ignoring them is rarely meant.
Role role_under(const Policy& policy, std::string_view name, Role role) {
  if (role >= Role::proxy_set && role != Role::forwarded) return role;
  const auto is_it = [name](const std::string& listed) { return iequals(listed, name); };
  const auto covers = [&](const std::string& listed) {
    return role == Role::unknown ? fits(listed, name, iequals) : is_it(listed);
  };
  if (std::ranges::any_of(policy.key_headers, covers)) return Role::keyed;
  if (role == Role::unknown) return is_ignored(policy.ignore_headers, name, false, iequals) ? Role::harmless : role;
  if (role == Role::forwarded || role == Role::harmless || std::ranges::none_of(policy.ignore_headers, is_it))
    return role;
  return role == Role::keyed || role == Role::negotiated ? Role::dropped : Role::harmless;
}

bool append_kept_target(std::string& out, std::string_view target, const Policy& policy) {
  const std::size_t start = out.size();
  std::string_view query = target;
  out += take_until(query, '?');
  bool has_ignored = false;
  for (char separator = '?'; !query.empty();) {
    const std::string_view pair = take_until(query, '&');
    const std::string_view name = pair.substr(0, pair.find('='));
    if (is_ignored(policy.ignore_params, name, is_tracking_parameter(name), equals)) {
      has_ignored = true;
    } else {
      out.append(1, std::exchange(separator, '&')).append(pair);
    }
  }
  // An empty query, or a final &, stays as it was.
  if (!has_ignored) out.append(target.substr(out.size() - start));
  return has_ignored;
}

bool append_kept_cookies(std::string& out, std::string_view cookies, const Policy& policy) {
  bool has_ignored = false;
  for (std::string_view separator; !cookies.empty();) {
    const std::string_view pair = trim(take_until(cookies, ';'));
    const std::string_view name = pair.substr(0, pair.find('='));
    if (pair.empty() || is_ignored(policy.ignore_cookies, name, is_tracking_cookie(name), equals)) {
      has_ignored = true;
    } else {
      out.append(std::exchange(separator, "; ")).append(pair);
    }
  }
  return has_ignored;
}

}  // namespace bloomgate::cache
