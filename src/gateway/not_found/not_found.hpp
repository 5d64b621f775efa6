#pragma once

#include <string>
#include <vector>

#include "gateway/settings.hpp"
#include "http/exchange.hpp"

namespace bloomgate::gateway {

// What the origin said of a key.
struct Specimen {
  std::string key;
  http::Response response;
  std::string body;
};

// The answer for an absent key, serialised ahead, with gaps where the origin echoes the key.
class NotFound {
 public:
  // For a route that has no origin to imitate.
  NotFound();
  explicit NotFound(const FixedAnswer& fixed);
  // Of the fields, it keeps those on which both agree: the others are about one request.
  NotFound(const Specimen& first, const Specimen& second);

  NotFound without_cors() const;

  int status() const { return status_; }
  // Whether the origin said the same. An error's status says it alone; a success must have this very body.
  bool matches(const Specimen& answer) const {
    return answer.response.status == status_ && (status_ >= 400 || body_.reproduces(answer.key, answer.body));
  }

  std::string body_for(std::string_view key) const {
    std::string scratch;
    return std::string(body_.fill(key, scratch));
  }

  // `key` must hold only what is harmless in any page or field.
  void send(http::Exchange& exchange, std::string_view key, std::string_view extra_fields) const;

  std::size_t size() const { return head_.size() + body_.size(); }

  // Text with gaps for the parts of a key.
  class Form {
   public:
    Form() = default;
    explicit Form(std::string text) : text_(std::move(text)) {}
    // Leaves a gap wherever one of the key's parts, from `first_part` on, stands as a word.
    Form(std::string_view text, std::string_view key, std::size_t first_part);

    // The result may point into `scratch`.
    std::string_view fill(std::string_view key, std::string& scratch) const;
    bool reproduces(std::string_view key, std::string_view text) const;
    void append(const Form& other);
    std::size_t size() const { return text_.size(); }

   private:
    struct Gap {
      std::size_t offset;
      std::size_t part;
    };

    std::string text_;
    std::vector<Gap> gaps_;
  };

 private:
  int status_ = 404;
  Form head_;
  Form cors_;
  Form body_;
};

}  // namespace bloomgate::gateway
