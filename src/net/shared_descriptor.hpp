#pragma once

#include <unistd.h>

#include <memory>

namespace bloomgate::net {

// A file descriptor that is closed with its last copy.
class SharedDescriptor {
 public:
  SharedDescriptor() = default;
  // Takes over the descriptor. A negative one leaves this empty.
  explicit SharedDescriptor(int descriptor) : owner_(descriptor < 0 ? nullptr : std::make_shared<Owner>(descriptor)) {}

  int get() const { return owner_ ? owner_->descriptor : -1; }
  explicit operator bool() const { return owner_ != nullptr; }

 private:
  struct Owner {
    explicit Owner(int owned) : descriptor(owned) {}
    ~Owner() { close(descriptor); }
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;

    int descriptor;
  };

  std::shared_ptr<Owner> owner_;
};

}  // namespace bloomgate::net
