#include "keyset/build/shared_filter.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "filter/sizing.hpp"
#include "redis/client.hpp"

namespace bloomgate::keyset {
namespace {

constexpr int kFormatVersion = 1;  // of the manifest, the chunks, and the filter's bytes
constexpr std::size_t kChunkBytes = std::size_t{2} << 20;
constexpr Duration kLeastTimeout = 1s;
constexpr std::string_view kGraceForReadersMs = "30000";
constexpr std::string_view kDeleteIfMine =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

std::uint64_t milliseconds(Duration duration) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
}

template <class Self, class Visit>
void for_each_number(Self& manifest, Visit visit) {
  for (auto* number : {&manifest.id, &manifest.blocks, &manifest.seed, &manifest.capacity, &manifest.gained,
                       &manifest.lost, &manifest.checksum, &manifest.scan_clock, &manifest.scanned_at,
                       &manifest.uploaded_at, &manifest.cursor.epoch, &manifest.cursor.clock}) {
    visit(*number);
  }
  for (auto& fingerprint : manifest.fingerprints) visit(fingerprint);
}

// Words with spaces between: a checksum of the rest, the numbers, the snapshot.
std::string encode(const Manifest& manifest) {
  std::string text;
  for_each_number(manifest, [&](std::uint64_t number) { text += fmt::format("{} ", number); });
  text += manifest.cursor.snapshot;
  return fmt::format("{} {}", hash64(text), text);
}

std::optional<Manifest> decode(std::string_view text, std::size_t sources) {
  const auto checksum = parse_number<std::uint64_t>(take_until(text, ' '));
  bool intact = checksum == hash64(text);
  Manifest manifest;
  manifest.fingerprints.resize(sources);
  for_each_number(manifest, [&](std::uint64_t& number) {
    const auto parsed = parse_number<std::uint64_t>(take_until(text, ' '));
    intact &= parsed.has_value();
    number = parsed.value_or(0);
  });
  manifest.cursor.snapshot = text;
  return intact && manifest.blocks > 0 ? std::optional(manifest) : std::nullopt;
}

std::uint64_t id_of(const KeySet& key_set) {
  std::uint64_t id =
      hash64(fmt::format("{} {}", static_cast<int>(key_set.spec.filter), key_set.spec.false_positive_rate));
  for (const auto& source : key_set.sources) id = hash64(std::to_string(keyset::id_of(source)), id);
  return id;
}

std::string_view chunk_of(std::span<const char> bytes, std::size_t offset) {
  return {&bytes[offset], std::min(kChunkBytes, bytes.size() - offset)};
}

}  // namespace

SharedFilter::SharedFilter(redis::Options redis, const KeySet& key_set, std::uint64_t epoch, Duration lifetime)
    : redis_(std::move(redis)),
      key_set_(key_set),
      prefix_(fmt::format("bloomgate:filter:v{}:{:016x}:{:016x}:", kFormatVersion, epoch, id_of(key_set))),
      lifetime_ms_(std::to_string(milliseconds(lifetime))) {
  redis_.timeout = std::max(redis_.timeout, kLeastTimeout);
}

SharedFilter::~SharedFilter() {
  if (claim_.empty()) return;
  try {
    redis::send_and_wait(redis_, {"EVAL", kDeleteIfMine, "1", prefix_ + "claim", claim_});
  } catch (const std::exception&) {
    return;  // the claim expires by itself
  }
}

redis::Reply SharedFilter::send(std::initializer_list<std::string_view> command) {
  if (key_set_.retired.stop_requested()) throw SharingError("the key set is no longer in use");
  redis::Reply reply = redis::send_and_wait(redis_, command);
  if (!reply.ok()) throw SharingError("Redis: " + reply.text);
  return reply;
}

std::string SharedFilter::chunk_name(std::uint64_t upload_id, std::size_t offset) const {
  return fmt::format("{}{:016x}:{}", prefix_, upload_id, offset / kChunkBytes);
}

bool SharedFilter::claim(Duration longest) {
  if (!claim_.empty()) return true;
  const std::string token = std::to_string(secret_random());
  const auto reply = send({"SET", prefix_ + "claim", token, "NX", "PX", std::to_string(milliseconds(longest))});
  if (reply.type != redis::Reply::Type::nil) claim_ = token;
  return !claim_.empty();
}

std::optional<Manifest> SharedFilter::manifest() {
  return decode(send({"GET", prefix_ + "manifest"}).text, key_set_.sources.size());
}

std::shared_ptr<Build> SharedFilter::download(const Manifest& manifest) {
  if (manifest.blocks != filter::blocks_for(manifest.capacity, key_set_.spec.false_positive_rate)) {
    throw SharingError("its size does not suit its capacity");
  }
  auto build =
      std::make_shared<Build>(filter::Shape{key_set_.spec.filter, manifest.blocks, manifest.seed}, manifest.capacity);
  const std::span<char> bytes = build->filter.bytes();
  std::uint64_t checksum = 0;
  for (std::size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
    const redis::Reply chunk = send({"GET", chunk_name(manifest.id, offset)});
    if (chunk.text.size() != chunk_of(bytes, offset).size()) throw SharingError("a part of it is missing");
    checksum = hash64(chunk.text, checksum);
    std::ranges::copy(chunk.text, &bytes[offset]);
  }
  if (checksum != manifest.checksum) throw SharingError("its checksum is wrong");

  build->gained.add(manifest.gained);
  build->lost.add(manifest.lost);
  build->cursor = manifest.cursor;
  build->epoch = manifest.cursor.epoch;
  build->fingerprints = manifest.fingerprints;
  build->scan_clock = manifest.scan_clock;
  build->scanned_at = manifest.scan_time();
  return build;
}

void SharedFilter::upload(const Build& build) {
  Manifest fresh{.id = secret_random(),
                 .blocks = build.filter.shape().blocks,
                 .seed = build.filter.shape().seed,
                 .capacity = build.capacity,
                 .gained = build.gained.value(),
                 .lost = build.lost.value(),
                 .scan_clock = build.scan_clock,
                 .scanned_at = milliseconds(build.scanned_at.time_since_epoch()),
                 .uploaded_at = milliseconds(wall_now().time_since_epoch()),
                 .cursor = build.cursor,
                 .fingerprints = build.fingerprints};
  const std::span<const char> bytes = build.filter.bytes();
  for (std::size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
    const std::string_view chunk = chunk_of(bytes, offset);
    fresh.checksum = hash64(chunk, fresh.checksum);
    send({"SET", chunk_name(fresh.id, offset), chunk, "PX", lifetime_ms_});
  }
  const auto replaced = manifest();
  send({"SET", prefix_ + "manifest", encode(fresh), "PX", lifetime_ms_});
  if (replaced) retire(*replaced);
}

void SharedFilter::retire(const Manifest& manifest) {
  std::size_t offset = 0;
  while (send({"PEXPIRE", chunk_name(manifest.id, offset), kGraceForReadersMs}).integer == 1) offset += kChunkBytes;
}

}  // namespace bloomgate::keyset
