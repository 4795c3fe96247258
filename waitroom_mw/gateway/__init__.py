"""The waiting room in front of a service in any language: `waitroom serve`. Needs the `gateway` extra."""
