// Input: a path template, a line feed, a request's target.

#include "base/error.hpp"
#include "base/text.hpp"
#include "gateway/routing/keys.hpp"
#include "require.hpp"

using namespace bloomgate;
using namespace bloomgate::gateway;
using fuzz::require;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const KeyRules rules("[a-z0-9-]+");
  std::string_view text = fuzz::text_of(data, size);
  std::optional<PathTemplate> path;
  try {
    path.emplace(take_until(text, '\n'));
  } catch (const SetupError&) {
    return 0;
  }
  Target target;
  target.assign(text);
  Parts parts;
  if (path->fit_loosely(target, parts) != PathTemplate::Fit::none) require(parts.size() == path->placeholders());
  parts.clear();
  if (path->fit(target, parts) != PathTemplate::Fit::exact) return 0;
  require(parts.size() == path->placeholders());
  require(path->render(parts).starts_with(target.path().substr(target.path().find('/'))));
  for (const std::string_view part : parts) {
    for (const auto type : {postgres::KeyType::integer, postgres::KeyType::uuid, postgres::KeyType::text}) {
      const std::string likely = likely_key({part}, std::array{type});
      if (!rules.is_canonical(part, type)) continue;
      require(harmless_key({part}) == part && (likely == part || part.starts_with('-')));
      if (type == postgres::KeyType::integer) require(std::to_string(std::stoll(std::string(part))) == part);
    }
  }
  return 0;
}
