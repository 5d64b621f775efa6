#pragma once

#include <functional>
#include <string>

#include "gateway/not_found/not_found.hpp"
#include "gateway/probes/client_profile.hpp"
#include "gateway/routing/path_template.hpp"

// The requests that the gateway makes by itself, and their answers.
namespace bloomgate::gateway {

constexpr std::string_view kProbeAgent = "bloomgate-probe";

// The status is zero if the origin did not answer. The body is empty unless it came whole.
struct Probed : Specimen {
  bool has_body = false;

  int status() const { return response.status; }
  bool is_served() const { return status() != 0 && status() < 400; }
  bool asks_for_login() const { return status() == 401 || status() == 403 || status() / 100 == 3; }
  // Whether its body can be compared with one in that Content-Encoding, which is empty for none.
  bool has_body_in(std::string_view encoding) const {
    const std::string_view own = response.fields.find("Content-Encoding").value_or("");
    return has_body && iequals(iequals(own, "identity") ? "" : own, encoding);
  }
  // It says nothing of how the origin usually answers.
  bool is_inconclusive() const { return status() == 0 || status() == 408 || status() == 429 || status() >= 500; }
};

// Whether the origin only sends the client to the same URL over HTTPS, which is no sign of a login.
bool redirects_to_https(const RouteSettings& route, const Probed& probed);

using ProbeDone = std::function<void(const Probed&)>;

// A GET for the key, with `fields` and those that carry parts of the key.
std::optional<http::Request> request_for_key(const RouteSettings& route, std::string_view key, std::string fields);

// The head of the same from a stranger with that profile, as the origin is to get it. It has no query and no
// credentials, so no client can shape what is learned beyond its own profile. Empty if the key cannot be written in a
// request.
std::string probe_head(const RouteSettings& route, const ClientProfile& profile, std::string_view key,
                       std::string_view default_host);

}  // namespace bloomgate::gateway
