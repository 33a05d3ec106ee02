"""The files that `flockctl new` writes."""
