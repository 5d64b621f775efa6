#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "keyset/build/shared_filter.hpp"
#include "keyset/fence/poller.hpp"
#include "keyset/key_set.hpp"
#include "keyset/status.hpp"
#include "postgres/loader.hpp"

namespace bloomgate::keyset {

// A filter does not match its table.
struct VerificationError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Progress {
  std::atomic<std::uint64_t> loaded{0};
  std::atomic<std::uint64_t> expected{0};
};

// One attempt to give a key set a good filter. Calls block until the key set is retired. They throw SetupError,
// postgres::Outage or VerificationError, and then leave the key set as it was.
class Builder {
 public:
  struct Context {
    RegistryOptions options;
    std::optional<redis::Options> redis;  // if filters are shared
    Poller& poller;
    // Gets each build that readers may see, so that none of them has to be the one to free it.
    std::function<void(std::shared_ptr<Build>)> keep;
  };

  Builder(const Context& context, KeySet& key_set, Progress& progress, Verification& report);

  void load_from_table();
  // From another replica's filter if there is a fit one.
  void load_quickly();
  // From a scan made since `night`, here or elsewhere. False, having done nothing, while another replica is at it.
  bool load_nightly(WallTime night);
  // Lets the latest filter be trusted again after it fell behind.
  void catch_up_after_overflow();
  // Brings the shared copy up to date before the log that it depends on is pruned, unless another replica has.
  void refresh_shared_copy();

  static Duration refresh_interval(const RegistryOptions& options) { return options.log_retention / 3; }

 private:
  struct Interrupt {
    Builder* builder;
    void operator()() const;
  };

  postgres::Cursor prepare();
  bool try_shared(WallTime scanned_since);
  void scan();
  void adopt(const Manifest& manifest);
  void verify(Build& build, const postgres::Census& census);
  void replay(Build& build, const postgres::Cursor& to);
  void share(const Build& build);
  void swap_in(const std::shared_ptr<Build>& build, bool is_to_be_shared);

  const Context& context_;
  KeySet& key_set_;
  Progress& progress_;
  Verification& report_;
  const postgres::LoadRequest request_;
  postgres::Loader loader_;
  postgres::Feed feed_;
  std::optional<SharedFilter> shared_;
  std::stop_callback<Interrupt> on_retirement_;
};

}  // namespace bloomgate::keyset
