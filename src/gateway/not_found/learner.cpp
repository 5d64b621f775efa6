#include "gateway/not_found/learner.hpp"

#include "base/log.hpp"
#include "gateway/not_found/probe.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Duration kReviewAfter = 60s;
constexpr Duration kReviewRefusalAfter = 10s;
constexpr Duration kRetryAfter = 1s;
constexpr Duration kLongestWait = 1s;
constexpr std::size_t kSamplesProbed = 5;

std::shared_ptr<Lesson> make_lesson(std::optional<NotFound> answer, std::string why_not, int key_style,
                                    Duration lifetime) {
  auto lesson = std::make_shared<Lesson>();
  lesson->answer = std::move(answer);
  lesson->why_not = std::move(why_not);
  lesson->key_style = key_style;
  lesson->review_at = steady_now() + lifetime;
  return lesson;
}

// Learns a site, if that is due, and then one of its variants.
class Learner final : public ProbingTask {
 public:
  Learner(Worker& worker, WorkerRoute& guard, Audience audience, std::string_view name, std::string_view key)
      : ProbingTask(worker, guard),
        lessons_(*guard.route->lessons),
        audience_(std::move(audience)),
        name_(name),
        example_(key),
        patience_(worker.loop, [this] { lessons_.stop_waiting(name_); }) {}

  void start() override {
    patience_.expire_after(kLongestWait);
    const auto book = lessons_.book().get();
    if (const auto found = book->lessons.find(audience_.site()); found != book->lessons.end()) site_ = found->second;
    const Lesson* variant = book->find(audience_.variant());
    knows_variant_ = variant != nullptr;
    samples_ = guard_->reader.sample_keys();
    std::erase_if(samples_, [this](const std::string& key) {
      return !guard_->rules.is_canonical(split_key(key), guard_->reader.key_types());
    });
    if (site_ && site_->answer && steady_now() < site_->review_at.load()) return learn_variant();
    if (site_) style_ = site_->key_style;
    learn_site();
  }

 private:
  using Pair = std::function<void(const Probed& last, std::optional<NotFound> answer)>;

  // Only the last part is invented: an unknown tenant or parent may get another answer than an unknown row.
  std::optional<std::string> invent_absent_key() {
    const std::string& model = samples_.empty() ? example_ : samples_[inventions_++ % samples_.size()];
    Parts parts = split_key(model);
    const std::string_view example = parts.back();
    for (int tries = 0; tries < 50 && !guard_->reader.key_types().empty(); ++tries) {
      const auto last = guard_->rules.invent(guard_->reader.key_types().back(), style_, example);
      if (!last) continue;
      parts.back() = *last;
      std::string key;
      join_key(parts, key);
      // Before the first load nothing is known, but then a random key is still unlikely to exist.
      if (guard_->reader.last_filter_lacks(key) || guard_->reader.filter_generation() == 0) return key;
    }
    return std::nullopt;
  }

  bool says_absent(const Probed& probed) const {
    return (probed.status() == 404 && probed.has_body) ||
           (guard_->settings.not_found && probed.status() == guard_->route->absent_status());
  }

  // Two keys, to tell what is echoed from what is fixed and what varies.
  void probe_absent_pair(const Audience& audience, Pair done) {
    const auto first_key = invent_absent_key();
    const auto second_key = invent_absent_key();
    if (!first_key || !second_key) return done({}, std::nullopt);
    probe(audience, *first_key, [this, audience, second_key, done = std::move(done)](const Probed& first) {
      if (!says_absent(first)) return done(first, std::nullopt);
      if (const auto& fixed = guard_->settings.not_found) return done(first, NotFound(*fixed));
      probe(audience, *second_key, [this, first, done](const Probed& second) {
        done(second, says_absent(second) ? std::optional(NotFound(first, second)) : std::nullopt);
      });
    });
  }

  void learn_site() {
    probe_absent_pair(audience_.plain(), [this](const Probed& last, std::optional<NotFound> answer) {
      plain_answer_ = std::move(answer);
      if (plain_answer_) return guard_->settings.reveal_existence ? accept_site() : choose_existing_keys();
      // A key too large for its column gets 400, 422 or 500 from some origins.
      if (last.status() != 0 && (!verdict_ || verdict_->is_inconclusive())) verdict_ = last;
      style_ = (style_ + 1) % KeyRules::kStyles;
      if (++styles_tried_ < KeyRules::kStyles) return learn_site();
      if (!verdict_ || verdict_->is_inconclusive()) return postpone("probes for absent keys got no usable answer");
      const int status = verdict_->status();
      const bool asks_for_login = status == 401 || status == 403 || status / 100 == 3;
      if (!asks_for_login || !guard_->settings.reveal_existence) {
        return refuse(fmt::format("the origin answers {}, not 404, for a key that does not exist{}", status,
                                  asks_for_login ? "; see reveal_existence" : ""));
      }
      style_ = 0;
      plain_answer_.emplace();
      accept_site();
    });
  }

  // An origin that answers 404 to strangers for every key hides which exist. The gateway's speed would give that away.
  void choose_existing_keys() {
    if (samples_.empty())
      return guard_->reader.filter_generation() == 0 ? postpone("the keys are loading") : accept_site();
    guard_->reader.look_up_all(samples_, [this](const std::vector<keyset::Lookup>& lookups) {
      for (std::size_t i = 0; i < lookups.size() && existing_.size() < kSamplesProbed; ++i) {
        if (lookups[i].result == keyset::Lookup::Result::found) {
          existing_.push_back(samples_[i]);
        } else if (lookups[i].result != keyset::Lookup::Result::absent) {
          return postpone("PostgreSQL did not confirm the sampled keys");
        }
      }
      probe_existing(0);
    });
  }

