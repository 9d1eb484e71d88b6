#pragma once

#include "cli/options.h"
#include "server/models/catalogue.h"

namespace quoll {

// The models that the flags name or list. If they do neither, it chooses a default one, which may be
// downloaded.
Catalogue make_catalogue(const Options& options);

}  // namespace quoll
