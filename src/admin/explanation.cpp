#include "admin/explanation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace bloomgate::admin {
namespace {

bool is_one_line(std::string_view text) {
  return !text.empty() && text.find_first_of("\r\n") == std::string_view::npos;
}

// As curl does, it takes a URL without a scheme.
std::string target_of(const std::string& url) {
  const bool has_scheme = url.find("://") < url.find_first_of("/?#");
  return (url.starts_with('/') || has_scheme ? "" : "http://") + url.substr(0, url.find('#'));
}

// For a bare path, the gateway's port on the host by which the caller reached the admin port.
std::string host_of(const Call& call, std::string_view target) {
  if (!target.starts_with('/')) {
    target.remove_prefix(target.find("://") + 3);
    return std::string(target.substr(0, target.find_first_of("/?")));
  }
  return net::Endpoint{std::string(host_name(call.exchange.request().host)), call.replica.gateway.port()}.to_string();
}

}  // namespace

http::Request request_to_explain(const Call& call) {
  const std::string target = target_of(call.parameters.require("url"));
  const std::string method = call.parameters.find("method").value_or("GET");
  std::string fields;
  bool has_host = false;
  for (const std::string& line : call.parameters.all("header")) {
    if (!is_one_line(line) ||
        !http::make_request("GET", "/", istarts_with(line, "Host:") ? line + "\r\n" : line + "\r\nHost: a\r\n")) {
      throw Refusal(400, "a header must be one line of the form Name: value");
    }
    has_host = has_host || istarts_with(line, "Host:");
    fields += line + "\r\n";
  }
  if (method.empty() || !std::ranges::all_of(method, is_alphanumeric))
    throw Refusal(400, "the method must be a word, such as GET");
  if (!has_host) fields += fmt::format("Host: {}\r\n", host_of(call, target));
  if (auto request = is_one_line(target) ? http::make_request(method, target, fields) : std::nullopt) return *request;
  throw Refusal(400, "the URL must be a path such as /products/7, or a whole URL, with any spaces written as %20");
}

Json explanation_json(const gateway::Explanation& found) {
  Json variants = Json::array();
  for (const gateway::StoredVariant& each : found.variants) {
    variants.push_back({{"status", each.status},
                        {"content_type", each.content_type},
                        {"age_s", to_seconds(each.age)},
                        {"state", each.state},
                        {"differs_in", each.differences}});
  }
  return {{"route", found.route},
          {"key", found.key},
          {"stage", found.stage},
          {"reason", found.reason},
          {"status", found.status != 0 ? Json(found.status) : Json()},
          {"variants", variants}};
}

}  // namespace bloomgate::admin
