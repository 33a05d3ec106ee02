"""The journal in a browser: `flockctl view`. Needs the `serve` extra."""
