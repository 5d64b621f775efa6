#include "gateway/routing/path_template.hpp"

#include "base/error.hpp"
#include "base/percent.hpp"
#include "base/text.hpp"

namespace bloomgate::gateway {
namespace {

// "ID", "%69d" and "id[]" are all the parameter "id" to some server.
bool resembles(std::string_view written, std::string_view name) {
  if (written.find('%') == std::string_view::npos) return iequals(take_until(written, '['), name);
  const std::string decoded = percent_decoded(written);
  return iequals(std::string_view(decoded).substr(0, decoded.find('[')), name);
}

}  // namespace

void Target::assign(std::string_view target) {
  path_ = take_until(target, '?');
  query_ = target;
  has_loose_ = false;
  segments_.clear();
  for (std::size_t slash = path_.find('/'); slash != std::string_view::npos;) {
    const std::size_t next = path_.find('/', slash + 1);
    segments_.push_back(path_.substr(slash + 1, next - slash - 1));
    slash = next;
  }
}

const Parts& Target::loose_segments() {
  if (has_loose_) return loose_;
  has_loose_ = true;
  std::string_view rest = path_;
  if (rest.find('%') != std::string_view::npos) rest = decoded_ = percent_decoded(rest);
  loose_.clear();
  while (!rest.empty()) {
    std::string_view segment = take_until(rest, '/');
    segment = take_until(segment, ';');
    if (segment == ".." && !loose_.empty()) loose_.pop_back();
    if (!segment.empty() && segment != "." && segment != "..") loose_.push_back(segment);
  }
  return loose_;
}

PathTemplate::PathTemplate(std::string_view text) {
  if (!text.starts_with('/')) throw SetupError("path: must start with /, as in /products/{id}");
  if (std::ranges::any_of(text, [](char c) { return c <= ' ' || c > '~' || c == '#'; })) {
    throw SetupError("path: write spaces, # and letters outside ASCII as clients send them, percent-encoded");
  }
  Target target;
  target.assign(text);
  for (const std::string_view segment : target.segments()) segments_.push_back(parse_piece(segment));
  for (std::string_view query = target.query(); !query.empty();) {
    std::string_view value = take_until(query, '&');
    const std::string_view name = take_until(value, '=');
    if (name.empty() || name.find_first_of("{}[") != std::string_view::npos) {
      throw SetupError("path: write a key in the query as name={key}");
    }
    parameters_.emplace_back(name, parse_piece(value));
  }
}

PathTemplate::Piece PathTemplate::parse_piece(std::string_view text) {
  const std::size_t open = text.find_first_of("{}");
  if (open == std::string_view::npos) return {std::string(text)};
  const std::size_t close = text.find_first_of("{}", open + 1);
  if (text[open] != '{' || close == std::string_view::npos || text[close] != '}' || close == open + 1 ||
      text.find_first_of("{}", close + 1) != std::string_view::npos) {
    throw SetupError("path: a segment may hold one placeholder, written as {name}");
  }
  ++placeholders_;
  return {std::string(text.substr(0, open)), std::string(text.substr(close + 1)), true};
}

template <class Equal>
bool PathTemplate::Piece::fits(std::string_view text, Parts& values, Equal equal) const {
  if (!has_placeholder) return equal(text, prefix);
  const std::size_t fixed = prefix.size() + suffix.size();
  if (text.size() <= fixed || !equal(text.substr(0, prefix.size()), prefix) ||
      !equal(text.substr(text.size() - suffix.size()), suffix)) {
    return false;
  }
  values.push_back(text.substr(prefix.size(), text.size() - fixed));
  return true;
}

PathTemplate::Fit PathTemplate::fit(const Target& target, Parts& values) const {
  const Parts& segments = target.segments();
  if (segments.size() != segments_.size()) return Fit::none;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    if (!segments_[i].fits(segments[i], values, std::equal_to<>{})) return Fit::none;
  }
  return fit_query(target.query(), values);
}

PathTemplate::Fit PathTemplate::fit_loosely(Target& target, Parts& values) const {
  const Parts& segments = target.loose_segments();
  std::size_t next = 0;
  for (const Piece& piece : segments_) {
    if (piece.prefix.empty() && !piece.has_placeholder) continue;
    if (next == segments.size() || !piece.fits(segments[next++], values, iequals)) return Fit::none;
  }
  if (next < segments.size()) return parameters_.empty() && placeholders_ > 0 ? Fit::sub_path : Fit::none;
  return std::min(fit_query(target.query(), values), Fit::near);
}

PathTemplate::Fit PathTemplate::fit_query(std::string_view query, Parts& values) const {
  // Some servers split at ';' too.
  bool is_plain = parameters_.empty() || query.find(';') == std::string_view::npos;
  for (const auto& [name, piece] : parameters_) {
    bool found = false;
    for (std::string_view rest = query; !rest.empty();) {
      std::string_view value = take_until(rest, '&');
      const std::string_view written = take_until(value, '=');
      if (!resembles(written, name)) continue;
      is_plain = is_plain && !found && written == name;
      found = found || piece.fits(value, values, std::equal_to<>{});
      is_plain = is_plain && found;
    }
    if (!found) return Fit::none;
  }
  return is_plain ? Fit::exact : Fit::near;
}

std::size_t PathTemplate::placeholders_in_query() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(parameters_, [](const auto& each) { return each.second.has_placeholder; }));
}

std::vector<std::string> PathTemplate::parameter_names() const {
  std::vector<std::string> names;
  names.reserve(parameters_.size());
  for (const auto& [name, piece] : parameters_) names.push_back(name);
  return names;
}

std::string PathTemplate::render(std::span<const std::string_view> values) const {
  std::string target;
  std::size_t next = 0;
  const auto append = [&](const Piece& piece) {
    target += piece.prefix;
    if (piece.has_placeholder) target.append(values[next++]).append(piece.suffix);
  };
  for (const Piece& piece : segments_) {
    target += '/';
    append(piece);
  }
  char separator = '?';
  for (const auto& [name, piece] : parameters_) {
    target.append(1, separator).append(name).append("=");
    append(piece);
    separator = '&';
  }
  return target;
}

}  // namespace bloomgate::gateway
