#include "gateway/request/answer_comparison.hpp"

#include "base/log.hpp"
#include "gateway/probes/body_difference.hpp"
#include "gateway/probes/probing_task.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Rate kSecondFetches{2, 20};  // for each route and worker

struct Expectation {
  std::string text;  // for people
  Event compared;
  Event disagreed;
  int status;
};

void disagree(WorkerRoute& route, const ObservedAnswer& observed, const Expectation& expected, std::string_view field) {
  const Disagreement found{wall_now(), std::string(observed.request.path().substr(0, kMaxShownBytes)), expected.text,
                           observed.response.status, std::string(field)};
  route.counters.note(found);
  route.count(expected.compared);
  route.count(expected.disagreed);
  log::warning("route {}: the origin answered {} for {}, where enforcing would have given {}; they differ in {}",
               route.settings.name, found.origin_status, found.path, found.expected, found.field);
}

// Sends the request again, to tell a lasting difference from a timestamp or a request's ID.
class SecondFetch final : public ProbingTask {
 public:
  SecondFetch(Worker& worker, WorkerRoute& route, ObservedAnswer observed, Expectation expected, std::string_view body)
      : ProbingTask(worker, route),
        observed_(std::move(observed)),
        expected_(std::move(expected)),
        expected_body_(body) {}

  void start() override {
    after_clock_tick([this] { fetch(); });
  }

 private:
  void fetch() {
    const http::Request& request = observed_.request;
    http::Fields fields = request.fields;
    fields.push_back({"Bloomgate-Replay", "observe"});
    send(http::head_for_origin(request, "GET", fields, worker_.sender_of(request, observed_.peer),
                               worker_.origin.default_host()),
         worker_.shared.store.options().max_entry_bytes, [this](const Probed& second) { judge(second); });
  }

  void judge(const Probed& second) {
    const std::string& first = *observed_.body;
    const bool is_telling = second.has_body && second.status() == observed_.response.status;
    const std::string_view encoding = observed_.response.fields.find("Content-Encoding").value_or("");
    const auto [field, is_known] =
        lasting_difference(expected_body_, first, is_telling ? second.body : first, encoding);
    if (field) {
      disagree(*route_, observed_, expected_, *field);
    } else if (is_known) {
      route_->count(expected_.compared);
      route_->count(Event::varied);
    }
    finish();
  }

  const ObservedAnswer observed_;
  const Expectation expected_;
  const std::string expected_body_;
};

// Without `body`, the status says it all.
void compare(Worker& worker, WorkerRoute& route, ObservedAnswer observed, Expectation expected,
             std::optional<std::string_view> body, std::string_view encoding) {
  const int status = observed.response.status;
  if (status == 304 || status == 206 || status >= 500) return;
  if (status != expected.status) return disagree(route, observed, expected, "the status");
  if (!body) return route.count(expected.compared);
  const bool is_coded_alike = iequals(observed.response.fields.find("Content-Encoding").value_or(""), encoding);
  if (!observed.is_whole() || !observed.body || !is_coded_alike) return;
  if (*observed.body == *body) return route.count(expected.compared);
  if (observed.request.has_body() || !route.counters.second_fetches.try_take(kSecondFetches, steady_now())) return;
  worker.spawn(std::make_unique<SecondFetch>(worker, route, std::move(observed), std::move(expected), *body));
}

}  // namespace

void compare_with_not_found(Worker& worker, WorkerRoute& route, ObservedAnswer observed, const NotFound& expected,
                            std::string_view key) {
  route.count(Event::would_reject);
  const int status = expected.status();
  // The operator's own answer is meant to differ.
  const auto body = route.route->fixed_not_found ? std::nullopt : std::optional(expected.body_for(key));
  compare(worker, route, std::move(observed),
          {std::to_string(status), Event::compared_absence, Event::disagreed_on_absence, status}, body, {});
}

void compare_with_entry(Worker& worker, WorkerRoute& route, ObservedAnswer observed, const cache::Entry& expected) {
  route.count(Event::would_serve_cached);
  compare(worker, route, std::move(observed),
          {"the cached answer", Event::compared_content, Event::disagreed_on_content, expected.status}, expected.body,
          expected.content_encoding);
}

}  // namespace bloomgate::gateway
