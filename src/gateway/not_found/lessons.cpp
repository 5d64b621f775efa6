#include "gateway/not_found/lessons.hpp"

#include <utility>

namespace bloomgate::gateway {
namespace {

// After the scheme. The first three make the site.
constexpr auto kAudienceFields = std::to_array<std::string_view>(
    {"Host", "X-Forwarded-Proto", "X-Forwarded-Host", "Accept", "Accept-Language", "Origin"});
constexpr std::size_t kSiteFields = 3;

constexpr Rate kSiteRate{2, 20};
constexpr Rate kVariantRate{5, 50};
constexpr std::size_t kMaxStudies = 32;
constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::size_t kMaxSites = 512;
constexpr std::size_t kMaxVariants = 1024;
constexpr std::size_t kMaxBytes = std::size_t{8} << 20;  // for sites and for variants
constexpr Duration kUnusedFor = 1min;
constexpr Duration kReviewExceptionAfter = 1min;

bool names_site(std::string_view name) {
  return static_cast<std::size_t>(std::ranges::count(name, '\n')) == kSiteFields;
}

// Makes room for one more of a kind by dropping the one unused for longest. False if all are in use.
bool make_room(Lessons::Book& book, bool for_site, Instant now) {
  std::size_t count = 0;
  std::size_t bytes = 0;
  auto oldest = book.lessons.end();
  for (auto it = book.lessons.begin(); it != book.lessons.end(); ++it) {
    if (names_site(it->first) != for_site) continue;
    ++count;
    bytes += it->second->answer ? it->second->answer->size() : 0;
    if (oldest == book.lessons.end() || it->second->last_used.load() < oldest->second->last_used.load()) oldest = it;
  }
  if (count < (for_site ? kMaxSites : kMaxVariants) && bytes < kMaxBytes) return true;
  if (now - oldest->second->last_used.load() < kUnusedFor) return false;
  book.lessons.erase(oldest);
  return true;
}

}  // namespace

void Audience::assign(const http::Request& request, const http::Sender& sender) {
  std::array<std::string_view, kAudienceFields.size()> values{request.host};
  for (const auto& [name, value] : request.fields) {
    for (std::size_t i = sender.trusted ? 1 : kSiteFields; i < values.size(); ++i) {
      if (iequals(name, kAudienceFields[i])) values[i] = value;
    }
  }
  text_.assign(1, sender.secure ? 's' : 'p');
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i == kSiteFields) site_size_ = text_.size();
    if (!values[i].empty()) text_ += values[i];
    text_ += '\n';
  }
}

std::string_view Audience::host() const {
  return std::string_view(text_).substr(1, text_.find('\n') - 1);
}

Audience Audience::plain() const {
  Audience audience = *this;
  audience.text_.resize(site_size_);
  audience.text_ += "*/*\n\n\n";
  return audience;
}

std::string Audience::fields() const {
  std::string fields;
  std::string_view rest = std::string_view(text_).substr(1);
  for (const std::string_view name : kAudienceFields) {
    if (const std::string_view value = take_until(rest, '\n'); !value.empty()) http::append_field(fields, name, value);
  }
  return fields;
}

const Lesson* Lessons::Book::find(std::string_view name) const {
  const auto found = lessons.find(name);
  return found == lessons.end() ? nullptr : found->second.get();
}

Lessons::Turn Lessons::ask_to_learn(std::string_view name, bool is_site, Instant now, std::function<void()> wake) {
  if (name.size() > kMaxNameBytes) return Turn::refused;
  const std::lock_guard lock(mutex_);
  auto study = studies_.find(name);
  const bool is_new = study == studies_.end();
  if (is_new) {
    // A review needs no budget: it was paid for once, and strangers must not be able to put it off.
    const bool is_review = book_.get()->find(name) != nullptr;
    TokenBucket& budget = is_site ? site_budget_ : variant_budget_;
    if (!is_review && (studies_.size() >= kMaxStudies || !budget.try_take(is_site ? kSiteRate : kVariantRate, now))) {
      return Turn::refused;
    }
    study = studies_.emplace(name, Study{}).first;
  }
  if (study->second.is_slow) return Turn::refused;
  if (wake) study->second.waiting.push_back(std::move(wake));
  return is_new ? Turn::lead : Turn::wait;
}

void Lessons::stop_waiting(std::string_view name) {
  const std::lock_guard lock(mutex_);
  Study& study = studies_.find(name)->second;
  study.is_slow = true;
  for (const auto& wake : std::exchange(study.waiting, {})) wake();
}

void Lessons::finish(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto study = studies_.extract(studies_.find(name));
  for (const auto& wake : study.mapped().waiting) wake();
}

void Lessons::record(std::string_view name, LessonPtr lesson, Instant now) {
  const std::lock_guard lock(mutex_);
  auto book = std::make_shared<Book>(*book_.get());
  const bool is_site = names_site(name);
  if (is_site && !lesson->answer) {
    std::erase_if(book->lessons, [name](const auto& entry) { return entry.first.starts_with(name); });
  }
  if (book->find(name) == nullptr && !make_room(*book, is_site, now)) return;
  lesson->last_used = now;
  book->lessons[std::string(name)] = std::move(lesson);
  book_.set(std::move(book));
}

bool Lessons::keep_exception(const std::string& key, const Audience& audience, Instant now) {
  const std::lock_guard lock(mutex_);
  auto book = std::make_shared<Book>(*book_.get());
  const bool is_new = book->exceptions.insert_or_assign(key, Exception{audience, now + kReviewExceptionAfter}).second;
  book_.set(std::move(book));
  return is_new;
}

void Lessons::drop_exception(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (!book_.get()->exceptions.contains(key)) return;
  auto book = std::make_shared<Book>(*book_.get());
  book->exceptions.erase(key);
  book_.set(std::move(book));
}

std::string Lessons::why_not_protecting() const {
  const auto book = book_.get();
  if (book->has_many_exceptions()) return "the origin serves many keys that the table lacks; see extra_keys";
  std::string why_not;
  for (const auto& [name, lesson] : book->lessons) {
    if (!names_site(name)) continue;
    if (lesson->answer) return {};
    why_not = lesson->why_not;
  }
  return why_not;
}

}  // namespace bloomgate::gateway
