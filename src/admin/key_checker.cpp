#include "admin/key_checker.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <utility>

#include "admin/call.hpp"
#include "admin/key_spelling.hpp"

namespace bloomgate::admin {
namespace {

enum class Verdict : unsigned char { absent, maybe, present };

Refusal cannot_confirm() {
  return {503, "PostgreSQL could not confirm the keys in time", "Retry-After: 1\r\n"};
}

void reply_with(http::Exchange& exchange, const std::vector<Verdict>& verdicts) {
  constexpr auto kItems = std::to_array<std::string_view>({R"("absent",)", R"("maybe",)", R"("present",)"});
  std::string body = R"({"results":[)";
  body.reserve(body.size() + verdicts.size() * kItems.back().size() + 3);
  for (const Verdict verdict : verdicts) body += kItems[static_cast<std::size_t>(verdict)];
  if (!verdicts.empty()) body.pop_back();
  reply(exchange, 200, "application/json", body.append("]}\n"));
}

// Asks PostgreSQL about each key that is still in doubt.
void confirm_and_reply(http::Exchange& exchange, keyset::WatchReader& reader, const std::vector<std::string_view>& keys,
                       std::vector<Verdict> verdicts) {
  std::vector<std::string> doubtful;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (verdicts[i] == Verdict::maybe) doubtful.emplace_back(keys[i]);
  }
  if (doubtful.empty()) return reply_with(exchange, verdicts);
  auto on_lookups = [&exchange, verdicts = std::move(verdicts)](const std::vector<keyset::Lookup>& lookups) mutable {
    using Result = keyset::Lookup::Result;
    auto lookup = lookups.begin();
    for (Verdict& verdict : verdicts) {
      if (verdict != Verdict::maybe) continue;
      const Result result = (lookup++)->result;
      if (result != Result::found && result != Result::absent) return reply(exchange, cannot_confirm());
      verdict = result == Result::found ? Verdict::present : Verdict::absent;
    }
    reply_with(exchange, verdicts);
  };
  reader.look_up_all(std::move(doubtful), std::move(on_lookups));
}

}  // namespace

class KeyChecker::Check final : public keyset::Fence::Waiter {
 public:
  Check(http::Exchange& exchange, std::shared_ptr<KeySet> set, KeyBatch batch, bool confirm)
      : exchange_(exchange), set_(std::move(set)), batch_(std::move(batch)), confirm_(confirm) {}

  // Joins `waiting`, and leaves it once it has answered or passed the request on.
  static Check& enlist(std::list<Check>& waiting, Check check) {
    waiting.push_front(std::move(check));
    waiting.front().leave_ = [&waiting, place = waiting.begin()] { waiting.erase(place); };
    return waiting.front();
  }

  void on_fence(bool proven) override {
    answering_refusals(exchange_, [&] { answer(proven); });
    std::exchange(leave_, nullptr)();
  }

 private:
  void answer(bool proven) {
    TextList canonical;
    const std::vector<Spelling> spellings = spell(canonical);
    const std::vector<std::string_view> keys = canonical.views();
    std::vector<keyset::Presence> presence(keys.size(), keyset::Presence::unknown);
    if (proven) set_->reader.presence(keys, steady_now(), presence);

    std::vector<Verdict> verdicts(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const bool filter_lacks = spellings[i] == Spelling::understood && presence[i] == keyset::Presence::absent;
      const bool cannot_exist = proven && spellings[i] == Spelling::impossible;
      verdicts[i] = filter_lacks || cannot_exist ? Verdict::absent : Verdict::maybe;
    }
    if (!confirm_) return reply_with(exchange_, verdicts);
    confirm_and_reply(exchange_, set_->reader, keys, std::move(verdicts));
  }

  std::vector<Spelling> spell(TextList& canonical) {
    const auto types = set_->reader.key_types();
    if (types.empty() && confirm_) throw cannot_confirm();
    const std::vector<std::string_view> parts = batch_.parts.views();
    const std::size_t width = set_->settings.watch.keys.source.columns.size();
    std::vector<Spelling> spellings(batch_.part_counts.size());
    for (std::size_t i = 0; i < spellings.size(); ++i) {
      spellings[i] = append_canonical_key(std::span(parts).subspan(i * width, width), types, canonical.buffer());
      canonical.end_item();
      if (spellings[i] == Spelling::unclear && confirm_) {
        throw Refusal(400, fmt::format("keys[{}] cannot be read as a key of type {}", i, describe(types)));
      }
    }
    return spellings;
  }

  http::Exchange& exchange_;
  std::shared_ptr<KeySet> set_;
  KeyBatch batch_;
  bool confirm_;
  std::function<void()> leave_;
};

KeyChecker::KeyChecker(keyset::Registry& registry, net::Loop& loop) : fence_(registry, loop) {}

KeyChecker::~KeyChecker() = default;

void KeyChecker::check(http::Exchange& exchange, std::shared_ptr<KeySet> set, KeyBatch batch, bool confirm) {
  const KeySetSettings& settings = set->settings;
  const std::vector<std::string>& columns = settings.watch.keys.source.columns;
  for (std::size_t i = 0; i < batch.part_counts.size(); ++i) {
    if (batch.part_counts[i] == columns.size()) continue;
    throw Refusal(400, fmt::format("keys[{}] must have one part for each of: {}", i, fmt::join(columns, ", ")));
  }
  keys_checked_ += batch.part_counts.size();

  // Without a feed, the reader itself stops vouching for a filter that is too old.
  const Instant now = steady_now();
  const bool is_fresh =
      !settings.watch.keys.has_feed || (settings.max_staleness > 0s && fence_.is_recent(now, settings.max_staleness));
  Check& check = Check::enlist(waiting_, Check(exchange, std::move(set), std::move(batch), confirm));
  if (is_fresh) return check.on_fence(true);
  fence_.wait(check, now);
}

}  // namespace bloomgate::admin
