#include "gateway/not_found/not_found.hpp"

#include "gateway/routing/keys.hpp"
#include "http/date.hpp"

namespace bloomgate::gateway {
namespace {

// Two probes in a row can agree on these by chance, or because they come from the same sender.
bool is_about_one_request(std::string_view name) {
  static constexpr auto kFragments = std::to_array<std::string_view>(
      {"cookie", "request-id", "requestid", "correlation", "trace", "ratelimit", "rate-limit", "runtime", "timing",
       "response-time", "service-time", "content-length"});
  const std::string lower = to_lower(name);
  return lower == "date" || lower == "age" || lower == "expires" ||
         std::ranges::any_of(kFragments, [&](std::string_view part) { return lower.find(part) != std::string::npos; });
}

// A composite key's other parts are real and may be short, so they can stand in the text by chance.
NotFound::Form form_of(std::string_view text, const std::string& key, std::string_view other_text,
                       const std::string& other_key) {
  NotFound::Form last_only(text, key, split_key(key).size() - 1);
  return last_only.reproduces(other_key, other_text) ? last_only : NotFound::Form(text, key, 0);
}

}  // namespace

NotFound::Form::Form(std::string_view text, std::string_view key, std::size_t first_part) {
  const Parts parts = split_key(key);
  const auto stands_at = [text](std::size_t at, std::string_view part) {
    const std::size_t end = at + part.size();
    return !part.empty() && text.substr(at, part.size()) == part && (at == 0 || !is_alphanumeric(text[at - 1])) &&
           (end == text.size() || !is_alphanumeric(text[end]));
  };
  constexpr std::size_t kTooLongForChance = 10;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t part = first_part;
    while (part < parts.size() && !stands_at(at, parts[part]) &&
           !(parts[part].size() >= kTooLongForChance && text.substr(at).starts_with(parts[part]))) {
      ++part;
    }
    if (part == parts.size()) {
      text_ += text[at++];
    } else {
      gaps_.push_back({text_.size(), part});
      at += parts[part].size();
    }
  }
}

std::string_view NotFound::Form::fill(std::string_view key, std::string& scratch) const {
  if (gaps_.empty()) return text_;
  scratch.clear();
  std::size_t copied = 0;
  for (const auto [offset, part] : gaps_) {
    std::string_view rest = key;
    for (std::size_t skipped = 0; skipped < part; ++skipped) take_until(rest, postgres::kKeySeparator);
    scratch.append(text_, copied, offset - copied).append(take_until(rest, postgres::kKeySeparator));
    copied = offset;
  }
  return scratch.append(text_, copied);
}

bool NotFound::Form::reproduces(std::string_view key, std::string_view text) const {
  std::string scratch;
  return fill(key, scratch) == text;
}

void NotFound::Form::append(const Form& other) {
  for (const auto [offset, part] : other.gaps_) gaps_.push_back({text_.size() + offset, part});
  text_ += other.text_;
}

NotFound::NotFound() : NotFound(FixedAnswer{404, {{"Content-Type", "application/json"}}, R"({"error":"not found"})"}) {}

NotFound::NotFound(const FixedAnswer& fixed) : status_(fixed.status), body_(fixed.body) {
  std::string head;
  http::append_status_line(head, status_);
  for (const auto& [name, value] : fixed.headers) http::append_field(head, name, value);
  head_ = Form(std::move(head));
}

NotFound::NotFound(const Specimen& first, const Specimen& second)
    : status_(first.response.status), body_(form_of(first.body, first.key, second.body, second.key)) {
  std::string status_line;
  http::append_status_line(status_line, status_, first.response.reason);
  head_ = Form(std::move(status_line));
  const http::HopByHop hop_by_hop(first.response.fields);
  for (const auto& [name, value] : first.response.fields) {
    if (hop_by_hop.contains(name) || is_about_one_request(name)) continue;
    for (const http::Field& other : second.response.fields) {
      if (!iequals(other.name, name)) continue;
      const Form form = form_of(value, first.key, other.value, second.key);
      if (!form.reproduces(second.key, other.value)) continue;
      Form& fields = istarts_with(name, "Access-Control-") ? cors_ : head_;
      fields.append(Form(std::string(name) + ": "));
      fields.append(form);
      fields.append(Form("\r\n"));
      break;
    }
  }
}

NotFound NotFound::without_cors() const {
  NotFound copy = *this;
  copy.cors_ = {};
  return copy;
}

void NotFound::send(http::Exchange& exchange, std::string_view key, std::string_view extra_fields) const {
  thread_local std::array<std::string, 3> scratch;
  exchange.reply(status_,
                 {head_.fill(key, scratch[0]), cors_.fill(key, scratch[1]), http::date_field(wall_now()), extra_fields},
                 body_.fill(key, scratch[2]));
}

}  // namespace bloomgate::gateway
