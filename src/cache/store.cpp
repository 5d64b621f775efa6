#include "cache/store.hpp"

#include "base/heap_trimmer.hpp"
#include "cache/compressor.hpp"
#include "cache/front_table.hpp"
#include "cache/redis_tier.hpp"

namespace bloomgate::cache {
namespace {

constexpr Duration kSweepInterval = 500ms;

// For bodies outside the memory tier. Storing one copies it twice, so even the largest needs room for three.
std::size_t allowance_for(const StoreOptions& options) {
  return std::max(options.memory_bytes / 8 + (std::size_t{48} << 20), 3 * options.max_entry_bytes);
}

std::size_t compressor_threads() {
  return std::clamp(std::thread::hardware_concurrency() / 2, 1U, 4U);
}

// Lets another thread post to a loop that may be gone by then.
class LoopHandle {
 public:
  explicit LoopHandle(net::Loop& loop) : loop_(&loop) {}

  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    if (loop_ != nullptr) loop_->post(std::move(task));
  }

  void close() {
    const std::lock_guard lock(mutex_);
    loop_ = nullptr;
  }

  // On the loop's thread.
  bool is_open() const { return loop_ != nullptr; }

 private:
  std::mutex mutex_;
  net::Loop* loop_;
};

}  // namespace

struct Store::Impl {
  Impl(const StoreOptions& options, std::optional<redis::Options> redis)
      : options(options),
        redis(std::move(redis)),
        memory(options.memory_bytes, options.max_entry_bytes),
        tombstones(options.tombstone_bytes, 0) {
    body_memory::set_allowance(allowance_for(options));
  }

  StoreOptions options;
  std::optional<redis::Options> redis;
  MemoryTier memory;
  MemoryTier tombstones;
  Invalidations invalidations;
  RedisHealth redis_health;
  std::uint64_t process = secret_random();
  HeapTrimmer trimmer;
  Compressor compressor{compressor_threads()};
};

Store::Store(const StoreOptions& options, std::optional<redis::Options> redis)
    : impl_(std::make_unique<Impl>(options, std::move(redis))) {
  // A bad file must fail here, and not later on each loop.
  if (has_redis() && impl_->redis->secure) net::make_client_tls(impl_->redis->trust);
}

Store::~Store() = default;

const StoreOptions& Store::options() const {
  return impl_->options;
}

Usage Store::usage() const {
  return {impl_->memory.bytes(), impl_->memory.entries(), impl_->tombstones.entries()};
}

bool Store::has_redis() const {
  return impl_->redis.has_value();
}

std::string Store::redis_problem() const {
  return has_redis() ? impl_->redis_health.problem() : std::string();
}

struct Tiers::Impl {
  Impl(Store::Impl& shared, net::Loop& loop)
      : shared(shared),
        loop_handle(std::make_shared<LoopHandle>(loop)),
        variants(shared.memory),
        nulls(shared.memory),
        tombstones(shared.tombstones),
        sweeper(loop, [this] { sweep(); }) {
    if (shared.redis) redis.emplace(loop, *shared.redis, shared.redis_health, shared.invalidations, shared.process);
    sweeper.expire_after(kSweepInterval);
  }

  void sweep() {
    for (FrontTable* table : {&variants, &nulls, &tombstones}) table->sweep();
    sweeper.expire_after(kSweepInterval);
  }

  bool was_invalidated(std::string_view resource, const Entry& entry) const {
    return shared.invalidations.happened_since(resource, entry.requested);
  }

  bool may_keep(std::string_view resource, const Entry& entry) const {
    return entry.body.size() <= shared.options.max_entry_bytes && !was_invalidated(resource, entry);
  }

  // False if the entry is not to be stored anywhere.
  bool keep_in_memory(const Key& key, const EntryPtr& entry, const http::Request* request) {
    const std::string_view resource = key.resource();
    if (!may_keep(resource, *entry)) return false;
    if (entry->kind == Entry::Kind::tombstone) {
      shared.memory.erase(resource);
      shared.tombstones.put(Place::of(resource), entry);
    } else if (shared.options.memory_bytes > 0) {
      shared.memory.put(entry->kind == Entry::Kind::null ? Place::of(resource) : Place::of(key), for_many_hits(entry),
                        key.is_list, request);
    }
    // Another thread may have invalidated the resource between the check and the insertion.
    if (!was_invalidated(resource, *entry)) return true;
    erase_from_memory(resource);
    return false;
  }

