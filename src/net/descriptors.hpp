#pragma once

namespace bloomgate::net {

// Who wants a file descriptor. The kernel hands out the lowest free number, so keeping the highest numbers from
// clients and origins leaves some for the admin port, PostgreSQL, Redis and reloads.
enum class DescriptorUse {
  client,     // stops first, so that the clients who are in can still reach an origin
  origin,     // stops next
  essential,  // may take the last one
};

// Whether this number is kept for more urgent uses.
bool is_reserved(int descriptor, DescriptorUse use);

// Whether the next descriptor would be one that this use may have. It costs two system calls.
bool has_free_descriptor(DescriptorUse use);

}  // namespace bloomgate::net
