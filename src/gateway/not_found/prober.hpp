#pragma once

#include <optional>
#include <vector>

#include "gateway/probes/probe.hpp"
#include "gateway/routing/keys.hpp"

namespace bloomgate::gateway {

struct ProbeReport {
  enum class Verdict {
    learned,
    wants_login,
    hides_rows,    // it does not serve enough of the existing keys
    no_pattern,    // its answers for absent keys cannot be imitated
    inconclusive,  // it failed
  };

  Verdict verdict = Verdict::inconclusive;
  std::string why_not;  // with its mend
  std::optional<NotFound> answer;
  int key_style = 0;
};

// Finds out how an origin answers for a key that does not exist, and whether the gateway may answer so in its place.
// `serve`, `check` and `init` all go by it. It does no I/O of its own.
class Prober {
 public:
  static constexpr std::size_t kExistingKeys = 5;

  struct Setup {
    const RouteSettings& route;
    const KeyRules& rules;
    std::vector<postgres::KeyType> types;
    std::vector<std::string> existing_keys;  // canonical ones, which the origin should serve
    std::string example_key;                 // what invented keys look like, if there are none
    std::function<bool(std::string_view key)> may_exist;
    std::function<void(const std::string& key, ProbeDone)> ask;  // it may call back from inside
    int first_style = 0;
    std::optional<int> site_status;  // set for a variant of a site whose answer is known
  };

  // The prober must outlive the call of `done`.
  Prober(Setup setup, std::function<void(ProbeReport)> done) : setup_(std::move(setup)), done_(std::move(done)) {}

  void start() { try_style(0); }

 private:
  std::optional<std::string> invent_absent_key();
  bool is_expected(const Probed& probed) const;
  void try_style(int tried);
  void judge_first();
  void ask_second();
  void ask_existing(std::size_t next);
  void refuse(ProbeReport::Verdict verdict, std::string why_not);
  void refuse_as_no_pattern();
  void accept();

  Setup setup_;
  std::function<void(ProbeReport)> done_;
  ProbeReport report_;
  int style_ = 0;
  std::size_t inventions_ = 0;
  Probed first_;  // the most telling answer for an absent key
  std::size_t served_ = 0;
  std::size_t inconclusive_ = 0;
  int unserved_status_ = 0;
};

}  // namespace bloomgate::gateway
