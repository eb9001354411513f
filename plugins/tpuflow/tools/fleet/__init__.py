"""Many machines at once. `api.Fleet` is the way in; the everyday commands share the parts."""
