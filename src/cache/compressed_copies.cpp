#include "cache/compressed_copies.hpp"

#include "cache/assemble.hpp"
#include "cache/negotiation.hpp"

namespace bloomgate::cache {
namespace {

// Below this, the added headers eat most of the saving.
constexpr std::size_t kSmallestBodyBytes = 256;

bool is_compressible_type(std::string_view content_type) {
  const std::string type = to_lower(trim(take_until(content_type, ';')));
  return type.starts_with("text/") || type.ends_with("json") || type.ends_with("xml") || type.ends_with("yaml") ||
         type.ends_with("javascript") || type.ends_with("protobuf") || type.ends_with("msgpack") ||
         type.ends_with("cbor") || type == "application/wasm";
}

bool may_transform(const http::Fields& response) {
  if (response.lists("cache-control", "no-transform") || response.lists("cdn-cache-control", "no-transform")) {
    return false;
  }
  // Each of these describes the bytes as they are.
  return std::ranges::none_of(response, [](const http::Field& field) {
    return is_one_of(field.name, {"content-encoding", "content-range", "content-digest", "repr-digest", "digest",
                                  "content-md5", "signature"});
  });
}

}  // namespace

std::shared_ptr<CompressedCopies> CompressedCopies::prepare(const Policy& policy, int status, std::string& head,
                                                            std::size_t body_size) {
  if (!policy.compress || status != 200 || body_size < kSmallestBodyBytes) return nullptr;
  http::Fields fields;
  for_each_field(head, [&](std::string_view name, std::string_view value) { fields.push_back({name, value}); });
  if (!is_compressible_type(fields.find("content-type").value_or("")) || !may_transform(fields)) return nullptr;
  if (!fields.lists("vary", "accept-encoding")) http::append_field(head, "Vary", "Accept-Encoding");
  return std::make_shared<CompressedCopies>();
}

void CompressedCopies::settle(Coding coding, EntryPtr copy) {
  Slot& slot = slots_[index_of(coding)];
  std::call_once(slot.once, [&] {
    slot.copy = std::move(copy);
    slot.is_settled.store(true, std::memory_order_release);
  });
}

std::size_t CompressedCopies::bytes() const {
  constexpr std::size_t kOverhead = 64;  // a shared object's counts, and malloc's
  std::size_t total = sizeof *this + kOverhead;
  for (const Coding coding : kCodings) {
    if (const EntryPtr& copy = find(coding)) {
      total += sizeof(Entry) + kOverhead + copy->storage.capacity() + copy->file_size();
    }
  }
  return total;
}

std::size_t CompressedCopies::charged_bytes() const {
  std::size_t total = 0;
  for (const Coding coding : kCodings) {
    const EntryPtr& copy = find(coding);
    if (copy && copy->body.size() > body_memory::kUncountedBytes) total += copy->body.size();
  }
  return total;
}

// A strong tag would promise the same bytes (RFC 9110 section 8.8.3.3). The weak one still matches the origin's in
// If-None-Match, here and at the origin.
EntryPtr make_compressed_copy(const Entry& entry, Coding coding, std::string_view compressed) {
  if (compressed.empty()) return nullptr;
  std::string head(entry.head.substr(0, entry.head.find('\n') + 1));
  for_each_field(entry.head, [&](std::string_view name, std::string_view value) {
    if (!is_one_of(name, {"etag", "accept-ranges"})) http::append_field(head, name, value);
  });
  if (!entry.etag.empty()) http::append_field(head, "ETag", std::string("W/").append(opaque_tag(entry.etag)));
  http::append_field(head, "Content-Encoding", name_of(coding));
  http::append_field(head, "Accept-Ranges", "none");
  auto copy = assemble(entry.status, {head, compressed});
  copy->born = entry.born;
  return copy;
}

void inherit_copies(const Entry& entry, const Entry& old) {
  if (!entry.copies || !old.copies) return;
  for (const Coding coding : kCodings) {
    if (!old.copies->is_settled(coding)) continue;
    const EntryPtr& copy = old.copies->find(coding);
    const std::string_view compressed = copy ? copy->body : "";
    if (body_memory::has_room(compressed.size())) {
      entry.copies->settle(coding, make_compressed_copy(entry, coding, compressed));
    }
  }
}

std::optional<Coding> coding_for(const Entry& entry, const http::Fields& request) {
  if (request.has("range")) {
    // Ranges are of the uncompressed body. Only its strong tag shows that the client holds the rest of that one.
    const auto validator = request.find("if-range");
    if (!validator || (*validator == entry.etag && !entry.etag.starts_with("W/"))) return std::nullopt;
  }
  return request.lists("cache-control", "no-transform") ? std::nullopt : preferred_coding(request);
}

}  // namespace bloomgate::cache