  void erase_from_memory(std::string_view resource) {
    shared.memory.erase(resource);
    shared.tombstones.erase(resource);
  }

  void keep_copy(const Key& key, const Entry& entry, const http::Request& request, bool updates_redis) {
    shared.memory.recount(key.resource(), entry);
    if (updates_redis && redis && entry.stamp.lineage != 0 && may_keep(key.resource(), entry)) {
      redis->put(key, entry, &request);
    }
  }

  Store::Impl& shared;
  std::shared_ptr<LoopHandle> loop_handle;
  FrontTable variants;
  FrontTable nulls;
  FrontTable tombstones;
  std::optional<RedisTier> redis;
  net::Timer sweeper;
};

Tiers::Tiers(Store& store, net::Loop& loop) : impl_(std::make_unique<Impl>(*store.impl_, loop)) {}

Tiers::~Tiers() {
  impl_->loop_handle->close();
}

const EntryPtr& Tiers::find(const Key& key, const http::Request& request) {
  return impl_->variants.find(Place::of(key), &request);
}

const EntryPtr& Tiers::find_null(std::string_view resource) {
  return impl_->nulls.find(Place::of(resource), nullptr);
}

const EntryPtr& Tiers::find_tombstone(std::string_view resource) {
  return impl_->tombstones.find(Place::of(resource), nullptr);
}

EntryPtr Tiers::find_any(std::string_view resource) {
  return impl_->shared.memory.latest_response(resource);
}

std::vector<std::pair<std::string, EntryPtr>> Tiers::variants(std::string_view resource) {
  std::vector<std::pair<std::string, EntryPtr>> found;
  for (const auto& item : impl_->shared.memory.responses(resource)) found.emplace_back(item->text, item->entry);
  return found;
}

bool Tiers::find_in_redis(const Key& key, const http::Request& request, std::uint64_t lineage,
                          std::function<void(Found)> done) {
  return impl_->redis && lineage != 0 && impl_->redis->find(key, request, lineage, std::move(done));
}

void Tiers::put(const Key& key, const EntryPtr& entry, const http::Request* request) {
  if (!impl_->keep_in_memory(key, entry, request) || !impl_->redis || entry->stamp.lineage == 0) return;
  if (entry->kind == Entry::Kind::response || entry->kind == Entry::Kind::null) impl_->redis->put(key, *entry, request);
}

void Tiers::promote(const Key& key, const EntryPtr& entry, const http::Request* request) {
  if (impl_->shared.options.memory_bytes > 0) impl_->keep_in_memory(key, entry, request);
}

bool Tiers::compress(const Key& key, const http::Request& request, const EntryPtr& entry, Coding coding,
                     bool updates_redis, std::function<void()> done) {
  const Store::Impl& shared = impl_->shared;
  const bool has_tier = shared.options.memory_bytes > 0 || shared.redis;
  if (!has_tier || entry->body.size() > shared.options.max_entry_bytes) return false;
  auto on_loop = [this, &key, &request, entry, updates_redis, done = std::move(done)](bool is_first) {
    if (is_first) impl_->keep_copy(key, *entry, request, updates_redis);
    done();
  };
  return impl_->shared.compressor.submit(entry, coding, [handle = impl_->loop_handle, on_loop](bool is_first) {
    handle->post([handle, on_loop, is_first] {
      if (handle->is_open()) on_loop(is_first);
    });
  });
}

void Tiers::invalidate(std::string_view resource, std::uint64_t lineage, WallTime now) {
  impl_->shared.invalidations.record(resource, now);
  impl_->erase_from_memory(resource);
  if (impl_->redis && lineage != 0) impl_->redis->erase(resource, lineage);
}

bool Tiers::was_invalidated(std::string_view resource, const Entry& entry) const {
  return impl_->was_invalidated(resource, entry);
}

}  // namespace bloomgate::cache
