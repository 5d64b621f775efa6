#include "cache/redis_tier.hpp"

#include <boost/endian/arithmetic.hpp>
#include <boost/endian/conversion.hpp>
#include <utility>

#include "base/log.hpp"
#include "cache/codec.hpp"
#include "cache/digest.hpp"
#include "cache/negotiation.hpp"

namespace bloomgate::cache {
namespace {

constexpr std::string_view kNullField = "null";
constexpr std::size_t kNameBytes = 20;  // of a SHA-256 digest
constexpr Duration kClockSkew = 1s;     // allowed between replicas
constexpr Duration kKeptForRevalidation = 60s;
constexpr Duration kMaxRetention = 24h;
constexpr Duration kRefusalMemory = 3s;

// KEYS[1] is the resource. ARGV: retention in milliseconds, the cap on fields, the field, the entry.
// A null entry and a response displace each other. HSET comes first, since Redis holds only a script's first write
// to maxmemory.
constexpr std::string_view kPutScript = R"(local key, field = KEYS[1], ARGV[3]
redis.call('HSET', key, field, ARGV[4])
local fields = redis.call('HKEYS', key)
local victim = #fields > tonumber(ARGV[2]) and (field:byte(1) * 256 + field:byte(2)) % #fields + 1
if fields[victim] == field then victim = victim % #fields + 1 end
for i, other in ipairs(fields) do
  if other ~= field and (field == 'null' or other == 'null' or i == victim) then redis.call('HDEL', key, other) end
end
if redis.call('PTTL', key) < tonumber(ARGV[1]) then redis.call('PEXPIRE', key, ARGV[1]) end)";

// The Redis key of a resource. The digest keeps users' text out of it.
class HashName {
 public:
  HashName(std::string_view resource, std::uint64_t lineage) {
    const Digest digest = digest_of({bytes_of(boost::endian::little_uint64_t(lineage)), resource});
    seal_ = boost::endian::load_little_u64(digest.data());
    char* out = std::ranges::copy(kPrefix, text_.data()).out;
    for (std::size_t i = 0; i < kNameBytes; ++i) {
      *out++ = "0123456789abcdef"[digest[i] >> 4];
      *out++ = "0123456789abcdef"[digest[i] & 15];
    }
  }

  std::string_view text() const { return {text_.data(), text_.size()}; }
  std::uint64_t seal() const { return seal_; }

 private:
  static constexpr std::string_view kPrefix = "bloomgate:entry:2:";

  std::array<char, kPrefix.size() + 2 * kNameBytes> text_{};
  std::uint64_t seal_;
};

// The field of a variant. Readers look under the key, and if that entry does not suit them, under the key and their own
// selection and preferences. An entry whose Vary goes beyond the key is in both, so that the latest shows readers which
// headers matter.
class FieldName {
 public:
  explicit FieldName(std::string_view key) : digest_(digest_of({key})) {}
  FieldName(const FieldName& key, std::string selection, const http::Request* request) {
    append_preferences(selection, request != nullptr ? request->fields : http::Fields());
    digest_ = digest_of({key.text(), selection});
  }

  std::string_view text() const { return bytes_of(digest_).substr(0, kNameBytes); }
  std::uint64_t seal() const { return boost::endian::load_little_u64(digest_.data()); }

 private:
  Digest digest_{};
};

Duration retention(const Entry& entry) {
  const Duration extra =
      std::max({entry.has_validator() ? kKeptForRevalidation : 0s, entry.stale_if_error, entry.stale_while_revalidate});
  return std::min(std::max<Duration>(entry.expires - entry.requested, 0s) + extra, kMaxRetention);
}

}  // namespace

void RedisHealth::report(const void* reporter, const std::string& problem) {
  const std::lock_guard lock(mutex_);
  const bool was_well = problems_.empty();
  is_known_ = true;
  if (problem.empty()) {
    problems_.erase(reporter);
    if (!was_well && problems_.empty()) log::info("Redis is in use again");
  } else {
    problems_[reporter] = problem;
    if (was_well) log::warning("going on without Redis, and retrying: {}", problem);
  }
}

void RedisHealth::forget(const void* reporter) {
  const std::lock_guard lock(mutex_);
  problems_.erase(reporter);
}

std::string RedisHealth::problem() const {
  const std::lock_guard lock(mutex_);
  if (!is_known_) return "connecting";
  return problems_.empty() ? std::string() : problems_.begin()->second;
}

struct RedisTier::Search {
  HashName name;
  FieldName field;
  std::string resource;
  const http::Request* request;
  std::function<void(Found)> done;
  bool is_by_selection = false;
  bool has_other_variant = false;
};

