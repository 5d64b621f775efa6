#include "gateway/probes/client_profile.hpp"

#include <algorithm>
#include <array>

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kPrefix = 3;
constexpr auto kProfileFields = std::to_array<std::string_view>(
    {"Host", "X-Forwarded-Proto", "X-Forwarded-Host", "Accept", "Accept-Language", "Origin"});
constexpr std::size_t kSiteFields = 3;

}  // namespace

std::optional<ClientProfile> ClientProfile::from_variant(std::string_view text) {
  if (text.find('\n') < kPrefix || std::ranges::count(text, '\n') != std::ssize(kProfileFields)) return std::nullopt;
  ClientProfile profile;
  profile.text_ = text;
  for (std::size_t i = 0; i < kSiteFields; ++i) profile.site_size_ = text.find('\n', profile.site_size_) + 1;
  return profile;
}

void ClientProfile::assign(const http::Request& request, const http::Sender& sender) {
  std::array<std::string_view, kProfileFields.size()> values{request.host};
  for (const auto& [name, value] : request.fields) {
    for (std::size_t i = sender.trusted ? 1 : kSiteFields; i < values.size(); ++i) {
      if (iequals(name, kProfileFields[i])) values[i] = value;
    }
  }
  text_.assign(1, static_cast<char>(sender.client_class)).push_back(sender.secure ? 's' : 'p');
  text_.push_back(static_cast<char>(sender.claimed_class));
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i == kSiteFields) site_size_ = text_.size();
    if (!values[i].empty()) text_ += values[i];
    text_ += '\n';
  }
}

std::string_view ClientProfile::host() const {
  return std::string_view(text_).substr(kPrefix, text_.find('\n') - kPrefix);
}

ClientProfile ClientProfile::plain() const {
  ClientProfile profile = *this;
  profile.text_.resize(site_size_);
  profile.text_ += "*/*\n\n\n";
  return profile;
}

std::string ClientProfile::fields() const {
  std::string fields;
  std::string_view rest = std::string_view(text_).substr(kPrefix);
  for (const std::string_view name : kProfileFields) {
    if (const std::string_view value = take_until(rest, '\n'); !value.empty()) http::append_field(fields, name, value);
  }
  return fields;
}

// As if a trusted proxy, so that what one said of the site is passed on.
http::Sender ClientProfile::stranger() const {
  const auto client_class = static_cast<http::AddressClass>(text_[0]);
  return {http::stranger_of(client_class), text_[1] == 's', true, client_class,
          static_cast<http::AddressClass>(text_[2])};
}

}  // namespace bloomgate::gateway
