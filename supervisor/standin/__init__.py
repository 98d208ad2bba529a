"""A stand-in model and a stand-in agent, so that `demo` and `doctor` need no key and spend nothing."""
