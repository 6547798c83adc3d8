// Who may still be using a freed block, which decides where it goes. This is
// the guarantee of docs/streams.md, as code.
#pragma once

#include "api/state.h"

namespace cucache::detail {

// Never throws for its stream's sake: work that cannot be identified is taken
// to be anywhere. Sets the caller's `capturing` if any of the users is. `name`
// is as for StreamResolver::Resolve.
Destination FindDestination(AllocatorState& state, Pool& pool,
                            const LiveBlock& block, StreamRef stream,
                            StreamKey name);

// Waits for the block's device, or with host memory for all of them; and with
// `everything`, for its other users too. What could not be waited for is left
// in the destination. Returns why a device could not be, if one could not.
Status WaitForUsers(AllocatorState& state, Pool& pool, Destination* destination,
                    bool everything);

// The users that RecordStream adds.
BlockUsers UsersOn(AllocatorState& state, const Pool& pool, StreamRef stream,
                   Caller* caller);

}  // namespace cucache::detail