RedisTier::RedisTier(net::Loop& loop, const redis::Options& options, RedisHealth& health,
                     const Invalidations& invalidations, std::uint64_t process)
    : health_(health),
      invalidations_(invalidations),
      process_(process),
      recovery_(loop,
                [this] {
                  refuses_writes_ = false;
                  health_.report(&refuses_writes_, {});
                }),
      client_(loop, options, [this](const std::string& problem) { health_.report(&client_, problem); }) {}

RedisTier::~RedisTier() {
  health_.forget(&client_);
  health_.forget(&refuses_writes_);
}

bool RedisTier::find(const Key& key, const http::Request& request, std::uint64_t lineage,
                     std::function<void(Found)> done) {
  const HashName name(key.resource(), lineage);
  if (!client_.is_available(name.text())) return false;
  read({name, FieldName(key.text), std::string(key.resource()), &request, std::move(done)});
  return true;
}

void RedisTier::read(Search search) {
  const HashName name = search.name;
  const FieldName field = search.field;
  client_.send({"HMGET", name.text(), field.text(), kNullField},
               [this, search = std::move(search)](redis::Reply& reply) mutable { on_fields(search, reply); });
}

void RedisTier::on_fields(Search& search, redis::Reply& reply) {
  if (reply.elements.size() != 2) return search.done({});
  Found found{accept(search, reply.elements[0], Entry::Kind::response, search.name.seal() ^ search.field.seal()),
              accept(search, reply.elements[1], Entry::Kind::null, search.name.seal())};
  if (found.response && !vary_matches(*found.response, *search.request)) {
    if (!std::exchange(search.is_by_selection, true)) {
      search.field = FieldName(search.field, selection_of(*search.request, found.response->vary), search.request);
      search.has_other_variant = found.response->vary.empty();
      return read(std::move(search));
    }
    found.response.reset();
  }
  found.has_other_variant = search.has_other_variant;
  search.done(std::move(found));
}

EntryPtr RedisTier::accept(const Search& search, redis::Reply& value, Entry::Kind kind, std::uint64_t seal) const {
  if (value.type != redis::Reply::Type::text) return nullptr;
  // With no room for it, this is a miss, and the origin's answer is streamed.
  body_memory::Charge charge;
  if (!charge.try_raise_to(value.text.size())) return nullptr;
  Decoded decoded = decode(std::move(value.text), seal);
  if (!decoded.entry || decoded.entry->kind != kind) return nullptr;
  std::const_pointer_cast<Entry>(decoded.entry)->charge = std::move(charge);  // nobody else has it yet
  const WallTime requested = decoded.entry->requested - (decoded.writer == process_ ? Duration::zero() : kClockSkew);
  return invalidations_.happened_since(search.resource, requested) ? nullptr : std::move(decoded.entry);
}

void RedisTier::put(const Key& key, const Entry& entry, const http::Request* request) {
  const HashName name(key.resource(), entry.stamp.lineage);
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(retention(entry)).count();
  if (milliseconds == 0 || !client_.is_available(name.text())) return;
  const auto write = [&](std::string_view field, std::uint64_t seal) {
    const auto charge = std::make_shared<body_memory::Charge>();  // for the copy that waits to be sent
    if (!charge->try_raise_to(entry.body.size())) return;
    client_.send({"EVAL", kPutScript, "1", name.text(), std::to_string(milliseconds), std::to_string(kMaxVariants),
                  field, encode(entry, process_, seal)},
                 [this, charge](const redis::Reply& reply) { on_written(reply); });
  };
  if (entry.kind == Entry::Kind::null) return write(kNullField, name.seal());
  const FieldName field(key.text);
  if (!entry.vary.empty() || key.has_other_variant) {
    const FieldName selected(field, std::string(entry.selection), request);
    write(selected.text(), name.seal() ^ selected.seal());
  }
  if (!entry.vary.empty() || !key.has_other_variant) write(field.text(), name.seal() ^ field.seal());
}

// A full Redis refuses some writes and takes others, so the report stands until none has been refused for a while.
void RedisTier::on_written(const redis::Reply& reply) {
  if (reply.type != redis::Reply::Type::error) return;
  if (!std::exchange(refuses_writes_, true)) {
    // An error can go on to repeat the command's arguments.
    std::string_view reason = reply.text;
    health_.report(&refuses_writes_, "it refuses writes: " + std::string(take_until(reason, ',').substr(0, 120)));
  }
  recovery_.expire_after(kRefusalMemory);
}

void RedisTier::erase(std::string_view resource, std::uint64_t lineage) {
  client_.send({"UNLINK", HashName(resource, lineage).text()}, {});
}

}  // namespace bloomgate::cache
