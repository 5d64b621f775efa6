#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "gateway/settings.hpp"
#include "http/blocking_client.hpp"

namespace bloomgate::app {

using Headers = std::vector<std::pair<std::string, std::string>>;

// From --header's "Name: value". Throws SetupError, which never repeats a value.
Headers parse_headers(const std::vector<std::string>& lines);

struct OriginRequest {
  std::string target;
  Headers headers;

  auto operator<=>(const OriginRequest&) const =
      default;  // NOLINT(modernize-use-nullptr): it misreads the generated code
};

// The request for one of a route's keys. `query` is added to the target, unless it is empty.
OriginRequest request_for(const gateway::RouteSettings& route, std::string_view key, std::string_view query = {});

struct OriginAnswer : http::BlockingResult {
  bool is_served() const { return failure.empty() && response.status >= 200 && response.status < 300; }
};

// Sends GET requests to the origin as one of its clients would. Calls block.
class OriginClient {
 public:
  // An empty `host` is the origin's own name. `login` goes with every request.
  OriginClient(http::OriginOptions origin, const std::string& host, Headers login);

  // From any thread.
  OriginAnswer send(const OriginRequest& request) const;

  // Sends each request only once.
  const OriginAnswer& ask(const OriginRequest& request);

  std::vector<OriginRequest> served_among(std::vector<OriginRequest> requests);

  // "the origin answers 401 for /products/1", with a mend if there is one.
  std::string describe_answer(const OriginRequest& request);

  bool is_down() const { return is_down_; }

 private:
  http::OriginOptions origin_;
  Headers headers_;
  std::map<OriginRequest, OriginAnswer> answers_;
  bool is_down_ = false;
};

}  // namespace bloomgate::app
