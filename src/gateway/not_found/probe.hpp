#pragma once

#include "gateway/worker.hpp"
#include "http/fetch.hpp"

namespace bloomgate::gateway {

// A task that asks the origin about keys. It builds each request itself, with no query and no credentials, so that no
// client can shape what is learned beyond its own audience.
class ProbingTask : public Task {
 public:
  using Task::Task;

 protected:
  // The status is zero if the origin did not answer. The body is empty unless it was wanted and came whole.
  struct Probed : Specimen {
    bool has_body = false;

    int status() const { return response.status; }
    bool is_served() const { return status() != 0 && status() < 400; }
    // Says nothing of how the origin usually answers.
    bool is_inconclusive() const { return status() == 0 || status() == 408 || status() == 429 || status() >= 500; }
  };

  // Calls back later, never from inside. One at a time.
  void probe(const Audience& audience, const std::string& key, std::function<void(const Probed&)> done);

 private:
  std::unique_ptr<http::Fetch> fetch_;
};

}  // namespace bloomgate::gateway
