// The team of one thread, for search.hpp.
#pragma once
#include <algorithm>

#include "common/learner/gain.hpp"

namespace treemill {

struct Alone {
  static constexpr int32_t rank = 0, size = 1;

  void sync() const {}

  template <class Real>
  Choice<Real> best(Choice<Real> choice) const {
    return choice;
  }

  template <class Before>
  void sort(int32_t* order, int32_t count, Before before) const {
    std::sort(order, order + count, before);
  }

  template <class Term>
  void prefixes(int64_t* prefix, int32_t lines, int32_t length, const Term& term) const {
    for (int32_t line = 0; line < lines; ++line) {
      int64_t sum = *prefix++ = 0;
      for (int32_t place = 0; place < length; ++place) *prefix++ = sum += term(line, place);
    }
  }
};

}  // namespace treemill
