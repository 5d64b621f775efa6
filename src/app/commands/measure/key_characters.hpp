#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gateway/settings.hpp"

namespace bloomgate::app {

struct KeyCharacterSurvey {
  gateway::KeyCharacters safe;
  std::vector<std::string> notes;  // why a character that the keys hold was left out
};

// Which of the further characters in these text keys may be ruled on. One may, if the origin serves a key that holds
// it, and serves no other spelling of a key that is made with it and that the table lacks.
KeyCharacterSurvey survey_key_characters(const std::vector<std::string>& keys,
                                         const std::function<bool(const std::string& key)>& is_served,
                                         const std::function<bool(const std::string& key)>& is_in_table);

}  // namespace bloomgate::app
