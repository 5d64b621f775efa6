#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cache/options.hpp"
#include "cache/stamp.hpp"
#include "http/message.hpp"

namespace bloomgate::gateway {

// A header, cookie or query parameter that keeps requests from sharing an entry.
struct CacheAdvice {
  enum class Kind { header, cookie, param };

  Kind kind = Kind::header;
  std::string name;
  bool bypasses = false;        // otherwise it splits the entries
  std::uint64_t lost_hits = 0;  // requests that went to the origin soon after another for the same unchanged row
  std::uint64_t same = 0;       // pairs of those in which its values differed, by whether the answers did too
  std::uint64_t differed = 0;

  std::string_view kind_name() const {
    return kind == Kind::header ? "header" : kind == Kind::cookie ? "cookie" : "param";
  }
  // The config line that would win the hits back; empty if there is none, or too little was compared.
  std::string mend() const;
};

// Compares each answer that the origin gives with the one before it for the same row, to find what costs hits.
// One worker writes to it. It keeps hashes of values and bodies, never the values.
class CacheAdvisor {
 public:
  struct Answer {
    std::uint64_t row = 0;  // a hash of the site and the row, or the list's path
    cache::Stamp stamp;
    Instant time;
    std::uint64_t encoding = 0;  // hashes, as is the next
    std::uint64_t body = 0;
  };

  // The answer that note() would compare with, if there is one.
  const Answer* previous(std::uint64_t row) const;

  // `is_comparable`: previous() is recent, and its row is unchanged.
  void note(const http::Request& request, const cache::Policy& policy, Answer answer, bool is_comparable);

  // Merges its counts into `advice`, the costliest first. Safe from any thread.
  void add_to(std::vector<CacheAdvice>& advice) const;

 private:
  using Name = std::pair<CacheAdvice::Kind, std::string>;

  struct Part {
    std::uint64_t value = 0;
    bool bypasses = false;
  };

  struct Seen {
    Answer answer;
    std::map<Name, Part> parts;
  };

  static std::map<Name, Part> parts_of(const http::Request& request, const cache::Policy& policy);
  void count(const Name& name, const Part& part, bool is_lost_hit, bool value_differs, bool is_same_body);

  std::vector<Seen> seen_;  // by row; empty until it is first needed
  mutable std::mutex mutex_;
  std::map<Name, CacheAdvice> advice_;
};

}  // namespace bloomgate::gateway