  void probe_existing(std::size_t next) {
    if (2 * served_ >= existing_.size()) return accept_site();
    if (next == existing_.size()) {
      if (2 * (served_ + inconclusive_) >= existing_.size()) return postpone("probes for existing keys got errors");
      return refuse(
          fmt::format("the origin served {} of {} existing keys to a caller without credentials; "
                      "check path and table, or see reveal_existence",
                      served_, existing_.size()));
    }
    probe(audience_.plain(), existing_[next], [this, next](const Probed& probed) {
      served_ += probed.is_served() && !says_absent(probed) ? 1 : 0;
      inconclusive_ += probed.is_inconclusive() ? 1 : 0;
      probe_existing(next + 1);
    });
  }

  void accept_site() {
    if (!site_ || !site_->answer) log::info("route {}: learned the 404 of {}", guard_->settings.name, audience_.host());
    site_ = make_lesson(plain_answer_->without_cors(), {}, style_, kReviewAfter);
    lessons_.record(audience_.site(), site_, steady_now());
    if (audience_.variant() != audience_.plain().variant()) return learn_variant();
    conclude(audience_.variant(), make_lesson(plain_answer_, {}, style_, kReviewAfter));
  }

  void refuse(const std::string& cause, Duration lifetime = kReviewRefusalAfter) {
    const std::string why_not = fmt::format("on host {}, {}", audience_.host(), cause);
    if (!site_ || site_->why_not != why_not) {
      log::warning("route {}: absent keys take the narrow lane: {}", guard_->settings.name, why_not);
    }
    conclude(audience_.site(), make_lesson(std::nullopt, why_not, 0, lifetime));
  }

  // An outage takes nothing back that was learned.
  void postpone(const std::string& cause) {
    if (!site_ || !site_->answer) return refuse(cause, kRetryAfter);
    knows_variant_ ? conclude() : learn_variant();
  }

  void learn_variant() {
    style_ = site_->key_style;
    probe_absent_pair(audience_, [this](const Probed& last, std::optional<NotFound> answer) {
      if (answer) return conclude(audience_.variant(), make_lesson(std::move(answer), {}, style_, kReviewAfter));
      if (last.is_inconclusive() && knows_variant_) return conclude();
      // Such as 406 for an Accept that the origin cannot serve.
      const bool is_refused = !last.is_inconclusive() && !guard_->settings.reveal_existence;
      conclude(audience_.variant(),
               make_lesson(is_refused ? std::nullopt : site_->answer, {}, style_, kReviewRefusalAfter));
    });
  }

  void conclude(std::string_view name = {}, LessonPtr lesson = nullptr) {
    if (lesson) lessons_.record(name, std::move(lesson), steady_now());
    patience_.cancel();
    lessons_.finish(name_);
    finish();
  }

  Lessons& lessons_;
  const Audience audience_;
  const std::string name_;  // of the study that this leads
  const std::string example_;
  net::Timer patience_;
  LessonPtr site_;
  bool knows_variant_ = false;
  std::vector<std::string> samples_;
  std::size_t inventions_ = 0;
  int style_ = 0;
  int styles_tried_ = 0;
  std::optional<Probed> verdict_;  // the most telling answer that was no 404
  std::optional<NotFound> plain_answer_;
  std::vector<std::string> existing_;
  std::size_t served_ = 0;
  std::size_t inconclusive_ = 0;
};

bool study(Worker& worker, WorkerRoute& guard, const Audience& audience, bool is_site, std::string_view key,
           std::function<void()> wake) {
  const std::string_view name = is_site ? audience.site() : audience.variant();
  const Lessons::Turn turn = guard.route->lessons->ask_to_learn(name, is_site, steady_now(), std::move(wake));
  if (turn == Lessons::Turn::lead) worker.spawn(std::make_unique<Learner>(worker, guard, audience, name, key));
  return turn != Lessons::Turn::refused;
}

// True for one caller, now and then. Lessons are shared between threads, so they are written to rarely.
bool use_and_check_if_due(const Lesson& lesson, Instant now) {
  if (now - lesson.last_used.load(std::memory_order_relaxed) > 1s) lesson.last_used = now;
  Instant due = lesson.review_at.load(std::memory_order_relaxed);
  return now >= due && lesson.review_at.compare_exchange_strong(due, now + kRetryAfter);
}

}  // namespace

const NotFound* recall_not_found(Worker& worker, WorkerRoute& guard, const Lessons::Book& book,
                                 const Audience& audience, std::string_view key, Instant now) {
  const Lesson* variant = book.find(audience.variant());
  if (variant == nullptr) return nullptr;
  if (use_and_check_if_due(*variant, now)) study(worker, guard, audience, false, key, nullptr);
  return variant->answer ? &*variant->answer : nullptr;
}

bool learn_not_found(Worker& worker, WorkerRoute& guard, const Lessons::Book& book, const Audience& audience,
                     std::string_view key, std::function<void()> wake) {
  if (book.find(audience.variant()) != nullptr) return false;
  const Lesson* site = book.find(audience.site());
  if (site == nullptr || site->answer) {
    if (site != nullptr) site->last_used = steady_now();
    return study(worker, guard, audience, site == nullptr, key, std::move(wake));
  }
  if (use_and_check_if_due(*site, steady_now())) study(worker, guard, audience, true, key, nullptr);
  return false;
}

const NotFound* nearest_not_found(const Lessons::Book& book, const Audience& audience) {
  const Lesson* site = book.find(audience.site());
  return site != nullptr && site->answer && book.find(audience.variant()) == nullptr ? &*site->answer : nullptr;
}

}  // namespace bloomgate::gateway
