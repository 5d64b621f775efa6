#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bloomgate::http {
class Exchange;
}

// Reading an admin request's parameters, and answering it.
namespace bloomgate::admin {

using Json = nlohmann::ordered_json;

// Ends a request with this status and {"error": message}.
struct Refusal : std::runtime_error {
  Refusal(int status, const std::string& message, std::string fields = {})
      : std::runtime_error(message), status(status), fields(std::move(fields)) {}

  int status;
  std::string fields;  // each ends in CRLF
};

// A query string. Whatever is unclear is refused: a misspelt "route" must not purge everything.
class Parameters {
 public:
  Parameters(std::string_view query, const std::vector<std::string_view>& allowed);

  std::vector<std::string> all(std::string_view name) const;
  std::optional<std::string> find(std::string_view name) const;
  std::string require(std::string_view name) const;
  bool flag(std::string_view name) const;

 private:
  std::vector<std::pair<std::string, std::string>> values_;
};

// Bytes that are not UTF-8 are replaced.
std::string to_text(const Json& value);

void reply(http::Exchange& exchange, int status, std::string_view content_type, std::string_view body,
           std::string_view fields = {});
void reply(http::Exchange& exchange, int status, const Json& body);
void reply(http::Exchange& exchange, const Refusal& refusal);

// Runs one step of a request, which must not throw once it has answered.
template <class Step>
void answering_refusals(http::Exchange& exchange, Step step) {
  try {
    step();
  } catch (const Refusal& refusal) {
    reply(exchange, refusal);
  }
}

}  // namespace bloomgate::admin
