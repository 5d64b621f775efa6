#include "app/commands/measure/origin_client.hpp"

#include <fmt/core.h>

#include <boost/url/encode.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "base/error.hpp"
#include "gateway/routing/keys.hpp"

namespace bloomgate::app {
namespace {

constexpr std::size_t kBodyKept = 4096;

bool is_valid_header(const std::string& name, const std::string& value) {
  const auto parsed = http::parse_response(fmt::format("HTTP/1.1 200 OK\r\n{}: {}\r\n\r\n", name, value));
  return parsed && parsed->fields.size() == 1 && parsed->fields[0].name == name && parsed->fields[0].value == value;
}

}  // namespace

Headers parse_headers(const std::vector<std::string>& lines) {
  Headers headers;
  for (const std::string& line : lines) {
    std::string_view rest = line;
    const std::string name(take_until(rest, ':'));
    const std::string value(trim(rest));
    if (value.empty() || !is_valid_header(name, value)) throw SetupError("--header must be written as 'Name: value'");
    if (iequals(name, "Host")) throw SetupError("--header: give the Host with --host");
    headers.emplace_back(name, value);
  }
  return headers;
}

OriginRequest request_for(const gateway::RouteSettings& route, std::string_view key, std::string_view query) {
  const gateway::PathTemplate path(route.path);
  std::vector<std::string> values;
  OriginRequest request;
  for (const std::string& name : route.key_from_headers) {
    const std::string value(take_until(key, postgres::kKeySeparator));
    if (is_valid_header(name, value)) request.headers.emplace_back(name, value);
  }
  while (values.size() < path.placeholders()) {
    values.push_back(boost::urls::encode(take_until(key, postgres::kKeySeparator), boost::urls::unreserved_chars));
  }
  request.target = path.render(gateway::Parts(values.begin(), values.end()));
  if (!query.empty()) request.target.append(request.target.find('?') == std::string::npos ? "?" : "&").append(query);
  return request;
}

OriginClient::OriginClient(http::OriginOptions origin, const std::string& host, Headers login)
    : origin_(std::move(origin)), headers_(std::move(login)) {
  origin_.stall_timeout = std::min<Duration>(origin_.stall_timeout, 10s);
  if (host.empty()) return;
  if (!is_valid_header("Host", host) || host.find_first_of("/ ") != std::string::npos) {
    throw SetupError("the host must be a name, such as shop.example.com");
  }
  headers_.emplace_back("Host", host);
}

OriginAnswer OriginClient::send(const OriginRequest& request) const {
  static const Headers defaults{{"User-Agent", "bloomgate-probe"}, {"Accept", "*/*"}};
  http::Fields fields;
  for (const Headers* headers : {&request.headers, &headers_, &defaults}) {
    for (const auto& [name, value] : *headers) {
      if (!fields.has(name)) fields.push_back({name, value});
    }
  }
  return {http::send_and_wait(origin_, "GET", request.target, fields)};
}

const OriginAnswer& OriginClient::ask(const OriginRequest& request) {
  if (const auto known = answers_.find(request); known != answers_.end()) return known->second;
  // Each further request to an origin that is down could take as long to fail.
  OriginAnswer answer = is_down_ ? answers_.begin()->second : send(request);
  is_down_ = is_down_ || (answers_.empty() && !answer.failure.empty());
  answer.body = answer.body.substr(0, kBodyKept);
  return answers_.emplace(request, std::move(answer)).first->second;
}

std::vector<OriginRequest> OriginClient::served_among(std::vector<OriginRequest> requests) {
  std::erase_if(requests, [this](const OriginRequest& request) { return !ask(request).is_served(); });
  return requests;
}

std::string OriginClient::describe_answer(const OriginRequest& request) {
  const OriginAnswer& answer = ask(request);
  if (!answer.failure.empty()) return fmt::format("the origin does not answer {} ({})", request.target, answer.failure);
  const int status = answer.response.status;
  const char* mend = status == 401                    ? " (give a login with --header)"
                     : status == 403                  ? " (it may want a login from --header, or another --host)"
                     : status == 400 || status == 421 ? " (it may want another --host, or a query)"
                                                      : "";
  return fmt::format("the origin answers {} for {}{}", status, request.target, mend);
}

}  // namespace bloomgate::app
