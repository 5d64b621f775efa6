#pragma once

#include "gateway/probes/client_profile.hpp"
#include "gateway/probes/probe_cache.hpp"
#include "gateway/request/facts.hpp"

namespace bloomgate::gateway {

struct RecalledNotFound {
  NotFoundState state = NotFoundState::unknown;
  const NotFound* answer = nullptr;  // valid until the reader's next call
  bool is_due_for_review = false;
};

// All that one route has learned of the origin's answers for absent keys. Safe from any thread.
class NotFoundCache {
 public:
  // A key that the origin serves though the table lacks it.
  struct Exception {
    ClientProfile profile;
    Instant review_at;
  };
  using Exceptions = std::map<std::string, Exception, std::less<>>;

  // One thread's view, which takes no lock.
  class Reader {
   public:
    // With `needs_probes` false, the route has a fixed answer and nothing to learn.
    Reader(const NotFoundCache& cache, bool needs_probes)
        : sites_(cache.sites.records()),
          variants_(cache.variants.records()),
          exceptions_(cache.exceptions_),
          needs_probes_(needs_probes) {}

    // Only a caller that `will_review` is told that a review is due, and must then start it.
    RecalledNotFound recall(const ClientProfile& profile, std::string_view key, Instant now, bool will_review);

    const ProbeCache::Record* site(const ClientProfile& profile) { return sites_.get()->get(profile.site()); }
    const ProbeCache::Record* variant(const ClientProfile& profile) { return variants_.get()->get(profile.variant()); }
    const Exceptions& exceptions() { return *exceptions_.get(); }
    std::string why_refused(const ClientProfile& profile);

   private:
    Published<ProbeCache::Records>::Reader sites_;
    Published<ProbeCache::Records>::Reader variants_;
    Published<Exceptions>::Reader exceptions_;
    bool needs_probes_;
  };

  NotFoundCache() { exceptions_.set(std::make_shared<Exceptions>()); }

  // Adds one, or puts its review off. False if it was one already.
  bool keep_exception(const std::string& key, const ClientProfile& profile, Instant now);
  void drop_exception(const std::string& key);
  std::size_t exception_count() const { return exceptions_.get()->size(); }

  // Why absent keys are not being answered; empty if they are, or if none has been asked for yet.
  std::string why_not_protecting() const;

  ProbeCache sites{{2, 20}};
  ProbeCache variants{{5, 50}};

 private:
  std::mutex mutex_;  // for changes of the exceptions
  Published<Exceptions> exceptions_;
};

}  // namespace bloomgate::gateway
