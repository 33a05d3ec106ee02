"""One module a framework, with `connect` and `chain`, `handoff` and `durable`, as far as it offers them."""
