"""The topics' names, without the prefix."""

EVENTS, KSET, ASSIGNMENTS, CATALOGUE, RULES = "events", "kset", "assignments", "catalogue", "rules"
DEAD_LETTERS, EFFECTS, SERVED = "dead-letters", "effects", "served"

# Internal.
CHANGELOG, REKEYED, MODELS, SHELVES = "changelog", "rekeyed", "models", "shelves"
CONTROL, PROPOSALS, REPLAYED, SETTINGS = "control", "proposals", "replayed", "settings"
