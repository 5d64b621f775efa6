#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace bloomgate::redis {

struct Reply {
  enum class Type {
    failure,  // Redis gave no answer, and may or may not have run the command
    error,    // Redis refused the command
    nil,
    integer,
    text,
    array,
  };

  Type type = Type::failure;
  std::int64_t integer = 0;
  std::string text;  // for a failure or an error, the reason
  std::vector<Reply> elements;

  bool ok() const { return type != Type::failure && type != Type::error; }
};

// It may move from the reply.
using Callback = std::function<void(Reply& reply)>;

}  // namespace bloomgate::redis
