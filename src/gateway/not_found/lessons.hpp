#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/published.hpp"
#include "gateway/not_found/not_found.hpp"
#include "http/forwarding.hpp"

namespace bloomgate::gateway {

// What decides how the origin answers for an absent key. Its site is the scheme and host, with what a trusted proxy
// says of them; the variant adds Accept, Accept-Language and Origin.
class Audience {
 public:
  void assign(const http::Request& request, const http::Sender& sender);

  std::string_view site() const { return std::string_view(text_).substr(0, site_size_); }
  std::string_view variant() const { return text_; }
  std::string_view host() const;
  bool is_secure() const { return text_.starts_with('s'); }

  // The same site, for a client that has no preferences.
  Audience plain() const;

  // The fields that put a request in this audience, each ending in CRLF.
  std::string fields() const;

 private:
  std::string text_;  // the values, each ending in a line feed, which none can hold
  std::size_t site_size_ = 0;
};

// What probes found out about a site or a variant.
struct Lesson {
  std::optional<NotFound> answer;  // none: the origin must answer for itself
  std::string why_not;
  int key_style = 0;  // of the invented keys that worked
  mutable std::atomic<Instant> review_at;
  mutable std::atomic<Instant> last_used;
};
using LessonPtr = std::shared_ptr<const Lesson>;

// All that one route has learned from the origin, in bounded memory. Safe from any thread.
class Lessons {
 public:
  // A key that the origin serves though the table lacks it.
  struct Exception {
    Audience audience;
    Instant review_at;
  };

  struct Book {
    std::unordered_map<std::string, LessonPtr, TextHash, std::equal_to<>> lessons;  // by site and by variant
    std::map<std::string, Exception, std::less<>> exceptions;

    const Lesson* find(std::string_view name) const;
    // With this many, the table is evidently not the whole truth.
    bool has_many_exceptions() const { return exceptions.size() >= 20; }
  };

  Lessons() { book_.set(std::make_shared<Book>()); }
  const Published<Book>& book() const { return book_; }

  enum class Turn {
    lead,  // probe, then call finish()
    wait,
    refused,  // past a bound
  };
  // With `lead` and `wait`, `wake` is called once, on any thread, when it is worth looking again.
  Turn ask_to_learn(std::string_view name, bool is_site, Instant now, std::function<void()> wake);
  // The probes are slow: nobody waits for them any longer.
  void stop_waiting(std::string_view name);
  void finish(std::string_view name);

  // A site's refusal also ends what was known of its variants.
  void record(std::string_view name, LessonPtr lesson, Instant now);

  // Adds one, or puts its review off. False if it was one already.
  bool keep_exception(const std::string& key, const Audience& audience, Instant now);
  void drop_exception(const std::string& key);

  // Why absent keys are not being answered; empty if they are, or if none has been asked for yet.
  std::string why_not_protecting() const;

 private:
  struct Study {
    std::vector<std::function<void()>> waiting;
    bool is_slow = false;
  };

  Published<Book> book_;
  std::mutex mutex_;  // for changes of the book, and all below
  std::map<std::string, Study, std::less<>> studies_;
  TokenBucket site_budget_;
  TokenBucket variant_budget_;
};

}  // namespace bloomgate::gateway
