"""`bench check`: tests whether a method or task implements the plugin interface correctly."""
